"""Letting the unlabelled images speak: each vector is blended with its neighbours', and theirs.

This is label propagation done to the vectors, so that any method which follows gets its benefit.
"""

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array
from torch import Tensor
from torch.nn.functional import normalize

from directcopy.vectors.neighbours import nearest_others

NEIGHBOURS, SPREAD, STEPS = 10, 0.8, 8


def neighbour_graph(points: Tensor) -> csr_array:
    """Symmetric weights. Among very few points, each is linked only to itself."""
    k = min(NEIGHBOURS, len(points) // 20)
    rows = nearest_others(points, k).rows if k else np.arange(len(points))[:, None]
    starts = np.arange(0, rows.size + 1, rows.shape[1])
    graph = csr_array((np.ones(rows.size, np.float32), rows.ravel(), starts), (len(rows),) * 2)
    # One-sided links count for little: they lead out of small classes.
    return graph.minimum(graph.T) + 0.1 * (graph + graph.T)


def smoothed(points: Tensor, graph: csr_array | None = None) -> Tensor:
    """x ← (1 − SPREAD) x₀ + SPREAD · mean of the neighbours' x, for rows of unit length."""
    graph = neighbour_graph(points) if graph is None else graph
    walk = diags_array(np.float32(SPREAD) / graph.sum(1)) @ graph
    x, own = points.numpy(), (1 - SPREAD) * points.numpy()
    for _ in range(STEPS):
        x = walk @ x
        x += own
    return normalize(torch.from_numpy(x).float())
