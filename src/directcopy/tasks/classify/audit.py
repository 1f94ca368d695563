"""Which images an audit holds: the first n of one fixed random order of the whole collection.

Every file draws a random number from its pixels, labelled or not. So the order is the same in every sitting,
and a file that is added, moved or removed leaves the others' order as it was. A *picture*, which is a file
with its exact copies, is asked about once, at the place of its earliest copy.

An image among the first n without a blind answer stays in the audit as a gap, which may hide any class.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from directcopy.data.labels import AUDIT, Label

_RESERVED, _MOST_RESERVED = 0.15, 1000  # the start of the order, as a share and in pictures
_IN_ORDER = 0.9  # the share of an audit's rows that must follow the order for it to be theirs


class Population(NamedTuple):
    """The pictures of a collection. Each is known by the number of its first file."""

    order: np.ndarray
    copies: np.ndarray  # for each file, how many files have its pixels

    @classmethod
    def of(cls, digests: np.ndarray, seed: int = 0) -> "Population":
        _, first, picture, copies = np.unique(
            digests, return_index=True, return_inverse=True, return_counts=True
        )
        starts = copies.cumsum() - copies
        copy_numbers = (np.arange(len(digests)) - starts.repeat(copies)).astype(np.uint64)
        draws = _scrambled(_scrambled(digests[first] + np.uint64(seed)).repeat(copies) + copy_numbers)
        return cls(first[np.minimum.reduceat(draws, starts).argsort()], copies[picture])

    def reserved(self) -> np.ndarray:
        """Return the start of the order, which picks avoid, so that an audit meets images as if new.

        A picture with many copies is left to the picks, since it would be drawn whatever happens.
        """
        count = min(_MOST_RESERVED, int(_RESERVED * len(self.order)))
        if (self.copies[start := self.order[:count]] == 1).all():  # which spares a slow import
            return start
        return start[self.chances(count, start)[1] > 0.5]  # type: ignore[no-any-return]

    def chances(self, count: int, pictures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the chance that each picture is among the first `count`, and then, that only one copy is.

        One with m copies is drawn with the chance 1 − e^(−λm), where λ is such that `count` are expected.
        """
        from scipy.optimize import brentq

        sizes, frequency = np.unique(self.copies[self.order], return_counts=True)
        expected = np.clip(count, 0.5, len(self.order) - 0.5)
        rate = brentq(lambda rate: -np.expm1(-rate * sizes) @ frequency - expected, 0, 50)
        copies = self.copies[pictures]
        drawn = -np.expm1(-rate * copies)
        return drawn, copies * -np.expm1(-rate) * np.exp(-rate * (copies - 1)) / drawn


class AuditSample(NamedTuple):
    """The pictures of an audit. Each array has an entry for each."""

    pictures: np.ndarray
    answered: np.ndarray  # whether it has a blind answer
    drawn: np.ndarray  # the chance that it was drawn
    weights: np.ndarray  # how far it speaks for the pictures that were not drawn: 1, or less if it has copies
    lost: float  # further gaps, whose images are gone
    is_whole: bool = True  # False if it was drawn from only the images that had no label


def read_audit(population: Population, labels: Mapping[int, Label]) -> AuditSample | None:
    """Return the audit that the pictures' `labels` hold, or None if they hold no blind answer."""
    answers = {picture: label for picture, label in labels.items() if label.chosen == AUDIT and label.name}
    if not answers:
        return None
    if all(label.drawn_from and not label.position for label in answers.values()):
        return _of_unlabelled(population, labels)
    order = _order_of(population, labels)
    count, lost = _extent(order, answers, len(population.copies))
    pictures = order[:count]
    if lost and order is not population.order:  # a lost row may have been that of a picture with many copies
        later = order[count:]
        pictures = np.concatenate([pictures, later[population.chances(count, later)[1] < 0.5]])
    answered = np.isin(pictures, list(answers))
    return AuditSample(pictures, answered, *population.chances(count, pictures), lost)


def next_images(
    population: Population, labels: Mapping[int, Label], count: int, skipped: bool = True
) -> dict[int, Label]:
    """Return the first `count` pictures of the order that have no blind answer, each with a blank label.

    Args:
        skipped: Include those that the audit has asked about before, and that a person left blank.
    """
    answers = {picture: label for picture, label in labels.items() if label.chosen == AUDIT and label.name}
    asked = [picture for picture, label in labels.items() if label.drawn_from and label.position]
    order, files = _order_of(population, labels), len(population.copies)
    lost = round(_extent(order, answers, files)[1]) if answers else 0
    places = np.flatnonzero(~np.isin(order, [*answers, *(() if skipped else asked)]))[:count]
    return {int(order[at]): Label("", AUDIT, files, position=at + 1 + lost) for at in places.tolist()}


def _order_of(population: Population, labels: Mapping[int, Label]) -> np.ndarray:
    """Return the order in which these labels' audit was drawn.

    A model of another size sees other pixels, and so has another order. An audit of this very collection is
    then taken at its word: its rows come first, by their positions.
    """
    files = len(population.copies)
    rows = sorted(
        (label.position, picture)
        for picture, label in labels.items()
        if label.position and label.drawn_from == files
    )
    pictures = np.array([picture for _, picture in rows], int)
    if len(rows) < 2 or np.mean(np.diff(_places(population.order, files)[pictures]) > 0) >= _IN_ORDER:
        return population.order
    return np.concatenate([pictures, population.order[~np.isin(population.order, pictures)]])


def _extent(order: np.ndarray, answers: Mapping[int, Label], files: int) -> tuple[int, float]:
    """Return how many pictures of `order` the audit has reached, and how many more it has lost.

    It ends at an answer, and leaves off a tail of which less than a third is answered: nobody has come to
    that yet. An answer that now stands earlier than its position shows that images before it have gone. They
    are lost as far as the audit has shrunk faster than the collection.
    """
    places = _places(order, files)[list(answers)]
    expected = [label.position * min(1, files / (label.drawn_from or files)) for label in answers.values()]
    by_place = places.argsort()
    counts, lost = places[by_place], (expected - places)[by_place].clip(min=0)
    end = np.argmax(3 * np.arange(len(counts)) - counts - lost)
    return int(counts[end]), float(lost[end])


def _of_unlabelled(population: Population, labels: Mapping[int, Label]) -> AuditSample:
    """Read a table without positions, whose audit was drawn from the pictures that had no label then.

    The other labels count as known, with no weight. Whatever has changed since the draw is a gap in
    proportion, as are exact copies, which it drew no more often than other pictures.
    """
    rows = {picture: label for picture, label in labels.items() if label.name or label.chosen == AUDIT}
    pictures = np.array(list(rows), int)
    is_drawn = np.array([label.chosen == AUDIT for label in rows.values()])
    pool, others = len(population.order) - (~is_drawn).sum(), np.setdiff1d(population.order, pictures)
    changed = abs(pool - max(label.drawn_from for label in rows.values()))
    changed += (population.copies[others] - 1).sum()
    answered = np.array([bool(label.name) for label in rows.values()])
    lost = float(is_drawn.sum() * changed / max(1, pool - changed))
    return AuditSample(pictures, answered, np.ones(len(rows)), is_drawn.astype(float), lost, is_whole=False)


def _places(order: np.ndarray, files: int) -> np.ndarray:
    """Return each picture's place in `order`, from 1."""
    places = np.zeros(files, int)
    places[order] = np.arange(1, len(order) + 1)
    return places


def _scrambled(numbers: np.ndarray) -> np.ndarray:
    """Return SplitMix64's output for each 64-bit number. Stored audits rely on it never changing."""
    numbers = numbers + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        numbers = (numbers ^ numbers >> np.uint64(shift)) * np.uint64(factor)
    return numbers ^ numbers >> np.uint64(31)  # type: ignore[no-any-return]
