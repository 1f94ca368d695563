"""Groups of like images, by k-means."""

import warnings
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import normalize

from directcopy.vectors.arrays import Rows, directions, principal_axes, seeded_rows
from directcopy.vectors.graph import neighbour_graph, smoothed

MOST_CHOSEN = 40
_AS_GOOD = 0.03  # of silhouette; of counts that are as good as the best, the smallest is easiest to use
_WIDTH, _STARTS = 128, 100
_FITTED, _COMPARED = 20_000, 3000


class Groups(NamedTuple):
    of_image: np.ndarray  # counted from 0, the largest group first
    typicality: np.ndarray  # the cosine with the group's centre

    def members(self) -> list[np.ndarray]:
        """Return the rows of each group, the most typical first."""
        order = np.lexsort((-self.typicality, self.of_image))
        return np.split(order, np.flatnonzero(np.diff(self.of_image[order])) + 1)


def find_groups(vectors: Rows, count: int | None = None, seed: int = 0, most: int = MOST_CHOSEN) -> Groups:
    """Divide the images into `count` groups, by default the number up to `most` with the best silhouette."""
    unsmoothed = directions(vectors, _WIDTH)
    graph = neighbour_graph(unsmoothed)
    points = smoothed(unsmoothed, graph)
    count = count or _best_count(points, most, seed)
    points = normalize(
        points @ principal_axes(points[seeded_rows(len(points), _FITTED)], (3 * count + 1) // 2)
    )
    starts = max(1, min(_STARTS, 4_000_000 // (min(len(points), _FITTED) * count)))
    tries = (
        _assignments(points, _centres(points, count, seed * _STARTS + start, tries=1))
        for start in range(starts)
    )
    # k-means' own measure would rather split one wide class than part two close ones.
    groups = max(tries, key=lambda assignments: _modularity(graph, assignments.numpy()))
    sums = torch.zeros(count, unsmoothed.shape[1]).index_add_(0, groups, unsmoothed)
    typicality = torch.cosine_similarity(unsmoothed, sums[groups])
    by_size = np.argsort(-np.bincount(groups), kind="stable")
    return Groups(np.argsort(by_size)[groups.numpy()], typicality.numpy())


def _modularity(graph: csr_array, assignments: np.ndarray) -> float:
    """Return the share of the links that stay within a group, beyond what the groups' sizes explain."""
    links, total = graph.tocoo(), graph.sum()
    within = links.data[assignments[links.row] == assignments[links.col]].sum() / total
    return float(within - np.square(np.bincount(assignments, graph.sum(1)) / total).sum())


def _assignments(points: Tensor, centres: Tensor) -> Tensor:
    return torch.cat([torch.cdist(block, centres).argmin(1) for block in points.split(4096)])


def _centres(points: Tensor, count: int, seed: int, tries: int) -> Tensor:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    rows = seeded_rows(len(points), max(_FITTED, 3 * count), seed)
    tries = max(1, min(tries, 2_000_000 // (len(rows) * count)))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # fewer distinct images
        fitted = KMeans(count, n_init=tries, max_iter=50, random_state=seed % 2**32).fit(points[rows].numpy())
    return torch.from_numpy(fitted.cluster_centers_)


def _best_count(points: Tensor, most: int, seed: int) -> int:
    from sklearn.metrics import silhouette_score

    points = points[seeded_rows(len(points), _COMPARED, seed)]
    distances, scores = torch.cdist(points, points).fill_diagonal_(0).numpy(), {1: -1.0}
    counts = np.geomspace(2, max(2, min(most, len(points) // 10)), 16).round().astype(int)
    for count in np.unique(counts).tolist():
        if count < len(points):
            groups = _assignments(points, _centres(points, count, seed, tries=2)).numpy()
            if len(set(groups)) > 1:
                scores[count] = silhouette_score(distances, groups, metric="precomputed")
    return min(count for count, score in scores.items() if score >= max(scores.values()) - _AS_GOOD)
