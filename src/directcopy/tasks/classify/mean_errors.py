"""What labels say of guessed numbers: their mean error, and each group's mean. Intervals are of 95%.

For each end of an interval, a gap of the audit is taken to be the lowest or the highest number that is known.
A sample may also have missed the few images of a long tail. Lopsided ranges show such a tail, and the end on
that side then allows for one more image from it.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from directcopy.data.labels import ACCEPTED, FIRST
from directcopy.data.tables.frames import Columns
from directcopy.data.tables.number_labels import values_of
from directcopy.tasks.classify.assessment import Assessment
from directcopy.tasks.classify.audit_results import AuditResults
from directcopy.tasks.classify.estimates import FEWEST_OBSERVATIONS, Interval, effective_size, wilson
from directcopy.tasks.classify.links import Range

if TYPE_CHECKING:
    from directcopy.tasks.classify.predictions import Predictions

_FEWEST_IN_A_GROUP = 10  # audited images
_LEFT_OUT_VARIANCE = 1.4  # of the mean of left-out errors, which sway each other, against independent ones


class Amount(NamedTuple):
    """A figure in the labels' unit. Only an audit gives the `low` and `high` end of its 95% interval."""

    value: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, *figures: float) -> "Amount":
        return cls(*(float(f"{max(0, figure):.4g}") for figure in figures))


class Errors(NamedTuple):
    """The fields are attributes of a `Classification`."""

    mean_error: Amount
    baseline_error: Amount  # of always answering the median
    estimate_from: str | None = None  # None for the audit that a saved file carries
    unanswered: int = 0
    in_range: Interval | None = None


def ranges(predictions: "Predictions") -> np.ndarray:
    """Return the value, low and high of each of the data's images."""
    assert isinstance(predictions.link, Range)
    return predictions.link.rounded(predictions.outputs(slice(predictions.images.own)))


def _tails(ranges: np.ndarray) -> np.ndarray:
    """Return by how much the most lopsided ranges reach further down than up, and further up than down."""
    excess = np.nan_to_num(ranges[:, 1] + ranges[:, 2] - 2 * ranges[:, 0])
    return np.quantile([-excess, excess], 0.95, axis=1).clip(min=0)  # type: ignore[no-any-return]


def mean_interval(values: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> tuple[float, float, float]:
    """Return a random sample's mean, with its low and high. The values of a group are one observation.

    Student's interval is too short on the side of a long tail, so it is joined with Hall's (1992), which
    allows for skewness.
    """
    mean = float(np.average(values, weights=weights))
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], weights * (values - mean))
    count, sums = len(sums), sums * len(sums) / weights.sum()
    if not (deviation := sums.std(ddof=1)):
        return mean, mean, mean
    skewness = float(np.mean((sums / deviation) ** 3)) or 1e-6
    student = np.array([1, -1]) * stdtrit(count - 1, 0.975) / np.sqrt(count)
    hall = 3 / skewness * (np.cbrt(1 + skewness * (student - skewness / (6 * count))) - 1)
    return mean, mean - deviation * max(student[0], hall[0]), mean - deviation * min(student[1], hall[1])


def _with_gaps(
    values: np.ndarray, worst: np.ndarray, weights: np.ndarray, groups: np.ndarray, lost: float, step: float
) -> tuple[float, float, float]:
    """Return `mean_interval` for values of which some are NaN, and then lie between the two rows of `worst`.

    A sample in which all are equal, as grades can be, may still have missed a few that are a `step` off.
    """
    is_known, share = ~np.isnan(values), lost / (lost + len(values))
    mean = float(np.average(values[is_known], weights=weights[is_known]))
    low, high = (
        (1 - share) * mean_interval(np.where(is_known, values, ends), weights, groups)[side] + share * end
        for side, ends, end in ((1, worst[0], worst[0].min()), (2, worst[1], worst[1].max()))
    )
    missed = 3 * step / len(values)
    return mean, min(low, mean - missed), max(high, mean + missed)


class _Scale(NamedTuple):
    """The numbers that an audit's classes stand for."""

    numbers: np.ndarray  # with NaN at -1
    ends: np.ndarray  # (2, 1): the lowest and the highest
    step: float  # the least difference of two

    @classmethod
    def of(cls, results: AuditResults) -> "_Scale":
        distinct = np.unique(numbers := values_of(results.classes))
        return cls(np.append(numbers, np.nan), distinct[[0, -1], None], float(np.diff(distinct).min()))


class NumberAssessment(Assessment):
    """Numbers have `errors` in place of an accuracy."""

    estimate = record = more_labels = None
    _carried: Errors | None = None

    @property
    def audit(self) -> AuditResults | None:
        return None if self._too_little else self._audit

    @property
    def no_estimate(self) -> str:
        """Why an audit among the labels gives no figure, or else ""."""
        reason = self._too_little or "its images are from too few files or groups"
        return (
            f"The audit cannot tell the error, because {reason}." if self._audit and not self._audited else ""
        )

    @cached_property
    def errors(self) -> Errors | None:
        return self._audited or self._carried or self._left_out()

    def to_carry(self) -> dict[str, Any] | None:
        errors = self._audited or self._carried
        return {"mean_error": errors.mean_error, "baseline_error": errors.baseline_error} if errors else None

    def carry(self, stored: dict[str, Any]) -> None:
        self._carried = Errors(Amount(*stored["mean_error"]), Amount(*stored["baseline_error"]))

    @cached_property
    def _audited(self) -> Errors | None:
        """The errors on further images: those of the audit's, each guessed without its whole group."""
        predictions, results = self._predictions, self.audit
        if (
            not results
            or not results.audit.is_whole
            or (predictions.check and not predictions.check.by_groups)
        ):
            return None
        groups, pictures, weights = self._groups, results.audit.pictures, 1 / results.audit.drawn
        if (size := effective_size(np.ones(len(groups)), groups)) < FEWEST_OBSERVATIONS:
            return None
        scale, every_range = _Scale.of(results), ranges(predictions)
        truth = scale.numbers[results.truth]
        guesses = scale.numbers[self._guesses(results.classes, without_group=True)[1].numbers[pictures]]

        def error(answers: np.ndarray, missed: float = 0, variance: float = 1) -> Amount:
            farthest = np.abs(scale.ends - np.where(np.isnan(answers), scale.ends[0], answers)).max(0)
            errors, worst = abs(answers - truth), np.stack([0 * farthest, farthest])
            mean, low, high = _with_gaps(errors, worst, weights, groups, results.audit.lost, scale.step)
            low, high = (mean + (end - mean) * variance**0.5 for end in (low, high))
            return Amount.of(mean, low, high + missed / len(truth))

        gaps, in_range = np.isnan(truth).sum() + results.audit.lost, None
        _, low, high = every_range[pictures].T
        if not predictions.check and not np.isnan(low).any():  # or else these labels have set the ranges
            is_new = ~np.isnan(truth) & ~results.learned[pictures]
            held, asked = ((low <= truth) & (truth <= high))[is_new].sum(), len(truth) + results.audit.lost
            ends = wilson(held / asked, size)[0], wilson(1 - (is_new.sum() - held) / asked, size)[1]
            in_range = Interval.of(held / is_new.sum(), *ends) if is_new.any() else None
        median = np.full(len(truth), np.nanmedian(truth))
        ours = error(guesses, _tails(every_range).max(), _LEFT_OUT_VARIANCE if predictions.check else 1)
        return Errors(ours, error(median), "audit", round(gaps), in_range)

    def _left_out(self) -> Errors | None:
        """Return the errors on the labels themselves, which need not be typical, and so get no interval."""
        predictions = self._independent
        examples, check = predictions.examples, predictions.check
        chosen = {label.chosen for label in examples.labels}
        if (
            not check
            or ACCEPTED in chosen
            or not check.checkable.all()
            or len(check.groups) < FEWEST_OBSERVATIONS
        ):
            return None
        truth = values_of(examples.classes)[examples.numbers]
        guesses = values_of(predictions.answers)[predictions.guesses[examples.rows]]
        errors = (Amount.of(np.abs(answers - truth).mean()) for answers in (guesses, np.median(truth)))
        return Errors(*errors, "first picks" if chosen == {FIRST} else "given labels")  # type: ignore[arg-type,call-arg]


def means_table(
    groups: Sequence[str], numbers: np.ndarray, predictions: "Predictions", empty: Sequence[str]
) -> Columns:
    """Return each group's count and mean, given each image's group and number.

    Guesses lean towards the middle. A group's own audited images correct that, and give its mean an interval.
    """
    names, group_of = np.unique(np.array([*groups, *empty], str), return_inverse=True)
    group_of, figures = group_of[: len(groups)], np.full((len(names), 3), np.nan)
    counts = np.bincount(group_of, minlength=len(names))
    np.divide(np.bincount(group_of, numbers, len(names)), counts, out=figures[:, 0], where=counts > 0)
    link, every_range = predictions.link, ranges(predictions)
    assert isinstance(link, Range)
    if audit := predictions.assessment.audit:
        answered = np.bincount(group_of[audit.audit.pictures], (audit.truth >= 0) * audit.weights, len(names))
        for group in np.flatnonzero(answered.round() >= _FEWEST_IN_A_GROUP):
            within = group_of == group
            figures[group] = _corrected_mean(audit, within, _tails(every_range[within]))
    # A saved classifier's scale does not end where it thought, if an audit's labels lie beyond that.
    floor, ceiling = link.floor.numpy(), link.ceiling.numpy()
    labelled = values_of(predictions.examples.classes).astype(np.float32)
    figures = figures.clip(
        -np.inf if (labelled < floor).any() else floor, np.inf if (labelled > ceiling).any() else ceiling
    )
    mean, low, high = figures.round(int(link.digits) + 2).T.copy()
    return {"group": names.tolist(), "count": counts, "mean": mean, "low": low, "high": high}


def _corrected_mean(results: AuditResults, within: np.ndarray, missed: np.ndarray) -> np.ndarray:
    """Return the mean of the files `within`, with its low and high, by prediction-powered inference."""
    scale, pictures = _Scale.of(results), results.audit.pictures
    guesses = scale.numbers[results.independent.numbers]
    guesses = np.where(np.isnan(guesses), np.nanmean(guesses), guesses)
    copies = np.bincount(results.picture[within], minlength=len(within))[pictures]
    weights = results.weights * copies / results.copies
    errors, worst = scale.numbers[results.truth] - guesses[pictures], scale.ends - guesses[pictures]
    some, rest = np.flatnonzero(weights > 0), (within & results.rest).sum()
    bias = np.array(
        _with_gaps(errors[some], worst[:, some], weights[some], some, results.audit.lost, scale.step)
    )
    bias[1:] += missed * [-1, 1] / len(some)
    bias = bias[0] + (bias - bias[0]) * np.sqrt(1 + len(some) / max(1, rest))  # the rest has its own luck
    known = np.where(np.isnan(errors), np.vstack([np.full(len(errors), bias[0]), worst]), errors) @ copies
    figures = guesses[within].mean() + (known + rest * bias) / within.sum()
    if results.is_sample:
        luck = 1.96 * np.sqrt((guesses[within].var() + np.nanvar(errors[some])) / within.sum())
        figures = figures[0] + np.array([0, -1, 1]) * np.hypot(figures - figures[0], luck)
    return figures  # type: ignore[no-any-return]
