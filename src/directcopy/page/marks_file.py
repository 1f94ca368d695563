"""`marks.csv`, which the brush writes after every stroke, and which people may edit too.

A stroke is a row for each of its points. The rows are kept as text, so a column that someone has added stays,
and so do the marks of an image that is missing today.
"""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import replacing
from directcopy.data.items import hash64, stamp
from directcopy.data.raster import Raster
from directcopy.data.sources import labels, table
from directcopy.data.sources.locating import checksum, spellings
from directcopy.data.sources.manifest import undefused
from directcopy.data.tables.writing import write_table
from directcopy.page.edits import Refused, require_names
from directcopy.page.folder import name_for_replaced
from directcopy.tasks.segment.marks import MOST_CLASSES, whole_pixels

MARKS = "marks.csv"
MOST_POINTS = 2000  # of a stroke
_TITLES = ("path", "x", "y", "label", "stroke", "found_in", "checksum")

Row = dict[str, str]


class Stroke(BaseModel):
    id: Annotated[str, Field(pattern=r"^s[0-9a-z]{1,40}$")]  # no spreadsheet takes that for a number
    image: Annotated[int, Field(ge=0)]
    label: str
    points: Annotated[list[tuple[int, int]], Field(min_length=1, max_length=MOST_POINTS)]


class Change(BaseModel):
    id: Annotated[str, Field(max_length=64)]  # a change that is sent twice counts once
    remove: list[str] = []
    add: list[Stroke] = []


class MarksFile:
    """`origin` is where the images are. A class keeps its place in `classes`, and so its colour."""

    def __init__(self, path: Path, rasters: Sequence[Raster], origin: str) -> None:
        self.path, self._rasters, self._origin = path, rasters, origin
        self._numbers = {raster.name: number for number, raster in enumerate(rasters)}
        self._lock, self._applied = threading.Lock(), set[str]()
        self._rows: dict[str, list[Row]] = {}  # by stroke
        self._strokes: dict[str, Stroke] = {}  # those on images that are there
        self._stamp: tuple[int, int, int] | None = None
        self.classes: list[str] = []
        self._revision = 0

    def current(self) -> tuple[int, list[Stroke]]:
        """A number that changes when the strokes do, and the strokes."""
        with self._lock:
            self._catch_up()
            return self._revision, list(self._strokes.values())

    def apply(self, change: Change) -> None:
        """The file is replaced whole or not at all."""
        with self._lock:
            self._catch_up()
            if change.id in self._applied:
                return
            # A stroke that is put back under another class keeps its place in the file.
            removed = (set(change.remove) & set(self._strokes)) - {stroke.id for stroke in change.add}
            strokes = {key: own for key, own in self._strokes.items() if key not in removed}
            strokes |= {stroke.id: stroke for stroke in change.add}
            if len(names := {stroke.label for stroke in strokes.values()}) > MOST_CLASSES:
                raise Refused(f"There can be {MOST_CLASSES} classes at most.")
            require_names(sorted(names), self.classes)
            rows = {key: own for key, own in self._rows.items() if key not in removed}
            rows |= {stroke.id: self._rows_of(stroke) for stroke in change.add}
            with replacing(self.path) as partial:
                _write(partial, rows)
                if self._stamp_now() not in (None, self._stamp):
                    raise InputError(f"{self.path} is being edited.")
                written = partial.stat().st_mtime_ns
            after = self.path.stat()
            gone, new = {each.label for each in self._strokes.values()} - names, names - set(self.classes)
            if len(gone) == len(new) == 1:  # a class was renamed, and keeps its colour
                self.classes[self.classes.index(gone.pop())] = new.pop()
            self._take(rows, strokes, stamp(after) if after.st_mtime_ns == written else None)
            self._applied.add(change.id)

    def _catch_up(self) -> None:
        """Take in an edit. An editor may have saved an old state, so the strokes that it undid are kept."""
        if (now := self._stamp_now()) in (None, self._stamp):
            return
        rows, strokes = self._read()
        if undone := {key: self._rows[key] for key, own in self._strokes.items() if strokes.get(key) != own}:
            with replacing(copy := name_for_replaced(self.path)) as partial:
                _write(partial, undone)
            progress.warn(
                f"{MARKS} was edited, which changed or removed {progress.counted(len(undone), 'stroke')}. "
                f"The earlier ones are in {copy.name}."
            )
        self._take(rows, strokes, now)

    def _take(
        self, rows: dict[str, list[Row]], strokes: dict[str, Stroke], stamp: tuple[int, int, int] | None
    ) -> None:
        self._rows, self._strokes, self._stamp = rows, strokes, stamp
        self.classes = list(dict.fromkeys([*self.classes, *(stroke.label for stroke in strokes.values())]))
        self._revision += 1

    def _read(self) -> tuple[dict[str, list[Row]], dict[str, Stroke]]:
        stored = table.parse(self.path, table.read_text(self.path), {})
        ours = {labels.column_key(title): title for title in _TITLES}
        titles = [ours.get(key, title) for key, title in zip(stored.keys, stored.header.cells, strict=True)]
        if missing := [title for title in _TITLES[:4] if title not in titles]:
            raise InputError(f"{self.path} lacks the column `{missing[0]}`. Put it back, or move the file.")
        rows, strokes = dict[str, list[Row]](), dict[str, Stroke]()
        names = labels.label_names(undefused(stored.cells("label")))
        for (line, cells), label in zip(stored.rows, names, strict=True):
            row = {title: cell for title, cell in zip(titles, cells, strict=True) if title}
            image = next((self._numbers[s] for s in spellings(row["path"]) if s in self._numbers), None)
            # A row that was typed in is a stroke of its own, and so is a part of one that was changed.
            key = row.get("stroke", "")
            is_usable = key[:1] == "s" and key.isascii() and key.isalnum() and key.islower() and len(key) < 40
            if not is_usable or (key in rows and _differs(rows[key][0], row)):
                key = f"s{hash64(ascii((key or cells, row['path'], label)).encode()):x}"
            rows.setdefault(key, []).append(row)
            if image is not None and label:
                x, y = (whole_pixels(row[axis], axis, f"Line {line} of {self.path}") for axis in "xy")
                if not self._is_inside(image, [(x, y)]):
                    raise InputError(
                        f"Line {line} of {self.path} lies outside its image. Correct or remove it."
                    )
                empty = Stroke.model_construct(id=key, image=image, label=label, points=[])
                strokes.setdefault(key, empty).points.append((x, y))
        return rows, strokes

    def _rows_of(self, stroke: Stroke) -> list[Row]:
        if stroke.image >= len(self._rasters) or not self._is_inside(stroke.image, stroke.points):
            raise Refused("The stroke lies outside its image.")
        raster = self._rasters[stroke.image]
        further = stroke.label, stroke.id, self._origin, checksum(raster.item)
        return [
            dict(zip(_TITLES, (raster.name, str(x), str(y), *further), strict=True)) for x, y in stroke.points
        ]

    def _is_inside(self, image: int, points: Sequence[tuple[int, int]]) -> bool:
        width, height = self._rasters[image].size
        return all(0 <= x < width and 0 <= y < height for x, y in points)

    def _stamp_now(self) -> tuple[int, int, int] | None:
        try:
            return stamp(self.path.stat())
        except FileNotFoundError:
            return None


def _differs(row: Row, other: Row) -> bool:
    return (row["path"], row["label"]) != (other["path"], other["label"])


def _write(path: Path, rows: dict[str, list[Row]]) -> None:
    every = [row for own in rows.values() for row in own]
    titles = dict.fromkeys([*_TITLES, *(title for row in every for title in row)])
    write_table(path, {title: [row.get(title, "") for row in every] for title in titles})
