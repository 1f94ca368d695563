"""NumPy's .npy header, and a .npy or .npz file that holds one image."""

import zipfile
from io import BytesIO
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from directcopy.data.axes import FEW, band_order, is_one_image
from directcopy.data.decoding.picture import Header, Picture, header, picture
from directcopy.data.items import Unreadable
from directcopy.data.limits import check_dimensions

_IMAGE_NAMES = ("image", "img", "pixels")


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


def headers_in(archive: zipfile.ZipFile) -> dict[str, ArrayHeader]:
    found = {}
    for member in archive.namelist():
        with archive.open(member) as opened:
            found[member] = array_header(opened)  # type: ignore[arg-type]
    return found


def only_image(headers: dict[str, ArrayHeader]) -> str | None:
    """The member of a .npz that is its one image. None if it holds a stack, or no image."""
    named = [name for name in headers if name.removesuffix(".npy").lower() in _IMAGE_NAMES]
    large = named or [name for name, each in headers.items() if len(each.shape) > 1]
    if len(large) != 1:
        return None
    shape, _, dtype, _ = headers[large[0]]
    if len(shape) == 2:  # a table of floats is more likely to be vectors
        return large[0] if named or dtype.kind == "u" else None
    labelled = shape[:1] != (1,) and any(each.shape == shape[:1] for each in headers.values())
    return large[0] if len(shape) == 3 and not labelled and (is_one_image(shape) or shape[0] <= FEW) else None


def out_of_npz(file: BinaryIO) -> BinaryIO:
    with zipfile.ZipFile(file) as archive:
        if member := only_image(headers := headers_in(archive)):
            check_dimensions(*(*sorted(headers[member].shape, reverse=True), 1)[:3])
            return BytesIO(archive.read(member))
    raise Unreadable("is an archive or a table from which no images were read")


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
