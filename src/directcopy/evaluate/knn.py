"""The weighted k-nearest-neighbour classifier, on cosine similarity."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from directcopy.runtime.device import pick_precision

TEMPERATURE = 0.1
NEIGHBOURS = (200, 50, 20, 5, 1)
_EXACT_UP_TO = 5000  # known images; beyond that the products use the device's fastest precision


def knn_predict(known: Tensor, labels: Tensor, queries: Tensor, ks: Sequence[int]) -> Tensor:
    """Predictions (len(ks), queries). Each neighbour votes with exp(similarity / temperature)."""
    known, classes = normalize(known, dim=1), int(labels.max()) + 1
    precision = pick_precision(known.device) if len(known) > _EXACT_UP_TO else known.dtype
    # With the mean m taken out, q·k = (q − m)·(k − m) + m·k + a constant of q, which changes no vote.
    # The features of an untrained network are all nearly m, and low precision would lose their differences.
    mean = known.mean(0)
    offsets = known.sub_(mean) @ mean
    known = known.to(precision)
    predictions = []
    for block in queries.split(max(1, 2**24 // len(known))):
        products = (normalize(block, dim=1) - mean).to(precision) @ known.T
        similarity, nearest = (products + offsets).topk(min(max(ks), len(known)))
        weights, voted = (similarity / TEMPERATURE).exp(), labels[nearest]
        votes = [
            weights.new_zeros(len(block), classes).scatter_add_(1, voted[:, :k], weights[:, :k]) for k in ks
        ]
        predictions.append(torch.stack(votes).argmax(-1))
    return torch.cat(predictions, dim=1)
