"""A class for every image from a few labels: Theorem 3's ridge regression, with calibrated confidence.

Ridge regression gives every label's leave-one-out prediction in closed form. Those predictions choose the
settings, calibrate the confidence, say what accuracy to expect, and show which labels look wrong.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot, pad

from directcopy.analysis.arrays import Rows, directions
from directcopy.analysis.groups import representatives
from directcopy.analysis.smoothing import smoothed

RIDGES = (1.0, 0.3, 0.1)
BLENDS = (0.7, 0.0)  # the share of the smoothed vectors; the first stands unless another is clearly better
_WIDTH, _PICKING_WIDTH = 512, 128
_USUAL_SHARPNESS = 8.0


class Ridge(NamedTuple):
    weight: Tensor
    bias: Tensor
    held_out: Tensor  # (labels, classes): each label's scores, had it been left out
    sharpness: float  # what turns scores into logits
    losses: Tensor  # of the labels that can be checked: those with another of their class

    def probabilities(self, points: Tensor) -> Tensor:
        return torch.addmm(self.bias, points, self.weight).mul_(self.sharpness).softmax(1)


class Classes(NamedTuple):
    labels: np.ndarray  # for every image
    confidence: np.ndarray
    held_out: np.ndarray  # for every given label: the class that the other labels suggest
    support: np.ndarray  # and the probability that they give to its own class, or NaN if it is the only one
    accuracy: float | None  # by leaving one out, in percent
    margin: float | None


def classify(
    vectors: Rows, rows: np.ndarray, labels: np.ndarray, groupings: Sequence[np.ndarray] = ()
) -> Classes:
    """`labels` are those of the `rows` of `vectors`, and count from 0 with no gap.

    Labels of one group are left out together, by the first of `groupings` that lets most be checked.
    """
    own, y = directions(vectors, _WIDTH), torch.from_numpy(labels)
    numbered = (torch.from_numpy(np.unique(each, return_inverse=True)[1]) for each in groupings)
    groups = next((each for each in numbered if 2 * _checkable(y, each).sum() >= len(y)), None)
    smooth = smoothed(own)
    fits = [fit_ridge(normalize(own[rows].lerp(smooth[rows], blend)), y, groups) for blend in BLENDS]
    best = _first_unless_beaten(fits)
    fit, found, confidence = fits[best], [], []
    for block, other in zip(own.split(8192), smooth.split(8192), strict=True):
        chance, label = fit.probabilities(normalize(block.lerp(other, BLENDS[best]))).max(1)
        found.append(label)
        confidence.append(chance)
    checked, chances = _checkable(y, groups), (fit.held_out * fit.sharpness).softmax(1)
    support = chances[torch.arange(len(y)), y].where(checked, torch.nan)
    accuracy, margin = (
        _expected((chances.argmax(1) == y)[checked]) if 2 * checked.sum() >= len(y) else (None, None)
    )
    suggested = chances.argmax(1).numpy()
    return Classes(
        np.concatenate(found), np.concatenate(confidence), suggested, support.numpy(), accuracy, margin
    )


def fit_ridge(x: Tensor, y: Tensor, groups: Tensor | None = None) -> Ridge:
    """To one-hot labels, with an intercept, and the ridge that predicts left-out labels best."""
    targets, centre = one_hot(y).float(), x.mean(0)
    prior, checked = targets.mean(0), _checkable(y, groups)
    variances, axes = torch.linalg.eigh(((x - centre).T @ (x - centre)).double())
    along, fits = (x - centre) @ axes.float(), []
    for ridge in RIDGES:
        inverse = 1 / (variances.float().clamp(min=0) + ridge)
        weight = inverse[:, None] * (along.T @ (targets - prior))
        leverage = along.square() @ inverse + 1 / len(x)
        residuals = targets - prior - along @ weight
        held_out = targets - residuals / (1 - leverage[:, None])
        for rows in _several(groups):
            root = pad(along[rows] * inverse.sqrt(), (0, 1), value=len(x) ** -0.5)
            held_out[rows] = targets[rows] - _left_out_together(root, residuals[rows])
        sharpness = _sharpness(held_out[checked], y[checked])
        losses = (held_out - targets)[checked].square().sum(1)
        weight = axes.float() @ weight
        fits.append(Ridge(weight, prior - centre @ weight, held_out, sharpness, losses))
    return fits[_first_unless_beaten(fits)]


def _several(groups: Tensor | None) -> list[Tensor]:
    """The rows of each group that has more than one."""
    members = () if groups is None else groups.argsort(stable=True).split(groups.bincount().tolist())
    return [rows for rows in members if len(rows) > 1]


def _left_out_together(root: Tensor, residuals: Tensor) -> Tensor:
    """(I − H)⁻¹ r for the group's block H = root rootᵀ of the hat matrix, by way of the smaller side."""
    root, r = root.double(), residuals.double()
    if len(root) <= root.shape[1]:
        return torch.linalg.solve(torch.eye(len(root)) - root @ root.T, r).float()  # type: ignore[no-any-return]
    inner = torch.linalg.solve(torch.eye(root.shape[1]) - root.T @ root, root.T @ r)
    return (r + root @ inner).float()  # type: ignore[no-any-return]


def _checkable(y: Tensor, groups: Tensor | None) -> Tensor:
    """Whether a label's class is also in another group."""
    classes = y if groups is None else torch.stack([y, groups]).unique(dim=1)[0]
    return classes.bincount()[y] > 1


def _first_unless_beaten(fits: list[Ridge]) -> int:
    """Few labels are a noisy judge, so another fit must be better by twice the standard error."""
    if len(fits[0].losses) < 10:
        return 0
    gains = torch.stack([fits[0].losses - fit.losses for fit in fits])
    return int((gains.mean(1) - 2 * gains.std(1) / gains.shape[1] ** 0.5).argmax())


def _sharpness(scores: Tensor, y: Tensor) -> float:
    """The likeliest for the left-out labels, drawn towards the usual value in case they are few."""

    def loss(log: float) -> float:
        misfit = nn.functional.cross_entropy(scores * float(np.exp(log)), y, reduction="sum")
        return float(misfit) + 8 * (log - float(np.log(_USUAL_SHARPNESS))) ** 2

    return float(np.exp(minimize_scalar(loss, bounds=(-2, 5), method="bounded", options={"xatol": 0.01}).x))


def _expected(correct: Tensor) -> tuple[float, float]:
    """The accuracy, and the longer side of its 95% Wilson interval."""
    from scipy.stats import binomtest

    test = binomtest(int(correct.sum()), len(correct))
    low, high = test.proportion_ci(method="wilson")
    return round(100 * test.statistic, 1), round(100 * max(test.statistic - low, high - test.statistic), 1)


def pick(
    vectors: Rows, count: int, offered: np.ndarray, rows: np.ndarray, labels: np.ndarray, seed: int
) -> np.ndarray:
    """Of the rows that are `offered`, the `count` most worth labelling, given the `labels` of `rows`.

    They are the images nearest to k-means centres. Given labels, the doubtful images weigh more.
    """
    points, weights = directions(vectors, _PICKING_WIDTH), None
    if len(rows):
        points = smoothed(points)
        nearest = torch.cat([(block @ points[rows].T).amax(1) for block in points[offered].split(1024)])
        weights = (1 - nearest).clamp(min=0).numpy() + 1e-6
    if len(set(labels.tolist())) > 1:
        chances = fit_ridge(points[rows], torch.from_numpy(labels)).probabilities(points[offered])
        first, second = chances.topk(2).values.T
        weights = (1.001 - first + second).square().numpy() * weights
    return offered[representatives(points[offered], count, seed, weights)]  # type: ignore[no-any-return]


class Head(nn.Module):
    """A classifier as a layer, for an export: vectors to themselves and the probability of each class."""

    centre: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, vectors: np.ndarray, labels: np.ndarray) -> None:
        super().__init__()
        x = torch.from_numpy(vectors)
        fit = fit_ridge(normalize(x - x.mean(0)), torch.from_numpy(labels))
        self.register_buffer("centre", x.mean(0))
        self.register_buffer("weight", fit.weight * fit.sharpness)
        self.register_buffer("bias", fit.bias * fit.sharpness)

    def forward(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        return vectors, torch.addmm(self.bias, normalize(vectors - self.centre), self.weight).softmax(1)
