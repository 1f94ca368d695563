"""What a saved segmenter remembers, so that it can go on learning and can notice unlike images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from directcopy.data.checksums import image_id
from directcopy.data.items import hash64
from directcopy.data.raster import Raster
from directcopy.tasks.segment.learning import MarkedPixels
from directcopy.tasks.segment.marks import Marked
from directcopy.tasks.segment.patches import Window
from directcopy.tasks.segment.space import Points, joined
from directcopy.vectors.arrays import seeded_rows
from directcopy.vectors.gaussian import conformal_quantile
from directcopy.vectors.neighbours import nearest

_KEPT_PIXELS, _ASKED_STEP = 5000, 4
_USUAL = 0.9  # the share of its own pixels that lie within a segmenter's limit


class PixelPool(NamedTuple):
    """Random pixels of a head's images."""

    deep: Tensor
    fine: Tensor
    images: Tensor  # a number for the image, or for the window of a lone image

    @classmethod
    def of(cls, windows: Sequence[Window], parts: Sequence[Points]) -> "PixelPool":
        owners = [image_number(grid.raster) for grid, _ in windows]
        if len(set(owners)) == 1:
            owners = [owners[0] ^ (region.left << 31 | region.top) for _, region in windows]
        counts = torch.tensor([len(part.deep) for part in parts])
        return cls(*joined(parts), torch.tensor(owners).repeat_interleave(counts))

    @property
    def points(self) -> Points:
        return Points(self.deep, self.fine)

    def novelty(self, points: Points) -> np.ndarray:
        """Return each point's distances from the pool, as (points, 2): by its patch, and by its colours."""
        return _distances(points, self.points)

    def unknown_share(self, samples: Sequence[Points]) -> float:
        """Return the share of some pixels that lie further from the pool than nearly all of its own do.

        Each of its images is compared with the others for that. With only one window, nothing is unknown.
        """
        pool, images = self.points, [self.images == image for image in self.images.unique()]
        if len(images) < 2 or not any(len(points.deep) for points in samples):
            return 0
        some = slice(None, None, _ASKED_STEP)
        held_out = np.concatenate([_distances(pool.select(i).select(some), pool.select(~i)) for i in images])
        limits = [float(conformal_quantile(column, _USUAL)) for column in torch.from_numpy(held_out).T]
        return float((self.novelty(joined(samples).select(some)) > limits).mean(0).max())


class MarkMemory(NamedTuple):
    """The features of the marks, and of a pool of unmarked pixels."""

    mark_deep: Tensor
    mark_fine: Tensor
    labels: Tensor
    strokes: Tensor
    mark_ids: Tensor
    pool_deep: Tensor
    pool_fine: Tensor
    pool_images: Tensor

    @classmethod
    def of(cls, marks: MarkedPixels, ids: np.ndarray, pool: PixelPool) -> "MarkMemory":
        rows = seeded_rows(len(pool.images), _KEPT_PIXELS)
        kept = (features.half() for features in pool.points.select(rows))
        return cls(
            *marks.points, marks.labels, marks.strokes, torch.from_numpy(ids), *kept, pool.images[rows]
        )  # type: ignore[call-arg,arg-type]

    @property
    def marks(self) -> MarkedPixels:
        return MarkedPixels(Points(self.mark_deep, self.mark_fine), self.labels, self.strokes)

    @property
    def pool(self) -> PixelPool:
        return PixelPool(self.pool_deep.float(), self.pool_fine.float(), self.pool_images)


def _distances(points: Points, pool: Points) -> np.ndarray:
    in_patch = 1 - nearest(pool.deep, points.deep, 1).similarity[:, 0]
    return np.column_stack([in_patch, torch.cdist(points.fine, pool.fine).amin(1)])


def image_number(raster: Raster) -> int:
    """Return a number that is the same for the same picture, wherever it lies."""
    return hash64(image_id(raster.item).encode()) >> 1


def mark_ids(marked: Sequence[Marked]) -> np.ndarray:
    """Return a number for each mark, which is the same for the same pixel of the same picture."""
    return np.concatenate([image_number(m.raster) ^ (m.x.astype(np.int64) << 31 | m.y) for m in marked])
