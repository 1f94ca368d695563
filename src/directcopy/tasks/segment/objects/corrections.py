"""A person's marks overrule what the counter finds.

Only a rectangle that a person drew or confirmed removes the unmarked objects in it. An image is often clicked
only in part, which cannot always be noticed.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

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

    objects: list[list[float]]  # x, y, the class's place, and the box's width and height, or 0 twice
    areas: list[list[int]]  # left, top, width and height. These hold no other object.
    misses: list[list[float]]

    @classmethod
    def of(cls, image: MarkedImage) -> "Corrections":
        sizes = np.zeros((len(image.x), 2)) if image.sizes is None else np.nan_to_num(image.sizes)
        objects = np.column_stack([image.x, image.y, image.labels, sizes]).tolist()
        return cls(objects, [[*map(int, area)] for area in image.areas or ()], [*map(list, image.misses)])

    def applied(self, found: Objects, usual: np.ndarray, ends: Sequence[int]) -> Objects:
        """Correct the objects of an image that `ends` at these pixels.

        A click keeps the box of an object of its class that was found there, or else gets the `usual` size.
        """
        points, labels, sizes = np.split(np.reshape(self.objects, (-1, 5)), [2, 3], 1)
        places = claimed(found.edges, [*points, *self.misses])
        meant, labels = places[: len(points)], labels[:, 0].astype(np.int64)
        half = np.where(sizes > 0, sizes, usual[labels]) / 2
        edges = np.hstack([(points - half).clip(0), np.minimum(points + half, ends)]).round().astype(np.int64)
        keeps_box = (np.append(found.labels, -1)[meant] == labels) & ~sizes.all(1)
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
    """Return the box that each point lies in, or -1. A box has only one point, and the nearest pairs win."""
    middles, reach, points = middles_of(edges), widths_of(edges) / 2, np.reshape(points, (-1, 2))
    near = KDTree(points).query_ball_point(middles, reach)
    pairs = sorted(
        (math.dist(middles[box], points[at]), box, at) for box in range(len(near)) for at in near[box]
    )
    places, taken = np.full(len(points), -1), set[int]()
    for _, box, at in pairs:
        if places[at] < 0 and box not in taken:
            places[at] = box
            taken.add(box)
    return places


def middles_of(edges: Any) -> np.ndarray:
    return np.reshape(edges, (-1, 2, 2)).mean(1)  # type: ignore[no-any-return]


def widths_of(edges: Any) -> np.ndarray:
    return np.diff(np.reshape(edges, (-1, 2, 2)), axis=1).mean((1, 2))  # type: ignore[no-any-return]
