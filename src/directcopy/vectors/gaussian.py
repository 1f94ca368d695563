"""How far a vector lies from a set of vectors, and the limit that most members of the set stay within."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

Shrinkage = Callable[[Tensor], Tensor]  # from the columns' variances to the variance that is added to each


class Gaussian(NamedTuple):
    centre: Tensor
    whitening: Tensor

    def squared_distances(self, x: Tensor) -> Tensor:
        """Return the square of each row's Mahalanobis distance."""
        return ((x - self.centre) @ self.whitening).square().sum(1)


def fit_gaussian(x: Tensor, shrinkage: Shrinkage) -> Gaussian:
    centre = x.mean(0)
    return _from_moments(centre, (x - centre).T @ (x - centre) / len(x), shrinkage)


def cross_fit_gaussian(x: Tensor, folds: np.ndarray, shrinkage: Shrinkage) -> tuple[Gaussian, Tensor]:
    """Return the Gaussian of all rows, and each row's squared distance by a fit to the other folds."""
    mean = x.mean(0)
    x, distances = x - mean, torch.empty(len(x))
    parts = {fold: x[folds == fold] for fold in np.unique(folds).tolist()}
    products = {fold: part.T @ part for fold, part in parts.items()}
    total = torch.stack(list(products.values())).sum(0)
    for fold, part in parts.items():
        count = max(1, len(x) - len(part))
        centre = -part.sum(0) / count
        others = _from_moments(centre, (total - products[fold]) / count - centre.outer(centre), shrinkage)
        distances[folds == fold] = others.squared_distances(part)
    return _from_moments(mean, total / len(x), shrinkage), distances


def _from_moments(centre: Tensor, covariance: Tensor, shrinkage: Shrinkage) -> Gaussian:
    identity = torch.eye(len(centre))
    added = shrinkage(covariance.diagonal().clamp(min=0)).clamp(min=1e-12)
    root = torch.linalg.cholesky_ex(covariance + added * identity).L
    return Gaussian(centre, torch.linalg.solve_triangular(root, identity, upper=False).T.contiguous())


def conformal_quantile(scores: Tensor, coverage: float) -> Tensor:
    """Return the limit that a further score stays within with the chance `coverage`, or else the highest."""
    return scores.kthvalue(min(len(scores), math.ceil(coverage * (len(scores) + 1)))).values
