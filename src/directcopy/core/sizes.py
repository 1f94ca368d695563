"""The size of an image as a network takes it: one side for a square, or (width, height)."""

import re
from numbers import Integral
from typing import Any

from directcopy.core.errors import InputError

Size = int | tuple[int, int]


def as_size(value: Any) -> Size:
    """From 224, "512x64" or (512, 64). A square always comes out as one number."""
    pair = value
    if isinstance(value, str) and (found := re.fullmatch(r"\s*(\d+)\s*(?:[xX×]\s*(\d+)\s*)?", value)):
        pair = int(found[1]), int(found[2] or found[1])
    elif not isinstance(value, list | tuple):
        pair = value, value
    whole = [int(e) for e in pair if isinstance(e, Integral) or (isinstance(e, float) and e.is_integer())]
    if len(pair) != 2 or len(whole) != 2 or any(isinstance(each, bool) for each in pair):
        raise InputError(
            f"A size cannot be {value!r}. Give a side such as 224, or WIDTHxHEIGHT such as 512x64."
        )
    return whole[0] if whole[0] == whole[1] else (whole[0], whole[1])


def sides(size: Size) -> tuple[int, int]:
    """Width and height."""
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def grid(size: Size) -> tuple[int, int]:
    """Height and width, as an array has them."""
    return sides(size)[::-1]


def area(size: Size) -> int:
    return sides(size)[0] * sides(size)[1]


def aspect(size: Size) -> float:
    return sides(size)[0] / sides(size)[1]


def scaled(size: Size, factor: float, step: int = 1, least: int = 1) -> Size:
    """Each side is a multiple of `step`."""
    return as_size([max(least, round(side * factor / step) * step) for side in sides(size)])


def shown(size: Size) -> str:
    return "{}×{}".format(*sides(size))


def brief(size: Size) -> str:
    return str(size) if isinstance(size, int) else shown(size)
