"""Accuracy from a handful of labels: Theorem 3's ridge regression, on the user's own data."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

LABELS_PER_CLASS = (1, 5, 10, 50)
DRAWS = 10
RIDGE = 1.0  # on features of unit length. It is fixed, because so few labels cannot spare a validation split.

Curve = dict[str, list[float]]


def ridge_predict(known: Tensor, labels: Tensor, queries: Tensor) -> Tensor:
    """Ridge regression to one-hot labels, with an intercept."""
    targets = one_hot(labels).to(known)
    centre, prior = known.mean(0), targets.mean(0)
    x, y = known - centre, targets - prior
    few = len(x) < x.shape[1]
    gram = x @ x.T if few else x.T @ x
    gram.diagonal().add_(RIDGE)
    weight = x.T @ torch.linalg.solve(gram, y) if few else torch.linalg.solve(gram, x.T @ y)
    return (queries @ weight + (prior - centre @ weight)).argmax(1)


def few_label_accuracy(features: Tensor, labels: Tensor, known: np.ndarray, test: np.ndarray) -> Curve:
    """The accuracy of each seeded draw, for each count that the typical class can supply.

    A smaller class gives all that it has. The draws are the same for every encoder.
    """
    of_known = labels.cpu().numpy()[known]
    members = [known[of_known == label] for label in np.unique(of_known)]
    centre = features[known[:: max(1, len(known) // 10_000)]].mean(0)  # needs no labels
    queries, rng = normalize(features[test] - centre, dim=1), np.random.default_rng(0)
    curve = {}
    for count in LABELS_PER_CLASS:
        if count > np.median([len(rows) for rows in members]):
            break
        scores = []
        for _ in range(DRAWS):
            rows = np.concatenate([rng.permutation(each)[:count] for each in members])
            predicted = ridge_predict(normalize(features[rows] - centre, dim=1), labels[rows], queries)
            scores.append(100 * (predicted == labels[test]).float().mean().item())
        curve[str(count)] = scores
    return curve
