"""The weighted k-nearest-neighbour classifier, on cosine similarity."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from directcopy.core.device import pick_precision
from directcopy.vectors.arrays import seeded_rows, unit
from directcopy.vectors.neighbours import largest_of, nearest

TEMPERATURE = 0.1
NEIGHBOURS = (200, 50, 20, 5, 1)
_EXACT_UP_TO = 5000  # known images; beyond that the products use the device's fastest precision
_SHORTLISTED_FROM = 3e11  # multiplications of a full search
_AXES, _SPARE = 160, 60
_TRIED, _LEAST_RECALL = 64, 0.995


def knn_predict(known: Tensor, labels: Tensor, queries: Tensor, ks: Sequence[int]) -> Tensor:
    """Predictions (len(ks), queries). Each neighbour votes with exp(similarity / temperature)."""
    found = _by_shortlist(known, queries, max(ks)) if _is_long(known, queries) else None
    similarity, rows = found or map(
        torch.from_numpy, nearest(known, queries, max(ks), fast=len(known) > _EXACT_UP_TO)
    )
    weights, voted = (similarity / TEMPERATURE).exp(), labels.cpu()[rows]
    predictions = []
    for k in ks:
        votes = (
            w.new_zeros(len(w), int(labels.max()) + 1).scatter_add_(1, v[:, :k], w[:, :k]).argmax(1)
            for w, v in zip(weights.split(4096), voted.split(4096), strict=True)
        )
        predictions.append(torch.cat(list(votes)))
    return torch.stack(predictions).to(labels.device)


def _is_long(known: Tensor, queries: Tensor) -> bool:
    """A GPU, or a CPU with bfloat16, is fast enough at the full search."""
    slow = known.is_cpu and pick_precision(known.device) == torch.float32
    return slow and len(known) * queries.numel() >= _SHORTLISTED_FROM and known.shape[1] >= 4 * _AXES


def _by_shortlist(known: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor] | None:
    """Like `nearest`, but candidates are found along the principal axes, and only they are ranked in full.

    None if, for a sample of the queries, that misses neighbours which a full search finds. With the mean m
    of the unit rows, q·v = (q − m)·v − ‖v − m‖²/2 + (1 + ‖m‖²)/2, which keeps nearly equal rows apart.
    """
    sample = unit(known[seeded_rows(len(known), 4000)]).float()
    mean = sample.mean(0)
    axes = sample.sub_(mean)[:: max(1, len(sample) // _AXES)][:_AXES].T
    for _ in range(3):  # subspace iteration: any basis will do, and `eigh` takes four times as long
        axes = torch.linalg.qr(sample.T @ (sample @ axes)).Q
    lengths = known.norm(dim=1, keepdim=True).clamp(min=1e-12)
    points, offsets = known.new_empty(len(known), _AXES), known.new_empty(len(known))
    for at in range(0, len(known), 512):
        some = slice(at, at + 512)
        centred = (known[some] / lengths[some]).sub_(mean)
        points[some], offsets[some] = centred @ axes, centred.norm(dim=1).square() / -2
    offsets[lengths[:, 0] <= 1e-12] -= 0.5  # zeros are like nothing

    def shortlist(asked: Tensor) -> Tensor:
        return largest_of(torch.addmm(offsets, asked @ axes, points.T), k + _SPARE)[1]

    tried = normalize(queries[seeded_rows(len(queries), _TRIED)]).sub_(mean)
    wanted = largest_of(tried @ known.T / lengths.T + offsets, k)[1]
    if (wanted[:, :, None] == shortlist(tried)[:, None]).any(2).float().mean() < _LEAST_RECALL:
        return None

    similarity, rows = [], []
    for block in queries.split(128):
        candidates = shortlist(asked := normalize(block).sub_(mean))
        products = [known.index_select(0, own) @ q for own, q in zip(candidates, asked, strict=True)]
        best, order = largest_of(torch.stack(products) / lengths[candidates, 0] + offsets[candidates], k)
        similarity.append(best + (1 + mean @ mean) / 2)
        rows.append(candidates.gather(1, order))
    return torch.cat(similarity), torch.cat(rows)
