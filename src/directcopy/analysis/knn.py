"""The weighted k-nearest-neighbour classifier, on cosine similarity."""

from collections.abc import Sequence

import torch
from torch import Tensor

from directcopy.analysis.neighbours import nearest

TEMPERATURE = 0.1
NEIGHBOURS = (200, 50, 20, 5, 1)
_EXACT_UP_TO = 5000  # known images; beyond that the products use the device's fastest precision


def knn_predict(known: Tensor, labels: Tensor, queries: Tensor, ks: Sequence[int]) -> Tensor:
    """Predictions (len(ks), queries). Each neighbour votes with exp(similarity / temperature)."""
    found = nearest(known, queries, max(ks), fast=len(known) > _EXACT_UP_TO)
    similarity, rows = map(torch.from_numpy, found)
    weights, voted = (similarity / TEMPERATURE).exp(), labels.cpu()[rows]
    predictions = []
    for k in ks:
        votes = (
            w.new_zeros(len(w), int(labels.max()) + 1).scatter_add_(1, v[:, :k], w[:, :k]).argmax(1)
            for w, v in zip(weights.split(4096), voted.split(4096), strict=True)
        )
        predictions.append(torch.cat(list(votes)))
    return torch.stack(predictions).to(labels.device)
