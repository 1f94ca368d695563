"""NumPy's .npy header, and a .npy file that holds one image."""

from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from directcopy.data.axes import band_order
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
