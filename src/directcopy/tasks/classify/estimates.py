"""What labels can say of a classifier's accuracy. All figures are percentages, with 95% intervals.

An audit is a random sample, so it speaks for the whole collection. Other labels speak only for images like
themselves, and give a figure only where nothing shows them to be unlike the rest.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

FEWEST_OBSERVATIONS = 6
_MOST_UNCHECKED = 0.25  # of the labels, or of the collection
_MOST_SHIFT = 0.1  # of the mean confidence, from the labelled images to the others
_WIDEST = 35  # points; a margin beyond this says nothing
_Z, _DRAWS = 1.96, 2000


class Interval(NamedTuple):
    """A figure in percent, and the range that holds the truth 19 times in 20."""

    value: float
    low: float
    high: float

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
    accuracy: Interval
    source: str  # "audit", "first picks" or "given labels"
    labels: int  # that it rests on
    confusions: list[Confusion]  # the commonest first
    # Only an audit gives these:
    baseline: Interval | None = None  # the accuracy of always answering the commonest class
    shares: dict[str, Interval] | None = None
    recall: dict[str, Interval] | None = None
    blank: int = 0  # images of the same audit or picks that were left without a label


class NoEstimate(Exception):
    """The labels cannot tell the accuracy. The message says why not."""


def from_audit(
    truth: Sequence[str],
    guessed: Sequence[str],
    pool: Mapping[str, int],
    known: Mapping[str, int],
    shift: float = 0,
) -> Estimate:
    """The audit corrects the classifier's counts: it tells how often each guess is really each class.

    Args:
        truth, guessed: For each audited image, its label and the classifier's answer without that label.
        pool: How many of the images without a label are guessed to be of each class.
        known: How many images of each class have a label, the audit's among them.
        shift: How much surer the classifier is of those images than of the audited ones. Where labels are
            scarce, leaving one out costs accuracy, so the accuracy's interval stretches up by this much.
    """
    if len(truth) < FEWEST_OBSERVATIONS:
        raise NoEstimate(f"an audit needs at least {FEWEST_OBSERVATIONS} labels")
    classes = sorted({*truth, *guessed, *pool, *known})
    number = {name: at for at, name in enumerate(classes)}
    counts = np.zeros((len(classes), len(classes)))  # by guess, and by truth
    np.add.at(counts, ([number[name] for name in guessed], [number[name] for name in truth]), 1)
    guesses, labelled = (np.array([each.get(name, 0) for name in classes]) for each in (pool, known))
    hits, asked, found = counts.diagonal(), counts.sum(1), counts.sum(0)
    accuracy = hits.sum() / len(truth)

    # A guess that the audit never met is taken to be right as often as the others.
    unmet = accuracy * np.eye(len(classes)) + (1 - accuracy) * found / len(truth)
    rates = np.where(asked[:, None] > 0, counts / asked.clip(min=1)[:, None], unmet)
    members, right = guesses @ rates, guesses * rates.diagonal()

    # For the intervals, each class has two strata: the images that were guessed to be of it, and the rest.
    rng = np.random.default_rng(0)
    caught = _members(rng, guesses, hits, asked)
    missed = _members(rng, guesses.sum() - guesses, found - hits, len(truth) - asked)
    shares = _intervals(labelled + members, labelled + caught + missed, guesses.sum() + labelled.sum())
    recall = _intervals(
        (right + hits) / (members + found).clip(min=1e-9),
        (caught + hits) / (caught + missed[::-1] + found).clip(min=1e-9),
    )
    sizes, commonest = caught + missed + found, int(np.argmax(members + found))
    largest = np.stack([sizes[0, :, commonest], sizes[1].max(1)])[..., None]
    low, high = wilson(accuracy, len(truth))
    return Estimate(
        _interval(accuracy, low, high + max(0, shift)),
        "audit",
        len(truth),
        confusions(truth, guessed),
        _intervals((members + found)[[commonest]], largest, guesses.sum() + len(truth))[0],
        dict(zip(classes, shares, strict=True)),
        # A class's recall needs a member in the audit, and a second label from which it could be learned.
        {
            name: own if seen else Interval(own.value, 0, 100)
            for name, own, seen in zip(classes, recall, (found > 0) & (labelled > 1), strict=True)
        },
    )


def proportion(hits: int, sample: int) -> Interval:
    """The share of a random sample, with Wilson's interval."""
    return _interval(hits / sample, *wilson(hits / sample, sample))


def _members(rng: np.random.Generator, sizes: np.ndarray, hits: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """Draws of how many of `sizes` images are hits, given `hits` among `asked`: (2, draws, classes).

    As in Clopper and Pearson's interval, the draws for the lower bound imagine one more miss, and those for
    the upper bound one more hit.
    """
    more = np.array([1e-3, 1 - 1e-3])[:, None, None]
    return rng.binomial(sizes, rng.beta(hits + more, asked - hits + 1 - more, (2, _DRAWS, len(sizes))))


def _intervals(values: np.ndarray, draws: np.ndarray, total: float = 1) -> list[Interval]:
    lows, highs = np.quantile(draws[0], 0.025, axis=0), np.quantile(draws[1], 0.975, axis=0)
    return list(map(_interval, values / total, lows / total, highs / total))


def _interval(value: float, low: float, high: float) -> Interval:
    bounded = np.clip([value, min(low, value), max(high, value)], 0, 1)
    return Interval(*(round(100 * each, 1) for each in bounded.tolist()))


def wilson(share: float, count: float) -> tuple[float, float]:
    """Wilson's interval for a `share`, from 0 to 1, that was found among `count` observations."""
    middle = share + _Z**2 / (2 * count)
    spread = _Z * np.sqrt(share * (1 - share) / count + (_Z / (2 * count)) ** 2)
    return (middle - spread) / (1 + _Z**2 / count), (middle + spread) / (1 + _Z**2 / count)


def confusions(truth: Sequence[str], guessed: Sequence[str]) -> list[Confusion]:
    pairs = Counter(pair for pair in sorted(zip(truth, guessed, strict=True)) if pair[0] != pair[1])
    return [Confusion(*pair, count) for pair, count in pairs.most_common()]


class Checked(NamedTuple):
    """Labels that were each left out with their group. Each field has an entry for each label."""

    labels: np.ndarray
    guesses: np.ndarray
    confidence: np.ndarray
    groups: np.ndarray
    checkable: np.ndarray  # whether its class has a label outside its group


def from_labels(checked: Checked, shares: np.ndarray, confidence: float) -> Interval:
    """The accuracy on a collection, from labels that were not drawn at random.

    Nobody knows whether such labels follow the classes' sizes or were taken evenly from each class. So they
    are counted in both ways, and the interval holds both. It also stretches as far as the classifier is
    surer, or less sure, of the other images than of these.

    Args:
        shares: Each class's share of the guesses for the images that have no label.
        confidence: The classifier's mean confidence in those guesses.
    """
    sizes = np.bincount(checked.labels[checked.checkable], minlength=len(shares))
    unchecked = shares[sizes == 0].sum()
    if max(1 - checked.checkable.mean(), unchecked) > _MOST_UNCHECKED:
        lone = len(np.unique(checked.groups)) < len(checked.groups)
        raise NoEstimate(
            "too many classes have all their labels in one file or group"
            if lone
            else "too many classes have only one label"
        )
    right, groups = checked.guesses == checked.labels, np.unique(checked.groups, return_inverse=True)[1]
    by_class = checked.checkable * (shares / sizes.clip(min=1))[checked.labels]
    intervals = []
    for weights, unknown in ((np.ones(len(right)), 0.0), (by_class, unchecked)):
        weights = weights / weights.sum()
        # Kish's effective number, in which a whole group is one observation.
        observations = 1 / np.square(np.bincount(groups, weights)).sum()
        value, shift = float(weights @ right), confidence - weights @ checked.confidence
        low, high = wilson(value, observations)
        low, high = low * (1 - unknown) + min(0, shift), high * (1 - unknown) + unknown + max(0, shift)
        intervals.append((value, low, high))
    values, lows, highs = zip(*intervals, strict=True)
    if (found := _interval(float(np.mean(values)), min(lows), max(highs))).margin > _WIDEST:
        raise NoEstimate(
            "they are too few, or too unlike the other images"
            if groups.max() + 1 == len(groups)
            else "the images of one file or group count as one, and so they are too few"
        )
    if shift < -_MOST_SHIFT or (shift > _MOST_SHIFT and min(values) < 1):
        raise NoEstimate(f"the labelled images are {'harder' if shift > 0 else 'easier'} than the others")
    return found
