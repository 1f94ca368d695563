"""Choosing the library that reads a file."""

from typing import Any, BinaryIO

from directcopy.data.decoding import files, npy, pillow
from directcopy.data.decoding.files import module
from directcopy.data.decoding.picture import Box, Header, Picture, Reader
from directcopy.data.items import InMemory, Item, Unreadable
from directcopy.data.limits import check_dimensions


class ImageFile:
    """An open file. Its sizes are held to the limits, and whatever goes wrong raises `Unreadable`.

    `split` says that its planes are wanted, and `size` that a JPEG may come reduced, though never below it.
    """

    reader: Reader
    _file: BinaryIO | None = None

    def __init__(self, item: Item, head: bytes = b"", split: bool = False, size: int | None = None) -> None:
        self.item, self.kind = item, "array"
        if raw := item.raw:
            self.reader = npy.InMemoryReader(raw) if isinstance(raw, InMemory) else npy.RawReader(item)
            return
        self.kind = files.image_kind(item, head := head or files.head_of(item))
        with self.explained():
            self._file = files.opened(item, head)
            self.reader = _reader(item, self._file, self.kind, split, size)

    def __del__(self) -> None:
        vars(self).pop("reader", None)  # it may read from the file for as long as it lives
        if self._file:
            self._file.close()

    def explained(self) -> Any:
        return files.explained(self.kind, self.item)

    def header(self, plane: float | None = None, side: int = 0) -> Header:
        """Read the header of a plane, of a video's frame at that time, or of a tile of either."""
        with self.explained():
            return self._header(plane, side)

    def _header(self, plane: float | None, side: int) -> Header:
        if plane is None and self.kind == "VIDEO":
            raise Unreadable("is a video: to take its frames, give --every SECONDS")
        width, height, bands, rgb, deep = self.reader.header(plane or 0)
        if side:
            width, height = (min(length, side) for length in self.reader.size(plane or 0))
        check_dimensions(width, height, bands)
        return Header(width, height, bands, rgb and bands == 3, deep)

    def read(self, plane: float | None = None, box: Box | None = None) -> Picture:
        with self.explained():
            self._header(plane, max(box[2:]) if box else 0)
            return self.reader.read(plane or 0, box)


def _reader(item: Item, file: BinaryIO, kind: str, split: bool, size: int | None) -> Reader:
    if kind == "TIFF":
        return module("tiff").open_tiff(item, file, split)
    if kind == "JPEG2000":
        return module("maps").Map(item, file, "JP2OpenJPEG", rgb=True)
    if kind == "SLIDE":
        return module("slides").Slide(item)
    if kind == "DICOM":
        return module("dicom").open_dicom(item, file)
    if kind == "VIDEO":
        return module("video").Video(file)
    return npy.ArrayReader(file, kind) if kind in ("NPY", "NPZ") else pillow.Photo(file, kind, size)
