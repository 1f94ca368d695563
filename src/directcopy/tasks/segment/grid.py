"""An image as a grid of patches: its windows for the network, and its blocks for the answers.

A patch is what the network describes by one vector. Its side, in the image's pixels, is the scale.
"""

import math
from collections.abc import Callable, Sequence
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from directcopy.core.errors import InputError
from directcopy.data import PixelFormat
from directcopy.data.decoding.picture import Box
from directcopy.data.raster import Raster
from directcopy.tasks.segment.matching import zoom_of

WINDOW, OVERLAP = 40, 5  # patches
SMALLEST_PATCH, LARGEST_PATCH = 1, 256  # pixels
_PATCHES_ACROSS = 32  # patches, for a square image
_LARGEST_PHOTO, _PATCH_OF_A_MAP = 60_000_000, 28  # pixels


class PatchRange(NamedTuple):
    """A box of patches."""

    left: int
    top: int
    columns: int
    rows: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.rows), slice(self.left, self.left + self.columns)

    def overlap(self, other: "PatchRange") -> "PatchRange | None":
        left, top = max(self.left, other.left), max(self.top, other.top)
        columns = min(self.left + self.columns, other.left + other.columns) - left
        rows = min(self.top + self.rows, other.top + other.rows) - top
        return PatchRange(left, top, columns, rows) if min(columns, rows) > 0 else None

    def slices_in(self, outer: "PatchRange") -> tuple[slice, slice]:
        """Return where this box lies in a map of the box `outer`."""
        return self._replace(left=self.left - outer.left, top=self.top - outer.top).slices


class Grid:
    """An image's patches. They cover it exactly, so their sides differ from `patch` by a rounding."""

    def __init__(self, raster: Raster, patch: float) -> None:
        self.raster, self.patch = raster, patch * zoom_of(raster)  # in the image's own pixels
        self.columns, self.rows = (max(2, round(side / self.patch)) for side in raster.size)
        self.across, self.down = raster.width / self.columns, raster.height / self.rows  # a patch's sides
        self.whole = PatchRange(0, 0, self.columns, self.rows)

    def read(self, region: PatchRange, side: int, format: PixelFormat) -> tuple[Tensor, Tensor | None]:
        """Return a region's pixels (C, H, W) in 0..1, `side` of them to a patch, and which have data."""
        left, top, columns, rows = region
        edges = left * self.across, top * self.down, (left + columns) * self.across, (top + rows) * self.down
        values, valid = self.raster.resampled(edges, (columns * side, rows * side), format)
        x = torch.from_numpy(values).permute(2, 0, 1).float().div_(255)
        return x, None if valid is None else torch.from_numpy(valid)

    def windows(self, most: tuple[int, int] | None = None) -> list[PatchRange]:
        """Cut the grid into overlapping windows of one size, of at `most` these columns and rows."""
        if not most and self.columns * self.rows <= WINDOW**2:
            return [self.whole]
        wide, high = most or (WINDOW, WINDOW)
        (lefts, columns), (tops, rows) = _cuts(self.columns, wide), _cuts(self.rows, high)
        return [PatchRange(left, top, columns, rows) for top, left in product(tops, lefts)]

    def around(self, box: Box, margin: int) -> PatchRange:
        """Return the patches that cover a box of pixels, and `margin` more on each side."""
        left, top = max(0, int(box[0] / self.across) - margin), max(0, int(box[1] / self.down) - margin)
        right = min(self.columns, math.ceil((box[0] + box[2]) / self.across) + margin)
        bottom = min(self.rows, math.ceil((box[1] + box[3]) / self.down) + margin)
        return PatchRange(left, top, right - left, bottom - top)

    def within(self, region: PatchRange, x: Any, y: Any) -> tuple[Tensor, Tensor]:
        """Return where the middles of the pixel columns `x` and rows `y` lie in a region, from 0 to 1."""
        across = ((torch.as_tensor(x).double() + 0.5) / self.across - region.left) / region.columns
        down = ((torch.as_tensor(y).double() + 0.5) / self.down - region.top) / region.rows
        return across.float(), down.float()


def blended(
    windows: Sequence[PatchRange], values: Callable[[PatchRange], Tensor], region: PatchRange
) -> Tensor:
    """Join windows' `values` (rows, columns, n) in one map (n, rows, columns), with their rims fading."""
    total, weights = torch.empty(0), torch.zeros(region.rows, region.columns)
    for window in windows:
        if shared := window.overlap(region):
            weight = _fade(window.rows).outer(_fade(window.columns))[shared.slices_in(window)]
            weighted = values(window)[shared.slices_in(window)].permute(2, 0, 1) * weight
            total = total if len(total) else torch.zeros(len(weighted), region.rows, region.columns)
            total[:, *shared.slices_in(region)] += weighted
            weights[shared.slices_in(region)] += weight
    return total.div_(weights)


def usual_patch(rasters: Sequence[Raster]) -> float:
    """Return a patch at which a photo is seen whole, and a map or a slide closely, however large it is."""
    middle = sorted(rasters, key=lambda raster: raster.width * raster.height / zoom_of(raster) ** 2)[
        len(rasters) // 2
    ]
    area = middle.width * middle.height / zoom_of(middle) ** 2
    patch = min(max(math.sqrt(area) / _PATCHES_ACROSS, 2), LARGEST_PATCH / 2)
    is_map = middle.placement.profile or area > _LARGEST_PHOTO
    return round(min(patch, _PATCH_OF_A_MAP) if is_map else patch, 1)


def checked_patch(patch: Any) -> float | None:
    is_number = isinstance(patch, Real) and not isinstance(patch, bool)
    if patch is not None and not (is_number and SMALLEST_PATCH <= float(patch) <= LARGEST_PATCH):
        raise InputError(
            f"--patch cannot be {patch!r}. Give a side of {SMALLEST_PATCH} to {LARGEST_PATCH} pixels."
        )
    return patch and float(patch)  # type: ignore[no-any-return]


def _cuts(length: int, most: int) -> tuple[list[int], int]:
    """Return the starts of the fewest windows along one side, and their length."""
    overlap = min(OVERLAP, most // 4)
    count = max(1, math.ceil((length - overlap) / (most - overlap)))
    side = math.ceil((length + (count - 1) * overlap) / count)
    return np.linspace(0, length - side, count).round().astype(int).tolist(), side


def _fade(length: int) -> Tensor:
    middles = torch.arange(length) + 0.5
    return torch.minimum(middles, length - middles).clamp(max=OVERLAP)
