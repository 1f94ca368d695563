"""The graph of nearest neighbours, and smoothing on it: each vector is blended with those near it.

This is label propagation done to the vectors, so that any method which follows gets its benefit.
"""

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array
from torch import Tensor
from torch.nn.functional import normalize

from directcopy.vectors.neighbours import nearest_others

NEIGHBOURS, SPREAD, STEPS = 10, 0.8, 8


def neighbour_links(points: Tensor, k: int) -> tuple[csr_array, csr_array]:
    """Link each point to its k nearest, or with k = 0 to itself. Return all links, and the mutual ones.

    Both are symmetric. One-sided links should count for little, since they lead out of small classes.
    """
    rows = nearest_others(points, k).rows if k else np.arange(len(points))[:, None]
    starts = np.arange(0, rows.size + 1, rows.shape[1])
    links = csr_array((np.ones(rows.size, np.float32), rows.ravel(), starts), (len(rows),) * 2)
    return links + links.T, links.minimum(links.T)


def neighbour_graph(points: Tensor) -> csr_array:
    either, mutual = neighbour_links(points, min(NEIGHBOURS, len(points) // 20))
    return mutual + 0.1 * either


def smoothed(points: Tensor, graph: csr_array | None = None) -> Tensor:
    """Repeat x ← (1 − SPREAD) x₀ + SPREAD · mean of the neighbours' x, for rows of unit length."""
    graph = neighbour_graph(points) if graph is None else graph
    walk = diags_array(np.float32(SPREAD) / graph.sum(1)) @ graph
    x, kept = points.numpy(), (1 - SPREAD) * points.numpy()
    for _ in range(STEPS):
        x = walk @ x
        x += kept
    return normalize(torch.from_numpy(x).float())
