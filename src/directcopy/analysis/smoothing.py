"""Letting the unlabelled images speak: each vector is blended with its neighbours', and theirs.

This is label propagation done to the vectors, so that any method which follows gets its benefit.
"""

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array
from torch import Tensor
from torch.nn.functional import normalize

from directcopy.analysis.neighbours import nearest_others

NEIGHBOURS, SPREAD, STEPS = 10, 0.8, 8


def smoothed(points: Tensor) -> Tensor:
    """x ← (1 − SPREAD) x₀ + SPREAD · mean of the neighbours' x, for rows of unit length."""
    k = min(NEIGHBOURS, len(points) // 20)
    if not k:
        return points
    rows = nearest_others(points, k).rows
    graph = csr_array(
        (np.ones(rows.size, np.float32), rows.ravel(), np.arange(0, rows.size + 1, k)), (len(rows),) * 2
    )
    mutual = graph.minimum(graph.T)  # one-sided links count for little: they lead out of small classes
    graph = mutual + 0.1 * (graph + graph.T)
    walk = diags_array(np.float32(SPREAD) / graph.sum(1)) @ graph
    x, own = points.numpy(), (1 - SPREAD) * points.numpy()
    for _ in range(STEPS):
        x = walk @ x
        x += own
    return normalize(torch.from_numpy(x).float())
