"""How `count` describes a patch: by its vector on the principal axes, and its neighbours' on a few."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from directcopy.core.errors import InputError
from directcopy.tasks.segment.grid import LARGEST_PATCH, SMALLEST_PATCH
from directcopy.tasks.segment.patches import Patches, Window
from directcopy.tasks.segment.space import Points
from directcopy.vectors.arrays import principal_axes, seeded_rows

AXES, OF_A_NEIGHBOUR = 256, 32
_ACROSS, _FEWEST_ACROSS = 3.5, 2.4  # patches across an object; the fewer serve to enlarge an image less
_UNENLARGED = 14  # pixels
UNENLARGED_WIDTH = _UNENLARGED * _FEWEST_ACROSS
_SAMPLED = 300  # patches of a window


class PatchSpace(NamedTuple):
    mean: Tensor
    axes: Tensor  # scaled so that a vector's mean squared length on them is 1

    @classmethod
    def of(cls, patches: Patches, windows: Sequence[Window]) -> "PatchSpace":
        if not windows:
            raise InputError("The images have next to no pixels with data. Name images that show something.")
        sample = torch.cat([patches(window)[has_data(patches, window)] for window in windows])
        sample = sample[seeded_rows(len(sample), 4000)]
        axes = principal_axes(sample - (mean := sample.mean(0)), AXES)
        return cls(mean, axes / ((sample - mean) @ axes).square().sum(1).mean().sqrt().clamp(min=1e-3))

    def vectors(self, patches: Patches, window: Window, turns: int = 0) -> Tensor:
        return (patches(window, turns=turns) - self.mean) @ self.axes

    def sample(self, patches: Patches, window: Window) -> Points:
        """Return some patches of a window with their colours, by which images are compared."""
        colours = window.grid.read(window.region, 1, patches.format)[0].permute(1, 2, 0)
        points = Points(self.vectors(patches, window), colours).select(has_data(patches, window))
        return points.select(seeded_rows(len(points.deep), _SAMPLED))


def patch_for(width: float) -> float:
    """Return the side of a patch at which objects of this width are found best."""
    patch = max(width / _ACROSS, min(width / _FEWEST_ACROSS, _UNENLARGED))
    return round(min(max(patch, 2 * SMALLEST_PATCH), LARGEST_PATCH), 1)


def has_data(patches: Patches, window: Window) -> Tensor:
    grid, region = window
    valid = grid.read(region, 1, patches.format)[1]
    return torch.ones(region.rows, region.columns, dtype=torch.bool) if valid is None else valid


def with_neighbours(vectors: Tensor, turns: int = 0) -> Tensor:
    """Extend a map (rows, columns, d) by a 1 and by each patch's neighbours, as they lie after `turns`."""
    vectors = vectors.rot90(turns)
    rows, columns, _ = vectors.shape
    near = pad(vectors[..., :OF_A_NEIGHBOUR].permute(2, 0, 1), (1, 1, 1, 1), mode="replicate")
    outside = pad(torch.zeros(1, rows, columns), (1, 1, 1, 1), value=0.3)
    near = torch.cat([near, outside]).permute(1, 2, 0)
    around = [near[y : y + rows, x : x + columns] for y, x in product(range(3), repeat=2) if (y, x) != (1, 1)]
    return torch.cat([vectors, torch.ones(rows, columns, 1), *around], 2).rot90(-turns)
