"""Our own networks, for CPUs: four or five layers, because depth does not pay in minutes."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

GRID, GRID_CHANNELS = 3, 128


class Shape(NamedTuple):
    widths: tuple[int, ...]  # of the layers before the last, which is 1×1
    features: int  # the width of the last
    stem: tuple[int, int] = (3, 1)  # the first layer's kernel and stride; the others are 3×3
    # What the features hold besides the last layer's mean: see the classes below.
    extra: Literal["nothing", "grid", "mirror", "depths"] = "nothing"


# Stored runs name these, so a changed network gets a new name.
# The `-64` ones see 64 pixels for about the price of 32.
NETWORKS = {
    "tiny": Shape((8, 16, 16, 32), 64, (4, 2)),
    "small": Shape((32, 64, 128, 128), 1024),
    "medium": Shape((48, 96, 192, 192), 1024),
    "large": Shape((64, 128, 256, 256), 1024),
    "medium-64": Shape((48, 96, 192, 192), 1024, (4, 2)),
    "large-64": Shape((64, 128, 256, 256), 1024, (4, 2)),
    "small-grid": Shape((64, 128, 128), 896, extra="grid"),
    "medium-grid": Shape((64, 96, 192, 192), 896, extra="grid"),
    "large-grid": Shape((64, 128, 256, 256), 896, extra="grid"),
    "small-grid-64": Shape((64, 128, 128), 896, (6, 2), extra="grid"),
    "medium-grid-64": Shape((64, 96, 192, 192), 896, (6, 2), extra="grid"),
    "large-grid-64": Shape((64, 128, 256, 256), 896, (6, 2), extra="grid"),
    "small-mirror": Shape((64, 128, 128), 896, extra="mirror"),
    "medium-mirror": Shape((64, 96, 192, 192), 896, extra="mirror"),
    "small-depths": Shape((64, 128, 128), 896, extra="depths"),
    "medium-depths": Shape((64, 96, 192, 192), 896, extra="depths"),
    "medium-depths-64": Shape((64, 128, 128, 128), 896, (4, 2), extra="depths"),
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
    """Convolutions, then the mean over positions."""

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
    """A plain network's features, and after them what `extra` reads from the maps of its earlier layers.

    Only `plain` is trained. Views are random crops, so they would disagree about the rest.
    """

    def __init__(self, channels: int, shape: Shape) -> None:
        super().__init__()
        self.plain, self.extra = PlainNetwork(channels, shape), _EXTRAS[shape.extra]

    def forward(self, x: Tensor) -> Tensor:
        maps = []
        for layer in self.plain:
            maps.append(x := layer(x))
        return torch.cat([_mean(x), *self.extra(maps[:-1])], dim=1)


def _grid(maps: list[Tensor]) -> list[Tensor]:
    """Roughly where things are: the last map's mean over each cell of a 3×3 grid."""
    return [_pooled(maps[-1], _cells(maps[-1], 3))]


def _mirror(maps: list[Tensor]) -> list[Tensor]:
    """The same for the last two maps, with the left and the right column as one, as flipped views have it."""
    found = []
    for each in maps[-2:]:
        left, middle, right = _cells(each, 3).unbind()
        found.append(_pooled(each, torch.stack([(left + right) / 2, middle])))
    return found


def _depths(maps: list[Tensor]) -> list[Tensor]:
    """Colour and texture, which later layers learn to ignore: each map's mean and standard deviation."""
    found = []
    for each in maps:
        mean = _mean(each)
        found += [mean, (_mean((each - mean[..., None, None]).square()) + 1e-6).sqrt()]
    return found


_EXTRAS = {"grid": _grid, "mirror": _mirror, "depths": _depths}


def _pooled(maps: Tensor, columns: Tensor) -> Tensor:
    return (torch.kron(_cells(maps, 2), columns) @ maps[:, :GRID_CHANNELS].flatten(2).mT).flatten(1)


def _cells(maps: Tensor, axis: int) -> Tensor:
    """Weights (GRID, positions) that average over each cell. MPS's adaptive pooling needs whole cells."""
    side = maps.shape[axis]
    positions, cells = (torch.arange(n, device=maps.device) for n in (side, GRID))
    inside = (positions >= (cells * side // GRID)[:, None]) & (GRID * positions < (cells[:, None] + 1) * side)
    return (inside / inside.sum(1, keepdim=True)).to(maps.dtype)
