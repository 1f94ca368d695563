"""The weighted k-nearest-neighbour classifier, on cosine similarity."""

from collections.abc import Sequence

import torch
from torch import Tensor

from directcopy.core.device import pick_precision
from directcopy.vectors.arrays import map_rows, seeded_rows
from directcopy.vectors.neighbours import ApproximateIndex, Nearest, nearest

TEMPERATURE = 0.1
NEIGHBOURS = (200, 50, 20, 5, 1)
_EXACT_UP_TO = 5000  # known images; beyond that the products use the device's fastest precision
_SHORTLISTED_FROM = 3e11  # multiplications of a full search
_AXES, _SPARE = 160, 60
_TRIED, _LEAST_RECALL = 64, 0.995


def knn_predict(known: Tensor, labels: Tensor, queries: Tensor, ks: Sequence[int]) -> Tensor:
    """Predict for each k, as (len(ks), queries). Each neighbour votes with exp(similarity / temperature)."""
    near = _by_shortlist(known, queries, max(ks)) if _is_long(known, queries) else None
    near = near or nearest(known, queries, max(ks), fast=len(known) > _EXACT_UP_TO)
    similarity, rows = map(torch.from_numpy, near)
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
    """Return whether a full search would be slow. On a GPU, or a CPU with bfloat16, it never is."""
    slow = known.is_cpu and pick_precision(known.device) == torch.float32
    return slow and len(known) * queries.numel() >= _SHORTLISTED_FROM and known.shape[1] >= 4 * _AXES


def _by_shortlist(known: Tensor, queries: Tensor, k: int) -> Nearest | None:
    """Search approximately, or return None if that misses true neighbours of a sample of the queries."""
    index = ApproximateIndex(known, _AXES)
    centred, offsets = map_rows(index.centre, queries)
    tried = seeded_rows(len(queries), _TRIED)
    wanted = torch.addmm(index.offsets, centred[tried], index.centred.T).topk(k).indices.numpy()
    near = index.search(centred[tried], offsets[tried], k, _SPARE)
    recall = (wanted[:, :, None] == near.rows[:, None]).any(2).mean()
    return index.search(centred, offsets, k, _SPARE) if recall >= _LEAST_RECALL else None
