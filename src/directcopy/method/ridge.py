"""Theorem 3's ridge regression, with every label's leave-one-out scores in closed form.

With X the features, Y the one-hot labels less 1/classes, and D the labels' weights on a diagonal:

    W = (Xᵀ D X + λ I)⁻¹ Xᵀ D Y          = Xᵀ G Y,  with  G = (X Xᵀ + λ D⁻¹)⁻¹

Had the labels g been left out, their scores would have been Y_g − (G_gg)⁻¹ (G Y)_g.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from directcopy.vectors.arrays import gram


class Problem(NamedTuple):
    targets: Tensor  # Y
    weights: Tensor  # the diagonal of D
    together: Sequence[Tensor] = ()  # the rows of each group of several labels, which are left out at once


def class_problem(labels: Tensor, groups: Tensor | None = None, balance: float = 0) -> Problem:
    """Pose the regression for class numbers. A label weighs 1 / (the labels of its class)^`balance`."""
    counts = labels.bincount()
    targets = torch.full((len(labels), len(counts)), -1 / len(counts))
    targets[torch.arange(len(labels)), labels] += 1
    weights = counts[labels].double() ** -balance
    return Problem(targets, weights / weights.mean(), () if groups is None else rows_of_groups(groups))


def rows_of_groups(groups: Tensor) -> list[Tensor]:
    """Return the rows of each group that has several."""
    if len(sizes := groups.unique(return_counts=True)[1]) == len(groups):
        return []
    return [rows for rows in groups.argsort(stable=True).split(sizes.tolist()) if len(rows) > 1]


class Ridge(NamedTuple):
    weight: Tensor  # W
    held_out: Tensor  # (labels, classes): each label's scores, had it been left out with its group
    alone: Tensor  # the same, had it been left out by itself


def fit_ridge(x: Tensor, problem: Problem, ridge: float) -> Ridge:
    """Solve the regression by way of the smaller side of `x`: the labels, or the features."""
    if len(x) > x.shape[1]:
        return _by_features(x, problem, ridge)
    fit = fit_kernel(gram(x).double(), problem, ridge)
    return fit._replace(weight=x.T @ fit.weight.float())


def fit_kernel(kernel: Tensor, problem: Problem, ridge: float) -> Ridge:
    """Solve the regression, given X Xᵀ. The result's `weight` is G Y."""
    G = torch.cholesky_inverse(torch.linalg.cholesky(kernel + (ridge / problem.weights).diag()))
    dual = G @ problem.targets.double()
    alone = problem.targets - dual / G.diagonal()[:, None]
    held_out = alone.clone()
    for rows in problem.together:
        held_out[rows] = problem.targets[rows] - torch.linalg.solve(G[rows][:, rows], dual[rows])
    return Ridge(dual, held_out, alone)


def _by_features(x: Tensor, problem: Problem, ridge: float) -> Ridge:
    """Solve by Xᵀ D X. The hat matrix is H = R Rᵀ, and leaving g out divides its residuals by I − H_gg."""
    scale = problem.weights.sqrt().float()[:, None]
    x, targets = x * scale, problem.targets.float()
    covariance = torch.eye(x.shape[1], dtype=torch.float64).mul_(ridge)
    for block in x.split(2048):
        covariance += gram(block.T)
    root = torch.linalg.cholesky(covariance, upper=True).float()
    R = torch.linalg.solve_triangular(root, x, upper=True, left=False)
    # With thousands of classes, each (labels, classes) array is large, so the work is done in place.
    residuals = targets * scale
    along = R.T @ residuals
    residuals.addmm_(R, along, alpha=-1)
    held_out = [_left_out_together(R[rows].double(), residuals[rows].double()) for rows in problem.together]
    alone = residuals.div_(scale * (R.square().sum(1, keepdim=True) - 1)).add_(targets)
    scores = alone.clone() if problem.together else alone
    for rows, errors in zip(problem.together, held_out, strict=True):
        scores[rows] = targets[rows] - errors / scale[rows]
    return Ridge(torch.linalg.solve_triangular(root, along, upper=True), scores, alone)


def _left_out_together(R: Tensor, residuals: Tensor) -> Tensor:
    if len(R) <= R.shape[1]:
        return torch.linalg.solve(torch.eye(len(R)) - R @ R.T, residuals).float()  # type: ignore[no-any-return]
    inner = torch.linalg.solve(torch.eye(R.shape[1]) - R.T @ R, R.T @ residuals)
    return (residuals + R @ inner).float()  # type: ignore[no-any-return]
