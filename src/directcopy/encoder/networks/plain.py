"""Our own networks, for CPUs: four or five layers, because depth does not pay in minutes.

The features begin with the last layer's means over the whole image. The further ones can say where things
are only as far as the views leave that alone, so `--augment` decides which kind `auto` takes:

    -mirror   for views that are flipped: a 3×3 grid, with its left and right column averaged
    -depths   for views that are turned: each layer's mean and standard deviation, and no grid
    -grid     for views that are neither: a 3×3 grid of one layer

A grid helps a classifier, but it also makes `similar` and the report's map care where things are. `auto`
never takes the large networks or those of no kind, and `tiny` is for tests.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

GRID, GRID_CHANNELS = 3, 128


class Shape(NamedTuple):
    widths: tuple[int, ...]  # of the layers before the last, which is 1×1
    features: int  # the width of the last
    stem: tuple[int, int] = (3, 1)  # the first layer's kernel and stride; the others are 3×3
    # What the features hold besides the last layer's mean over positions:
    depths: bool = False  # each earlier map's mean and deviation: colour and texture, which later ones ignore
    grids: int = 0  # where things are: of this many maps before the last, the means over a 3×3 grid
    mirrored: bool = False  # whether a grid's left and right column are one, as flipped views have it


# Stored runs name these, so a changed network gets a new name.
# The `-64` ones see 64 pixels for about the price of 32.
NETWORKS = {
    "tiny": Shape((8, 16, 16, 32), 64, (4, 2)),
    "small": Shape((32, 64, 128, 128), 1024),
    "medium": Shape((48, 96, 192, 192), 1024),
    "large": Shape((64, 128, 256, 256), 1024),
    "medium-64": Shape((48, 96, 192, 192), 1024, (4, 2)),
    "large-64": Shape((64, 128, 256, 256), 1024, (4, 2)),
    "small-grid": Shape((64, 128, 128), 896, grids=1),
    "medium-grid": Shape((64, 96, 192, 192), 896, grids=1),
    "large-grid": Shape((64, 128, 256, 256), 896, grids=1),
    "small-grid-64": Shape((64, 128, 128), 896, (6, 2), grids=1),
    "medium-grid-64": Shape((64, 96, 192, 192), 896, (6, 2), grids=1),
    "large-grid-64": Shape((64, 128, 256, 256), 896, (6, 2), grids=1),
    "small-mirror": Shape((64, 128, 128), 896, grids=2, mirrored=True),
    "medium-mirror": Shape((64, 96, 192, 192), 896, grids=2, mirrored=True),
    "small-depths": Shape((64, 128, 128), 896, depths=True),
    "medium-depths": Shape((64, 96, 192, 192), 896, depths=True),
    "medium-depths-64": Shape((64, 128, 128, 128), 896, (4, 2), depths=True),
    "medium-mirror-64": Shape((64, 128, 128, 128), 896, (4, 2), depths=True, grids=1, mirrored=True),
}


def _layer(inputs: int, outputs: int, kernel: int, stride: int = 1, pool: bool = False) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False),
        nn.MaxPool2d(2) if pool else nn.Identity(),  # before the norm, which then has a quarter of the work
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def _mean(maps: Tensor) -> Tensor:
    # Not `.mean((2, 3))`: its gradient is not channels-last, which nearly doubles the cost of a step.
    positions = maps.flatten(2).mT
    return positions.sum(1) / positions.shape[1]


class PlainNetwork(nn.Sequential):
    """A stack of convolutions, whose output is the mean over positions."""

    def __init__(self, channels: int, shape: Shape) -> None:
        widths = shape.widths
        super().__init__(
            _layer(channels, widths[0], *shape.stem, pool=True),
            *(_layer(widths[i - 1], widths[i], 3, pool=i == len(widths) - 2) for i in range(1, len(widths))),
            _layer(widths[-1], shape.features, 1),
        )

    def forward(self, input: Tensor) -> Tensor:
        return _mean(super().forward(input))


class Tapped(nn.Module):
    """Gives a plain network's features, and after them what its `Shape` reads from the earlier layers.

    Only `plain` is trained. Views are random crops, so they would disagree about the rest.
    """

    def __init__(self, channels: int, shape: Shape) -> None:
        super().__init__()
        self.plain, self.shape = PlainNetwork(channels, shape), shape

    def forward(self, x: Tensor) -> Tensor:
        *layers, last = self.plain
        moments, grids = [], []
        for left, layer in zip(range(len(layers), 0, -1), layers, strict=True):
            x = layer(x)
            if self.shape.depths:
                mean = _mean(x)
                moments += [mean, (_mean((x - mean[..., None, None]).square()) + 1e-6).sqrt()]
            if left <= self.shape.grids:
                grids.append(self._grid(x[:, :GRID_CHANNELS]))
        return torch.cat([_mean(last(x)), *moments, *grids], dim=1)

    def _grid(self, maps: Tensor) -> Tensor:
        columns = _cells(maps, 3)
        if self.shape.mirrored:
            columns = torch.stack([(columns[0] + columns[2]) / 2, columns[1]])
        return (torch.kron(_cells(maps, 2), columns) @ maps.flatten(2).mT).flatten(1)


def _cells(maps: Tensor, axis: int) -> Tensor:
    """Return weights (GRID, positions) that average each cell. MPS's adaptive pooling needs whole cells."""
    side = maps.shape[axis]
    positions, cells = (torch.arange(n, device=maps.device) for n in (side, GRID))
    inside = (positions >= (cells * side // GRID)[:, None]) & (GRID * positions < (cells[:, None] + 1) * side)
    return (inside / inside.sum(1, keepdim=True)).to(maps.dtype)
