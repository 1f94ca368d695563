"""The one classifier: ridge regression from a few labels, on a collection's anchor graph.

Its features are each block's two descriptions of an image, side by side. Three settings weigh them:

    blend       the share of the adapted block, against the frozen one
    smoothing   the share of an image's surroundings, against its own vector
    ridge       λ

The labels' leave-one-out scores choose each setting, and a prior holds it while the labels are few.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from directcopy.method.ridge import Ridge, class_problem, fit_kernel, fit_ridge
from directcopy.vectors.anchor_graph import AnchorGraph, AnchorNeighbours
from directcopy.vectors.arrays import gram, seeded_rows
from directcopy.vectors.calibration import Calibration, calibrate, posterior_mean

# Each setting's values, with their prior chances.
BLENDS = {0.0: 0.2, 0.2: 0.2, 0.5: 0.3, 0.8: 0.2, 1.0: 0.1}
SMOOTHINGS = {0.0: 0.1, 1.0: 0.8, 1.25: 0.1}  # times `_usual_smoothing`
RIDGES = {0.01: 0.02, 0.07: 0.13, 0.3: 0.7, 1.5: 0.15}
INTERCEPT = 0.3  # a constant feature; it is small, so that a class gains little from having more labels
BALANCE = 0.5  # a label weighs 1 / (the labels of its class)^BALANCE, so that small classes are not starved
_MOST_FOR_CHOOSING, _MOST_FOR_CALIBRATING = 300, 2000  # labels


class Hyperparameters(NamedTuple):
    blend: float
    smoothing: float
    ridge: float

    def shares(self, blocks: int) -> list[float]:
        """Return the weight of each block's own points and of its surroundings, in the features' order."""
        of_blocks = (1 - self.blend, self.blend) if blocks == 2 else (1,)
        return [block * part for block in of_blocks for part in (1 - self.smoothing, self.smoothing)]


class Weights(NamedTuple):
    """The weights that turn images' nearest anchors into logits."""

    own: list[Tensor]  # for each block: (width, classes)
    votes: list[Tensor]  # for each block: (anchors, classes)
    bias: Tensor

    def logits(self, places: Sequence[AnchorNeighbours]) -> Tensor:
        logits = self.bias
        for where, own, votes in zip(places, self.own, self.votes, strict=True):
            logits = logits + where.points @ own + where.mean_of(votes)
        return logits


class ClassifierFit(NamedTuple):
    weights: Weights
    settings: Hyperparameters
    held_out: Tensor  # (labels, classes): each label's probabilities, had it been left out with its group
    alone: Tensor  # the same, had it been left out by itself
    checkable: np.ndarray  # whether a label's class has a label outside its group


def fit(
    graph: AnchorGraph,
    rows: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray | None = None,
    blend: float | None = None,
    smoothing: float | None = None,
) -> ClassifierFit:
    """Fit to the `labels` of the images `rows`. Labels count from 0, with no gap.

    Args:
        groups: A number for each label. Labels of one group are left out together.
        blend, smoothing: Fix these settings. By default the labels choose.
    """
    groups = np.arange(len(rows)) if groups is None else np.unique(groups, return_inverse=True)[1]
    features = [each for block in graph.blocks for each in block.features(rows)]
    usual = _usual_smoothing(graph, labels)
    options = {
        "blend": BLENDS if blend is None and len(graph.blocks) == 2 else {blend or 0.0: 1.0},
        "smoothing": {smoothing: 1.0}
        if smoothing is not None
        else {usual * factor: chance for factor, chance in SMOOTHINGS.items()},
        "ridge": RIDGES,
    }
    some = seeded_rows(len(rows), _MOST_FOR_CHOOSING)
    settings = _choose([each[some] for each in features], labels[some], groups[some], options)

    scales = [math.sqrt(share) for share in settings.shares(len(graph.blocks))]
    columns = [each * scale for each, scale in zip(features, scales, strict=True)]
    x = torch.cat([*columns, torch.full((len(rows), 1), INTERCEPT)], 1)
    problem = class_problem(torch.from_numpy(labels), torch.from_numpy(groups), BALANCE)
    checkable = are_checkable(labels, groups)
    ridge = fit_ridge(x, problem, settings.ridge)
    scale = _calibration(ridge, labels, checkable).scale

    *parts, bias = (scale * ridge.weight).split([each.shape[1] for each in columns] + [1])
    parts = [part * each for part, each in zip(parts, scales, strict=True)]
    votes = [block.smoothed @ part for block, part in zip(graph.blocks, parts[1::2], strict=True)]
    held_out, alone = ((scale * each).softmax(1) for each in (ridge.held_out, ridge.alone))
    return ClassifierFit(
        Weights(parts[::2], votes, INTERCEPT * bias[0]), settings, held_out, alone, checkable
    )


def are_checkable(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return whether each label's class is also in another group, from which it could be learned."""
    classes = np.unique(np.stack([labels, groups]), axis=1)[0]
    return np.bincount(classes)[labels] > 1  # type: ignore[no-any-return]


def _usual_smoothing(graph: AnchorGraph, labels: np.ndarray) -> float:
    """Return the default share of the surroundings, which help as far as a class has unlabelled members."""
    unlabelled = len(graph.anchored) * max(0.0, 1 - len(labels) / graph.images)
    members = unlabelled / (labels.max() + 1)
    return float(0.8 * members / (members + 30))


def _calibration(ridge: Ridge, labels: np.ndarray, checkable: np.ndarray) -> Calibration:
    some = np.flatnonzero(checkable)[seeded_rows(int(checkable.sum()), _MOST_FOR_CALIBRATING)]
    return calibrate(ridge.held_out[some], torch.from_numpy(labels[some]))


def _choose(
    features: list[Tensor], labels: np.ndarray, groups: np.ndarray, options: dict[str, dict[float, float]]
) -> Hyperparameters:
    """Choose one setting after another, starting from the likeliest value of each."""
    labels = np.unique(labels, return_inverse=True)[1]
    kernels = torch.stack([gram(each) for each in features]).double()
    problem = class_problem(torch.from_numpy(labels), torch.from_numpy(groups), BALANCE)
    checkable = are_checkable(labels, groups)
    settings = Hyperparameters(
        **{name: max(values, key=values.__getitem__) for name, values in options.items()}
    )

    def evidence(name: str, value: float) -> float:
        tried = settings._replace(**{name: value})
        shares = torch.tensor(tried.shares(len(features) // 2), dtype=torch.float64)
        ridge = fit_kernel(torch.tensordot(shares, kernels, 1) + INTERCEPT**2, problem, tried.ridge)
        return _calibration(ridge, labels, checkable).evidence

    for name, prior in options.items():
        if len(prior) > 1:
            mean = posterior_mean(prior, partial(evidence, name), geometric=name == "ridge")
            settings = settings._replace(**{name: mean})
    return settings
