"""What labels can say of a classifier's accuracy. All figures are percentages, with 95% intervals.

An audit is a random sample, so it speaks for the whole collection: `audit_results.py` has its arithmetic.
Other labels speak only for images like themselves, and give a figure only where nothing shows them to be
unlike the rest.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

FEWEST_OBSERVATIONS = 6
_WIDEST = 35  # points; a margin beyond this says nothing
_MOST_UNCHECKED = 0.25  # of the labels, or of the collection
_MOST_SHIFT = 0.1  # of the mean confidence, from the labelled images to the others
_Z = 1.96


class Interval(NamedTuple):
    """A figure in percent, and the range that holds the truth 19 times in 20."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, value: float, low: float, high: float) -> "Interval":
        """Return the interval for three shares from 0 to 1."""
        shares = (value, min(low, value), max(high, value))
        return cls(*(round(100 * min(1.0, max(0.0, float(share))), 1) for share in shares))

    @property
    def margin(self) -> float:
        """The longer of its two sides."""
        return round(max(self.value - self.low, self.high - self.value), 1)


class Confusion(NamedTuple):
    """`count` images that a person labelled `label` were taken for `guess`."""

    label: str
    guess: str
    count: int  # type: ignore[assignment]


@dataclass(frozen=True)
class Estimate:
    """How good a classifier is, as far as its labels can tell."""

    accuracy: Interval | None  # of the guesses for the images that have no label; None if there are none
    source: str  # "audit", "first picks" or "given labels"
    labels: int  # that it rests on
    confusions: list[Confusion]  # the commonest first
    blank: int = 0  # images of the audit or the picks that have no answer. The intervals allow for any.
    # Only an audit gives these:
    new_images: Interval | None = None  # the accuracy on further images, from other files or groups
    shares: dict[str, Interval] | None = None
    recall: dict[str, Interval] | None = None
    baseline: Interval | None = None  # the accuracy of always answering the commonest class
    beats_baseline: bool | None = None  # by more than chance
    precision: dict[str, Interval] | None = None  # for tags


class NoEstimate(Exception):
    """The labels cannot tell the accuracy. The message says why not."""


def proportion(hits: int, sample: int) -> Interval:
    """Return the share of hits in a random sample, with Wilson's interval."""
    return Interval.of(hits / sample, *wilson(hits / sample, sample))


def wilson(share: float, count: float) -> tuple[float, float]:
    """Return Wilson's interval for a `share`, from 0 to 1, that was found among `count` observations."""
    middle = share + _Z**2 / (2 * count)
    spread = _Z * np.sqrt(share * (1 - share) / count + (_Z / (2 * count)) ** 2)
    return (middle - spread) / (1 + _Z**2 / count), (middle + spread) / (1 + _Z**2 / count)


def effective_size(weights: np.ndarray, groups: np.ndarray) -> float:
    """Return Kish's effective number of observations, in which a whole group is one."""
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], weights)
    return float(sums.sum() ** 2 / np.square(sums).sum())


def confusions(truth: Sequence[str], guessed: Sequence[str]) -> list[Confusion]:
    """Count the mistakes of each kind, the commonest first."""
    pairs = Counter(pair for pair in sorted(zip(truth, guessed, strict=True)) if pair[0] != pair[1])
    return [Confusion(*pair, count) for pair, count in pairs.most_common()]


class Checked(NamedTuple):
    """Labels that were each left out with their group. Each field has an entry for each label."""

    labels: np.ndarray
    guesses: np.ndarray
    confidence: np.ndarray
    groups: np.ndarray
    checkable: np.ndarray  # whether its class has a label outside its group


def from_labels(checked: Checked, shares: np.ndarray, confidence: float, unseen: float = 0) -> Interval:
    """Return the accuracy on a collection, from labels that were not drawn at random.

    Nobody knows whether such labels follow the classes' sizes or were taken evenly from each class. So they
    are counted in both ways, and the interval holds both. It also stretches as far as the classifier is
    surer, or less sure, of the other images than of these.

    Args:
        shares: Each class's share of the guesses for the images that have no label.
        confidence: The classifier's mean confidence in those guesses.
        unseen: The share of those images for which no label speaks, whose guesses may all be right or wrong.
    """
    sizes = np.bincount(checked.labels[checked.checkable], minlength=len(shares))
    unchecked = shares[sizes == 0].sum()
    if max(1 - checked.checkable.mean(), unchecked) > _MOST_UNCHECKED:
        has_groups = len(np.unique(checked.groups)) < len(checked.groups)
        raise NoEstimate(
            "too many classes have all their labels in one file or group"
            if has_groups
            else "too many classes have only one label"
        )
    if unseen > _MOST_UNCHECKED:
        raise NoEstimate("too many picks have no label, or too many images are copies of one that has none")
    right = checked.guesses == checked.labels
    by_class = checked.checkable * (shares / sizes.clip(min=1))[checked.labels]
    intervals = []
    for weights, unknown in ((np.ones(len(right)), unseen), (by_class, unchecked + unseen)):
        weights = weights / weights.sum()
        value, shift = float(weights @ right), confidence - weights @ checked.confidence
        low, high = wilson(value, effective_size(weights, checked.groups))
        low, high = low * (1 - unknown) + min(0, shift), high * (1 - unknown) + unknown + max(0, shift)
        intervals.append((value, low, high))
    values, lows, highs = zip(*intervals, strict=True)
    if (accuracy := Interval.of(float(np.mean(values)), min(lows), max(highs))).margin > _WIDEST:
        raise NoEstimate(
            "they are too few, or too unlike the other images"
            if len(np.unique(checked.groups)) == len(right)
            else "the images of one file or group count as one, and so they are too few"
        )
    if shift < -_MOST_SHIFT or (shift > _MOST_SHIFT and min(values) < 1):
        raise NoEstimate(f"the labelled images are {'harder' if shift > 0 else 'easier'} than the others")
    return accuracy
