"""The labels of a collection, by the numbers of its images."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from directcopy.data import Collection

# How an image came to be labelled, which decides what its label can say about the accuracy.
FIRST = "first"  # picked before there was any label
LATER = "later"  # picked for being doubtful or new, or shown because of the classifier's opinion
AUDIT = "audit"  # drawn at random, and labelled blind: without sight of the guess
ACCEPTED = "accepted"  # a guess that a person took over, perhaps unseen
CORRECTED = "corrected"  # a guess or an earlier label that a person changed
GUESS = "guess"  # the classifier's own answer, which is never a label


class Label(NamedTuple):
    """The class, tags or number that a person gave to an image, and how the image came before them."""

    name: str  # as `names_for` spells it, or "" if a person saw the image and gave no answer
    chosen: str = ""  # one of the above, or "" if nobody knows
    drawn_from: int = 0  # the number of images that an audit was drawn from
    group: str = ""  # such as a patient or a slide
    split: str = ""
    position: int = 0  # in the audit's order or among the first picks, from 1. A gap shows a removed label.
    confirmed: bool = False  # a person has looked again, so the label is no longer doubted


def relabelled(earlier: Label | None, later: Label) -> Label:
    """Return the label that an image has when `later` is given after `earlier`.

    An audit's answer stays one while its class is the same. If the class changes outside the audit, the
    answer is no longer blind. An image that the audit skips keeps the class that it had.
    """
    if earlier is None:
        return later
    later = later._replace(group=later.group or earlier.group, split=later.split or earlier.split)
    if later.chosen == AUDIT:
        keeps_class = earlier.name and not later.name and earlier.chosen != AUDIT
        return (
            earlier._replace(drawn_from=later.drawn_from, position=later.position) if keeps_class else later
        )
    if earlier.name and later.name == earlier.name:
        return earlier._replace(group=later.group, confirmed=earlier.confirmed or later.confirmed)
    if earlier.chosen == AUDIT and (earlier.name or later.chosen):
        return later._replace(chosen=later.chosen or CORRECTED, drawn_from=0, position=0)
    if not later.chosen:  # a class was filled in, by a table that does not say how the image was chosen
        return earlier._replace(name=later.name, group=later.group, confirmed=later.confirmed)
    return later


class Labels(Mapping[int, Label]):
    """Each labelled image's label, in the order given. It never changes, so threads can share it."""

    def __init__(self, labels: Mapping[int, Label] | None = None) -> None:
        self._labels = dict(labels or {})

    def __getitem__(self, image: int) -> Label:
        return self._labels[image]

    def __iter__(self) -> Iterator[int]:
        return iter(self._labels)

    def __len__(self) -> int:
        return len(self._labels)

    def __repr__(self) -> str:
        return f"Labels({len(self):,} images, {len(self.classes):,} classes)"

    @cached_property
    def classes(self) -> list[str]:
        """The names in use, in alphabetical order."""
        return sorted({label.name for label in self._labels.values()} - {""})

    def changed(self, changes: Mapping[int, Label | None]) -> "Labels":
        """Return a copy with these labels set, and with those removed that are None."""
        kept = {image: label for image, label in self._labels.items() if image not in changes}
        return Labels(kept | {int(image): label for image, label in changes.items() if label is not None})


def note(collection: Collection, column: str) -> np.ndarray:
    """Return one column of the table of ours that listed these images, with "" for a blank cell."""
    return collection.notes.get(column, np.full(len(collection), ""))
