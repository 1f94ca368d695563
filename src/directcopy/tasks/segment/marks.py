"""Marks: the pixels that a person has given a class."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from directcopy.core.errors import InputError
from directcopy.data import Collection
from directcopy.data.items import Item, Region, Unreadable
from directcopy.data.raster import Raster

MOST_CLASSES = 100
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
        return thinned(self.images, most)


def thinned(images: Sequence[Marked], most: int) -> list[Marked]:
    """Return at most `most` marks, with the strokes numbered across all images."""
    starts = np.cumsum([0, *(image.strokes.max() + 1 for image in images)])
    images = [image._replace(strokes=image.strokes + at) for image, at in zip(images, starts, strict=False)]
    strokes, labels = np.concatenate([(image.strokes, image.labels) for image in images], 1)
    kept = np.split(taking_turns(strokes, labels, most), np.cumsum([len(image.x) for image in images]))
    return [image.select(rows) for image, rows in zip(images, kept, strict=False) if rows.any()]


def taking_turns(strokes: np.ndarray, labels: np.ndarray, most: int) -> np.ndarray:
    """Return which marks to keep. Classes and their strokes take turns, so a small correction stays."""
    order = np.random.default_rng(0).permutation(len(labels))
    for groups in (strokes, labels):
        order = order[np.argsort(_rank_in_group(groups[order]), kind="stable")]
    return np.isin(np.arange(len(labels)), order[:most])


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
    if not item.region and data.reading.planes in ("max", "bands"):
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


def require_classes(classes: Sequence[str], source: Any, known: Sequence[str] = ()) -> None:
    """Refuse too few classes or too many. Beside some that are `known` already, one is enough."""
    if len(classes) < (1 if known else 2):
        which = f"marks only for the class {classes[0]}" if classes else "no marks"
        raise InputError(
            f"{source} has {which}, and this needs two classes or more. Mark the background too."
        )
    if len(classes := list({*classes, *known})) > MOST_CLASSES:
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
