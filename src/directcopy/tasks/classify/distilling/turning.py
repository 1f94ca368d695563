"""More examples for a student that has few: the same images mirrored and turned, with the same answers.

The teacher need not see them, so they cost little. They add about a point where images have no up, as cells
and tiles. Elsewhere they cost two, which the agreement shows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from directcopy.core.sizes import Size, aspect
from directcopy.encoder.encoder import Encoder
from directcopy.tasks.classify.distilling.lesson import Lesson
from directcopy.vectors.arrays import seeded_rows

MOST_EXAMPLES = 5000  # images and their views together


class Turned(NamedTuple):
    rows: np.ndarray  # the image that each view is of
    features: Tensor


@dataclass(frozen=True)
class _View:
    """Turns an image, or else mirrors it and shifts it towards a corner that its pixels choose."""

    source_size: Size
    turns: bool

    def __call__(self, images: Tensor, digests: np.ndarray) -> Tensor:
        x = images.permute(0, 3, 1, 2) / 255
        if self.turns:
            return x.rot90(1 if aspect(self.source_size) == 1 else 2, (2, 3))
        (height, width), step = x.shape[2:], min(x.shape[2:]) // 16
        corners = [(2 * step * (digest % 2), 2 * step * (digest // 2 % 2)) for digest in digests.tolist()]
        framed = zip(pad(x.flip(3), [step] * 4, mode="reflect"), corners, strict=True)
        return torch.stack([each[:, top : top + height, left : left + width] for each, (top, left) in framed])


def turned_views(encoder: Encoder, lesson: Lesson) -> Turned | None:
    """Return the features of up to two views of each image, or None if the images are enough as they are."""
    parts, room = [], MOST_EXAMPLES - len(images := lesson.images)
    for view in (_View(encoder.size, True), _View(encoder.size, False)):
        if room > len(images) // 4:
            rows = seeded_rows(len(images), room)
            viewed = lesson.embedded(encoder, "Turning images", rows, view)
            parts.append((rows, torch.from_numpy(viewed.stored[:])))
            room -= len(rows)
    return (
        Turned(np.concatenate([rows for rows, _ in parts]), torch.cat([x for _, x in parts]))
        if parts
        else None
    )
