"""Decoding tiles, boxes, planes and frames. The last file stays open, since more of it is often wanted."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from cachetools import LRUCache

from directcopy.data import scaling
from directcopy.data.decoding.files import head_of, kind_of
from directcopy.data.decoding.picture import Box, Header, Picture, Reader
from directcopy.data.decoding.readers import ImageFile
from directcopy.data.items import Item, Region, Unreadable
from directcopy.data.limits import check_dimensions

_KEPT_BYTES = 400_000_000  # of whole pictures that tiles are cut from; a larger one is kept alone


class _Recent(threading.local):
    def __init__(self) -> None:
        self.files: dict[tuple[int, bool], ImageFile] = {}
        self.pictures = LRUCache[Any, Picture](_KEPT_BYTES, lambda kept: min(kept.pixels.nbytes, _KEPT_BYTES))


_recent = _Recent()


@contextmanager
def releasing() -> Iterator[None]:
    """On leaving the block, close the file and drop the pictures that this thread has kept."""
    try:
        yield
    finally:
        _recent.files.clear()
        _recent.pictures.clear()


def count_planes(item: Item, split: bool = False) -> tuple[int, Sequence[str]]:
    """Return a file's number of planes, and the names of the files of its image if they are several."""
    if item.raw or (kind := kind_of(head := head_of(item))) in ("JPEG", "VIDEO", None):
        return 1, ()
    if kind == "PNG" and b"acTL" not in head and b"IDAT" in head:  # an animation says so before its pixels
        return 1, ()
    with (file := ImageFile(item, head, split)).explained():
        return file.reader.planes, file.reader.files


def outline(split: bool, every: float, item: Item) -> tuple[list[tuple[Any, ...]], str]:
    """List (plane, time, width, height) for a file's pictures, with a remark. Unless `split`, one plane."""
    with (file := _file(item.cut(Region(0 if split else None)))).explained():
        reader: Any = file.reader
        if file.kind == "VIDEO":
            return [(None, time, *reader.size(0)) for time in reader.times(every)], reader.remark
        return [(plane, None, *reader.size(plane)) for plane in range(reader.planes if split else 1)], ""


def frame(item: Item) -> tuple[int, int, int, int]:
    """Return the upright width and height of a plane, its EXIF orientation, and the planes it may mean."""
    file, region, planes = _open(item)
    with file.explained():
        count = file.reader.planes if region[:2] == (None, None) else 1
        return *file.reader.size(planes[0]), file.reader.orientation, count


def reader_of(item: Item) -> Reader:
    """Return the open reader of an image's or a region's file."""
    return _file(item if item.region else item.cut(Region())).reader


def probe(item: Item) -> Header:
    file, region, planes = _open(item)
    if region.plane == "bands":
        return decode(item).header()
    if not region.box:
        return file.header(planes[0], region.side)
    width, height = _window(region)[2:]
    return file.header(planes[0], max(width, height))._replace(width=width, height=height)


def decode(item: Item) -> Picture:
    picture = _decode(item)
    order = item.region.bands if item.region else ()
    return picture._replace(pixels=picture.pixels[..., list(order)]) if order else picture


def _decode(item: Item) -> Picture:
    file, region, planes = _open(item)
    try:
        pictures = (_plane(file, plane, region) for plane in planes)
        first = next(pictures)
        if region.plane == "bands" and planes[1:]:
            check_dimensions(first.width, first.height, first.pixels.shape[2] * len(planes))
            return first._replace(pixels=np.concatenate(_in_one_type([first, *pictures]), axis=2), rgb=False)
        for other in pictures:
            first = first._replace(pixels=np.fmax(*_in_one_type([first, other])))
        return first
    except Unreadable:
        if file.kind != "VIDEO":  # its state is unknown; but a video would have to be read through again
            _recent.files.clear()
        raise


def _file(item: Item) -> ImageFile:
    assert item.region
    if (key := (item.region.file_key, item.region.plane is not None)) not in _recent.files:
        _recent.files = {key: ImageFile(item, split=key[1])}
    return _recent.files[key]


def _open(item: Item) -> tuple[ImageFile, Region, Sequence[float]]:
    """Return a region's open file, the region, and its planes or its time."""
    file, region = _file(item), item.region or Region()
    if (region.time is None) == (file.kind == "VIDEO"):
        raise Unreadable("is not there: the frames of a video are named by `#t=`, and nothing else is")
    if region.plane is None:
        return file, region, [region.time or 0]
    with file.explained():
        planes = range(file.reader.planes)
    if isinstance(region.plane, int) and region.plane not in planes:
        raise Unreadable(f"is not there: the planes of its file count from 0 to {planes[-1]}")
    return file, region, planes if isinstance(region.plane, str) else [region.plane]


def _plane(file: ImageFile, plane: float, region: Region) -> Picture:
    if not (region.corner or region.box):
        return file.read(plane)
    (left, top, *size), key = _window(region), (region.file_key, region.plane is None, plane)
    with file.explained():
        windowed = key not in _recent.pictures and file.reader.has_windows(plane)
    if not (windowed or key in _recent.pictures):
        _recent.pictures[key] = file.read(plane)
    whole = _recent.pictures.get(key)
    width, height = whole[2:] if whole else file.reader.size(plane)
    reach = size if region.box else (1, 1)  # a tile may be cut short, and a box may not
    if left + reach[0] > width or top + reach[1] > height or min(size) < 1:
        raise Unreadable(f"lies outside its image, which is {width}×{height}")
    width, height = min(size[0], width - left), min(size[1], height - top)
    if whole:
        return Picture(whole.pixels[top : top + height, left : left + width], whole.rgb, width, height)
    return file.read(plane, (left, top, width, height))


def _window(region: Region) -> Box:
    """Return where a tile or a box lies in its file. A tile of a box counts from the box's corner."""
    x, y = region.corner or (0, 0)
    if not region.box:
        return x, y, region.side, region.side
    left, top, width, height = region.box
    side = region.side or max(width, height)
    return left + x, top + y, min(side, width - x), min(side, height - y)


def _in_one_type(pictures: list[Picture]) -> list[np.ndarray]:
    if len({plane.pixels.shape[:2] for plane in pictures}) > 1:
        raise Unreadable("has planes of different sizes, which cannot be joined: give --planes each")
    mixed = len({plane.pixels.dtype for plane in pictures}) > 1
    return [scaling.unit(plane.pixels) if mixed else plane.pixels for plane in pictures]
