"""Where an image's bytes are: a whole file, or a range of one.

Every source is reduced to this, so decoding, surveying and caching know nothing about sources.
"""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

WHOLE_FILE = -1

# `key` changes whenever the bytes may have: the caches are built on it.
ITEM = np.dtype([("file", "O"), ("offset", "i8"), ("length", "i8"), ("raw", "O"), ("key", "u8")])


class Unreadable(Exception):
    """One image cannot be used. The message is the reason, and reads on from the file's name."""


class Raw(NamedTuple):
    """The form of bytes that are bare pixels. `axes` turns `shape` into (H, W, C)."""

    dtype: str
    shape: tuple[int, int, int]
    axes: tuple[int, int, int] = (0, 1, 2)


class Item(NamedTuple):
    file: str
    offset: int = WHOLE_FILE
    length: int = 0
    raw: Raw | None = None
    key: int = 0


def hash64(data: bytes | memoryview) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little")


def file_key(file: str | Path, stat: os.stat_result | None = None) -> int:
    """The change time is in it because copying tools put the modification time back."""
    stat = stat or Path(file).stat()
    return hash64(os.fsencode(f"{file}\0{stat.st_size}\0{stat.st_mtime_ns}\0{stat.st_ctime_ns}"))


def fingerprint(items: np.ndarray) -> str:
    return f"{hash64(items['key'].tobytes()):016x}"


def ranges(
    file: Path, offsets: Sequence[int] | np.ndarray, lengths: int | np.ndarray, raw: Raw | None = None
) -> np.ndarray:
    """Items for many images in one file."""
    items = np.empty(len(offsets), ITEM)
    items["file"], items["offset"], items["length"] = str(file), offsets, lengths
    items["raw"].fill(raw)
    items["key"] = np.uint64(file_key(file)) + np.arange(len(items), dtype=np.uint64)
    return items


def batches(items: np.ndarray, most: int = 512, most_bytes: int = 8_000_000) -> Iterator[np.ndarray]:
    """Consecutive runs of items, each a fraction of a second's work."""
    ends = np.cumsum(items["length"])
    start = 0
    while start < len(items):
        fit = int(np.searchsorted(ends, ends[start] + most_bytes))
        stop = max(start + 1, min(start + most, fit))
        yield items[start:stop]
        start = stop


def each(items: np.ndarray) -> Iterator[Item]:
    return map(Item._make, items.tolist())
