"""Choosing images by `--include` and `--exclude`."""

from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data.collection import Collection
from directcopy.data.reading import ReadOptions, matcher, typed_glob
from directcopy.data.sources import archives, folders


class PathFilter:
    """Applies the globs to a folder's files before its layout is read, and to a collection's rows after."""

    def __init__(self, reading: ReadOptions) -> None:
        self.reading, self._left_out, self._seen = reading, 0, list[str]()
        self._active, self.columns = bool(reading.include or reading.exclude), dict(reading.columns)

    def files(self, paths: list[str], items: np.ndarray) -> tuple[list[str], np.ndarray]:
        if not self._active:
            return paths, items
        self._seen += paths
        # These hold images that have names of their own, or labels for the images that are included.
        holders = (*archives.SUFFIXES, *folders.HUB_TABLES)
        allowed = replace(self.reading, include=()).counts(paths)
        counts = zip(paths, self.reading.counts(paths), allowed, strict=True)
        kept = [counted or (may and path.lower().endswith(holders)) for path, counted, may in counts]
        self._left_out += kept.count(False)
        return list(compress(paths, kept)), items[kept]

    def of(self, collection: Collection) -> Collection:
        if not self._active:
            return collection
        kept = collection.select(np.array(self.reading.counts(collection.paths)))
        self._left_out += len(collection) - len(kept)
        if not kept:
            self.require_some(collection.source)
        for name in self.reading.asked & {"include", "exclude"}:
            for glob in getattr(self.reading, name):
                if not any(map(matcher([glob]).match, (*self._seen, *collection.paths))):
                    progress.warn(f"--{name} {glob!r} matches nothing. Paths are like {collection.paths[0]}.")
        left_out = (f"{self._left_out:,} by --include or --exclude",) if self._left_out else ()
        return replace(kept, left_out=(*kept.left_out, *left_out))

    def require_some(self, source: Path) -> None:
        if self._left_out:
            globs = ReadOptions(include=self.reading.include, exclude=self.reading.exclude).flags()
            remembered = "" if self.reading.asked & {"include", "exclude"} else ", which the run remembers,"
            raise InputError(
                f"{globs}{remembered} leaves no image of {source}. For all, give "
                f"--include {typed_glob('*')} --exclude {typed_glob('')}."
            )
