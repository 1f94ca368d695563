"""A session's images with their copies and groups, and the labels that a classifier learns from."""

from typing import NamedTuple

import numpy as np

from directcopy.data.labels import Label, Labels, relabelled
from directcopy.encoder.embedding.embeddings import Embeddings, StoredRows
from directcopy.tasks.classify.audit import Population
from directcopy.tasks.explore.duplicates.search import near_copies
from directcopy.vectors.grouping import merge_groups


class SessionImages(NamedTuple):
    """A session's images, with what tells their copies and their groups."""

    embedded: Embeddings
    own: int  # how many are the data's. Labelled images from elsewhere follow them.
    original: np.ndarray  # for each image, the first that has the same pixels
    distinct: np.ndarray  # those first ones
    groups: np.ndarray  # equal for copies, for the tiles or frames of a file, and within a table's `group`
    sketches: StoredRows  # each is read from the disk once
    population: Population  # the data's pictures, in the audit's order

    @classmethod
    def of(cls, embedded: Embeddings, own: int) -> "SessionImages":
        _, first, copy_of = np.unique(embedded.digests, return_index=True, return_inverse=True)
        original, population = first[copy_of], Population.of(embedded.digests[:own])
        groups = merge_groups(original, *embedded.collection.groupings())
        return cls(
            embedded, own, original, np.sort(first), groups, embedded.sketches.remembering(), population
        )

    def near_copies(self, rows: np.ndarray) -> np.ndarray:
        """Return a number for each of `rows`, which it shares with its near-copies among them."""
        return near_copies(self.sketches.select(rows), self.embedded.digests[rows])

    def by_picture(self, labels: Labels) -> dict[int, Label]:
        """Return one label for each picture, under its first image. Of copies' classes, the last counts."""
        merged: dict[int, Label] = {}
        for picture, label in zip(self.original[list(labels)].tolist(), labels.values(), strict=True):
            merged[picture] = merge_labels(merged[picture], label) if picture in merged else label
        return merged

    def of_own_pictures(self, labels: Labels) -> dict[int, Label]:
        """Return `by_picture`, without the images from elsewhere."""
        return {picture: label for picture, label in self.by_picture(labels).items() if picture < self.own}


def merge_labels(earlier: Label, later: Label) -> Label:
    """Return the label of an image that two rows name. A blank row takes no class away."""
    return earlier if earlier.name and not later.name else relabelled(earlier, later)


class Examples(NamedTuple):
    """The labels to learn from: one for each picture. The arrays and `labels` have an entry for each."""

    classes: list[str]
    rows: np.ndarray
    numbers: np.ndarray  # of their classes
    labels: list[Label]

    @classmethod
    def of(cls, labels: Labels, images: SessionImages) -> "Examples":
        merged = images.by_picture(labels)
        latest = {int(images.original[image]): image for image, label in labels.items() if label.name}
        return cls._of_rows({image: merged[picture] for picture, image in latest.items()})

    @classmethod
    def _of_rows(cls, labels: dict[int, Label]) -> "Examples":
        rows, classes = sorted(labels), sorted({label.name for label in labels.values()})
        number = {name: at for at, name in enumerate(classes)}
        numbers = np.array([number[labels[image].name] for image in rows], int)
        return cls(classes, np.array(rows, int), numbers, [labels[image] for image in rows])

    def select(self, places: np.ndarray) -> "Examples":
        return self._of_rows({int(self.rows[at]): self.labels[at] for at in places.tolist()})

    def groupings(self, images: SessionImages) -> tuple[np.ndarray, np.ndarray]:
        """Number the labels so that those which must be left out together share a number.

        The first numbering joins near-copies, files and groups, and the second only near-copies.
        """
        copies = images.near_copies(self.rows)
        named = [label.group or f"\0{at}" for at, label in enumerate(self.labels)]
        return merge_groups(copies, images.groups[self.rows], np.array(named)), copies
