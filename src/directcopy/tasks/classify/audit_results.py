"""From an audit's answers to the accuracy, and to each class's share and recall.

An audit judges what the classifier says of an image without that image's label. The audited pictures are
known exactly, with all their copies. They also tell the rates among the *rest*, so the intervals for a
collection narrow to nothing as the audit nears all of it. For each end of an interval, the gaps are taken to
be whatever moves that end furthest.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from directcopy.tasks.classify.audit import AuditSample
from directcopy.tasks.classify.estimates import (
    FEWEST_OBSERVATIONS,
    Estimate,
    Interval,
    NoEstimate,
    confusions,
    effective_size,
)
from directcopy.vectors.paired_test import compare

_TAIL = 0.025
_MOST_RARE = 3  # labels of a class
_PRIOR_HITS = 0.4  # for a lower bound. Clopper and Pearson's interval has 0, and Jeffreys's 0.5.
_MUTUAL = 0.75  # times the error rate: the variance that answers add by vouching for each other
_MOST_WORTH = 1.25
_FLATTERY = 0.1  # the share of what adapting gained that may not carry over to new images


class Guesses(NamedTuple):
    """What a classifier says of each image without that image's label. Class -1 is "it cannot say"."""

    numbers: np.ndarray
    confidence: np.ndarray


class Outcomes(NamedTuple):
    """How the guesses fared in an audit. Each field has an entry for each of its pictures."""

    confidence: np.ndarray
    right: np.ndarray  # the guess is known to be right
    wrong: np.ndarray  # it is known to be wrong. A gap is neither.
    weights: np.ndarray
    lost: float  # further gaps

    def counts(self) -> tuple[float, float, float]:
        """Return the weight of the right guesses, of the wrong ones, and of all."""
        return self.weights @ self.right, self.weights @ self.wrong, self.weights.sum() + self.lost


@dataclass(frozen=True)
class AuditResults:
    """An audit beside the classifier's guesses. The arrays have an entry for each file of the collection.

    A guess that a person took over may owe its class to an audit's label, and then gives that label away. So
    there are also `independent` guesses, by a classifier that learned from no such label. A guess counts as
    right only if both are.
    """

    classes: list[str]
    audit: AuditSample
    picture: np.ndarray  # the first file with the same pixels
    given: np.ndarray  # the class of its label, or -1
    trusted: np.ndarray  # whether a person chose that class, and did not take over a guess
    guesses: Guesses
    independent: Guesses
    learned: np.ndarray  # whether a saved classifier has seen its label, and so may beat `guesses`
    is_fitted: bool  # whether the classifier has learned from these labels
    is_sample: bool = False  # whether the files are a random sample of more, for which the shares must hold

    @cached_property
    def truth(self) -> np.ndarray:
        """For each picture of the audit, the class of its blind answer, or -1 for a gap."""
        pictures = self.audit.pictures
        return np.where(self.audit.answered & (self.guesses.numbers[pictures] >= 0), self.given[pictures], -1)

    @cached_property
    def rest(self) -> np.ndarray:
        """Whether each file is outside the audit."""
        return ~np.isin(self.picture, self.audit.pictures)

    @cached_property
    def copies(self) -> np.ndarray:
        return np.bincount(self.picture)[self.audit.pictures]

    @cached_property
    def weights(self) -> np.ndarray:
        return self.audit.weights / max(1e-9, self.audit.weights.max())  # type: ignore[no-any-return]

    @cached_property
    def labels_per_class(self) -> np.ndarray:
        return np.bincount(self.given[np.unique(self.picture)] + 1, minlength=len(self.classes) + 1)[1:]

    @cached_property
    def independence(self) -> float:
        """The worth of an answer, from 0 to 1. Those of a rare class vouch for each other, and count once."""
        is_rare = (self.truth >= 0) & (self.labels_per_class[self.truth] <= _MOST_RARE) & self.is_fitted
        groups = np.where(is_rare, self.truth, -1 - np.arange(len(is_rare)))
        return effective_size(np.ones(len(groups)), groups) / len(groups)

    @cached_property
    def hardness(self) -> float:
        """How much less sure the classifier is of the audit than of the whole collection.

        That is the audit's luck, and the cost of leaving a label out. The bounds of an accuracy move by it.
        """
        if not self._correction:
            return 0
        confidence = self.independent.confidence
        audited = np.average(confidence[self.audit.pictures], weights=self.weights)
        return float((confidence[self.rest].mean() - audited) * self._correction)

    @cached_property
    def _correction(self) -> float:
        """How far the confidences correct an accuracy: by the share of the files outside the audit, or 0."""
        applies = self.is_fitted and self.audit.is_whole and not self.learned.any()
        return float(self.rest.mean()) if applies else 0

    @cached_property
    def worth(self) -> float:
        """How many independent observations of the accuracy an answer is worth.

        Answers that are learned from sway each other's guesses, the more so the more the classifier errs.
        That adds variance. `hardness` takes away the part of the variance which the confidences foresee.
        """
        if not self.is_fitted:
            return 1
        confidence, right, wrong, *_ = self.outcomes(self.guesses, self.independent)
        confidence, right = confidence[right | wrong], right[right | wrong]
        if not len(right):
            return 1
        foreseen = self._correction * confidence
        # By the answers, and by what the confidences expect of them, since a few mistakes say little.
        found = np.var(right - foreseen) / max(1e-9, np.var(right))
        expected = np.mean(confidence * (1 - confidence)) + np.var(confidence - foreseen)
        expected /= max(1e-9, confidence.mean() * (1 - confidence.mean()))
        left = min(1, max(found, expected, 1e-9))
        return float(min(_MOST_WORTH, 1 / (left * (1 + _MUTUAL * (1 - right.mean())))))

    def outcomes(self, guesses: Guesses, independent: Guesses) -> Outcomes:
        numbers, others = (each.numbers[self.audit.pictures] for each in (guesses, independent))
        right, wrong = (numbers == self.truth) & (others == self.truth), numbers != self.truth
        confidence, answered = guesses.confidence[self.audit.pictures], self.truth >= 0
        weights, lost = self.weights * self.independence, self.audit.lost * self.independence
        return Outcomes(confidence, right & answered, wrong & answered, weights, lost)

    def shortcoming(self) -> NoEstimate | None:
        """Return why the audit says too little for any figure, or None if it says enough."""
        drawn = self.audit.weights > 0
        answers, gaps = (self.truth[drawn] >= 0).sum(), (self.truth[drawn] < 0).sum() + self.audit.lost
        if (self.audit.answered & (self.truth < 0)).sum() > answers:
            return NoEstimate("the classifier may have learned from the audit's images")
        if not self.audit.is_whole and (2 * gaps > answers or self._looks_thinned()):
            return NoEstimate("images or labels have changed since the audit was drawn")
        if gaps > answers:
            return NoEstimate("most images of the audit have no blind answer, or came since it was drawn")
        if answers < min(FEWEST_OBSERVATIONS, len(np.unique(self.picture))):
            return NoEstimate(f"an audit needs at least {FEWEST_OBSERVATIONS} labels")
        return None

    def _looks_thinned(self) -> bool:
        """Return whether the classifier is too sure of the audited images, as if hard ones were deleted."""
        drawn, confidence = self.audit.pictures[self.audit.weights > 0], self.guesses.confidence
        if not self.rest.any():
            return False
        rest = confidence[self.rest]
        return bool(confidence[drawn].mean() - rest.mean() > 2 * rest.std() / np.sqrt(len(drawn)))

    def estimate(self, new_images: Interval | None, groups: np.ndarray) -> Estimate:
        """Return all the figures. `groups` has a number for each picture of the audit."""
        answered = self.truth >= 0
        counted = answered & (self.audit.weights > 0)
        truth, guessed = self.truth[counted], self.guesses.numbers[self.audit.pictures[counted]]
        values, lows, highs = self.shares()
        # The largest of many estimates is too large, so its lower bound must hold for all classes at once.
        baseline = Interval.of(values.max(), self.shares(at_once=True)[1].max(), highs.max())
        against_baseline = compare(truth == guessed, truth == values.argmax(), groups[counted])
        return Estimate(
            self.accuracy(),
            "audit",
            len(truth),
            confusions(*([self.classes[number] for number in each] for each in (truth, guessed))),
            round((~answered).sum() + self.audit.lost),
            new_images,
            dict(zip(self.classes, map(Interval.of, values, lows, highs), strict=True)),
            dict(zip(self.classes, self.recall(highs * len(self.picture)), strict=True)),
            baseline,
            against_baseline.verdict == "better",
        )

    def shares(self, within: np.ndarray | None = None, at_once: bool = False) -> np.ndarray:
        """Return each class's share of the files `within`, by default all, as rows of value, low and high.

        The audit corrects the classifier's counts, as in prediction-powered inference. For each class, the
        rest falls into two strata: the files that were guessed to be of it, and the others. Their bounds are
        combined in quadrature (Zou and Donner's MOVER). Bounds that must hold for all classes `at_once` lie
        too far out for that to hold, and are added.
        """
        tail, power = (_TAIL / len(self.classes), 1) if at_once else (_TAIL, 2)
        within = np.ones(len(self.picture), bool) if within is None else within
        copies = np.bincount(self.picture[within], minlength=len(self.picture))[self.audit.pictures]
        weights, answered = self.weights * copies / self.copies, self.truth >= 0
        guessed = self.independent.numbers[self.audit.pictures]
        rest = self.independent.numbers[within & self.rest]

        def by_class(numbers: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
            return np.bincount(numbers + 1, counts, len(self.classes) + 1)[1:]

        def strata(numbers: np.ndarray, counts: np.ndarray) -> np.ndarray:
            return np.stack([inside := by_class(numbers, counts), counts.sum() - inside])

        sizes, asked = strata(rest, np.ones(len(rest))), strata(guessed, weights * answered)
        is_right = guessed == self.truth
        hits = np.stack([by_class(self.truth, weights * is_right), by_class(self.truth, weights * ~is_right)])
        gaps = strata(guessed, weights * ~answered) + self.audit.lost
        known, unanswered = by_class(self.truth, copies), copies @ ~answered
        low = known + _fewest(hits, asked + gaps, sizes, tail, power)
        high = known + unanswered + len(rest) - _fewest(asked - hits, asked + gaps, sizes, tail, power)

        # A guess that the audit never met is taken to be right as often as the others.
        total = max(1e-9, weights @ answered)
        accuracy, unmet = hits[0].sum() / total, sizes[0] * (asked[0] == 0)
        speaks_for = np.append(sizes[0] / asked[0].clip(min=1e-9), 0)[guessed] * weights
        members = by_class(self.truth, speaks_for) + accuracy * unmet
        members += (len(rest) - members.sum()) * hits.sum(0) / total
        values = known + members + by_class(guessed, copies * ~answered)
        return self._beyond_sample(np.stack([values, low, high]) / within.sum(), within.sum(), tail)

    def recall(self, most_members: np.ndarray) -> list[Interval]:
        """Return how much of each class the classifier finds, given how many files it may have at most."""
        outcomes, count = self.outcomes(self.guesses, self.independent), len(self.classes)
        is_gap, guessed = self.truth < 0, self.guesses.numbers[self.audit.pictures]

        def tally(counts: np.ndarray, lost: float) -> list[np.ndarray]:
            """Return each class's members, hits and misses, and the gaps that may be hits or misses."""
            members, hits, misses = (
                np.bincount(self.truth + 1, counts * kind, count + 1)[1:]
                for kind in (1, outcomes.right, outcomes.wrong)
            )
            gaps = np.bincount(guessed + 1, counts * is_gap, count + 1)
            return [members, hits, misses, gaps[1:] + gaps[0] + lost, gaps.sum() - gaps[1:] + lost]

        members, hits, misses, may_hit, may_miss = tally(self.weights, self.audit.lost)
        known, known_hits, known_misses, files_may_hit, files_may_miss = tally(self.copies, 0)
        rest = (most_members - known).clip(0, self.rest.sum()).round()

        def least(
            known_part: np.ndarray, part: np.ndarray, gaps: np.ndarray, files: np.ndarray
        ) -> np.ndarray:
            fewest = _fewest(part[None], (members + gaps)[None], rest[None])
            bound = (known_part + fewest) / (known + files + rest).clip(min=1)
            return np.minimum(bound, known_part / (known + files).clip(min=1))  # type: ignore[no-any-return]

        values = (known + known_hits - known_misses) / (2 * known).clip(min=1)
        lows = least(known_hits, hits, may_miss, files_may_miss)
        highs = 1 - least(known_misses, misses, may_hit, files_may_hit)
        # A class's recall needs a member in the audit, and a second label from which it could be learned.
        tells = (known > 0) & ((self.labels_per_class > 1) | (not self.is_fitted))
        figures = np.stack([values, lows * tells, np.where(tells, highs, 1)])
        return list(map(Interval.of, *self._beyond_sample(figures, self.shares()[0] * len(self.picture))))

    def _beyond_sample(self, figures: np.ndarray, files: np.ndarray, tail: float = _TAIL) -> np.ndarray:
        """Widen rows of value, low and high by the error of a sample in which each rests on so many files."""
        if not self.is_sample:
            return figures
        values, lows, highs = figures.clip(0, 1)
        below, above = (share - _lower_bound(share * files, files, tail) for share in (values, 1 - values))
        lows, highs = values - np.hypot(values - lows, below), values + np.hypot(highs - values, above)
        return np.stack([values, lows, highs]).clip(0, 1)  # type: ignore[no-any-return]

    def accuracy(self) -> Interval | None:
        """Return the accuracy on the files that have no label, or None if all have one.

        The audit bounds the right guesses among all the rest. Those for labelled files are known, and are
        taken away. So it does not matter how a person chose which of the rest to label.
        """
        if not (unlabelled := (self.given < 0).sum()):
            return None
        right, wrong, asked = self.outcomes(self.guesses, self.independent).counts()
        rest = self.rest.sum()
        counts = (np.array([[right, wrong]]) + asked * self.hardness * np.array([1, -1])).clip(0, asked)
        fewest_right, fewest_wrong = _fewest(counts, asked, np.array([[rest, rest]]), worth=self.worth)
        checked, matches = self.rest & self.trusted, self.guesses.numbers == self.given
        known, accepted = (checked & matches).sum(), (self.rest & (self.given >= 0) & ~self.trusted).sum()
        gaps, learned = (~self.rest & (self.given < 0)).sum(), (self.learned & (self.given < 0)).sum()
        low, high = fewest_right - known - accepted, rest - fewest_wrong - known + gaps + learned
        rate = (asked + right - wrong) / (2 * asked)
        value = np.clip(rate * (rest - accepted) - known + gaps / 2, low, high)
        return Interval.of(value / unlabelled, low / unlabelled, high / unlabelled)

    def new_images(
        self, outcomes: Outcomes, fitted: np.ndarray, groups: np.ndarray, gain: float = 0
    ) -> Interval | None:
        """Return the accuracy on further images, or None if the audit spans too few groups to tell.

        Copies may come again, as blank tiles do, or never, as when a folder was saved twice. The interval
        holds both. The value counts copies as often as they occur.

        Args:
            outcomes: Of guesses that were made without the picture's whole group.
            fitted: For each picture of the audit, the classifier's guess once it has learned the label.
            groups: For each picture of the audit, a number that it shares with its file or patient.
            gain: The accuracy that is owed to adapting, from 0 to 1. The encoder was fitted to the audit's
                images and not to new ones, so the lower bound gives a part of it up.
        """
        once, is_answered = 1 / self.audit.drawn, self.truth >= 0
        again = 1 - self.audit.weights  # the chance that a second copy was drawn, whose label would remain
        right, wrong = (
            (1 - again) * left_out + again * (is_answered & learned)
            for left_out, learned in (
                (outcomes.right, fitted == self.truth),
                (outcomes.wrong, fitted != self.truth),
            )
        )
        if (size := effective_size(np.ones(len(groups)), groups)) < min(FEWEST_OBSERVATIONS, len(groups)):
            return None
        size *= self.independence * min(1, self.worth)
        lost = self.audit.lost / len(groups)
        files, pictures = (
            np.array([np.average(kind, weights=weights) for kind in kinds]) / (1 + lost)
            for kinds, weights in (((right, wrong), once * self.copies), (outcomes[1:3], once))
        )
        rates = (np.minimum(files, pictures) + self.hardness * np.array([1, -1])).clip(0, 1)
        low, least_wrong = _lower_bound(rates * size, size, _TAIL, prior_hits=0)
        return Interval.of((1 + files[0] - files[1]) / 2, low - _FLATTERY * max(0, gain), 1 - least_wrong)


def _lower_bound(
    hits: np.ndarray, trials: np.ndarray | float, tail: float, prior_hits: float = _PRIOR_HITS
) -> np.ndarray:
    """Return a bound that the rate of hits falls below with the chance `tail`."""
    bound = betaincinv(hits + prior_hits + 1e-9, np.maximum(trials - hits, 0) + 1 - prior_hits, tail)
    return np.where(hits > 1e-6, bound, 0)


def _fewest(
    hits: np.ndarray,
    trials: np.ndarray | float,
    unseen: np.ndarray,
    tail: float = _TAIL,
    power: int = 2,
    worth: float = 1,
) -> np.ndarray:
    """Return a lower bound on the hits among `unseen` images, summed over the strata in the first axis."""
    each = worth * (1 + trials / unseen.clip(min=1))  # a trial is worth more, since none is drawn twice
    bound = _lower_bound(hits * each, trials * each, tail) * (trials + unseen) - hits
    expected = unseen * hits / np.maximum(trials, 1e-9)
    margin = np.linalg.norm(expected - bound.clip(0, expected), power, axis=0)
    return np.floor(expected.sum(0) - margin + 1e-6).clip(min=0)  # type: ignore[no-any-return]
