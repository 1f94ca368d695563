"""The one classifier: ridge regression from a few labels, on a collection's anchor graph.

Its features are each block's two descriptions of an image, side by side. Five settings weigh them:

    blend       the share of the adapted block, against the frozen one
    upright     that of the network which was trained on upright views, against both of those
    turned      that of the network which was trained on turned views, against all three
    smoothing   the share of an image's surroundings, against its own vector
    ridge       λ

The labels' leave-one-out scores choose each setting, and a prior holds it while the labels are few.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from directcopy.adapting.blend import Mixture
from directcopy.method.ridge import Problem, class_problem, fit_kernel, fit_ridge
from directcopy.tasks.classify.confidence import Trust, distant_share, fit_confidence
from directcopy.tasks.classify.selection import joined_points
from directcopy.tasks.classify.suspects import doubted
from directcopy.vectors.anchor_graph import AnchorGraph, AnchorNeighbours
from directcopy.vectors.arrays import gram, seeded_rows
from directcopy.vectors.calibration import calibrate, posterior_mean

# Each setting's values, with their prior chances.
BLENDS = {0.0: 0.2, 0.2: 0.2, 0.5: 0.3, 0.8: 0.2, 1.0: 0.1}
TRAINED = {0.0: 0.25, 0.1: 0.4, 0.25: 0.22, 0.5: 0.1, 0.8: 0.03}
SMOOTHINGS = {0.0: 0.1, 1.0: 0.8, 1.25: 0.1}  # times the usual one
RIDGES = {0.01: 0.02, 0.07: 0.13, 0.3: 0.7, 1.5: 0.15}
INTERCEPT = 0.3  # a constant feature; it is small, so that a class gains little from having more labels
BALANCE = 0.5  # a label weighs 1 / (the labels of its class)^BALANCE, so that small classes are not starved
_MOST_FOR_CHOOSING, _MOST_FOR_CALIBRATING = 300, 2000  # labels
_UNLABELLED_SCORED, _MOST_COMPARED = 500, 1000


class Hyperparameters(NamedTuple):
    blend: float
    smoothing: float
    ridge: float
    upright: float = 0
    turned: float = 0

    def shares(self, blocks: int) -> list[float]:
        """Return the weight of each block's own points and of its surroundings, in the features' order."""
        of_blocks = Mixture(self.blend, self.upright, self.turned).shares[:blocks]
        return [block * part for block in of_blocks for part in (1 - self.smoothing, self.smoothing)]


class Weights(NamedTuple):
    """The weights that turn images' nearest anchors into logits."""

    own: list[Tensor]  # for each block: (width, classes)
    votes: list[Tensor]  # for each block: (anchors, classes)
    bias: Tensor
    trust: Trust | None = None  # None leaves the scores as they are

    def logits(self, places: Sequence[AnchorNeighbours]) -> Tensor:
        logits = self.bias
        for where, own, votes in zip(places, self.own, self.votes, strict=True):
            logits = logits + where.points @ own + where.mean_of(votes)
        return self.trust.probabilities(logits).log() if self.trust else logits


class ClassifierFit(NamedTuple):
    weights: Weights
    settings: Hyperparameters
    held_out: Tensor  # (labels, classes): each label's probabilities, had it been left out with its group
    alone: Tensor  # the same, had it been left out by itself
    checkable: np.ndarray  # whether a label's class has a label outside its group
    groups: np.ndarray  # the labels that were left out together share a number
    is_doubted: np.ndarray  # whether the other labels speak against each label


class Targets(Protocol):
    """What the regression is to learn from each label, and how to judge scores that were held out."""

    problem: Problem
    kinds: int  # of image, that the labels tell apart
    intercept: float
    ridges: dict[float, float]  # with their prior chances

    def select(self, rows: np.ndarray) -> Self: ...

    def evidence(self, held_out: Tensor) -> float:
        """Return the logarithm of the chance of the labels, given these scores."""


class ClassTargets:
    """One class for each label."""

    intercept, ridges = INTERCEPT, RIDGES

    def __init__(self, labels: np.ndarray, groups: np.ndarray) -> None:
        self.labels, self.groups, self.kinds = torch.from_numpy(labels), groups, int(labels.max()) + 1
        self.problem = class_problem(self.labels, torch.from_numpy(groups), BALANCE)
        self.checkable = are_checkable(labels, groups)

    def select(self, rows: np.ndarray) -> Self:
        return type(self)(np.unique(self.labels.numpy()[rows], return_inverse=True)[1], self.groups[rows])

    def evidence(self, held_out: Tensor) -> float:
        return calibrate(held_out[self.checkable], self.labels[self.checkable]).evidence


class Regression(NamedTuple):
    weights: Weights
    settings: Hyperparameters
    held_out: Tensor  # (labels, targets): each label's scores, had it been left out with its group
    alone: Tensor  # the same, had it been left out by itself
    sample: "_LabelSample"


def regress(
    graph: AnchorGraph,
    rows: np.ndarray,
    targets: Targets,
    blend: float | None = None,
    smoothing: float | None = None,
    settings: Hyperparameters | None = None,
) -> Regression:
    """Let the `targets` of the images `rows` choose the settings that are not given, and solve."""
    features = [part for block in graph.blocks for part in block.features(rows)]
    some = seeded_rows(len(rows), _MOST_FOR_CHOOSING)
    sample = _LabelSample([part[some] for part in features], targets.select(some))
    settings = settings or sample.choose(_options(graph, targets, blend, smoothing))

    scales, widths = (
        np.sqrt(settings.shares(len(graph.blocks))).tolist(),
        [part.shape[1] for part in features],
    )
    x = torch.cat([*map(torch.mul, features, scales), torch.full((len(rows), 1), targets.intercept)], 1)
    del features
    weight, held_out, alone = fit_ridge(x, targets.problem, settings.ridge)
    *parts, bias = weight.split([*widths, 1])
    parts = [part * scale for part, scale in zip(parts, scales, strict=True)]
    votes = [block.smoothed @ part for block, part in zip(graph.blocks, parts[1::2], strict=True)]
    weights = Weights(parts[::2], votes, targets.intercept * bias[0])
    return Regression(weights, settings, held_out, alone, sample)


def fit(
    graph: AnchorGraph,
    rows: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray | None = None,
    blend: float | None = None,
    smoothing: float | None = None,
    settings: Hyperparameters | None = None,
    picked: bool = False,
    calibrated: bool = True,
) -> ClassifierFit:
    """Fit to the `labels` of the images `rows`. Labels count from 0, with no gap.

    Args:
        groups: A number for each label. Labels of one group are left out together.
        blend, smoothing, settings: Fix one setting, or all. A fixed blend leaves the trained blocks out.
            By default the labels choose.
        picked: Whether the images were chosen before their classes were known. One label for each class
            then means that more classes are to come, and otherwise that a person listed them all.
        calibrated: False saves time where only the classes count, and gives scores for probabilities.
    """
    groups = np.arange(len(rows)) if groups is None else np.unique(groups, return_inverse=True)[1]
    targets = ClassTargets(labels, groups)
    weights, settings, held_out, alone, sample = regress(graph, rows, targets, blend, smoothing, settings)
    y, checkable = targets.labels, targets.checkable
    if not calibrated:
        return ClassifierFit(weights, settings, held_out, alone, checkable, groups, np.zeros(len(rows), bool))

    checked = np.flatnonzero(checkable)[seeded_rows(int(checkable.sum()), _MOST_FOR_CALIBRATING)]
    unlabelled = np.setdiff1d(graph.anchored, rows)
    unlabelled = unlabelled[seeded_rows(len(unlabelled), _UNLABELLED_SCORED)]
    is_alone = np.bincount(labels)[labels] == 1
    distant = 0.0
    if not picked and len(rows) <= _MOST_COMPARED:  # picks and audits reach all parts of the collection
        points, others = joined_points(graph, rows), joined_points(graph, unlabelled)
        distant = distant_share(points, y, torch.from_numpy(groups), others)
    scale, trust = fit_confidence(
        held_out[checked].float(),
        y[checked],
        _foreign_top(sample, settings) - 1 / len(weights.bias),
        weights.logits(graph.places(unlabelled)).amax(1),
        seen_once=float(is_alone.mean()) if picked or not is_alone.all() else 0,
        distant=distant,
    )
    # Before the trust is applied, since its even share would hide how unlikely a wrong label is.
    is_doubted = doubted((scale * held_out).softmax(1).numpy(), labels, checkable)
    for tensor in (*weights.own, *weights.votes, weights.bias):
        tensor.mul_(scale)
    for scores in (held_out,) if alone is held_out else (held_out, alone):
        for block in scores.split(512):
            block.copy_(trust.probabilities(scale * block))
    return ClassifierFit(
        weights._replace(trust=trust), settings, held_out, alone, checkable, groups, is_doubted
    )


def are_checkable(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return whether each label's class is also in another group, from which it could be learned."""
    classes = np.unique(np.stack([labels, groups]), axis=1)[0]
    return np.bincount(classes)[labels] > 1  # type: ignore[no-any-return]


def are_mostly_checkable(labels: np.ndarray, groups: np.ndarray) -> bool:
    """Return whether at least half of the labels can be checked if each group is left out whole."""
    return bool(2 * are_checkable(labels, groups).sum() >= len(groups))


def _options(
    graph: AnchorGraph, targets: Targets, blend: float | None, smoothing: float | None
) -> dict[str, dict[float, float]]:
    """Return each setting's values with their prior chances."""
    # Surroundings help as far as a class has unlabelled members. In a small class they lead out of it.
    members = len(graph.anchored) * max(0.0, 1 - len(targets.problem.targets) / graph.images) / targets.kinds
    usual = float(0.8 * members / (members + 30))
    smoothings = {usual * factor: chance for factor, chance in SMOOTHINGS.items()}
    return {
        "blend": BLENDS if blend is None and len(graph.blocks) > 1 else {blend or 0.0: 1.0},
        **dict.fromkeys(("upright", "turned") if blend is None and len(graph.blocks) > 2 else (), TRAINED),
        "smoothing": smoothings if smoothing is None else {smoothing: 1.0},
        "ridge": targets.ridges,
    }


class _LabelSample:
    """A few hundred labels, on which settings are quick to try."""

    def __init__(self, features: list[Tensor], targets: Targets) -> None:
        self.kernels, self.targets = torch.stack([gram(part) for part in features]).double(), targets

    def held_out(self, settings: Hyperparameters, problem: Problem) -> Tensor:
        shares = torch.tensor(settings.shares(len(self.kernels) // 2), dtype=torch.float64)
        kernel = torch.tensordot(shares, self.kernels, 1) + self.targets.intercept**2
        return fit_kernel(kernel, problem, settings.ridge).held_out

    def choose(self, options: dict[str, dict[float, float]]) -> Hyperparameters:
        """Choose one setting after another, starting from the likeliest value of each."""
        settings = Hyperparameters(
            **{name: max(prior, key=prior.__getitem__) for name, prior in options.items()}
        )

        def evidence(name: str, value: float) -> float:
            held_out = self.held_out(settings._replace(**{name: value}), self.targets.problem)
            return self.targets.evidence(held_out)

        for name, prior in options.items():
            if len(prior) > 1:
                mean = posterior_mean(prior, partial(evidence, name), geometric=name == "ridge")
                settings = settings._replace(**{name: mean})
        return settings


def _foreign_top(sample: _LabelSample, settings: Hyperparameters) -> float:
    """Return the mean top score, plus 1 / classes, of labels whose whole class is left out."""
    labels = sample.targets.problem.targets.argmax(1)
    scores = sample.held_out(settings, class_problem(labels, labels, BALANCE))
    return float(scores.amax(1).mean()) + 1 / scores.shape[1]
