"""A folder with some files for each image, and tables of all images.

A later run replaces the results of its own images, and keeps those of other images, with their rows. The
folder's record holds each image's result, and the tables are written from it, so a run that is killed leaves
no row that disagrees with its files.
"""

import hashlib
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike, locked_folder, user_path
from directcopy.core.outputs import OutputFolder, Outputs
from directcopy.data.checksums import checksum
from directcopy.data.raster import Raster, Rasters
from directcopy.data.tables.frames import Columns
from directcopy.data.tables.writing import write_table
from directcopy.encoder.encoder import Encoder, content_key
from directcopy.encoder.head_file import StorableHead
from directcopy.tasks.segment.matching import is_unlike

# A named tuple with at least `location`, `checksum`, `key`, `files`, `classes` and `unlike`. Its key changes
# with the model, and with the image's file.
Result = TypeVar("Result", bound=Any)
_SHORT_TABLE = 100  # rows


@contextmanager
def open_folder(outputs: Outputs, out: PathLike) -> Iterator[OutputFolder]:
    """Yield the folder `out`, which no other command can fill meanwhile."""
    busy = f"Another command is writing in {out}. Wait for it, or name another folder."
    with locked_folder(user_path(out), ".directcopy.lock", busy):
        yield outputs.folder(out)


class ResultFolder(ABC, Generic[Result]):
    """The `files` that each of `images` is to get. The first of them stands for its result.

    Making one changes nothing, but refuses a folder in which something would be lost.
    """

    result_type: type[Result]
    noun: str
    tables: tuple[str, ...]

    def __init__(self, folder: OutputFolder, images: Rasters, files: Sequence[list[str]]) -> None:
        self.folder, self._images, self.files = folder, images, dict(zip(images.readable, files, strict=True))
        by_first = {names[0]: raster for raster, names in self.files.items()}
        planned, locations = {name for names in files for name in names}, set(map(location, self.files))
        entries = [entry for entry in folder.results.values() if isinstance(entry, dict)]
        entries = [
            entry for entry in entries if "files" in entry and (folder.path / entry["files"][0]).exists()
        ]
        if any(entry.keys() - set(self.result_type._fields) for entry in entries):
            raise InputError(f"{folder.path} holds the results of another command. Name another folder.")
        self._results = {entry["files"][0]: self.result_type(**entry) for entry in entries}
        self._replaced: list[Result] = []
        for first, result in self._results.items():
            is_ours_again = result.location in locations or (
                first in by_first and result.checksum == checksum(by_first[first].item)
            )
            if self._is_foreign(result):
                self._require_overwrite(first, "from another command")
            elif not is_ours_again and planned.intersection(result.files):
                self._require_overwrite(first, "of another image with the same name")
            elif not is_ours_again:
                if self._joins(result):
                    continue
                self._require_overwrite(first, f"with other classes: {', '.join(result.classes):.200}")
            self._replaced.append(result)
        listed = {name for result in self._results.values() for name in result.files}
        written = {name for name in folder.names if name.startswith(("masks/", "overlays/", "heat/"))}
        self._unlisted = {name for name in written - listed if (folder.path / name).exists()}
        for name in sorted(self._unlisted - planned):
            if name.startswith("masks/") and not name.endswith(".xml"):
                self._require_overwrite(name, "whose classes are not on record")
        folder.claim([*self.tables, *sorted(planned), *(name for r in self._replaced for name in r.files)])

    @abstractmethod
    def _joins(self, result: Result) -> bool:
        """Return whether another image's classes can stand in one table with these images'."""

    @abstractmethod
    def _columns(self, results: Sequence[Result]) -> list[Columns]:
        """Return each of the `tables`."""

    def _is_foreign(self, result: Result) -> bool:
        return False

    def _fill(
        self,
        fingerprint: str,
        title: str,
        write: Callable[[Raster, str, progress.Task], Result],
        table: Path | None = None,
    ) -> list[Result]:
        """`write` each image's files, unless an earlier run with the same `fingerprint` finished them.

        `table` is another list of results, which is removed if any of them is out of date.
        """
        keys = {raster: f"{fingerprint} {raster.item.key}" for raster in self.files}
        self._clear({(key, *self.files[raster]) for raster, key in keys.items()}, table)

        def result_of(raster: Raster) -> Result:
            if earlier := self._results.get(first := self.files[raster][0]):
                task.advance(raster.width * raster.height)
            result: Result = (earlier or write(raster, keys[raster], task))._replace(unlike=is_unlike(raster))
            if not earlier or result.unlike != earlier.unlike:
                self.folder.finished(first, result.files, result._asdict())
                self._results[first] = result
                if time.monotonic() > self._tables_due:
                    self._write_tables()
            return result

        try:
            with progress.task(title, sum(r.width * r.height for r in self.files)) as task:
                return [result for _, result in self._images.each(result_of)]
        finally:
            self._write_tables()

    def _require_overwrite(self, name: str, reason: str) -> None:
        if not self.folder.outputs.overwrite:
            raise InputError(
                f"{self.folder.path / name} is a {self.noun} {reason}. Name another folder, or add "
                f"--overwrite to remove such {self.noun}s, with their pictures and their rows."
            )

    def _clear(self, current: set[tuple[str, ...]], table: Path | None) -> None:
        """Remove the results that are to be replaced, their rows first."""
        folder = self.folder
        stale = [
            self._results.pop(r.files[0])
            for r in self._replaced
            if (r.key, *r.files) not in current or not folder.earlier(r.files[0], r.files)
        ]
        self._write_tables()
        if table and (stale or self._unlisted):
            folder.outputs.require_replaceable(table)
            table.unlink(missing_ok=True)
        for name in [*(name for result in stale for name in result.files), *self._unlisted]:
            if name not in self._unlisted or name.startswith("masks/") or folder.is_ours(name):
                folder.remove(name)
        for result in stale:
            folder.finished(result.files[0], [], None)

    def _write_tables(self) -> None:
        """Write the tables anew. Long ones are not due again at once, so they take little of the time."""
        began, results = time.monotonic(), list(self._results.values())
        tables = self._columns(results) if results else []
        for name, columns in zip(self.tables, tables, strict=False):
            with self.folder.writing(name) as partial:
                write_table(partial, columns)
        for name in () if results else self.tables:
            self.folder.remove(name)
        is_long = any(len(column) > _SHORT_TABLE for columns in tables for column in columns.values())
        self._tables_due = began + 20 * (time.monotonic() - began) * is_long


def location(raster: Raster) -> str:
    """Return where an image was read, down to its member of an archive and its plane."""
    return f"{raster.item.file} {raster.item.offset} {raster.name.rpartition('/')[2]}"


def fingerprint(encoder: Encoder, head: StorableHead) -> str:
    """Return a text that two heads share only if they give the same results."""
    facts, tensors = head.stored()
    digest = hashlib.sha256(json.dumps([content_key(encoder), encoder.spec.precision, facts]).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()[:16]
