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
from torch.nn.functional import normalize

from directcopy.vectors.anchor_graph import WITHOUT_LABELS, AnchorGraph, AnchorNeighbours
from directcopy.vectors.arrays import seeded_rows
from directcopy.vectors.gaussian import Gaussian, conformal_quantile, cross_fit_gaussian

USUAL = 0.98  # the share of familiar images that stay within the limit
_REACH = 1.25  # how far beyond its own limit the familiar set grows in a step
_SHRINKAGE = 0.3  # this share of the mean variance is added in every direction
_NEAREST, _FOLDS, _MOST_STEPS, _MOST_FITTED = 4, 5, 12, 2000
_FEWEST = 10  # images, below which the limit says nothing
_MOST_ALIGNED = 0.06  # a cosine; in our collections, batches of a single class mostly stay under it


class NoveltyDetector(NamedTuple):
    """A model of the familiar images. Mahalanobis's distance is taken in the first block."""

    centre: Tensor
    whitening: Tensor
    anchors: Tensor  # 1 for each anchor that is familiar, and 0 for the others
    limit: Tensor

    def novelty(self, places: Sequence[AnchorNeighbours]) -> Tensor:
        """Return each image's novelty. Above 1, it is none of these."""
        far = Gaussian(self.centre, self.whitening).squared_distances(places[0].points * places[0].lengths)
        near = [
            (each.similarity * self.anchors[each.anchors])[:, :_NEAREST].mean(1)
            for each in places[WITHOUT_LABELS]
        ]
        return far * (1 - torch.stack(near).mean(0)) / self.limit


def novel_images(detector: NoveltyDetector, places: Sequence[AnchorNeighbours]) -> np.ndarray:
    """Return whether each image is none of these, a few thousand at a time."""
    parts = (slice(at, at + 8192) for at in range(0, len(places[0].points), 8192))
    return torch.cat([detector.novelty([each.select(rows) for each in places]) > 1 for rows in parts]).numpy()


def fit_novelty_detector(graph: AnchorGraph, labelled: np.ndarray, groups: np.ndarray) -> NoveltyDetector:
    """Grow the familiar set from the graph's rows `labelled`. `groups` has a number for every row."""
    rows = np.union1d(graph.anchored, labelled[seeded_rows(len(labelled), _MOST_FITTED)])
    first = graph.blocks[0].places.select(rows)
    x, detector = first.points * first.lengths, np.isin(rows, labelled)
    if (missing := _FEWEST - detector.sum()) > 0:
        likeness = (first.points @ first.points[torch.from_numpy(detector)].T).amax(1).numpy() - 2 * detector
        detector[np.argsort(-likeness, kind="stable")[:missing]] = True
    for _ in range(_MOST_STEPS):
        some = np.flatnonzero(detector)[seeded_rows(int(detector.sum()), _MOST_FITTED)]
        folds = _folds(groups[rows[some]])
        gaussian, far = cross_fit_gaussian(x[some], folds, lambda variances: _SHRINKAGE * variances.mean())
        others = np.flatnonzero(~detector)
        reached = others[
            (gaussian.squared_distances(x[others]) <= _REACH * conformal_quantile(far, USUAL)).numpy()
        ]
        detector[reached] = True
        if len(reached) <= len(rows) // 500:
            break
    known = rows[detector]
    near = [_nearest(each.places.points, rows[some], known, groups) for each in graph.blocks[WITHOUT_LABELS]]
    limit = conformal_quantile(far * (1 - torch.stack(near).mean(0)), USUAL).clamp(min=1e-6)
    anchors = torch.from_numpy(np.isin(graph.anchored, known)).float()
    return NoveltyDetector(*gaussian, anchors, limit if len(some) >= _FEWEST else torch.tensor(torch.inf))


def _folds(groups: np.ndarray) -> np.ndarray:
    """Number the folds. Groups are dealt out whole, unless they are too few to fill the folds."""
    distinct, numbers = np.unique(groups, return_inverse=True)
    return (numbers if len(distinct) >= _FOLDS else np.arange(len(groups))) % _FOLDS  # type: ignore[no-any-return]


def _nearest(points: Tensor, asked: np.ndarray, among: np.ndarray, groups: np.ndarray) -> Tensor:
    """Return the mean cosine of each image that is `asked` with the nearest few outside its group."""
    groups = groups if len(np.unique(groups[asked])) >= _FOLDS else np.arange(len(groups))
    similarity = points[asked] @ points[among].T
    similarity[torch.from_numpy(groups[asked, None] == groups[among])] = 0
    return similarity.topk(min(_NEAREST, len(among))).values.mean(1)


def have_shifted(
    detector: NoveltyDetector, anchors: Tensor, places: AnchorNeighbours, groups: np.ndarray
) -> bool:
    """Return whether a batch's images all differ from their nearest anchors in one direction.

    Blur or another camera does that long before images are `unknown`, and other shares of the classes do not.
    The measure is the mean cosine between those differences, over the pairs of images in different `groups`.
    """
    members = torch.from_numpy(np.unique(groups, return_inverse=True)[1])
    if (count := int(members.max()) + 1) < 2:
        return False
    around = normalize(places.mean_of(anchors))
    differences = places.points - (places.points * around).sum(1, keepdim=True) * around
    differences = normalize(differences @ detector.whitening) / members.bincount()[members, None]
    of_groups = torch.zeros(count, differences.shape[1]).index_add_(0, members, differences)
    pairs = count * (count - 1)
    cosine = (of_groups.sum(0).square().sum() - of_groups.square().sum()) / pairs
    # Chance aligns the differences where anchors or dimensions are few, and more so in a small batch.
    chance = 2 / len(anchors) + 2 / anchors.shape[1] + 1 / pairs**0.5
    return bool(cosine > _MOST_ALIGNED + chance)
