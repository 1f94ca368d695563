"""Images that are arrays: in memory, in a stack's file, or alone in a .npy or .npz file."""

import zipfile
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from directcopy.data.axes import FEW, band_order, is_one_image
from directcopy.data.decoding.files import head_of
from directcopy.data.decoding.picture import Box, Header, Picture, Reader, picture
from directcopy.data.items import InMemory, Item, Raw, Unreadable

_IMAGE_NAMES = ("image", "img", "pixels")


class ArrayHeader(NamedTuple):
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype
    offset: int


def array_header(file: IO[bytes]) -> ArrayHeader:
    file.seek(0)
    old = npy_format.read_magic(file) == (1, 0)
    read = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
    return ArrayHeader(*read(file), file.tell())


def headers_in(archive: zipfile.ZipFile) -> dict[str, ArrayHeader]:
    return {member: array_header(archive.open(member)) for member in archive.namelist()}


def only_image(headers: dict[str, ArrayHeader]) -> str | None:
    """Return the member of a .npz that is its one image, or None if it holds a stack or no image."""
    named = [name for name in headers if name.removesuffix(".npy").lower() in _IMAGE_NAMES]
    large = named or [name for name, header in headers.items() if len(header.shape) > 1]
    if len(large) != 1:
        return None
    shape, _, dtype, _ = headers[large[0]]
    if len(shape) == 2:  # a table of floats is more likely to be vectors
        return large[0] if named or dtype.kind == "u" else None
    labelled = shape[:1] != (1,) and any(header.shape == shape[:1] for header in headers.values())
    return large[0] if len(shape) == 3 and not labelled and (is_one_image(shape) or shape[0] <= FEW) else None


class InMemoryReader(Reader):
    def __init__(self, held: InMemory) -> None:
        self._picture: Picture = held.picture()

    def header(self, plane: float) -> Header:
        return self._picture.header()

    def read(self, plane: float, box: Box | None) -> Picture:
        return self._picture


class RawReader(Reader):
    """Reads pixels that have no header of their own, such as a row of a stack."""

    def __init__(self, item: Item) -> None:
        assert isinstance(item.raw, Raw)
        self._item, self._form = item, item.raw

    def header(self, plane: float) -> Header:
        height, width, bands = (self._form.shape[axis] for axis in self._form.axes)
        deep = np.dtype(self._form.dtype) not in (np.uint8, np.bool_)
        return Header(width, height, bands, not deep, deep)

    def read(self, plane: float, box: Box | None) -> Picture:
        return picture(self._values().reshape(self._form.shape).transpose(self._form.axes), rgb=None)

    def _values(self) -> np.ndarray:
        return np.frombuffer(head_of(self._item), self._form.dtype)


class ArrayReader(RawReader):
    def __init__(self, file: Any, kind: str) -> None:
        if kind == "NPZ":
            if not (member := only_image(headers_in(archive := zipfile.ZipFile(file)))):
                raise Unreadable("is an archive or a table from which no images were read")
            file = archive.open(member)
        self._file, (shape, _, dtype, _) = file, array_header(file)
        if dtype.kind not in "buif" or len(shape) not in (2, 3):
            raise Unreadable(f"holds an array of {dtype} with shape {shape}, which is not one image")
        self._form = Raw(dtype.str, shape, band_order(shape)) if shape[2:] else Raw(dtype.str, (*shape, 1))

    def _values(self) -> np.ndarray:
        self._file.seek(0)
        return np.load(self._file, allow_pickle=False)
