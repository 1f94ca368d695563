"""Numbers: grades and measurements, each with a range that holds the truth nine times in ten.

The regression's target is asinh(number / knee), and the labels choose the knee. Far above the numbers, it
leaves them as they are. Among them it takes their logarithm, which suits a measurement whose errors grow with
its size, and still allows 0 and negative numbers.

The range is the jackknife's: as far as nine in ten of the labels lie from what the other labels say of them.
Picks favour unusual images, so each label counts for as many images as it is the nearest label to.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from scipy.special import bdtr
from torch import Tensor

from directcopy.core.errors import InputError
from directcopy.data.labels import ACCEPTED, AUDIT, CORRECTED
from directcopy.data.tables.frames import Columns
from directcopy.data.tables.number_labels import unit_of, values_of
from directcopy.tasks.classify import fitting
from directcopy.tasks.classify.examples import Examples
from directcopy.tasks.classify.links import Range, lengthened
from directcopy.tasks.classify.mean_errors import NumberAssessment, means_table, ranges
from directcopy.tasks.classify.selection import stood_for
from directcopy.tasks.classify.task import ColumnTargets, LabelTask, TaskFit
from directcopy.vectors.anchor_graph import AnchorGraph
from directcopy.vectors.arrays import seeded_rows

if TYPE_CHECKING:
    from directcopy.tasks.classify.predictions import Predictions

COVERAGE, FEWEST_FOR_RANGES = 0.9, 9  # labels; the next one exceeds all nine one time in ten
RIDGES = {0.005: 0.03, 0.02: 0.1, 0.07: 0.24, 0.2: 0.28, 0.6: 0.2, 2.0: 0.1, 8.0: 0.05}  # with prior chances
_KINDS = 50  # as with so many classes, an image's surroundings count little
_KNEES = (0.75, 0.4, 0.1)  # quantiles of the numbers' sizes, which are tried after the straight line
_STRAIGHT = 3.0  # the log-odds in favour of that line
_AT_AN_END = 3  # so many equal labels at the lowest or highest number show that the scale ends there
_MOST_FOR_CALIBRATING, _HEAVIEST = 2000, 4  # labels, and the most that one weighs, times the mean
_DOUBTED = 2.5  # times the reach


@dataclass
class NumberTargets(ColumnTargets):
    """A column for each knee. `log_slopes` are those of its map at each label, which make them comparable."""

    log_slopes: Tensor = field(kw_only=True)

    @classmethod
    def of(cls, numbers: np.ndarray, knees: np.ndarray, groups: np.ndarray) -> Self:
        bent = np.arcsinh(numbers[:, None] / knees)
        log_slopes = torch.from_numpy(-np.log(np.hypot(numbers[:, None], knees) * bent.std(0)))
        values = torch.from_numpy((bent - bent.mean(0)) / bent.std(0)).float()
        return cls(values, groups, _KINDS, RIDGES, log_slopes=log_slopes)

    def select(self, rows: np.ndarray) -> Self:
        return replace(super().select(rows), log_slopes=self.log_slopes[rows])

    def evidences(self, held_out: Tensor) -> Tensor:
        """Return the evidence for each knee, if its errors follow Laplace's distribution."""
        errors = (held_out - self.values).abs().mean(0) + 1e-6
        return self.log_slopes.sum(0) - len(held_out) * errors.log() + _STRAIGHT * torch.eye(len(errors))[0]

    def evidence(self, held_out: Tensor) -> float:
        return float(self.evidences(held_out).logsumexp(0))


def reach_of(errors: np.ndarray, chosen: np.ndarray, images: np.ndarray) -> float:
    """Return the error that nine in ten further images stay within.

    An audit is typical for certain, so it decides alone if the other labels' reach does not suit it.

    Args:
        chosen, images: For each label, how it was chosen, and for how many images it stands.
    """
    if len(errors) < FEWEST_FOR_RANGES:
        return np.nan
    audited = errors[chosen == AUDIT]
    reach, count = _quantile(errors, images.clip(max=_HEAVIEST * images.mean())), len(audited)
    held = (audited <= reach).sum()
    suits = min(bdtr(held, count, COVERAGE), bdtr(count - held, count, 1 - COVERAGE)) > 0.05
    return reach if count < FEWEST_FOR_RANGES or suits else _quantile(audited, np.ones(count))


def _quantile(errors: np.ndarray, weights: np.ndarray) -> float:
    """Return the `COVERAGE` quantile of the errors and of one more, which may be larger than all."""
    order = errors.argsort()
    return float(
        np.interp(COVERAGE * (weights.sum() + weights.mean()), weights[order].cumsum(), errors[order])
    )


def _for_calibrating(chosen: np.ndarray) -> np.ndarray:
    """Return the places of some labels. A guess is corrected for being far off, so those seldom count."""
    is_typical = chosen != CORRECTED
    places = np.flatnonzero(is_typical | (is_typical.sum() < FEWEST_FOR_RANGES))
    return places[seeded_rows(len(places), _MOST_FOR_CALIBRATING)]


def _ends(numbers: np.ndarray) -> tuple[float, float]:
    """Return the limits of the scale. Numbers of one sign keep it."""
    low, high = numbers.min(), numbers.max()
    is_floor, is_ceiling = ((numbers == end).sum() >= _AT_AN_END for end in (low, high))
    return (
        low if is_floor else 0 if low >= 0 else -np.inf,
        high if is_ceiling else 0 if high <= 0 else np.inf,
    )


def _digits(numbers: np.ndarray, small: float) -> int:
    """Return how many decimals the numbers have, but no more than give a `small` one four figures."""
    most = max(0, 3 - int(np.floor(np.log10(min(small, numbers.std())))))
    return next((at for at in range(most) if np.allclose(numbers.round(at), numbers, 1e-12, 0)), most)


class NumberTask(LabelTask):
    name, assessment = "number", NumberAssessment
    refused = {  # noqa: RUF012
        "accept": "promises that guesses are exactly right, and a number has its range in `low` and `high`",
        "probabilities": "gives the chance of each class, and a number has its range in `low` and `high`",
        "copy_to": "makes a folder for each class, and numbers have none",
        "map": "gives a colour to each class, and numbers have none",
    }

    def fit(self, graph: AnchorGraph, examples: Examples, groups: np.ndarray) -> TaskFit:
        unit_of(examples.classes)  # refuses labels in another unit than those of a saved file
        numbers = values_of(examples.classes)[examples.numbers]
        groups = np.unique(groups, return_inverse=True)[1]
        if not np.ptp(numbers):
            raise InputError(f"Every label is {numbers[0]:g}. Label images whose numbers differ.")
        sizes = np.abs(numbers[numbers != 0])
        knees = np.array([1000 * sizes.max(), *np.quantile(sizes, _KNEES)])
        usual = torch.stack([each.lengths.mean() for each in graph.places(graph.anchored)]).clamp(min=1e-12)
        places = zip(graph.blocks, lengthened(graph.places(slice(None)), usual), strict=True)
        longer = graph._replace(blocks=[block._replace(places=each) for block, each in places])

        targets = NumberTargets.of(numbers, knees, groups)
        regression = fitting.regress(longer, examples.rows, targets)
        best = int(targets.evidences(regression.held_out).argmax())
        bent, column = np.arcsinh(numbers / knees[best]), slice(best, best + 1)
        mean, spread = float(bent.mean()), float(bent.std())
        own, votes = ([spread * block[:, column] for block in part] for part in regression.weights[:2])
        weights = fitting.Weights(own, votes, spread * regression.weights.bias[column] + mean)

        chosen = np.array([label.chosen for label in examples.labels])
        ends, most = np.array(_ends(numbers)), sizes.max() if best else np.inf  # a bent scale would run away
        limits = np.arcsinh(ends.clip(-most, most) / knees[best])

        def errors_of(held_out: Tensor, rows: np.ndarray | slice) -> np.ndarray:
            scores = (spread * held_out[:, best].numpy() + mean).clip(*limits)
            return np.abs(scores - bent[rows])  # type: ignore[no-any-return]

        errors = errors_of(regression.held_out, slice(None))
        checkable, trusted = np.full(len(numbers), groups.max() > 0), np.flatnonzero(chosen != ACCEPTED)
        blind = errors[trusted]
        if 0 < len(trusted) < len(chosen):  # an accepted guess gives away the labels that it came from
            others = targets.select(trusted)
            again = fitting.regress(longer, examples.rows[trusted], others, settings=regression.settings)
            blind = errors_of(again.held_out, trusted)
        reach, some = np.nan, _for_calibrating(chosen[trusted])
        if checkable.all() and len(some):
            reach = reach_of(
                blind[some], chosen[trusted][some], stood_for(graph, examples.rows[trusted][some])
            )
        parts = (torch.tensor(each).float() for each in (limits, knees[best], reach, *ends))
        link = Range._make([usual, *parts, torch.tensor(_digits(numbers, knees[-1]))])
        held_out, alone = (
            link.of_scores((spread * scores[:, column] + mean).float())
            for scores in (regression.held_out, regression.alone)
        )
        is_doubted = errors > _DOUBTED * reach
        fit = fitting.ClassifierFit(
            weights, regression.settings, held_out, alone, checkable, groups, is_doubted
        )
        return TaskFit([], link, fit)

    def cells(self, labels: list[str]) -> np.ndarray:
        return values_of(labels)

    def certainty(self, predictions: "Predictions") -> Columns:
        """The range of an image with a label is what the other labels say of it."""
        _, low, high = ranges(predictions).T.copy()
        return {"low": low, "high": high}

    def figures(self, predictions: "Predictions") -> dict[str, Any]:
        assessment = predictions.assessment
        assert isinstance(assessment, NumberAssessment)
        errors = assessment.errors._asdict() if assessment.errors else {}
        return errors | {"unit": unit_of([*predictions.answers, *predictions.examples.classes])}

    def summary(
        self, predictions: "Predictions", labels: Sequence[Any], groups: Sequence[str], empty: Sequence[str]
    ) -> Columns:
        return means_table(groups, np.array(labels, float), predictions, empty)
