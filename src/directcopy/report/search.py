"""Every image's nearest others, by cosine similarity."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

EXACT_MULTIPLICATIONS = 2e10
_NARROW = 96
_STRETCH = 64


class Nearest(NamedTuple):
    """Each is (queries, k), nearest first."""

    similarity: np.ndarray
    rows: np.ndarray


def unit(vectors: np.ndarray) -> Tensor:
    return normalize(
        torch.from_numpy(vectors).double() if vectors.size < 2**20 else torch.from_numpy(vectors)
    )


def nearest(vectors: np.ndarray, k: int, queries: np.ndarray | None = None) -> Nearest:
    """The k nearest other rows, or as many as there are, for the rows `queries` (by default all).

    Where an exact search would be long, candidates are found along the principal axes, and then
    ranked by their true similarity.
    """
    x = unit(vectors)
    asked = torch.arange(len(x)) if queries is None else torch.from_numpy(queries)
    k = min(k, len(x) - 1)
    if k == 0:
        return Nearest(np.empty((len(asked), 0)), np.empty((len(asked), 0), np.int64))
    # Centred, because features that all point one way differ by less than float32 can show.
    points, wanted = x - x.mean(0), k
    if len(asked) * x.numel() > EXACT_MULTIPLICATIONS and x.shape[1] > _NARROW:
        some = points[:: max(1, len(x) // 10_000)]
        points = points @ torch.linalg.eigh((some.T @ some).double()).eigenvectors[:, -_NARROW:].to(x)
        wanted = min(2 * k + 8, len(x) - 1)
    offsets = pad(points.square().sum(1) / -2, (0, -len(x) % _STRETCH), value=-torch.inf)
    points = pad(points, (0, 0, 0, -len(x) % _STRETCH))
    similarity, rows = [], []
    for block in asked.split(256):
        closeness = torch.addmm(offsets, points[block], points.T)
        closeness[torch.arange(len(block)), block] = -torch.inf
        candidates = _largest(closeness, wanted)
        distance, order = (x[candidates] - x[block, None]).square_().sum(2).topk(k, largest=False)
        similarity.append(1 - distance.double() / 2)
        rows.append(candidates.gather(1, order))
    return Nearest(torch.cat(similarity).numpy(), torch.cat(rows).numpy())


def _largest(values: Tensor, k: int) -> Tensor:
    """`topk`'s columns, but faster: the k largest values lie in the k stretches with the largest maxima."""
    stretches = values.view(len(values), -1, _STRETCH)
    best = stretches.amax(2).topk(min(k, stretches.shape[1])).indices
    columns = (best[..., None] * _STRETCH + torch.arange(_STRETCH)).flatten(1)
    return columns.gather(1, values.gather(1, columns).topk(k).indices)
