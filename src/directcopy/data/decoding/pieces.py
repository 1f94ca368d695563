"""Tiles, planes and frames. The last file stays open, since the next piece is most often one of its own."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from directcopy.data import scaling
from directcopy.data.decoding import pillow, video, whole
from directcopy.data.decoding.dicom import Dicom
from directcopy.data.decoding.files import explained, head_of, image_kind, kind_of, opened
from directcopy.data.decoding.picture import Header, Picture, Stack, header
from directcopy.data.items import Item, Piece, Unreadable
from directcopy.data.limits import check_dimensions

_ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")
_KEPT_BYTES = 400_000_000  # of whole pictures that tiles are cut from, beside the newest


class Outline(NamedTuple):
    """What a file holds."""

    sizes: list[tuple[int, int]]  # the upright width and height of each plane; for a video, of all frames
    times: list[float] | None = None  # of a video's frames
    cut_short: bool = False


class _File:
    def __init__(self, item: Item, split: bool) -> None:
        self.item, self.kind, self.handle = item, "", None
        self.stack: Stack | None = None
        self.video: video.Video | None = None
        if item.raw:
            return
        head = head_of(item)
        self.kind = "VIDEO" if item.file.lower().endswith(video.SUFFIXES) else image_kind(item, head)
        with explained(self.kind):
            self.handle = opened(item, head)
            if self.kind == "VIDEO":
                self.video = video.Video(self.handle)
            elif self.kind == "TIFF":
                self.stack = whole.open_tiff(self.handle, split)
            elif self.kind == "DICOM":
                self.stack = Dicom(self.handle)
            elif self.kind in _ANIMATED and (frames := pillow.Frames(self.handle, self.kind)).planes > 1:
                self.stack = frames

    def __del__(self) -> None:
        self.video = None  # it reads from the handle for as long as it lives
        if self.handle:
            self.handle.close()

    @property
    def planes(self) -> int:
        return self.stack.planes if self.stack else 1

    def size(self, plane: int) -> tuple[int, int]:
        if self.stack:
            return self.stack.size(plane)
        if self.video:
            return self.video.read(0)[2:]
        if self.handle and self.kind not in ("NPY", "NPZ"):
            return pillow.Frames(self.handle, self.kind).size(0)
        return whole.probe(self.item)[:2]

    def read(self, plane: int, time: float | None) -> Picture:
        if self.video:
            return self.video.read(time or 0)
        return self.stack.read(plane) if self.stack else whole.decode(self.item)


class _Recent(threading.local):
    def __init__(self) -> None:
        self.files: dict[tuple[int, bool], _File] = {}
        self.pictures: OrderedDict[tuple[Any, ...], Picture] = OrderedDict()


_recent = _Recent()


@contextmanager
def releasing() -> Iterator[None]:
    """Afterwards, close the file and drop the pictures that this thread has kept."""
    try:
        yield
    finally:
        _recent.files, _recent.pictures = {}, OrderedDict()


def count_planes(item: Item) -> int:
    may_have_more = kind_of(head_of(item)) in ("TIFF", "DICOM", *_ANIMATED)
    return _File(item, split=False).planes if may_have_more else 1


def outline(item: Item, split: bool, every: float) -> Outline:
    """If planes are not to be `split`, only the first counts."""
    file = _File(item, split)
    with explained(file.kind):
        if file.video:
            return Outline([file.size(0)], file.video.times(every), file.video.cut_short)
        return Outline([file.size(plane) for plane in range(file.planes if split else 1)])


def probe(item: Item) -> Header:
    assert item.piece
    piece = item.piece
    if piece.time is None and piece.plane is None and _file(item).kind != "TIFF":
        found = whole.probe(_file(item).item)
        width, height = (min(side, piece.side or side) for side in _file(item).size(0))
        return found._replace(width=width, height=height)
    if piece.plane != "bands" and _file(item).kind == "TIFF":
        with explained("TIFF"):
            return _file(item).stack.header(_planes(item)[0], piece.side)  # type: ignore[union-attr, no-any-return]
    pixels, rgb, width, height = decode(item)
    return header(width, height, pixels.shape[2], rgb, pixels.dtype != np.uint8)


def decode(item: Item) -> Picture:
    assert item.piece
    file, piece = _file(item), item.piece
    try:
        with explained(file.kind):
            pictures = (_plane(file, plane, piece) for plane in _planes(item))
            found = next(pictures)
            if piece.plane == "bands":
                check_dimensions(found.width, found.height, found.pixels.shape[2] * file.planes)
                return _as_bands([found, *pictures])
            for other in pictures:
                found = found._replace(pixels=np.fmax(*_alike([found, other])))
            return found
    except Unreadable:
        _recent.files = {}  # its state is unknown
        raise


def _file(item: Item) -> _File:
    assert item.piece
    key = item.piece.file_key, item.piece.plane is not None
    if key not in _recent.files:
        _recent.files = {key: _File(item._replace(key=key[0], piece=None), key[1])}
    return _recent.files[key]


def _planes(item: Item) -> range:
    assert item.piece
    plane, count = item.piece.plane or 0, _file(item).planes
    if (item.piece.time is None) == bool(_file(item).video):
        raise Unreadable("is not there: the frames of a video are named by `#t=`, and nothing else is")
    if isinstance(plane, str):
        return range(count)
    if plane >= count:
        raise Unreadable(f"is not there: the planes of its file count from 0 to {count - 1}")
    return range(plane, plane + 1)


def _plane(file: _File, plane: int, piece: Piece) -> Picture:
    if not piece.corner:
        return file.read(plane, piece.time)
    left, top = piece.corner
    key = piece.file_key, piece.plane is None, plane, piece.time
    if file.kind == "TIFF" and key not in _recent.pictures:
        _require_inside(piece, *file.size(plane))
        if found := file.stack.tile(plane, left, top, piece.side):  # type: ignore[union-attr]
            return found  # type: ignore[no-any-return]
    kept = _recent.pictures
    if key not in kept:
        while len(kept) > 1024 or sum(each.pixels.nbytes for each in kept.values()) > _KEPT_BYTES:
            kept.popitem(last=False)
        kept[key] = file.read(plane, piece.time)
    kept.move_to_end(key)
    _require_inside(piece, kept[key].width, kept[key].height)
    pixels = kept[key].pixels[top : top + piece.side, left : left + piece.side]
    return Picture(pixels, kept[key].rgb, pixels.shape[1], pixels.shape[0])


def _require_inside(piece: Piece, width: int, height: int) -> None:
    if piece.corner and (piece.corner[0] >= width or piece.corner[1] >= height):
        raise Unreadable(f"lies outside its image, which is {width}×{height}")


def _alike(pictures: list[Picture]) -> list[np.ndarray]:
    """Their pixels, in one type."""
    if len({each.pixels.shape[:2] for each in pictures}) > 1:
        raise Unreadable("has planes of different sizes, which cannot be joined: give --planes each")
    mixed = len({each.pixels.dtype for each in pictures}) > 1
    return [scaling.unit(each.pixels) if mixed else each.pixels for each in pictures]


def _as_bands(pictures: list[Picture]) -> Picture:
    if len(pictures) == 1:
        return pictures[0]
    return pictures[0]._replace(pixels=np.concatenate(_alike(pictures), axis=2), rgb=False)
