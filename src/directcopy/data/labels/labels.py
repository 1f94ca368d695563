"""The labels of a collection, by the numbers of its images."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from directcopy.data import Collection

# How an image came to be labelled, which decides what its label can say about the accuracy.
FIRST = "first"  # picked before there was any label
LATER = "later"  # picked for being doubtful or new, or shown because of the classifier's opinion
AUDIT = "audit"  # drawn at random
CORRECTED = "corrected"  # a guess that a person changed or confirmed
GUESS = "guess"  # the classifier's own answer, which is never a label


class Label(NamedTuple):
    name: str  # "" if a person saw the image and gave it no class
    chosen: str = ""  # one of the above, or "" if nobody knows
    drawn_from: int = 0  # the number of images that an audit was drawn from
    group: str = ""  # such as a patient or a slide
    split: str = ""


class Labels(Mapping[int, Label]):
    """It never changes, so threads can share it. It keeps the order in which the labels were given."""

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
        """A copy with these labels set, and with those removed that are None."""
        kept = {image: label for image, label in self._labels.items() if image not in changes}
        return Labels(kept | {int(image): label for image, label in changes.items() if label is not None})


def note(collection: Collection, column: str) -> np.ndarray:
    """What a table of ours says of each image in one of its columns, with "" for nothing."""
    return collection.notes.get(column, np.full(len(collection), ""))
