"""Every image's nearest others, by cosine similarity."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

EXACT_MULTIPLICATIONS = 2e10
_NARROW = 96
_REGIONS, _OVERLAP = 128, 12  # each row is near to this many of the regions
_STRETCH = 32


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

    Only a long search for all rows is approximate: it looks in each row's own region, along the
    principal axes. Similarities are always the true ones.
    """
    x = unit(vectors)
    everyone, k = torch.arange(len(x)), min(k, len(x) - 1)
    asked = everyone if queries is None else torch.from_numpy(queries)
    similarity, rows = torch.empty(len(x), k, dtype=torch.float64), torch.empty(len(x), k, dtype=torch.int64)
    # Centred, because features that all point one way differ by less than float32 can show.
    points, wanted, searches = x - x.mean(0), k, [(asked, everyone)] if k else []
    if queries is None and len(x) * x.numel() > EXACT_MULTIPLICATIONS:
        some = points[:: max(1, len(x) // 10_000)]
        points = points @ torch.linalg.eigh((some.T @ some).double()).eigenvectors[:, -_NARROW:].to(x)
        wanted = min(k + 12, len(x) - 1)
        searches = [(own, near if len(near) > wanted else everyone) for own, near in _regions(points)]
    for own, near in searches:
        spare = -len(near) % _STRETCH
        targets = pad(points[near], (0, 0, 0, spare))
        offsets = pad(points[near].square().sum(1) / -2, (0, spare), value=-torch.inf)
        for block in own.split(128):
            closeness = torch.addmm(offsets, points[block], targets.T)
            closeness[torch.arange(len(block)), torch.searchsorted(near, block)] = -torch.inf
            candidates = near[_largest(closeness, wanted)]
            distance, order = x[candidates].sub_(x[block, None]).square_().sum(2).topk(k, largest=False)
            similarity[block], rows[block] = 1 - distance.double() / 2, candidates.gather(1, order)
    return Nearest(similarity[asked].numpy(), rows[asked].numpy())


def _regions(points: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """By k-means: each region's own rows, and the rows near it, which include those."""
    some = points[:: max(1, len(points) // 10_000)]
    centres = some[:: max(1, len(some) // _REGIONS)].clone()
    for _ in range(4):
        home = torch.cdist(some, centres).argmin(1)
        counts = home.bincount(minlength=len(centres))[:, None]
        sums = torch.zeros_like(centres).index_add_(0, home, some)
        centres = torch.where(counts > 0, sums / counts, centres)
    closest = torch.cdist(points, centres).topk(min(_OVERLAP, len(centres)), largest=False).indices
    for region in closest[:, 0].unique():
        yield (closest[:, 0] == region).nonzero()[:, 0], (closest == region).any(1).nonzero()[:, 0]


def _largest(values: Tensor, k: int) -> Tensor:
    """`topk`'s columns, but faster: the k largest values lie in the k stretches with the largest maxima."""
    stretches = values.view(len(values), -1, _STRETCH)
    best = stretches.amax(2).topk(min(k, stretches.shape[1])).indices
    columns = (best[..., None] * _STRETCH + torch.arange(_STRETCH)).flatten(1)
    return columns.gather(1, values.gather(1, columns).topk(k).indices)
