"""NumPy's .npy header, and a .npy file that holds one image."""

from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from directcopy.data.decoding.picture import Header, Picture, header, picture
from directcopy.data.items import Unreadable


class ArrayHeader(NamedTuple):
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype
    offset: int


def array_header(file: BinaryIO) -> ArrayHeader:
    file.seek(0)
    old = npy_format.read_magic(file) == (1, 0)
    read = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
    return ArrayHeader(*read(file), file.tell())


def band_order(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """The transposition that gives (H, W, C): the bands are the shorter of the first and last axes."""
    first, middle, last = shape
    square_first, square_last = first == middle != last, first != middle == last
    if min(first, last) > 4 and (square_first or square_last):  # a small patch of many bands
        return (0, 1, 2) if square_first else (1, 2, 0)
    return (1, 2, 0) if first < last and last not in (1, 3) else (0, 1, 2)


def probe(file: BinaryIO) -> Header:
    shape, _, dtype, _ = array_header(file)
    if dtype.kind not in "buif" or len(shape) not in (2, 3):
        raise Unreadable(f"holds an array of {dtype} with shape {shape}, which is not one image")
    height, width, bands = (*shape, 1) if len(shape) == 2 else (shape[axis] for axis in band_order(shape))
    return header(width, height, bands, dtype == np.uint8, dtype not in (np.uint8, np.bool_))


def decode(file: BinaryIO) -> Picture:
    probe(file)
    file.seek(0)
    pixels = np.load(file, allow_pickle=False)
    return picture(pixels if pixels.ndim == 2 else pixels.transpose(band_order(pixels.shape)), rgb=None)
