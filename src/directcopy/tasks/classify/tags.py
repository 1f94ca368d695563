"""Tags: any number of them on an image. Each is one column of the regression, with the targets 0 and 1.

    P(tag) = sigmoid(slope × score + offset)

The labels' leave-one-out scores choose each tag's slope and offset. A prior holds them for a rare tag, whose
few labels cannot. An audit judges each tag as a classifier of two classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from directcopy.data.labels import split_tags
from directcopy.data.tables.frames import Columns
from directcopy.tasks.classify import fitting
from directcopy.tasks.classify.assessment import Assessment
from directcopy.tasks.classify.audit_results import AuditResults
from directcopy.tasks.classify.estimates import Estimate, Interval, NoEstimate
from directcopy.tasks.classify.examples import Examples
from directcopy.tasks.classify.links import Sigmoid, tag_matrix
from directcopy.tasks.classify.summary import summary_table
from directcopy.tasks.classify.task import ColumnTargets, LabelTask, TaskFit
from directcopy.vectors.anchor_graph import AnchorGraph
from directcopy.vectors.arrays import seeded_rows
from directcopy.vectors.calibration import posterior_mean

if TYPE_CHECKING:
    from directcopy.tasks.classify.predictions import Predictions

RIDGES = {0.05: 0.05, 0.25: 0.25, 0.8: 0.55, 2.5: 0.15}  # with their prior chances
_POWERS = {0.5: 0.15, 0.7: 0.25, 0.9: 0.3, 1.15: 0.2, 1.5: 0.1}
_SLOPE, _SLOPE_SPREAD, _MIDPOINT, _OFFSET_SPREAD = 7.0, 3.5, 0.45, 0.7
_GAINS = (0.7, 4)  # the limits of the factor by which the scores of all tags fall short of their targets
_KINDS = 100  # as with so many classes, an image's surroundings count little
_MOST_FOR_CALIBRATING, _NEWTON_STEPS = 2000, 8
_DOUBTED, _FEWEST_OTHERS = 0.01, 5  # a chance, and the labels that it takes to speak against one
_HAS = ["no", "yes"]


@dataclass
class TagTargets(ColumnTargets):
    """The values are 0 and 1, less each tag's share of the labels."""

    shares: Tensor = field(kw_only=True)

    def evidence(self, held_out: Tensor) -> float:
        """Tags come together, so they count as the root of their number."""
        slope, offset = self.sigmoids(held_out)
        logits = slope * held_out.float() + offset
        return float(logsigmoid(torch.where(self.has, logits, -logits)).sum() / len(slope) ** 0.5)

    @cached_property
    def has(self) -> Tensor:
        return self.values + self.shares > 0.5

    def sigmoids(self, held_out: Tensor) -> tuple[Tensor, Tensor]:
        """Return each tag's likeliest slope and offset, by Newton's method on all tags at once."""
        gain = ((held_out * self.values).sum() / (held_out.square().sum() + 1e-9)).clamp(*_GAINS)
        start = self.shares - _MIDPOINT
        x = torch.stack([(gain * held_out + start).T, torch.ones_like(held_out.T)], 2).double()
        prior = torch.tensor([_SLOPE, 0], dtype=torch.float64).expand(len(x), 2)
        precision = torch.tensor([_SLOPE_SPREAD, _OFFSET_SPREAD], dtype=torch.float64) ** -2
        weights, has = torch.zeros_like(prior), self.has.T[..., None].double()
        for _ in range(_NEWTON_STEPS):  # from 0, they do not overshoot
            chances = (x @ weights[..., None]).sigmoid()
            gradient = (x * (chances - has)).sum(1) + precision * (weights - prior)
            curvature = x.mT @ (x * chances * (1 - chances)) + precision.diag()
            weights = weights - torch.linalg.solve(curvature, gradient)
        slope = weights[:, 0].clamp(min=0.1)
        return (slope * gain).float(), (weights[:, 1] + slope * start).float()


def of_tag(results: AuditResults, tag: str) -> AuditResults:
    """Return the audit of one tag, whose classes are to lack it and to have it."""
    has = np.array([*(tag in split_tags(name) for name in results.classes), -1], int)
    guesses, independent = (
        g._replace(numbers=has[g.numbers]) for g in (results.guesses, results.independent)
    )
    return replace(results, classes=_HAS, given=has[results.given], guesses=guesses, independent=independent)


class TagAssessment(Assessment):
    """An image counts as right if all its tags are."""

    more_labels = None

    def confused(self, label: str, guess: str) -> list[int]:
        return []

    def _from_labels(self) -> Estimate:
        raise NoEstimate("only an audit can measure tags")

    def _from_audit(self, results: AuditResults) -> Estimate:
        shares, recall, precision = {}, {}, {}
        for tag in _all_tags(self._predictions):
            one = of_tag(results, tag)
            figures, is_guessed = one.shares(), one.guesses.numbers == 1
            shares[tag], recall[tag] = (
                Interval.of(*figures[:, 1]),
                one.recall(figures[2] * len(is_guessed))[1],
            )
            is_met = is_guessed[one.audit.pictures[one.truth >= 0]].any()
            precision[tag] = Interval.of(*one.shares(is_guessed)[:, 1]) if is_met else Interval(0, 0, 100)
        answered, new_images = results.truth >= 0, self.record.new_images if self.record else None
        blank = round((~answered).sum() + results.audit.lost)
        labels = int((answered & (results.audit.weights > 0)).sum())
        return Estimate(
            results.accuracy(), "audit", labels, [], blank, new_images, shares, recall, precision=precision
        )


def _all_tags(predictions: "Predictions") -> list[str]:
    """Return the classifier's tags, with any others that the labels of a saved one's audit name."""
    return sorted({*predictions.classes}.union(*map(split_tags, predictions.examples.classes)))


class TagTask(LabelTask):
    name, assessment = "tags", TagAssessment
    refused = {  # noqa: RUF012
        "copy_to": "puts an image into one folder, and it may have several tags",
        "map": "gives a tile one colour, and it may have several tags",
    }

    def fit(self, graph: AnchorGraph, examples: Examples, groups: np.ndarray) -> TaskFit:
        tags = sorted(set[str]().union(*map(split_tags, examples.classes)))
        has = torch.from_numpy(tag_matrix(examples.classes, tags)[examples.numbers]).float()
        groups, shares = np.unique(groups, return_inverse=True)[1], has.mean(0)
        targets = TagTargets(has - shares, groups, _KINDS, RIDGES, shares=shares)
        regression = fitting.regress(graph, examples.rows, targets)
        some = seeded_rows(len(has), _MOST_FOR_CALIBRATING)
        slope, offset = targets.select(some).sigmoids(regression.held_out[some])
        held_out, alone = (
            (slope * s.float() + offset).sigmoid() for s in (regression.held_out, regression.alone)
        )
        own, votes, bias = regression.weights[:3]
        weights = fitting.Weights([w * slope for w in own], [w * slope for w in votes], bias * slope + offset)

        support = torch.where(has > 0, held_out, 1 - held_out)
        is_right, product = (support > 0.5).all(1), support.maximum(1 - support).prod(1).clamp(1e-6, 1 - 1e-6)
        power = posterior_mean(
            _POWERS,
            lambda power: float(torch.where(is_right, product**power, 1 - product**power).log().sum()),
        )
        is_known = has.sum(0).minimum((1 - has).sum(0)) > _FEWEST_OTHERS
        checkable = np.full(len(has), groups.max() > 0)
        is_doubted = ((support < _DOUBTED) & is_known).any(1).numpy() & checkable
        fit = fitting.ClassifierFit(
            weights, regression.settings, held_out, alone, checkable, groups, is_doubted
        )
        return TaskFit(tags, Sigmoid(torch.tensor(power)), fit)

    def summary(
        self, predictions: "Predictions", labels: Sequence[Any], groups: Sequence[str], empty: Sequence[str]
    ) -> Columns:
        tags, audit = _all_tags(predictions), predictions.assessment.audit
        tables = [
            summary_table(
                groups, np.where(has, "yes", "no").tolist(), _HAS, audit and of_tag(audit, tag), empty
            )
            for tag, has in zip(tags, tag_matrix(labels, tags).T, strict=True)
        ]
        names = tables[0]["group"][1::2]
        figures = {
            title: np.stack([table[title][1::2] for table in tables], 1).ravel()
            for title in ("count", "share", "low", "high")
        }
        return {"group": [name for name in names for _ in tags], "label": tags * len(names), **figures}
