"""None of these: whether an image lies outside the kind of images that were labelled.

The *familiar* images are the labelled ones and, step by step, every anchor that is not far from those that
are familiar already. So a batch of foreign images in the collection does not vouch for itself.

An image's novelty is the product of two distances from the familiar images: Mahalanobis's from all of them,
which sees a new kind of picture, and the cosine distance from the nearest few, which sees a gap among many
kinds. Familiar images set the limit, each as scored by a fit that left it out with its group.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from directcopy.vectors.anchor_graph import AnchorGraph, AnchorNeighbours
from directcopy.vectors.arrays import seeded_rows

USUAL = 0.98  # the share of familiar images that stay within the limit
_REACH = 1.25  # how far beyond its own limit the familiar set grows in a step
_SHRINKAGE = 0.3  # this share of the mean variance is added in every direction
_NEAREST, _FOLDS, _MOST_STEPS, _MOST_FITTED = 4, 5, 12, 2000
_FEWEST = 10  # images, below which the limit says nothing


class NoveltyDetector(NamedTuple):
    """Mahalanobis's distance is taken in the first block."""

    centre: Tensor
    whitening: Tensor
    anchors: Tensor  # 1 for each anchor that is familiar, and 0 for the others
    limit: Tensor

    def novelty(self, places: Sequence[AnchorNeighbours]) -> Tensor:
        """Above 1, an image is none of these."""
        far = _mahalanobis(places[0].points * places[0].lengths, self.centre, self.whitening)
        near = [(each.similarity * self.anchors[each.anchors])[:, :_NEAREST].mean(1) for each in places]
        return far * (1 - torch.stack(near).mean(0)) / self.limit


def novel_images(familiar: NoveltyDetector, places: Sequence[AnchorNeighbours]) -> np.ndarray:
    """Whether each image is none of these, a few thousand at a time."""
    parts = (slice(at, at + 8192) for at in range(0, len(places[0].points), 8192))
    return torch.cat([familiar.novelty([each.select(rows) for each in places]) > 1 for rows in parts]).numpy()


def fit_novelty_detector(graph: AnchorGraph, labelled: np.ndarray, groups: np.ndarray) -> NoveltyDetector:
    """`labelled` are rows of the landscape, and `groups` has a number for every row."""
    rows = np.union1d(graph.anchored, labelled[seeded_rows(len(labelled), _MOST_FITTED)])
    first = graph.blocks[0].places.select(rows)
    x, familiar = first.points * first.lengths, np.isin(rows, labelled)
    if (missing := _FEWEST - familiar.sum()) > 0:
        likeness = (first.points @ first.points[torch.from_numpy(familiar)].T).amax(1).numpy() - 2 * familiar
        familiar[np.argsort(-likeness, kind="stable")[:missing]] = True
    for _ in range(_MOST_STEPS):
        some = np.flatnonzero(familiar)[seeded_rows(int(familiar.sum()), _MOST_FITTED)]
        folds = _folds(groups[rows[some]])
        gaussian, far = _gaussian(x[some], folds)
        others = np.flatnonzero(~familiar)
        reached = others[(_mahalanobis(x[others], *gaussian) <= _REACH * _usual(far)).numpy()]
        familiar[reached] = True
        if len(reached) <= len(rows) // 500:
            break
    known = rows[familiar]
    near = [_nearest(each.places.points, rows[some], known, groups) for each in graph.blocks]
    limit = _usual(far * (1 - torch.stack(near).mean(0))) if len(some) >= _FEWEST else torch.tensor(torch.inf)
    return NoveltyDetector(
        *gaussian, torch.from_numpy(np.isin(graph.anchored, known)).float(), limit.clamp(min=1e-6)
    )


def _usual(distances: Tensor) -> Tensor:
    """The conformal quantile: a further image of the same kind stays under it with the chance `USUAL`."""
    return distances.kthvalue(min(len(distances), int(np.ceil(USUAL * (len(distances) + 1))))).values


def _folds(groups: np.ndarray) -> np.ndarray:
    """Groups are dealt out whole, unless they are too few to fill the folds."""
    distinct, numbers = np.unique(groups, return_inverse=True)
    return (numbers if len(distinct) >= _FOLDS else np.arange(len(groups))) % _FOLDS  # type: ignore[no-any-return]


def _gaussian(x: Tensor, folds: np.ndarray) -> tuple[tuple[Tensor, Tensor], Tensor]:
    """The centre and the whitening of `x`, and each row's distance by a fit to the other folds."""
    mean = x.mean(0)
    x, far = x - mean, torch.empty(len(x))
    parts = {fold: x[folds == fold] for fold in np.unique(folds).tolist()}
    products = {fold: part.T @ part for fold, part in parts.items()}
    total = torch.stack(list(products.values())).sum(0)
    for fold, part in parts.items():
        count = max(1, len(x) - len(part))
        centre = -part.sum(0) / count
        whitening = _whitening((total - products[fold]) / count - centre.outer(centre))
        far[folds == fold] = _mahalanobis(part, centre, whitening)
    return (mean, _whitening(total / len(x))), far


def _whitening(covariance: Tensor) -> Tensor:
    identity = torch.eye(len(covariance))
    floor = (_SHRINKAGE * covariance.diagonal().mean()).clamp(min=1e-12)
    root = torch.linalg.cholesky_ex(covariance + floor * identity).L
    return torch.linalg.solve_triangular(root, identity, upper=False).T.contiguous()  # type: ignore[no-any-return]


def _mahalanobis(x: Tensor, centre: Tensor, whitening: Tensor) -> Tensor:
    return ((x - centre) @ whitening).square().sum(1)


def _nearest(points: Tensor, asked: np.ndarray, among: np.ndarray, groups: np.ndarray) -> Tensor:
    """The mean cosine of each image that is `asked` with the nearest few outside its group."""
    own = groups if len(np.unique(groups[asked])) >= _FOLDS else np.arange(len(groups))
    similarity = points[asked] @ points[among].T
    similarity[torch.from_numpy(own[asked, None] == own[among])] = 0
    return similarity.topk(min(_NEAREST, len(among))).values.mean(1)
