"""From marked pixels to a rule for all pixels, in three steps.

1. The classifier's ridge regression learns the marks. Two pixels are alike if both their patches and their
   own fine features are. The marks' leave-one-stroke-out scores choose how much each kind counts.
2. Marks say nothing of how common a class is. So each class's share is estimated from the pool of unmarked
   pixels (Saerens, Latinne, Decaestecker 2002), and the pool's probabilities are corrected by it.
3. A linear rule is fitted to the pool's classes and the marks. It is smoother than the first fit, and costs
   the same for any number of marks.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from directcopy.method.ridge import Ridge, class_problem, fit_kernel
from directcopy.tasks.segment.fine import colours_among
from directcopy.tasks.segment.space import GAMMA, FeatureSpace, Points, rbf_kernel
from directcopy.vectors.arrays import seeded_rows
from directcopy.vectors.calibration import Calibration, calibrate, posterior_mean

# Each setting's values, with their prior chances.
OPTIONS = {"blend": {0.0: 0.3, 0.5: 0.5, 1.0: 0.2}, "fine": {0.2: 0.2, 1.0: 0.6, 2.5: 0.2}}
RIDGE = 0.3
_MOST_FOR_CHOOSING = 300  # marks
# A logit scale turns scores into logits. Few strokes calibrate badly, so the usual one counts as this many.
_USUAL_LOGIT_SCALE, _USUAL_STROKES = 6.0, 50
# With soft probabilities, the estimate of a rare class's share would sink to nothing.
_LOGIT_SCALE_FOR_SHARES, _EVEN_SHARE, _ROUNDS = 12.0, 0.005, 20
_SHARE_OF_MARKS, _LINEAR_RIDGE = 0.2, 1e-3


class MarkedPixels(NamedTuple):
    points: Points
    labels: Tensor  # from 0, with no gap
    strokes: Tensor  # marks with one number are left out together

    def select(self, rows: object) -> "MarkedPixels":
        labels = self.labels[rows].unique(return_inverse=True)[1]  # type: ignore[index]
        return MarkedPixels(self.points.select(rows), labels, self.strokes[rows])  # type: ignore[index]


class PixelHyperparameters(NamedTuple):
    blend: float = 0.5  # the share of the adapted features, against the frozen ones
    fine: float = 1.0  # how much a difference in fine features counts


class LinearRule(NamedTuple):
    """scores = deep features @ `deep` + expanded fine features @ `fine` + `bias`."""

    deep: Tensor
    fine: Tensor
    bias: Tensor


def learn(space: FeatureSpace, pool: Points, marks: MarkedPixels) -> tuple[LinearRule, PixelHyperparameters]:
    settings = _choose(space, marks.select(seeded_rows(len(marks.labels), _MOST_FOR_CHOOSING)))
    ridge, calibration, strokes = _fit(space, marks, settings)
    trust = strokes / (strokes + _USUAL_STROKES)
    logit_scale = _USUAL_LOGIT_SCALE * min(max(calibration.scale / _USUAL_LOGIT_SCALE, 1 / 2), 2) ** trust
    scores = _kernel(space, pool, marks.points, settings) @ ridge.weight.float()
    shares = class_shares((_LOGIT_SCALE_FOR_SHARES * scores).softmax(1))
    return _linear_rule(space, pool, (logit_scale * scores + shares.log()).softmax(1), marks), settings


def evidence(space: FeatureSpace, marks: MarkedPixels) -> float:
    """Return the log-likelihood of the marks, each predicted by a fit that left its stroke out."""
    return _fit(space, marks, PixelHyperparameters(blend=0))[1].evidence


def doubts(
    space: FeatureSpace, marks: MarkedPixels, settings: PixelHyperparameters, points: Points
) -> Tensor:
    """Return each point's doubt from 0 to 1, by the first fit, which is unsure of what is like no mark."""
    scores = _kernel(space, points, marks.points, settings) @ _fit(space, marks, settings)[0].weight.float()
    return scores.topk(2).values.diff()[:, 0].mul(_USUAL_LOGIT_SCALE).exp()


def class_shares(probabilities: Tensor) -> Tensor:
    """Estimate the classes' shares by expectation-maximisation, from probabilities for equal shares."""
    shares = even = torch.full((probabilities.shape[1],), 1 / probabilities.shape[1])
    for _ in range(_ROUNDS):
        posterior_mean = shares * (probabilities / (probabilities @ shares)[:, None]).mean(0)
        shares = posterior_mean.lerp(even, _EVEN_SHARE)
    return shares


def _kernel(space: FeatureSpace, a: Points, b: Points, settings: PixelHyperparameters) -> Tensor:
    frozen, colours, gamma = space.axes.shape[1], colours_among(a.fine.shape[1]), GAMMA * settings.fine

    def deep(points: Points) -> Tensor:
        blocks = normalize(points.deep[:, :frozen]), normalize(points.deep[:, frozen:])
        return torch.cat(
            [blocks[0] * math.sqrt(1 - settings.blend), blocks[1] * math.sqrt(settings.blend)], 1
        )

    in_all = rbf_kernel(a.fine, b.fine, gamma)
    in_colour = rbf_kernel(a.fine[:, :colours], b.fine[:, :colours], gamma * a.fine.shape[1] / colours)
    return (
        (deep(a) @ deep(b).T).add_(0.6).mul_(in_colour.lerp_(in_all, 0.5)).add_(in_all, alpha=0.4).add_(0.3)
    )


def _fit(
    space: FeatureSpace, marks: MarkedPixels, settings: PixelHyperparameters
) -> tuple[Ridge, Calibration, int]:
    """Fit and calibrate the ridge, with all classes weighed alike. Also count the strokes that check it."""
    labels, strokes = marks.labels, marks.strokes.unique(return_inverse=True)[1]
    members = strokes.argsort(stable=True).split(strokes.bincount().tolist())
    problem = class_problem(labels, strokes, balance=1)
    ridge = fit_kernel(_kernel(space, marks.points, marks.points, settings).double(), problem, RIDGE)
    # The marks of one stroke are much the same, so only a few of each count as checks.
    of_class = labels[[int(rows[0]) for rows in members]].bincount()
    checkable = [rows[:: math.ceil(len(rows) / 3)] for rows in members if of_class[labels[rows[0]]] > 1]
    if not checkable:
        return ridge, Calibration(_USUAL_LOGIT_SCALE, 0), 0
    rows = torch.cat(checkable)
    return ridge, calibrate(ridge.held_out[rows], labels[rows]), len(checkable)


def _choose(space: FeatureSpace, marks: MarkedPixels) -> PixelHyperparameters:
    """Choose one setting after another, each as the posterior mean of its values."""

    def choose(name: str, others: PixelHyperparameters) -> float:
        return posterior_mean(
            OPTIONS[name], lambda v: _fit(space, marks, others._replace(**{name: v}))[1].evidence
        )

    blend = choose("blend", PixelHyperparameters()) if space.adapter.shape[1] else 0
    return PixelHyperparameters(blend, choose("fine", PixelHyperparameters(blend)))


def _linear_rule(space: FeatureSpace, pool: Points, probabilities: Tensor, marks: MarkedPixels) -> LinearRule:
    """Fit the rule to the pool's classes and the marks. Sure pixels and rare classes weigh more."""
    classes = probabilities.shape[1]
    weights = probabilities @ (probabilities.mean(0) + 1e-3).rsqrt() * probabilities.amax(1).square()
    of_marks = _SHARE_OF_MARKS / classes / marks.labels.bincount()[marks.labels]
    roots = torch.cat([weights / weights.sum(), of_marks]).sqrt()[:, None]
    deep, fine = (torch.cat(pair) for pair in zip(pool, marks.points, strict=True))
    x = torch.cat([deep * 0.5**0.5, space.expanded(fine), torch.ones(len(deep), 1)], 1).mul_(roots)
    targets = one_hot(torch.cat([probabilities.argmax(1), marks.labels]), classes) * roots
    gram = (x.T @ x).double() + _LINEAR_RIDGE * torch.eye(x.shape[1])
    weight = torch.linalg.solve(gram, (x.T @ targets).double()).float()
    return LinearRule(weight[: deep.shape[1]] * 0.5**0.5, weight[deep.shape[1] : -1], weight[-1])
