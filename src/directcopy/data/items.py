"""Items, which say where an image is: in a whole file, a range of one or memory, or in a region of those.

Every source is reduced to this, so decoding, surveying and caching know nothing about sources.
"""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from directcopy.core.errors import InputError
from directcopy.data.buckets import as_path, is_url

WHOLE_FILE = -1
MISSING = (0, 0, 0)  # the stamp of a file that is not there
_PIECE_BYTES = 100_000  # a guess at the work of one, since its `length` is that of its file
_MAP_SUFFIXES = (".tif", ".tiff", ".jp2", ".TIF", ".TIFF", ".JP2")
_INT63 = 2**63 - 1  # some file systems report times that are centuries off

# `key` changes whenever the bytes may have: the caches are built on it.
ITEM = np.dtype(
    [("file", "O"), ("offset", "i8"), ("length", "i8"), ("raw", "O"), ("key", "u8"), ("region", "O")]
)


class Unreadable(Exception):
    """One image cannot be used. The message is the reason, and reads on from the file's name."""


@contextmanager
def refusing(name: object, advice: str) -> Iterator[None]:
    """Turn `Unreadable` into an `InputError`, for a file that cannot be skipped."""
    try:
        yield
    except Unreadable as error:
        raise InputError(f"{name} {error}. {advice}".rstrip()) from error


CANNOT_OPEN, NOT_THERE = "cannot be opened", "does not exist"


def may_pass(reason: str) -> bool:
    """Whether a file was unreadable for a passing fault, such as a lost drive, which no cache may keep."""
    return reason.startswith((CANNOT_OPEN, NOT_THERE))


class Raw(NamedTuple):
    """The type and shape of pixels that are stored with no header. `axes` turns `shape` into (H, W, C)."""

    dtype: str
    shape: tuple[int, ...]
    axes: tuple[int, int, int] = (0, 1, 2)


class InMemory:
    """The picture `pictures[index]`, which is only made when it is asked for."""

    __slots__ = ("index", "pictures")

    def __init__(self, pictures: Any, index: int) -> None:
        self.pictures, self.index = pictures, index

    def picture(self) -> Any:
        picture = self.pictures[self.index]
        if isinstance(picture, Unreadable):
            raise picture
        return picture

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only this picture, so that a worker process is not sent the whole data set."""
        try:
            return InMemory, ([self.picture()], 0)
        except Unreadable as error:
            return InMemory, ([error], 0)


class Region(NamedTuple):
    """A part of a file: a plane or a frame, a box in one of those, or a tile of any of them."""

    plane: int | str | None = None  # counted from 0, or "max" or "bands" for all of them
    time: float | None = None  # seconds into a video
    corner: tuple[int, int] | None = None  # a tile's left and top
    side: int = 0
    file_key: int = 0
    bands: tuple[int, ...] = ()  # the order in which the file's bands are read, if not its own
    box: tuple[int, int, int, int] | None = None  # an object's left, top, width and height

    def name(self, path: str) -> str:
        fields = [f"plane={self.plane}"] if isinstance(self.plane, int) else []
        fields += [] if self.time is None else [f"t={self.time:.3f}".rstrip("0").rstrip(".")]
        fields += ["x={},y={},w={},h={}".format(*self.box)] if self.box else []
        fields += ["x={},y={}".format(*self.corner)] if self.corner else []
        return f"{path}#{','.join(fields)}" if fields else path


_PIECE = re.compile(
    r"(.+)#(?=.)(?:plane=(\d+)|t=(\d+(?:\.\d+)?))?,?(?:x=(\d+), ?y=(\d+)(?:, ?w=(\d+), ?h=(\d+))?)?",
    re.DOTALL,
)


def parse_region(name: str) -> tuple[str, Region | None]:
    """Split a name such as `a.tif#x=0,y=256` into the file and the region. It gives no tile's side."""
    if "#" not in name or not (match := _PIECE.fullmatch(name)):
        return name, None
    path, plane, time, x, y, width, height = match.groups()
    region = Region(int(plane) if plane else None, float(time) if time else None)
    if width:
        return path, region._replace(box=(int(x), int(y), int(width), int(height)))
    return path, region._replace(corner=(int(x), int(y)) if x else None)


class Item(NamedTuple):
    file: str
    offset: int = WHOLE_FILE
    length: int = 0
    raw: Raw | InMemory | None = None
    key: int = 0
    region: Region | None = None

    @property
    def is_on_disk(self) -> bool:
        """Whether it is a file of its own, which a library can open by its name."""
        return self.offset == WHOLE_FILE and not is_url(self.file)

    @property
    def whole(self) -> "Item":
        """The image of which this is a region, or else itself."""
        return self._replace(key=self.region.file_key or self.key, region=None) if self.region else self

    def cut(self, region: Region) -> "Item":
        key = hash64(f"{self.key} {region[:4]}{region.bands or ''}{region.box or ''}".encode())
        return self._replace(key=key, region=region._replace(file_key=self.key))


def as_items(listed: Sequence[tuple[Any, ...]]) -> np.ndarray:
    return np.array([tuple(item) for item in listed], ITEM)


def are_regions(items: np.ndarray) -> np.ndarray:
    return items["region"].astype(bool)


def are_boxes(items: np.ndarray) -> np.ndarray:
    return np.array([bool(region and region.box) for region in items["region"]], bool)


def file_order(items: np.ndarray) -> np.ndarray:
    """Return an order in which the boxes of one file follow each other, so that it is decoded once."""
    firsts, order = dict[int, int](), np.arange(len(items))
    for row in np.flatnonzero(are_regions(items)).tolist():
        if (region := items["region"][row]).box:
            order[row] = firsts.setdefault(region.file_key, row)
    return order.argsort(kind="stable")


def hash64(data: bytes | memoryview) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little")


def whole_files(files: Sequence[str], stamps: Sequence[int]) -> np.ndarray:
    """Return items for these files. `stamps` holds the `stamp` of each, one after another.

    Every start does this for every file, so the keys are mixed in NumPy and not hashed one by one.
    """
    keys = np.frombuffer(b"".join(map(_identity, files)), "<u8")[::4]
    columns = np.asarray(stamps, np.int64).reshape(-1, 3).T
    for column in columns:
        keys = (keys ^ column.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(32)
    items = np.empty(len(files), ITEM)
    items["file"], items["offset"], items["length"], items["key"] = files, WHOLE_FILE, columns[0], keys
    return items


def _identity(file: str) -> bytes:
    """Hash a file's name, with whatever can change its pixels while its stamp stays the same.

    That is a map's side file, and an array's content: an edit through an open memory map changes no time.
    """
    name = file.encode("utf-8", "surrogatepass")
    if file.endswith(".npy") and not is_url(file):
        with suppress(OSError, ValueError), Path(file).open("rb") as opened:
            name += hashlib.file_digest(opened, "sha256").digest()
    elif file.endswith(_MAP_SUFFIXES):
        name += b"".join(stated_no_data(file))
    return hashlib.blake2s(name).digest()


def stated_no_data(file: str) -> list[bytes]:
    """Return the no-data values in the `.aux.xml` beside a file, as they are written there."""
    if os.path.isfile(side_file := f"{file}.aux.xml"):  # noqa: PTH113  (a Path would slow every start)
        with suppress(OSError):
            return re.findall(rb"<NoDataValue[^>]*>[^<]*", Path(side_file).read_bytes())
    return []


def stamp(stat: os.stat_result) -> tuple[int, int, int]:
    """Return a file's size and times. The change time is among them, since copying can keep the other."""
    return stat.st_size, stat.st_mtime_ns & _INT63, stat.st_ctime_ns & _INT63


def file_item(path: str | os.PathLike[str]) -> Item:
    """Return the item for a whole file, which may be missing."""
    file, known = as_path(path).absolute(), MISSING
    with suppress(OSError, ValueError):
        known = stamp(file.stat())
    return item_at(whole_files([str(file)], known), 0)


def first_bytes(file: Path, count: int) -> bytes:
    with file.open("rb") as opened:
        return opened.read(count)


def listing_key(items: np.ndarray) -> str:
    return f"{hash64(items['key'].tobytes()):016x}"


def ranges(file: Path, offsets: ArrayLike, lengths: ArrayLike, raw: Raw | None = None) -> np.ndarray:
    """Return items for many images that lie in one file."""
    items = np.empty(np.size(offsets), ITEM)
    items["file"], items["offset"], items["length"] = str(file), offsets, lengths
    items["raw"].fill(raw)
    items["key"] = np.uint64(file_item(file).key) + np.arange(len(items), dtype=np.uint64)
    return items


def batches(items: np.ndarray, most: int = 512, most_bytes: int = 8_000_000) -> Iterator[np.ndarray]:
    """Split items into consecutive runs, each a fraction of a second's work."""
    ends = np.cumsum(np.where(are_regions(items), _PIECE_BYTES, items["length"]))
    start = 0
    while start < len(items):
        fit = int(np.searchsorted(ends, ends[start] + most_bytes))
        stop = max(start + 1, min(start + most, fit))
        yield items[start:stop]
        start = stop


def item_at(items: np.ndarray, row: int) -> Item:
    return Item._make(items[row].tolist())


def iter_items(items: np.ndarray) -> Iterator[Item]:
    return map(Item._make, items.tolist())
