"""What a saved classifier remembers of its images: enough to go on learning, and to know them again.

It keeps their vectors, the hashes of their pixels and their labels, but no names and no pixels. The anchors'
vectors are in the head already, so only their lengths are added.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from directcopy.core.sizes import Size, as_size
from directcopy.data import Collection, PixelFormat
from directcopy.data.items import Item, as_items
from directcopy.data.preprocess import prepare_all
from directcopy.encoder.embedding.embeddings import Embeddings, StoredRows
from directcopy.tasks.classify.audit_results import Guesses
from directcopy.vectors.anchor_graph import AnchorGraph, AnchorIndex
from directcopy.vectors.grouping import merge_groups

_MOST_BESIDE_ANCHORS = 20_000  # labelled images whose vectors are kept
_DECODED_AT_ONCE = 64


class Memory(NamedTuple):
    """The images are the anchors, and then the other labelled ones, with all classes taking turns."""

    digests: Tensor
    groups: Tensor
    labels: Tensor  # a place among the head's answers, or -1
    guesses: Tensor  # for a labelled image, the answer that the other labels gave it
    confidence: Tensor  # in that guess
    lengths: Tensor  # (images whose vectors are kept, blocks)
    points: Tensor  # of those that are no anchors, with the blocks side by side

    def vectors(self, indexes: Sequence[AnchorIndex]) -> np.ndarray:
        """Rebuild the vectors that were kept, as far as the indexes tell them apart."""
        others = self.points.float().split([index.anchors.shape[1] for index in indexes], 1)
        columns = []
        for index, points, lengths in zip(indexes, others, self.lengths.T, strict=True):
            centred = torch.cat([index.anchors, points]) * lengths[:, None]
            columns.append(index.centre + (centred if index.axes is None else centred @ index.axes.T))
        return torch.cat(columns, 1).numpy()

    def as_images(
        self, indexes: Sequence[AnchorIndex], classes: Sequence[str], name: str, like: Embeddings
    ) -> Embeddings:
        """Return the images whose vectors were kept, with their labels, in a form that can follow `like`."""
        vectors = self.vectors(indexes)
        count, digests = len(vectors), self.digests[: len(vectors)].numpy().view(np.uint64)
        collection = Collection(
            Path(name),
            paths=[f"{name}#{row}" for row in range(count)],
            labels=self.labels[:count].numpy(),
            classes=tuple(classes),
            splits=np.full(count, ""),
            items=as_items([Item("", key=digest) for digest in digests.tolist()]),
            source_keys=digests,
            groups=np.array([f"{name}#{group}" for group in self.groups[:count].tolist()]),
        )
        # Noise is a near-copy of nothing. The true near-copies are in one group already.
        noise = np.random.default_rng(0).integers(256, size=(count, *like.sketches.row_shape), dtype=np.uint8)
        stored, sketches = (
            StoredRows(x.__getitem__, np.arange(count), x.shape[1:]) for x in (vectors, noise)
        )
        return Embeddings(collection, stored, sketches, digests, np.zeros((count, 2), like.sizes.dtype))


class TeacherLabels(NamedTuple):
    """The labelled images of a distilled classifier's teacher that the copy never saw.

    Their labels reach it all the same, through the teacher's answers for the images around them.
    """

    size: Size  # at which the teacher hashed their pixels
    format: PixelFormat
    digests: list[int]

    def among(self, images: Collection) -> np.ndarray:
        """Return whether each image is one of them."""
        found, digests = np.zeros(len(images), bool), np.array(self.digests, np.int64)
        for at in range(0, len(images) if self.digests else 0, _DECODED_AT_ONCE):
            some = prepare_all(images.select(slice(at, at + _DECODED_AT_ONCE)), self.size, self.format)
            found[at + np.flatnonzero(some.readable)] = np.isin(some.digests.view(np.int64), digests)
        return found

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"format": self.format.to_dict()}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "TeacherLabels":
        return cls(as_size(stored["size"]), PixelFormat.from_dict(stored["format"]), stored["digests"])


def remember(
    graph: AnchorGraph,
    folds: np.ndarray,
    held_out: Guesses,
    digests: np.ndarray,
    groups: np.ndarray,
    rows: np.ndarray,
    labels: np.ndarray,
) -> Memory:
    """Make the memory of a fit to the `labels` of `rows`. `digests` and `groups` cover all images.

    The labels of one of the `folds` were left out together, and then got the guesses `held_out`.
    """
    by_class = np.argsort(labels, kind="stable")
    turns = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    others = rows[by_class[np.argsort(turns, kind="stable")]]
    others = others[~np.isin(digests[others], digests[graph.anchored])]
    images, others = np.concatenate([graph.anchored, others]), others[:_MOST_BESIDE_ANCHORS]

    label_of = {digest: at for at, digest in enumerate(digests[rows].tolist())}
    at = np.array([label_of.get(digest, -1) for digest in digests[images].tolist()])
    left_out = np.where(at >= 0, folds[at], -1 - np.arange(len(at)))
    guesses, confidence = map(torch.from_numpy, held_out)
    return Memory(
        torch.from_numpy(digests[images].view(np.int64)),
        torch.from_numpy(merge_groups(np.arange(len(at)), groups[images], left_out)),
        torch.from_numpy(np.where(at >= 0, labels[at], -1)),
        guesses[at],
        confidence[at].float(),
        torch.cat(
            [block.places.lengths[np.concatenate([graph.anchored, others])] for block in graph.blocks], 1
        ),
        torch.cat([block.places.points[others].half() for block in graph.blocks], 1),
    )
