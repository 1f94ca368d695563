"""Deciding which axis of an array is which, by the same rules for files and for arrays in memory.

`bands` is the number that the encoder takes, where there is an encoder.
"""

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError

Shape = tuple[int, ...]

FEW = 4  # an axis no longer than this is taken for the bands


def is_one_image(shape: Shape, bands: int | None = None) -> bool:
    """Whether an array is (H, W), (H, W, C) or (C, H, W), and not a stack: (N, H, W) or four axes."""
    if len(shape) != 3:
        return len(shape) == 2
    first, middle, last = shape
    many_bands = first == middle > last if bands is None else last == bands or 1 < first == bands < last
    return last <= FEW or many_bands


def band_order(shape: Shape, bands: int | None = None) -> tuple[int, int, int]:
    """Return the transposition that puts one image's three axes in the order (H, W, C)."""
    first, middle, last = shape
    if bands in (first, last):
        bands_last = last == bands
    elif min(first, last) > FEW and first != last and middle in (first, last):  # a square of many bands
        bands_last = first == middle
    else:
        bands_last = first >= last or last in (1, 3)
    return (0, 1, 2) if bands_last else (1, 2, 0)


def as_images(array: np.ndarray, bands: int | None) -> np.ndarray:
    """Return the array with a first axis that counts the images. Warn if its axes are ambiguous."""
    shape, one = array.shape, is_one_image(array.shape, bands)
    ambiguous = f"The axes of an array of shape {shape} are ambiguous"
    if len(shape) == 3 and shape[0] == 3 and bands is None and not one:
        raise InputError(
            f'{ambiguous}. Give axes="CHW" for one colour image, or axes="NHW" for three grey ones.'
        )
    may_be_grey = len(shape) == 3 and bands in (None, 1, 3)
    if one and may_be_grey and (shape[2] not in (1, 3, 4) or shape[0] == shape[2] == 3):
        taken = "HWC" if band_order(shape, bands)[0] == 0 else "CHW"
        progress.warn(
            f'{ambiguous}. It is read as one image, axes="{taken}". For grey images, give axes="NHW".'
        )
    elif len(shape) == 4 and shape[1] == shape[3] == 3:
        progress.warn(f'{ambiguous}. It is read as axes="NHWC". If the bands come first, give axes="NCHW".')
    return array[None] if one else array


class BandsLast(np.ndarray):
    """An array whose axes the user has stated, so that nothing guesses them again."""


def arranged(array: np.ndarray, axes: str) -> np.ndarray:
    """Return an array with the stated axes, such as "NCHW", as (N, H, W, C)."""
    if len(axes) != array.ndim or "".join(sorted(axes)) not in ("HW", "CHW", "HNW", "CHNW"):
        raise InputError(
            f"axes={axes!r} does not fit an array of shape {array.shape}. Give a letter for each axis: "
            "N for the images, H and W for their height and width, and C for their bands."
        )
    axes += "".join(sorted(set("NC") - set(axes)))
    array = array.reshape(*array.shape, *[1] * (4 - array.ndim))
    return array.transpose(*map(axes.index, "NHWC")).view(BandsLast)
