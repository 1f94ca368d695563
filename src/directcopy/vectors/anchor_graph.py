"""What the unlabelled images teach a classifier, in a form that also holds for images that come later.

A sample of the collection is kept as *anchors*. Each anchor is smoothed: blended with its neighbours, and
with theirs. Any image is then described twice: by its own vector, and by the mean of the smoothed anchors
nearest to it. No label is involved, so all of this is computed once for a collection.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, normalize

from directcopy.vectors.arrays import Rows, map_rows, principal_axes, seeded_rows
from directcopy.vectors.graph import smoothed

MOST_ANCHORS, MOST_AXES = 5000, 512
NEAREST, _IN_FULL = 12, 5  # anchors
# The blocks that say how alike images are where no label has a say. Only labels can vouch for a trained one.
WITHOUT_LABELS = slice(2)


class AnchorNeighbours(NamedTuple):
    """Where images lie among the anchors. Each field has a row for each image."""

    points: Tensor  # centred, and of unit length
    lengths: Tensor  # (images, 1): what their length was
    similarity: Tensor  # the cosine with the nearest anchors, nearest first
    anchors: Tensor  # their numbers

    def select(self, rows: np.ndarray | slice) -> "AnchorNeighbours":
        return AnchorNeighbours(*(field[rows] for field in self))

    def mean_of(self, values: Tensor) -> Tensor:
        """Return each image's weighted mean of its nearest anchors' rows of `values`.

        The nearest few count in full. The others count less and less, down to nothing for the last, so that
        the mean does not jump when a small change of the image brings another anchor into the list.
        """
        weights = self.similarity - self.similarity[:, -1:] + 1e-6
        weights = weights.minimum(weights[:, :_IN_FULL].amin(1, keepdim=True))
        weights = weights / weights.sum(1, keepdim=True)
        if torch.compiler.is_exporting():  # ONNX has no such operation, and its stand-in is a slow loop
            return (values[self.anchors] * weights[..., None]).sum(1)
        return embedding_bag(self.anchors, values, per_sample_weights=weights, mode="sum")


class AnchorIndex(nn.Module):
    """Finds the `AnchorNeighbours` of vectors, by their columns from `start` on."""

    centre: Tensor
    axes: Tensor | None
    anchors: Tensor

    def __init__(self, start: int, centre: Tensor, axes: Tensor | None, anchors: Tensor) -> None:
        super().__init__()
        self.start = start
        for name, value in (("centre", centre), ("axes", axes), ("anchors", anchors)):
            self.register_buffer(name, value)

    def centred(self, vectors: Tensor) -> Tensor:
        x = vectors[:, self.start : self.start + len(self.centre)] - self.centre
        return x if self.axes is None else x @ self.axes

    def forward(self, vectors: Tensor) -> AnchorNeighbours:
        points = normalize(x := self.centred(vectors))
        nearest = (points @ self.anchors.T).topk(min(NEAREST, len(self.anchors)))
        return AnchorNeighbours(points, x.norm(dim=1, keepdim=True), *nearest)


class FeatureBlock(NamedTuple):
    """The frozen model's columns of the vectors, the adapted ones, a trained network's, or else all."""

    anchor_index: AnchorIndex
    smoothed: Tensor  # a row for each anchor
    places: AnchorNeighbours  # of all images

    def features(self, rows: np.ndarray | slice) -> tuple[Tensor, Tensor]:
        """Return the two descriptions of these images: their own points, and their surroundings."""
        places = self.places.select(rows)
        return places.points, places.mean_of(self.smoothed)


class AnchorGraph(NamedTuple):
    blocks: list[FeatureBlock]  # the frozen one first
    anchored: np.ndarray  # the images that are anchors
    images: int  # that the anchors were drawn from

    def places(self, rows: np.ndarray | slice) -> list[AnchorNeighbours]:
        return [block.places.select(rows) for block in self.blocks]


def fit_anchor_graph(
    vectors: Rows, starts: Sequence[int] = (), rows: np.ndarray | None = None
) -> AnchorGraph:
    """Draw anchors from the images `rows`, by default all, and find the nearest for every row of `vectors`.

    Args:
        starts: The columns at which the vectors' later blocks begin, as in `Spec.block_starts`.
    """
    rows = np.arange(len(vectors)) if rows is None else rows
    anchored = rows[seeded_rows(len(rows), MOST_ANCHORS)]
    sample, indexes = torch.as_tensor(vectors[anchored]).float(), []
    width = vectors.shape[1]
    for start, end in pairwise([0, *(start % width for start in starts), width]):
        x = sample[:, start:end]
        centre = x.mean(0)
        axes = (
            principal_axes(normalize(x - centre), MOST_AXES).contiguous() if len(centre) > MOST_AXES else None
        )
        index = AnchorIndex(start, centre, axes, x[:0])
        index.anchors = normalize(index.centred(sample))
        indexes.append(index)
    located = zip(indexes, locate(indexes, vectors), strict=True)
    blocks = [FeatureBlock(index, smoothed(index.anchors), places) for index, places in located]
    return AnchorGraph(blocks, anchored, len(rows))


def locate(indexes: Sequence[AnchorIndex], vectors: Rows) -> list[AnchorNeighbours]:
    """Return the nearest anchors of all `vectors` by each index. The vectors are read once."""
    fields = map_rows(lambda x: [field for index in indexes for field in index(x.float())], vectors)
    count = len(AnchorNeighbours._fields)
    return [AnchorNeighbours(*fields[at : at + count]) for at in range(0, len(fields), count)]
