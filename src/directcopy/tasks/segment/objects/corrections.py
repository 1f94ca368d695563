"""Where a person has marked an image, the marks count, and not what the counter finds there."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from directcopy.tasks.segment.objects.marks import MarkedImage


class Objects(NamedTuple):
    """The objects of one image, in its own pixels, from the top down."""

    x: np.ndarray
    y: np.ndarray
    edges: np.ndarray  # (objects, 4): left, top, right and bottom
    labels: np.ndarray
    confidence: np.ndarray  # from 0 to 1, that it is an object

    def select(self, rows: np.ndarray) -> "Objects":
        return Objects(*(column[rows] for column in self))

    def in_order(self) -> "Objects":
        return self.select(np.lexsort((self.x, self.y)))


class Corrections(NamedTuple):
    """One image's marks, as a counter's file keeps them."""

    objects: list[list[float]]  # x, y, the class's place or -1, and the box's width and height, or 0 twice
    areas: list[list[int]]  # left, top, width and height. These hold no other object.
    misses: list[list[float]]

    @classmethod
    def of(cls, image: MarkedImage, seems_partial: bool) -> "Corrections":
        """Only a rectangle that a person drew is taken for complete if the image `seems_partial`."""
        sizes = np.zeros((len(image.x), 2)) if image.sizes is None else np.nan_to_num(image.sizes)
        is_whole = image.areas is not None and not seems_partial
        areas = image.areas or [(0, 0, *image.raster.size)] * is_whole
        objects = np.column_stack([image.x, image.y, image.labels, sizes]).tolist()
        return cls(objects, [list(map(int, area)) for area in areas], [list(at) for at in image.misses])

    def applied(self, found: Objects, usual: np.ndarray, ends: Sequence[int]) -> Objects:
        """Correct the objects of an image that `ends` at these pixels.

        A click keeps the box of the object that was found there. Otherwise it gets its class's `usual` size.
        """
        points, labels, sizes = np.split(np.reshape(self.objects, (-1, 5)), [2, 3], 1)
        places = claimed(found.edges, [*points, *self.misses])
        meant, labels = places[: len(points)], labels[:, 0].astype(np.int64)
        labels = np.where(labels < 0, np.append(found.labels, 0)[meant], labels)
        half = np.where(sizes > 0, sizes, usual[labels]) / 2
        edges = np.hstack([(points - half).clip(0), np.minimum(points + half, ends)]).round().astype(np.int64)
        keeps_box = (meant >= 0) & ~sizes.all(1)
        edges[keeps_box] = found.edges[meant[keeps_box]]
        x, y = points.astype(np.int64).T
        marked = Objects(x, y, edges, labels, np.ones(len(x)))

        corners = np.reshape(self.areas, (-1, 1, 2, 2)).cumsum(2)
        middles = np.column_stack([found.x, found.y])
        is_within = (corners[:, :, 0] <= middles) & (middles < corners[:, :, 1])
        is_open = np.asarray(~is_within.all(2).any(0))
        is_open[places[places >= 0]] = False
        return Objects(*map(np.concatenate, zip(marked, found.select(is_open), strict=True))).in_order()


def claimed(edges: Any, points: Any) -> np.ndarray:
    """Return the box that each point means, or -1: the nearest that it lies in and no earlier point has."""
    middles, reach, places = middles_of(edges), widths_of(edges) / 2, np.full(len(points), -1)
    for at, point in enumerate(points):
        distances = np.linalg.norm(middles - point, axis=1)
        if (is_near := distances < reach).any():
            places[at] = np.where(is_near, distances, np.inf).argmin()
            reach[places[at]] = 0
    return places


def middles_of(edges: Any) -> np.ndarray:
    return np.reshape(edges, (-1, 2, 2)).mean(1)  # type: ignore[no-any-return]


def widths_of(edges: Any) -> np.ndarray:
    return np.diff(np.reshape(edges, (-1, 2, 2)), axis=1).mean((1, 2))  # type: ignore[no-any-return]
