"""Marks: the pixels that a person has given a class. Here they are read from a table of clicks."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from directcopy.core.errors import InputError
from directcopy.data import Collection, open_collection
from directcopy.data.items import Item, Region, Unreadable, file_item, parse_region
from directcopy.data.raster import Raster
from directcopy.data.tables.class_names import checked_names, label_names
from directcopy.data.tables.columns import find_columns
from directcopy.data.tables.locating import locate_rows
from directcopy.data.tables.parsing import read_table
from directcopy.data.tables.schema import undefused

MOST_CLASSES = 100
_ROLES = ("path", "x", "y", "label")
_TOUCHING = 128  # marks that lie within this part of the image's longer side of each other are one stroke
_MOST_APART = 16  # pixels


class Marked(NamedTuple):
    """The marks in one image. `x` and `y` count whole pixels from its top left."""

    raster: Raster
    x: np.ndarray
    y: np.ndarray
    labels: np.ndarray  # places among the classes
    strokes: np.ndarray

    def select(self, rows: np.ndarray) -> "Marked":
        return Marked(self.raster, *(column[rows] for column in self[1:]))


class Marks(NamedTuple):
    classes: list[str]
    values: list[int]
    images: list[Marked]

    def thinned(self, most: int) -> list[Marked]:
        """Return at most `most` marks, with the strokes numbered across all images.

        The classes take turns, and so do each class's strokes. So a small correction is never crowded out.
        """
        starts = np.cumsum([0, *(image.strokes.max() + 1 for image in self.images)])
        images = [
            image._replace(strokes=image.strokes + at) for image, at in zip(self.images, starts, strict=False)
        ]
        strokes, labels = (
            np.concatenate([getattr(e, name) for e in images]) for name in ("strokes", "labels")
        )
        order = np.random.default_rng(0).permutation(len(labels))
        for groups in (strokes, labels):
            order = order[np.argsort(_rank_in_group(groups[order]), kind="stable")]
        kept = np.split(np.isin(np.arange(len(labels)), order[:most]), np.cumsum([len(e.x) for e in images]))
        return [image.select(rows) for image, rows in zip(images, kept, strict=False) if rows.any()]


def with_strokes(raster: Raster, x: np.ndarray, y: np.ndarray, labels: np.ndarray) -> Marked:
    """Group marks into strokes. A stroke is the marks of one class that touch, or nearly do."""
    step = min(_MOST_APART, math.ceil(max(raster.size) / _TOUCHING))
    strokes = np.zeros(len(x), np.int64)
    for label in np.unique(labels):
        rows = labels == label
        cells = _without_long_gaps(y[rows] // step), _without_long_gaps(x[rows] // step)
        canvas = np.zeros([axis.max() + 1 for axis in cells], bool)
        canvas[cells] = True
        strokes[rows] = strokes.max() + ndimage.label(canvas, np.ones((3, 3)))[0][cells]
    return Marked(raster, x, y, labels, strokes - 1)


def open_marked(name: str, item: Item, data: Collection) -> Raster:
    """Open a marked image as those of the data are opened, wherever it lies."""
    if not item.piece and data.reading.planes in ("max", "bands"):
        item = item.cut(Region(data.reading.planes))
    with marks_need(name):
        return Raster(name, item)


@contextmanager
def marks_need(name: str) -> Iterator[None]:
    """Refuse an unreadable image in place of skipping it, because it has marks."""
    try:
        yield
    except Unreadable as error:
        raise InputError(f"{name} has marks, but {error}. Repair it, or remove its marks.") from error


def require_classes(classes: Sequence[str], source: Any, advice: str = "") -> None:
    if len(classes) < 2:
        which = f"marks only for the class {classes[0]}" if classes else "no marks"
        raise InputError(
            f"{source} has {which}, and this needs two classes or more. Mark the background too.{advice}"
        )
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f"{source} has {len(classes):,} classes, over the limit of {MOST_CLASSES}. Give all the marks of "
            "one kind of thing the same class, and paint masks with a hard brush, in a lossless format."
        )


class Click(NamedTuple):
    raster: Raster
    x: int
    y: int
    label: str


def marks_of(clicks: Sequence[Click], values: Mapping[str, int] | Sequence[str] | None = None) -> Marks:
    """Return clicks as marks. `values` gives each class's value, or their order. By default they sort."""
    if values is None:
        values = sorted({click.label for click in clicks})
        values = sorted(values, key=int) if all(map(str.isdecimal, values)) else values
    classes, by_image = list(values), dict[Raster, list[tuple[int, int, int]]]()
    for raster, x, y, label in clicks:
        by_image.setdefault(raster, []).append((x, y, classes.index(label)))
    images = [with_strokes(raster, *np.array(rows).T) for raster, rows in by_image.items()]
    return Marks(
        classes, list(values.values() if isinstance(values, Mapping) else range(len(values))), images
    )


def read_clicks(source: Any, data: Collection) -> Marks:
    """Read the rows that have a label from a file or a DataFrame. Any that cannot be right is refused."""
    table = read_table(source, dict(data.reading.columns))
    file, at = table.file, find_columns(table, _ROLES, required=_ROLES)
    labels = checked_names(label_names([undefused(cell) for cell in table.cells(at["label"])]))
    table = table._replace(rows=[row for row, label in zip(table.rows, labels, strict=True) if label])
    labels = [label for label in labels if label]
    located = labels and locate_rows(table, at["path"], labels, lambda origin: _origin(origin, data), data)[0]
    rasters, clicks = dict[str, Raster](), []
    for row, label, (path, image) in zip(table.rows, labels, located, strict=True):
        where = f"Line {row.line} of {file}"
        if not image:
            raise InputError(
                f"{where} marks {path}, which was not found. Give paths that are relative to the table, or "
                f"as in the data, such as {data.paths[0]}."
            )
        if path not in rasters:
            item = image if isinstance(image, Item) else file_item(file.parent / parse_region(path)[0])
            rasters[path] = open_marked(path, item, data)
        raster, (x, y) = rasters[path], (whole_pixels(row.cells[at[axis]], axis, where) for axis in "xy")
        if not (0 <= x < raster.width and 0 <= y < raster.height):
            raise InputError(
                f"{where} marks x={x}, y={y}, outside {path}, which is {raster.width}×{raster.height}. Count "
                "pixels from 0 at the top left of the upright image: x across, and y down."
            )
        clicks.append(Click(raster, x, y, label))
    # The brush's classes keep their order, so that the masks have the page's colours.
    marks = marks_of(clicks, list(dict.fromkeys(labels)) if "stroke" in table.keys else None)
    require_classes(marks.classes, file)
    if all(click.x <= 1 and click.y <= 1 for click in clicks):
        raise InputError(
            f"In {file}, every x and y lies between 0 and 1. Give them in pixels, and not as fractions of "
            "the image's width and height."
        )
    return marks


def _origin(source: str, data: Collection) -> Collection:
    """Open the data that a table's `found_in` names."""
    if Path(source).resolve() == data.source and not (data.reading.include or data.reading.exclude):
        return data
    return open_collection(source, reading=data.reading.of_all_files())


def whole_pixels(cell: str, axis: str, where: str) -> int:
    try:
        return math.floor(float(cell.replace(",", ".")))
    except (OverflowError, ValueError):
        raise InputError(f"{where} has {cell!r:.40} for {axis}. Give a number of pixels.") from None


def _rank_in_group(groups: np.ndarray) -> np.ndarray:
    """Return for each member how many of its group come before it."""
    order, turns = np.argsort(groups, kind="stable"), np.empty(len(groups), np.int64)
    turns[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return turns


def _without_long_gaps(places: np.ndarray) -> np.ndarray:
    """Shrink every gap between places to one step, so that a few clicks on a slide need little room."""
    distinct, at = np.unique(places, return_inverse=True)
    return np.cumsum([0, *np.diff(distinct).clip(max=2)])[at]  # type: ignore[no-any-return]
