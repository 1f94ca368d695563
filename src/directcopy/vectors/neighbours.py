"""Nearest neighbours by cosine similarity: the one search behind `similar`, kNN, the report and the rest."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, normalize, pad

from directcopy.core.device import pick_precision
from directcopy.vectors.arrays import Rows, blocks, map_rows, seeded_rows, unit

EXACT_MULTIPLICATIONS = 6e10
_DOUBLE_UP_TO = 2**28  # multiplications
_NARROW, _SPARE = 128, 20  # axes, and candidates beyond k, in a search by regions
_REGIONS, _OVERLAP = 128, 8  # each row is near to this many of the regions
_STRETCH = 32
_QUERIES_AT_ONCE = 1024
_RANKED_TOGETHER_BELOW = 2**14  # values of one query's candidates; more would not stay in the cache


class Nearest(NamedTuple):
    """The result of a search. Both arrays are (queries, k), with the nearest first."""

    similarity: np.ndarray
    rows: np.ndarray


def nearest(vectors: Rows, queries: Rows, k: int, fast: bool = False) -> Nearest:
    """Find each query's k nearest rows of `vectors`, or as many as there are. Zeros are like nothing.

    Memory does not grow with `vectors`. `fast` takes the products in the device's fastest precision.
    """
    k = min(k, len(vectors))
    # With the mean m taken out, q·v = (q − m)·(v − m) + m·(v − m) + q·m. The features of an untrained
    # network are all nearly m, and anything less than float64 would otherwise lose their differences.
    mean = unit(vectors[seeded_rows(len(vectors), 256)]).mean(0)
    dtype = torch.float64 if len(vectors) * len(queries) * len(mean) <= _DOUBLE_UP_TO else torch.float32
    precision = pick_precision(mean.device) if fast else dtype
    asked, to_mean = mean.new_empty(queries.shape, dtype=precision), mean.new_empty(len(queries), 1)
    for rows, block in blocks(queries):
        block = unit(block)
        asked[rows], to_mean[rows, 0] = block - mean, block @ mean

    best = mean.new_full((len(queries), k), -torch.inf, dtype=dtype)
    best_rows = torch.zeros_like(best, dtype=torch.int64)
    for rows, block in blocks(vectors):
        centred = unit(block).sub_(mean)
        targets, offsets = centred.to(precision), (centred @ mean).to(dtype)
        for at in range(0, len(queries), _QUERIES_AT_ONCE):
            some = slice(at, at + _QUERIES_AT_ONCE)
            values, columns = largest_of((asked[some] @ targets.T).to(dtype).add_(offsets), k)
            best[some], order = torch.cat([best[some], values], 1).topk(k)
            best_rows[some] = torch.cat([best_rows[some], columns + rows.start], 1).gather(1, order)
    return Nearest((best + to_mean).clamp(-1, 1).cpu().numpy(), best_rows.cpu().numpy())


def nearest_others(vectors: Rows, k: int, rows: np.ndarray | None = None) -> Nearest:
    """Find the k nearest other rows for some `rows` of `vectors`, by default for all.

    Only a long search for all rows is approximate, and even its similarities are the true ones.
    """
    k = min(k, len(vectors) - 1)
    if rows is None and len(vectors) ** 2 * vectors.shape[1] > EXACT_MULTIPLICATIONS:
        return _by_regions(vectors, k)
    similarity, near = nearest(vectors, vectors if rows is None else vectors[rows], k + 1)
    return _without_self(Nearest(similarity, near), np.arange(len(vectors)) if rows is None else rows)


def _without_self(near: Nearest, rows: np.ndarray) -> Nearest:
    others = np.argsort(near.rows == rows[:, None], axis=1, kind="stable")[:, :-1]
    return Nearest(*(np.take_along_axis(field, others, 1) for field in near))


class ApproximateIndex:
    """A search that takes candidates along a few principal axes, and ranks only those in full.

    For unit rows with the mean m, q·v = 1 + (q − m)·(v − m) − ‖q − m‖²/2 − ‖v − m‖²/2, which keeps nearly
    equal rows apart in float32.

    It is written here because it is at least 1.3 times as fast as usearch at equal recall, and gives the same
    result on every run (benchmarks/neighbours.py). faiss is about as fast, but its OpenMP runtime
    crashes beside torch's on macOS (pytorch#149201).
    """

    def __init__(self, vectors: Rows, width: int) -> None:
        sample = normalize(torch.as_tensor(vectors[seeded_rows(len(vectors), 4000)]).float())
        self.mean = sample.mean(0)
        sample -= self.mean
        self.axes = sample[:: max(1, len(sample) // width)][:width].T
        for _ in range(3):  # subspace iteration: any basis will do, and `eigh` takes four times as long
            self.axes = torch.linalg.qr(sample.T @ (sample @ self.axes)).Q
        self.centred, self.offsets = map_rows(self.centre, vectors)
        self.points = self.centred @ self.axes

    def centre(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Return v − m, and −‖v − m‖²/2. A row of zeros loses another half, to be like nothing."""
        lengths = vectors.norm(dim=1).float()
        centred = (vectors.float() / lengths.clamp(min=1e-12)[:, None]).sub_(self.mean)
        return centred, (centred.norm(dim=1).square() + (lengths <= 1e-12)) / -2

    def search(
        self, queries: Tensor, offsets: Tensor, k: int, spare: int, among: Tensor | None = None
    ) -> Nearest:
        """Find the k nearest of the rows `among`, from `spare` more candidates, for what `centre` gave."""
        some = slice(None) if among is None else among
        points, of_points, parts = self.points[some].T, self.offsets[some], []
        for block in queries.split(128):
            rows = largest_of(torch.addmm(of_points, block @ self.axes, points), k + spare)[1]
            rows = rows if among is None else among[rows]
            if rows.shape[1] * block.shape[1] < _RANKED_TOGETHER_BELOW:
                products = embedding(rows, self.centred).mul_(block[:, None]).sum(2)
            else:
                products = torch.stack(
                    [
                        self.centred.index_select(0, near) @ query
                        for query, near in zip(block, rows, strict=True)
                    ]
                )
            best, order = (products + self.offsets[rows]).topk(k)
            parts.append((best, rows.gather(1, order)))
        best, rows = map(torch.cat, zip(*parts, strict=True))
        return Nearest((1 + (best + offsets[:, None]).double()).clamp(-1, 1).numpy(), rows.numpy())


def _by_regions(vectors: Rows, k: int) -> Nearest:
    """Find each row's k nearest others among the rows in and near its own region."""
    index, shape = ApproximateIndex(vectors, _NARROW), (len(vectors), k + 1)
    similarity, rows = np.empty(shape), np.empty(shape, int)
    for members, near in _regions(index.points):
        for block in np.array_split(members.numpy(), 1 + len(members) // 4096):
            among, queries = (
                near if len(near) > k + _SPARE else None,
                (index.centred[block], index.offsets[block]),
            )
            similarity[block], rows[block] = index.search(*queries, k + 1, _SPARE, among)
    return _without_self(Nearest(similarity, rows), np.arange(len(vectors)))


def _regions(points: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Divide the points by k-means. Yield each region's members, and the rows in or near it."""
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
    """Return `values.topk(k)`, but faster: those lie in the k stretches with the largest maxima."""
    if values.shape[1] <= 4 * k * _STRETCH:
        return values.topk(min(k, values.shape[1]))
    if spare := -values.shape[1] % _STRETCH:
        values = pad(values, (0, spare), value=-torch.inf)
    best = values.view(len(values), -1, _STRETCH).amax(2).topk(k).indices
    columns = (best[..., None] * _STRETCH + torch.arange(_STRETCH, device=values.device)).flatten(1)
    largest, order = values.gather(1, columns).topk(k)
    return largest, columns.gather(1, order)
