"""The images that deserve a look: copies, lookalikes and outliers."""

from typing import NamedTuple

import numpy as np

from directcopy.report.duplicates import duplicate_groups
from directcopy.report.gallery import Gallery
from directcopy.report.pictures import Thumbnail, thumbnail
from directcopy.report.search import Nearest, nearest

_GROUPS_SHOWN, _MEMBERS_SHOWN, _PAIRS_SHOWN, _OUTLIERS_SHOWN = 12, 4, 4, 12
_GROUPS_LISTED, _MEMBERS_LISTED = 500, 10
_NEIGHBOURS = 5
_SUSPECTS = 200
_FEWEST_FOR_OUTLIERS = 10


class Group(NamedTuple):
    size: int
    paths: list[str]
    images: list[Thumbnail]  # empty for the groups that are only listed
    identical: bool
    leaks: bool  # it has both training and held-out images
    mixed: bool  # it has more than one label


class Outlier(NamedTuple):
    image: Thumbnail
    distance: float  # to its neighbours, as a multiple of the median image's


class Oddities(NamedTuple):
    groups: list[Group]
    group_count: int
    copies: int  # the images in all groups
    lookalikes: list[list[Thumbnail]]
    outliers: list[Outlier]


def find_oddities(gallery: Gallery, distinguishes: bool) -> Oddities:
    """`distinguishes` says whether the encoder tells images apart. If not, only copies can be found."""
    pixels = gallery.pixels
    groups = duplicate_groups(pixels)
    # One image stands for its copies. Otherwise ten blank frames would vouch for one another.
    rows = np.setdiff1d(np.arange(len(pixels)), [row for group in groups for row in group[1:]])
    lookalikes, outliers = [], []
    if distinguishes and len(rows) >= _FEWEST_FOR_OUTLIERS:
        vectors = gallery.trained[rows]
        found = nearest(vectors, _NEIGHBOURS)
        lookalikes = [[thumbnail(pixels, rows[at]) for at in pair] for pair in _closest_pairs(found)]
        outliers = [Outlier(thumbnail(pixels, rows[at]), far) for at, far in _furthest(vectors, found)]
    listed = [
        Group(
            size=len(group),
            paths=[pixels.paths[row] for row in group[:_MEMBERS_LISTED]],
            images=[thumbnail(pixels, row) for row in group[:_MEMBERS_SHOWN] if place < _GROUPS_SHOWN],
            identical=len(set(pixels.digests[group].tolist())) == 1,
            leaks=len(set(np.isin(pixels.splits[group], ("val", "test")).tolist())) > 1,
            mixed=len(set(pixels.labels[group].tolist()) - {-1}) > 1,
        )
        for place, group in enumerate(groups[:_GROUPS_LISTED])
    ]
    return Oddities(listed, len(groups), sum(map(len, groups)), lookalikes, outliers)


def _closest_pairs(found: Nearest) -> list[tuple[int, ...]]:
    closest = np.argsort(-found.similarity[:, 0], kind="stable")[: 2 * _PAIRS_SHOWN]
    return list(dict.fromkeys(tuple(sorted((at, found.rows[at, 0]))) for at in closest))[:_PAIRS_SHOWN]


def _furthest(vectors: np.ndarray, found: Nearest) -> list[tuple[int, float]]:
    """Rows and their relative distances. A long search may miss neighbours, so suspects get an exact one."""
    rough = np.sqrt(1 - found.similarity).mean(1)
    suspects = np.argsort(-rough, kind="stable")[:_SUSPECTS]
    distance = np.sqrt(1 - nearest(vectors, _NEIGHBOURS, suspects).similarity).mean(1)
    typical = max(float(np.median(rough)), 1e-6)
    furthest = np.argsort(-distance, kind="stable")[: min(_OUTLIERS_SHOWN, len(vectors) // 5)]
    return [(suspects[at], float(distance[at]) / typical) for at in furthest]
