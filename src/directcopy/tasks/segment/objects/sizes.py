"""How large the marked objects are: by their boxes, or else by the pixels around their clicks.

The colours around all clicks of a class are averaged ring by ring. The class's radius is the one at which the
disc within it differs most from the ring just beyond it. Of
several such radii the smallest is taken. Sizes are in the pixels of the model, to which
images that state another pixel size are resampled.
"""

from collections.abc import Sequence

import numpy as np
from cachetools import LRUCache
from scipy.ndimage import maximum_filter1d
from scipy.spatial import KDTree

from directcopy.data import PixelFormat
from directcopy.data.raster import Raster
from directcopy.tasks.segment.marks import marks_need
from directcopy.tasks.segment.matching import zoom_of
from directcopy.tasks.segment.objects.features import UNENLARGED_WIDTH
from directcopy.tasks.segment.objects.marks import MarkedImage, ObjectMarks
from directcopy.vectors.arrays import seeded_rows

_RINGS, _CROP = 16, 40  # each crop has so many rings over two octaves, and so many pixels to the last
_RADII = 1.5 * 2 ** (np.arange(5 * _RINGS) / 8)
_BEYOND = 4  # rings
_NEARLY = 0.7  # of the largest difference: an edge further out is then that of the surroundings
_MOST_CLICKS = 40  # of a class
_MARGIN = 1.1  # a box is so much wider than the edge that the colours show


class Measurer:
    """Measures marked objects, and keeps the colours around each click."""

    def __init__(self, format: PixelFormat) -> None:
        self._format, self._kept = format, LRUCache[tuple[object, ...], np.ndarray](20_000)

    def sizes(self, marks: ObjectMarks, factor: float = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return each object's width and height, and those that are usual for its class.

        What is guessed from clicks is multiplied by `factor`.
        """
        labels, sizes = all_labels(marks), _box_sizes(marks)
        clicks = [(i.raster, x, y) for i in marks.images for x, y in zip(i.x, i.y, strict=True)]
        usual = np.empty_like(sizes)
        for label in np.unique(labels):
            rows = np.flatnonzero(labels == label)
            if np.isfinite(sizes[rows]).any():
                usual[rows] = np.nanmedian(sizes[rows], 0)
            else:
                some = [clicks[row] for row in rows[seeded_rows(len(rows), _MOST_CLICKS)]]
                usual[rows] = 2 * _MARGIN * factor * self._radius(some, _spacing(marks.images, label))
        return np.where(np.isnan(sizes), usual, sizes), usual

    def usual_width(self, marks: ObjectMarks) -> float:
        return float(np.median(widths(self.sizes(marks)[1])))

    def guess_width(self, marks: ObjectMarks) -> float:
        """Return the width to look for. Small objects are only enlarged if they lie close together."""
        return round(max(self.usual_width(marks), min(UNENLARGED_WIDTH, _spacing(marks.images))))

    def _radius(self, clicks: Sequence[tuple[Raster, float, float]], spacing: float) -> float:
        reach = min(spacing * 0.75, min(min(raster.size) / zoom_of(raster) for raster, _, _ in clicks) / 3)
        tried = int(np.clip((reach >= _RADII).sum(), 1, len(_RADII) - _BEYOND))
        crops = range(-(-(tried + _BEYOND) // _RINGS))
        sums = np.sum([np.vstack([self._rings(*click, crop) for crop in crops]) for click in clicks], 0)
        weights = _RADII[: len(sums), None] ** 2 * (sums[:, -1:] > 0) + 1e-9
        colours = sums[:, :-1] / sums[:, -1:].clip(min=1)
        within, area = np.cumsum(colours * weights, 0), np.cumsum(weights, 0)
        beyond = (within[_BEYOND:] - within[:-_BEYOND]) / (area[_BEYOND:] - area[:-_BEYOND])
        steps = np.linalg.norm((within / area)[:tried] - beyond[:tried], axis=1)
        is_top = steps >= maximum_filter1d(steps, 2 * _BEYOND + 1)
        return float(_RADII[(is_top & (steps >= _NEARLY * steps.max())).argmax()])

    def _rings(self, raster: Raster, x: float, y: float, crop: int) -> np.ndarray:
        """Return, for each ring of a crop, the sum of the colours at some points, and their number."""
        if (key := (raster.item.key, x, y, crop)) not in self._kept:
            radii = _RADII[crop * _RINGS :][:_RINGS] * zoom_of(raster)
            start, end = (np.clip(np.add((x, y), way * radii[-1]), 0, raster.size) for way in (-1, 1))
            size = np.ceil((end - start) * _CROP / radii[-1]).astype(int)
            with marks_need(raster.name):
                pixels = raster.resampled([*start, *end], tuple(size.tolist()), self._format).values
            points = x + 1j * y + radii[:, None] * np.exp(2j * np.pi * np.arange(48) / 48)
            at = np.floor((np.stack([points.real, points.imag], 2) - start) / (end - start) * size).astype(
                int
            )
            inside = ((at >= 0) & (at < size)).all(2, keepdims=True)
            across, down = np.moveaxis(at.clip(0, size - 1), 2, 0)
            self._kept[key] = np.dstack([pixels[down, across] * inside, inside]).sum(1, float)
        return self._kept[key]


def all_labels(marks: ObjectMarks) -> np.ndarray:
    return np.concatenate([image.labels for image in marks.images]).astype(np.int64)


def _box_sizes(marks: ObjectMarks) -> np.ndarray:
    """Return the width and the height of every object's box, which are NaN for a click."""
    return np.concatenate(
        [
            np.full((len(image.x), 2), np.nan) if image.sizes is None else image.sizes / zoom_of(image.raster)
            for image in marks.images
        ]
    )


def widths(sizes: np.ndarray) -> np.ndarray:
    return np.sqrt(sizes.prod(-1))  # type: ignore[no-any-return]


def _spacing(images: Sequence[MarkedImage], label: int | None = None) -> float:
    """Return the usual distance from an object to the nearest one, of the class `label` if that is given."""
    gaps = [np.empty(0)]
    for image in images:
        places = np.column_stack([image.x, image.y])[slice(None) if label is None else image.labels == label]
        gaps += [KDTree(places).query(places, 2)[0][:, 1] / zoom_of(image.raster)] if len(places) else []
    every = np.concatenate(gaps)
    return float(np.median(every)) if len(every) > 3 else np.inf
