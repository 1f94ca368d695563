"""What the report shows of a collection, as rows of it."""

from typing import NamedTuple

import numpy as np

from directcopy.tasks.explore import outlier_scores as outliers
from directcopy.vectors import tsne
from directcopy.vectors.arrays import Rows, blocks, seeded_rows, unit
from directcopy.vectors.kmeans import find_groups
from directcopy.vectors.neighbours import Nearest, nearest_others

NEIGHBOURS = 6
_QUERIES, _COUNTED = 6, 500
_MOST_CELLS = 22  # along each side of the map
_PAIRS, _OUTLIERS = 4, 12
_FEWEST_FOR_GROUPS, _MOST_GROUPS = 30, 12


class Neighbours(NamedTuple):
    queries: np.ndarray
    before: np.ndarray  # (queries, NEIGHBOURS)
    after: np.ndarray
    changed: float  # percent of the neighbours that were replaced
    counted: int  # the images that this was measured on


class ImageMap(NamedTuple):
    cells: int  # along each side
    points: int
    shown: dict[tuple[int, int], int]  # by (x, y): the row nearest to the cell's centre


class Overview(NamedTuple):
    copies: list[list[int]]
    distinguishes: bool = False  # whether the encoder tells the images apart. If not, only copies are found.
    neighbours: Neighbours | None = None
    map: ImageMap | None = None
    groups: tuple[np.ndarray, ...] = ()  # the rows of each, the most typical first
    lookalikes: tuple[tuple[int, ...], ...] = ()
    outliers: tuple[tuple[int, float], ...] = ()


def tells_apart(vectors: Rows) -> bool:
    """Return whether the vectors differ at all, which those of a collapsed encoder do not."""
    first = unit(vectors[:1])
    return len(vectors) < 2 or any((unit(block) - first).abs().max() > 1e-6 for _, block in blocks(vectors))


def overview(
    trained: Rows, start: Rows, digests: np.ndarray, copies: list[list[int]], map_points: int
) -> Overview:
    if not tells_apart(trained):
        return Overview(copies)
    result = Overview(copies, True, before_and_after(trained, start), draw_map(trained, map_points))
    if len(trained) >= _FEWEST_FOR_GROUPS:
        some = seeded_rows(len(trained), 5 * map_points)
        groups = find_groups(trained[some], most=_MOST_GROUPS)
        result = result._replace(groups=tuple(some[rows] for rows in groups.members()))
    # One image stands for its copies. Otherwise ten blank frames would vouch for one another.
    rows = np.setdiff1d(np.arange(len(trained)), [row for group in copies for row in group[1:]])
    rows = np.sort(rows[np.unique(digests[rows], return_index=True)[1]])
    if len(rows) < outliers.FEWEST:
        return result
    vectors = trained[rows]
    near = nearest_others(vectors, outliers.NEIGHBOURS)
    scores = outliers.outlier_scores(vectors, near)
    furthest = np.argsort(-scores, kind="stable")[: min(_OUTLIERS, len(rows) // 5)]
    return result._replace(
        lookalikes=tuple(tuple(rows[list(pair)]) for pair in _closest_pairs(near)),
        outliers=tuple(zip(rows[furthest].tolist(), scores[furthest].tolist(), strict=True)),
    )


def before_and_after(trained: Rows, start: Rows) -> Neighbours | None:
    if len(trained) < 2:
        return None
    rows = seeded_rows(len(trained), _COUNTED)
    before, after = (nearest_others(each, NEIGHBOURS, rows).rows for each in (start, trained))
    kept = (after[:, :, None] == before[:, None, :]).any(2).mean()
    shown = np.random.default_rng(1).permutation(len(rows))[:_QUERIES]
    return Neighbours(rows[shown], before[shown], after[shown], 100 * (1 - float(kept)), len(rows))


def draw_map(vectors: Rows, most_points: int) -> ImageMap | None:
    rows = seeded_rows(len(vectors), most_points)
    if len(rows) < tsne.FEWEST:
        return None
    cells = min(_MOST_CELLS, max(8, round(1.3 * len(rows) ** 0.5)))
    places = tsne.tsne(vectors[rows])
    places = (places - places.min(0)) / np.ptp(places, axis=0).clip(min=1e-12) * (cells - 1)
    shown: dict[tuple[int, int], int] = {}
    for at in np.argsort(np.square(places - places.round()).sum(1), kind="stable"):
        x, y = places[at].round().astype(int).tolist()
        shown.setdefault((x, y), int(rows[at]))
    return ImageMap(cells, len(rows), shown)


def _closest_pairs(neighbours: Nearest) -> list[tuple[int, ...]]:
    closest = np.argsort(-neighbours.similarity[:, 0], kind="stable")[: 2 * _PAIRS]
    return list(dict.fromkeys(tuple(sorted((at, neighbours.rows[at, 0]))) for at in closest))[:_PAIRS]
