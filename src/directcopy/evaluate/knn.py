"""The weighted k-nearest-neighbour classifier, on cosine similarity."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

TEMPERATURE = 0.1
NEIGHBOURS = (200, 50, 20, 5, 1)


def knn_predict(known: Tensor, labels: Tensor, queries: Tensor, ks: Sequence[int]) -> Tensor:
    """Predictions (len(ks), queries). Each neighbour votes with exp(similarity / temperature)."""
    known, classes = normalize(known, dim=1), int(labels.max()) + 1
    predictions = []
    for block in queries.split(max(1, 2**24 // len(known))):
        similarity, nearest = (normalize(block, dim=1) @ known.T).topk(min(max(ks), len(known)))
        weights, voted = (similarity / TEMPERATURE).exp(), labels[nearest]
        votes = [
            weights.new_zeros(len(block), classes).scatter_add_(1, voted[:, :k], weights[:, :k]) for k in ks
        ]
        predictions.append(torch.stack(votes).argmax(-1))
    return torch.cat(predictions, dim=1)
