"""Which guesses can be taken unseen, at an accuracy that an audit can vouch for.

This is Learn then Test (Angelopoulos, Bates, Candès, Jordan and Lei, 2021). Thresholds of confidence are
tested in an order that is fixed before the audit's answers are looked at, and the first that fails ends the
search. So the promise is broken at most one time in twenty, however many thresholds were tried. A small part
of that risk goes to a second search, which starts low enough to bear a mistake among the surest guesses.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from directcopy.core.errors import InputError
from directcopy.core.progress import counted
from directcopy.tasks.classify.audit_results import Outcomes

# Together below the 5% that is promised, since answers that are learned from are not quite independent.
_RISK, _SECOND_RISK = 0.03, 0.01
_MOST_THRESHOLDS = 400
_MANY = 100_000  # images, as good as all that will ever come


class Acceptance(NamedTuple):
    """The guesses that can be taken unseen."""

    accepted: np.ndarray  # for each image
    threshold: float | None  # the least confidence of an accepted guess, or None if nothing can be promised
    more: (
        int | None
    )  # the further audit labels that a promise would take, or None if no audit is likely to do
    advice: str


class Candidates(NamedTuple):
    """The images that an audit speaks for. Each field has an entry for every image."""

    confidence: np.ndarray
    is_guess: np.ndarray  # it has no label
    is_open: np.ndarray  # and its guess might be accepted
    is_other: np.ndarray  # it is outside the audit too, but cannot be accepted
    is_mistake: np.ndarray  # it is one of those others, and a person's label shows its guess to be wrong


def require_percent(percent: float) -> float:
    """Return the accuracy that a user asked for, or refuse it."""
    if isinstance(percent, bool) or not isinstance(percent, int | float | np.number) or not 1 < percent < 100:
        raise InputError(
            f"--accept is an accuracy in percent, above 1 and below 100, such as 97, not {percent!r}."
        )
    return float(percent)


def accept(
    percent: float,
    outcomes: Outcomes | None,
    candidates: Candidates,
    in_the_long_run: bool = False,
    can_grow: bool = True,
) -> Acceptance:
    """Return the surest guesses, as many as are `percent` right by the audit's `outcomes`.

    Args:
        in_the_long_run: The audit was of earlier images. The promise is then for all that are of their kind,
            since one small batch may be unlucky.
        can_grow: False for an audit without positions, which the next audit replaces.
    """
    tolerance, nothing = 1 - require_percent(percent) / 100, np.zeros(len(candidates.is_open), bool)
    if not (guesses := int(candidates.is_guess.sum())):
        return Acceptance(nothing, None, 0, "No guess is left to accept.")
    if outcomes is None:
        size = 2 * math.ceil(math.log(_RISK) / math.log(1 - tolerance))  # if the surer half has no mistake
        advice = f"To promise {percent:g}% takes an audit of about {size:,} images."
        return Acceptance(nothing, None, size, f"No guess is accepted. {advice}")
    if not candidates.is_open.any():
        return Acceptance(nothing, None, None, "No guess is accepted, since all are unknown or were skipped.")
    tests = _Tests.of(outcomes, candidates, tolerance)
    if in_the_long_run:
        tests = tests._replace(
            unaudited=tests.unaudited + _MANY, tolerance=np.full_like(tests.tolerance, tolerance)
        )
    if (threshold := tests.lowest_passed()) is not None:
        accepted = candidates.is_open & (candidates.confidence >= threshold)
        advice = (
            f"Accepted {accepted.sum():,} of {guesses:,} guesses. With 95% confidence, at least "
            f"{percent:g}% of "
            + ("such guesses are right in the long run." if in_the_long_run else "them are right.")
        )
        others = guesses - accepted.sum()
        return Acceptance(
            accepted, threshold, 0, advice + f" The other {others:,} need a person." * bool(others)
        )
    if (more := tests.labels_needed(len(outcomes.weights))) and not can_grow:
        more += round(outcomes.weights.sum())
        advice = f"This audit cannot be enlarged. To promise {percent:g}% takes a new one of about {more:,}."
    elif more:
        advice = f"To promise {percent:g}% takes about {counted(more, 'more label')} in the audit."
    else:
        advice = f"In the audit, even the surest guesses are not clearly {percent:g}% right."
    if gaps := round((~outcomes.right & ~outcomes.wrong).sum() + outcomes.lost):
        advice += f" Its {counted(gaps, 'image')} in doubt or without a blind answer count as wrong."
    return Acceptance(nothing, None, more, f"No guess is accepted. {advice}")


class _Tests(NamedTuple):
    """A test for each threshold, the highest first. The other fields count what lies at or above it."""

    thresholds: np.ndarray
    audited: np.ndarray
    errors: np.ndarray  # among the audited, with the gaps
    expected_errors: np.ndarray  # by their confidence
    unaudited: np.ndarray
    tolerance: np.ndarray  # the share of errors among the unaudited that would keep the promise

    @classmethod
    def of(cls, outcomes: Outcomes, candidates: Candidates, tolerance: float) -> "_Tests":
        thresholds = np.unique(outcomes.confidence)[::-1]
        thresholds = np.append(thresholds[:: -(-len(thresholds) // _MOST_THRESHOLDS)][:-1], np.zeros(1))

        def above(confidence: np.ndarray, counts: np.ndarray) -> np.ndarray:
            first = np.searchsorted(-thresholds, -confidence)
            return np.bincount(first, counts, len(thresholds)).cumsum()

        audited, errors, expected = (
            above(outcomes.confidence, outcomes.weights * counts) + outcomes.lost
            for counts in (1, ~outcomes.right, 1 - outcomes.confidence)
        )
        guesses, others, mistakes = (above(candidates.confidence, counts) for counts in candidates[2:])
        # If a person has labelled only right guesses, the errors are all among those that are left.
        allowed = (np.floor(tolerance * guesses) + mistakes + 0.5) / (guesses + others).clip(min=1)
        tests = cls(thresholds, audited, errors, expected, guesses + others, allowed.clip(max=1))
        return cls(*(field[guesses > 0] for field in tests))

    def passes(self, errors: np.ndarray, scale: float = 1, risk: float = _RISK) -> np.ndarray:
        """Return whether each test would pass with these errors, in an audit `scale` times as large."""
        worth = scale * self.unaudited / (self.unaudited + scale * self.audited)  # the rest has its own luck
        right = np.maximum(self.audited - errors, 0)
        return betainc(worth * errors + 1, worth * right + 1e-9, self.tolerance) >= 1 - risk  # type: ignore[no-any-return]

    def lowest_passed(self) -> float | None:
        """Return the lowest threshold that either search reaches, or None if both fail at once."""
        ends = self._search(_RISK, 0.5, 0), self._search(_SECOND_RISK, 1, 1)
        return min((end for end in ends if end is not None), default=None)

    def _search(self, risk: float, within: float, surprises: int) -> float | None:
        """Return the threshold at which a sequence of tests ends, or None if the first one fails.

        Only those thresholds are tested that bear one more error than all before, and the last. The sequence
        starts `within` a share of the surest, where it has the best chance if the audit holds the errors
        that the confidences expect, and `surprises` more.
        """
        from scipy.special import pdtr

        bearable = np.full(len(self.thresholds), -1)
        while (passes := self.passes(bearable + 1, risk=risk)).any():
            bearable += passes
        is_step = np.diff(np.maximum.accumulate(np.append(-1, bearable))) > 0
        if not len(steps := np.flatnonzero(is_step)):
            return None
        early = steps[: max(1, (self.audited[steps] <= self.audited[-1] * within).sum())]
        start = early[np.nan_to_num(pdtr(bearable[early] - surprises, self.expected_errors[early])).argmax()]
        sequence = np.append(steps[steps >= start], len(bearable) - 1)
        passed = np.logical_and.accumulate(self.passes(self.errors, risk=risk)[sequence])
        return float(self.thresholds[sequence[passed][-1]]) if passed[0] else None

    def labels_needed(self, labels: int) -> int | None:
        """Return how many more labels would let a fifth of the guesses pass, if errors stay as common."""
        enough = self.audited >= self.audited[-1] / 5
        errors = np.maximum(self.errors, (self.errors + self.expected_errors) / 2)
        for scale in np.geomspace(1.25, 1 + self.unaudited[-1] / labels, 30):
            if (
                scale > 1
                and (self.passes(errors, scale) & enough & (self.audited <= self.audited[-1] * 0.75)).any()
            ):
                return math.ceil(labels * (scale - 1) / 10) * 10
        return None
