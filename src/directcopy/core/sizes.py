"""The size of an image as a network takes it: one side for a square, or (width, height)."""

import re
from numbers import Integral
from typing import Any

from directcopy.core.errors import InputError

Size = int | tuple[int, int]


def as_size(value: Any) -> Size:
    """Read a size from 224, "512x64" or (512, 64). A square always comes out as one number."""
    pair = value
    if isinstance(value, str) and (match := re.fullmatch(r"\s*(\d+)\s*(?:[xX×]\s*(\d+)\s*)?", value)):
        pair = int(match[1]), int(match[2] or match[1])
    elif not isinstance(value, list | tuple):
        pair = value, value
    whole = [int(side) for side in pair if isinstance(side, Integral | float) and side % 1 == 0]
    if len(pair) != 2 or len(whole) != 2 or any(isinstance(side, bool) for side in pair):
        raise InputError(
            f"A size cannot be {value!r}. Give a side such as 224, or WIDTHxHEIGHT such as 512x64."
        )
    return whole[0] if whole[0] == whole[1] else (whole[0], whole[1])


def sides(size: Size) -> tuple[int, int]:
    """Return the width and the height."""
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def grid(size: Size) -> tuple[int, int]:
    """Return the height and the width, in the order of an array's axes."""
    return sides(size)[::-1]


def area(size: Size) -> int:
    return sides(size)[0] * sides(size)[1]


def aspect(size: Size) -> float:
    return sides(size)[0] / sides(size)[1]


def scaled(size: Size, factor: float, step: int = 1, least: int = 1) -> Size:
    """Multiply both sides by `factor`, and round each to a multiple of `step`."""
    return as_size([max(least, round(side * factor / step) * step) for side in sides(size)])


def shown(size: Size) -> str:
    return "{}×{}".format(*sides(size))


def brief(size: Size) -> str:
    return str(size) if isinstance(size, int) else shown(size)
