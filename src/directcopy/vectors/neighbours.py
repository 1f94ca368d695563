"""Nearest neighbours by cosine similarity: the one search behind `similar`, kNN, the report and the rest."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from directcopy.core.device import pick_precision
from directcopy.vectors.arrays import Rows, blocks, principal_axes, seeded_rows, unit

EXACT_MULTIPLICATIONS = 6e10
_DOUBLE_UP_TO = 2**28  # multiplications
_NARROW, _SPARE = 128, 20
_REGIONS, _OVERLAP = 128, 8  # each row is near to this many of the regions
_STRETCH = 32
_QUERIES_AT_ONCE = 1024


class Nearest(NamedTuple):
    """Each is (queries, k), nearest first."""

    similarity: np.ndarray
    rows: np.ndarray


def nearest(vectors: Rows, queries: Rows, k: int, fast: bool = False) -> Nearest:
    """For each query, the k nearest rows of `vectors`, or as many as there are. Zeros are like nothing.

    Memory does not grow with `vectors`. `fast` takes the products in the device's fastest precision.
    """
    k = min(k, len(vectors))
    # With the mean m taken out, q·v = (q − m)·(v − m) + m·(v − m) + q·m. The features of an untrained
    # network are all nearly m, and anything less than float64 would otherwise lose their differences.
    mean = unit(vectors[seeded_rows(len(vectors), 256)]).mean(0)
    dtype = torch.float64 if len(vectors) * len(queries) * len(mean) <= _DOUBLE_UP_TO else torch.float32
    precision = pick_precision(mean.device) if fast else dtype
    asked, own = mean.new_empty(queries.shape, dtype=precision), mean.new_empty(len(queries), 1)
    for rows, block in blocks(queries):
        block = unit(block)
        asked[rows], own[rows, 0] = block - mean, block @ mean

    best = mean.new_full((len(queries), k), -torch.inf, dtype=dtype)
    found = torch.zeros_like(best, dtype=torch.int64)
    for rows, block in blocks(vectors):
        centred = unit(block).sub_(mean)
        targets, offsets = centred.to(precision), (centred @ mean).to(dtype)
        for at in range(0, len(queries), _QUERIES_AT_ONCE):
            some = slice(at, at + _QUERIES_AT_ONCE)
            values, columns = largest_of((asked[some] @ targets.T).to(dtype).add_(offsets), k)
            best[some], order = torch.cat([best[some], values], 1).topk(k)
            found[some] = torch.cat([found[some], columns + rows.start], 1).gather(1, order)
    return Nearest((best + own).clamp(-1, 1).cpu().numpy(), found.cpu().numpy())


def nearest_others(vectors: Rows, k: int, rows: np.ndarray | None = None) -> Nearest:
    """`nearest` for some `rows` of `vectors`, by default all, none of which counts as its own neighbour.

    Only a long search for all rows is approximate, and even its similarities are the true ones.
    """
    k = min(k, len(vectors) - 1)
    if rows is None and len(vectors) ** 2 * vectors.shape[1] > EXACT_MULTIPLICATIONS:
        return _by_regions(vectors, k)
    found = nearest(vectors, vectors if rows is None else vectors[rows], k + 1)
    itself = found.rows == (np.arange(len(vectors)) if rows is None else rows)[:, None]
    others = np.argsort(itself, axis=1, kind="stable")[:, :k]
    return Nearest(*(np.take_along_axis(each, others, 1) for each in found))


def _by_regions(vectors: Rows, k: int) -> Nearest:
    """Candidates come from each row's own region, along the principal axes, and are then ranked in full.

    It is written here because it is at least 1.3 times as fast as usearch at equal recall, and gives the same
    result on every run (benchmarks/neighbours.py). faiss is about as fast, but its OpenMP runtime
    crashes beside torch's on macOS (pytorch#149201).
    """
    sample = unit(vectors[seeded_rows(len(vectors), 5000)])
    mean, x = sample.mean(0), torch.empty(vectors.shape)
    for rows, block in blocks(vectors):
        for place, some in zip(x[rows].split(256), block.split(256), strict=True):
            place.copy_(unit(some).sub_(mean))
    points = x @ principal_axes((sample - mean).float(), _NARROW)
    offsets = points.norm(dim=1).square() / -2
    wanted, everyone = min(k + _SPARE, len(x) - 1), torch.arange(len(x))
    similarity, found = torch.empty(len(x), k, dtype=torch.float64), torch.empty(len(x), k, dtype=torch.int64)
    for own, near in _regions(points):
        near = near if len(near) > wanted else everyone
        targets, offset = points[near], offsets[near]
        for block in own.split(128):
            closeness = torch.addmm(offset, points[block], targets.T)
            closeness[torch.arange(len(block)), torch.searchsorted(near, block)] = -torch.inf
            candidates = near[largest_of(closeness, wanted)[1]]
            apart = embedding(candidates, x).sub_(x[block, None]).norm(dim=2)
            distance, order = apart.topk(k, largest=False)
            similarity[block], found[block] = 1 - distance.double() ** 2 / 2, candidates.gather(1, order)
    return Nearest(similarity.numpy(), found.numpy())


def _regions(points: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """By k-means: each region's own rows, and the rows near it, which include those."""
    some = points[:: max(1, len(points) // 10_000)]
    centres = some[:: max(1, len(some) // _REGIONS)].clone()
    for _ in range(4):
        home = torch.cdist(some, centres).argmin(1)
        counts = home.bincount(minlength=len(centres))[:, None]
        sums = torch.zeros_like(centres).index_add_(0, home, some)
        centres = torch.where(counts > 0, sums / counts, centres)
    overlap = min(_OVERLAP, len(centres))
    closest = torch.cat(
        [torch.cdist(b, centres).topk(overlap, largest=False).indices for b in points.split(8192)]
    )
    for region in closest[:, 0].unique():
        yield (closest[:, 0] == region).nonzero()[:, 0], (closest == region).any(1).nonzero()[:, 0]


def largest_of(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`topk`, but faster: the k largest values lie in the k stretches with the largest maxima."""
    if values.shape[1] <= 4 * k * _STRETCH:
        return values.topk(min(k, values.shape[1]))
    if spare := -values.shape[1] % _STRETCH:
        values = pad(values, (0, spare), value=-torch.inf)
    best = values.view(len(values), -1, _STRETCH).amax(2).topk(k).indices
    columns = (best[..., None] * _STRETCH + torch.arange(_STRETCH, device=values.device)).flatten(1)
    largest, order = values.gather(1, columns).topk(k)
    return largest, columns.gather(1, order)
