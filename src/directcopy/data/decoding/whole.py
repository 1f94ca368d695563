"""Items that are whole images. Of a file with several planes, that is the first."""

from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from directcopy.data.decoding import npy, pillow, small_jpeg
from directcopy.data.decoding.dicom import Dicom
from directcopy.data.decoding.files import explained, head_of, image_kind, opened
from directcopy.data.decoding.picture import Header, Picture, header, picture
from directcopy.data.items import InMemory, Item, Unreadable

if TYPE_CHECKING:
    from directcopy.data.decoding.tiff import Tiff


def probe(item: Item) -> Header:
    if isinstance(item.raw, InMemory):
        pixels, rgb, width, height = item.raw.picture()
        return header(width, height, pixels.shape[2], rgb, pixels.dtype != np.uint8)
    if item.raw:
        height, width, bands = (item.raw.shape[axis] for axis in item.raw.axes)
        deep = np.dtype(item.raw.dtype) not in (np.uint8, np.bool_)
        return header(width, height, bands, not deep, deep)
    head = head_of(item)
    if found := small_jpeg.probe(head):
        return found
    with explained(kind := image_kind(item, head)), opened(item, head) as file:
        return _probe_file(file, kind)


def decode(item: Item, size: int | None = None) -> Picture:
    if isinstance(item.raw, InMemory):
        return item.raw.picture()  # type: ignore[no-any-return]
    head = head_of(item)
    if item.raw:
        return picture(
            np.frombuffer(head, item.raw.dtype).reshape(item.raw.shape).transpose(item.raw.axes), rgb=None
        )
    if small_jpeg.probe(head):
        try:
            return small_jpeg.decode(head)
        except (RuntimeError, ValueError):
            pass  # Pillow either manages, or gives the reason
    return decode_file(item, head, size)


def decode_file(item: Item, head: bytes, size: int | None) -> Picture:
    with explained(kind := image_kind(item, head)), opened(item, head) as file:
        _refuse_video(kind)
        if kind == "TIFF":
            return open_tiff(file).read(0)
        if kind == "DICOM":
            return Dicom(file).read(0)
        if kind in ("NPY", "NPZ"):
            return npy.decode(file if kind == "NPY" else npy.out_of_npz(file))
        return pillow.decode(file, kind, size)


def _probe_file(file: BinaryIO, kind: str) -> Header:
    _refuse_video(kind)
    if kind == "TIFF":
        return open_tiff(file).header()
    if kind == "DICOM":
        return Dicom(file).header()
    if kind in ("NPY", "NPZ"):
        return npy.probe(file if kind == "NPY" else npy.out_of_npz(file))
    return pillow.probe(file, kind)


def open_tiff(file: BinaryIO, split: bool = False) -> "Tiff":
    from directcopy.data.decoding.tiff import Tiff  # slow to import, in every worker

    return Tiff(file, split)


def _refuse_video(kind: str) -> None:
    if kind == "VIDEO":
        raise Unreadable("is a video: to take its frames, give --every SECONDS")
