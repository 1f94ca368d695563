"""Vectors kept in the cache folder, so that an image is embedded once for each backbone.

An entry belongs to one backbone with its preprocessing, and its two files only grow. `records` holds a vector
and a sketch for each image. `index` says which record is a file's, and is written once the record is on the
disk, so a kill loses only the last seconds. A file is known by its key or, if it has moved, by its pixels.

An entry's name comes from the built backbone. An *alias* finds the entry without that: it is an empty file
in it, called `alias-<name>-<width>`.
"""

import os
import threading
import time
import weakref
from contextlib import suppress
from typing import BinaryIO

import numpy as np

from directcopy.data import cache

KEPT_ENTRIES, KEPT_BYTES = 32, 20 * 10**9
SECONDS_BETWEEN_SAVES = 5
_MOST_UNSAVED_BYTES = 16_000_000
_BYTES_AT_ONCE = 4_000_000
_KIND = "embeddings"

# `width` and `height` are the original's, and `digest` is a hash of the pixels that the network was given.
ROW = np.dtype([("key", "u8"), ("digest", "u8"), ("width", "i4"), ("height", "i4"), ("record", "i8")])


class VectorCache:
    """Reads and extends one entry. Its files stay open, so it works on if another process removes them."""

    def __init__(self, name: str, source: str, record: np.dtype) -> None:
        self.record, self._name, self._source = record, name, source
        self._seeking = threading.Lock()  # for threads that read at once
        with cache.holding(_KIND, name, source) as folder:
            self._index, self._records = ((folder / file).open("a+b") for file in ("index", "records"))
            for file in (self._index, self._records):
                weakref.finalize(self, file.close)
            self._repair()
            self.refresh()
        self.folder = folder
        self._unsaved: list[tuple[np.ndarray, np.ndarray]] = []
        self._saved_at = time.monotonic()

    def _rows_on_disk(self) -> np.ndarray:
        self._index.seek(0)
        content = self._index.read()
        return np.frombuffer(content, ROW, len(content) // ROW.itemsize)

    def _repair(self) -> None:
        """Drop the rows whose records are gone, before new records take their places."""
        rows = self._rows_on_disk()
        lost = np.flatnonzero(rows["record"] >= _count(self._records, self.record))
        self._index.truncate(ROW.itemsize * (lost[0] if len(lost) else len(rows)))

    def refresh(self) -> None:
        """Take in what has been saved since, by any process."""
        self._rows = self._rows_on_disk()
        self._orders = {column: np.argsort(self._rows[column], kind="stable") for column in ("key", "digest")}
        self._sorted = {column: self._rows[column][order] for column, order in self._orders.items()}

    def find(self, column: str, values: np.ndarray) -> np.ndarray:
        """Return the row for each `key` or `digest`. Its record is -1 if there is none."""
        rows = np.zeros(len(values), ROW)
        rows["record"] = -1
        if len(self._rows):
            at = np.searchsorted(self._sorted[column], values).clip(max=len(self._rows) - 1)
            there = self._sorted[column][at] == values
            rows[there] = self._rows[self._orders[column][at[there]]]
        return rows

    def add(self, rows: np.ndarray, records: np.ndarray) -> None:
        """Add rows to the index, and `records` for those of them that have none yet."""
        self._unsaved.append((rows, records))
        large = sum(batch.nbytes for _, batch in self._unsaved) >= _MOST_UNSAVED_BYTES
        if large or time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        if not self._unsaved:
            return
        rows, records = map(np.concatenate, zip(*self._unsaved, strict=True))
        self._unsaved = []
        with cache.locked(_KIND, self._name, self._source):
            first = _count(self._records, self.record)
            rows["record"][rows["record"] < 0] = np.arange(first, first + len(records))
            for file, content in ((self._records, records), (self._index, rows)):
                file.truncate(_count(file, content.dtype) * content.dtype.itemsize)  # less a torn end
                file.write(content.tobytes())
                file.flush()
                os.fsync(file.fileno())
        self._saved_at = time.monotonic()

    def read(self, field: str, records: np.ndarray) -> np.ndarray:
        """Return one field of these records. They are read, not mapped, so they do not stay in memory."""
        values = np.empty((len(records), *self.record[field].shape), self.record[field].base)
        if not len(records):
            return values
        order, most = np.argsort(records), max(1, _BYTES_AT_ONCE // self.record.itemsize)
        for run in np.split(order, np.flatnonzero(np.diff(records[order]) != 1) + 1):
            for at in range(0, len(run), most):
                rows = run[at : at + most]
                with self._seeking:
                    self._records.seek(int(records[rows[0]]) * self.record.itemsize)
                    content = self._records.read(len(rows) * self.record.itemsize)
                values[rows] = np.frombuffer(content, self.record)[field]
        return values

    def add_alias(self, alias: str) -> None:
        with suppress(OSError):  # another process removed the entry
            (self.folder / f"alias-{alias}-{self.record['vector'].shape[0]}").touch()

    def prune_others(self, *spared: "VectorCache") -> None:
        """Remove the entries that were used longest ago."""
        others = []
        for folder in set(self.folder.parent.glob("[0-9a-f]" * 16)) - {
            each.folder for each in (self, *spared)
        }:
            with suppress(OSError):  # another process removed it, or it is not ours
                others.append(
                    ((folder / "about.json").stat().st_mtime_ns, (folder / "records").stat().st_size, folder)
                )
        total = 0
        for place, (_, size, folder) in enumerate(sorted(others, reverse=True), 2):
            total += size
            # The one used just before this is spared, since `eval` needs two.
            if place > KEPT_ENTRIES or (total > KEPT_BYTES and place > 2):
                cache.discard(folder)


def aliased(alias: str) -> list[tuple[str, int]]:
    """Return the names of the entries that have this alias, each with the width of its vectors."""
    files = sorted((cache.cache_folder() / _KIND).glob(f"*/alias-{alias}-*"))
    return [(file.parent.name, int(file.name.rpartition("-")[2])) for file in files]


def _count(file: BinaryIO, dtype: np.dtype) -> int:
    return os.fstat(file.fileno()).st_size // dtype.itemsize
