"""Dense features: a vector for each patch of a window, from the same encoder and runner as `embed`'s."""

import copy
from collections.abc import MutableMapping
from dataclasses import replace
from typing import NamedTuple

import torch
from cachetools import LRUCache
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn.functional import interpolate, normalize, pad

from directcopy.core.config.choices import Precision
from directcopy.core.errors import InputError
from directcopy.core.sizes import grid as height_and_width
from directcopy.data import PixelFormat
from directcopy.encoder.encoder import Encoder, check_runner, runner_of, with_adapter, with_precision
from directcopy.encoder.model import Model
from directcopy.encoder.networks.depths import Joined
from directcopy.encoder.networks.feature_maps import FeatureMaps
from directcopy.encoder.runners import evaluating
from directcopy.tasks.input_description import InputDescription
from directcopy.tasks.segment.grid import Grid, PatchRange

# A network heeds detail near the size of a pixel, which any resampling changes. This blur takes it away, at
# the cost of half a point of IoU, so it is only for images that state a pixel size.
SOFTNESS = 1.0
_KEPT_BYTES = 300_000_000
_VIEW, _RECOLOURING = 20, 0.2  # a view's side in patches, and the most that it changes brightness or contrast


class Window(NamedTuple):
    grid: Grid
    region: PatchRange


def frozen_encoder(model: Model, precision: Precision | None) -> Encoder:
    """Return a model's network without its adapter, which takes whole images and not patches."""
    encoder = given = model.encoder
    if isinstance(given.backbone, Joined) and given.load_start:
        encoder = model.start()
    if isinstance(encoder.backbone, Joined):
        network, layout = encoder.backbone.parts[0].network, encoder.backbone.parts[0].layout
        if (layout.depths and not layout.output) or layout.channels != given.channels:
            raise InputError(f"{model.name} holds only a part of its network. Name its run folder.")
        encoder = Encoder(network, layout.backbone, layout.size, given.format, layout.mean, layout.std)
    encoder = with_precision(with_adapter(encoder.to(given.device), None), precision or "auto")
    encoder.reading = given.reading
    return encoder


def with_format(encoder: Encoder, format: PixelFormat) -> Encoder:
    other = copy.copy(encoder)
    other.spec = replace(encoder.spec, format=format)
    return other


class Patches:
    """An encoder that describes patches, with `earlier` depths too if asked. It caches recent windows."""

    description: InputDescription | None = None  # of the images that it is to take
    softness: float = 0  # the standard deviation of a blur before the network, in the network's pixels

    def __init__(
        self, encoder: Encoder, earlier: bool = False, cache: MutableMapping[str, list[Tensor]] | None = None
    ) -> None:
        self.encoder, self.format = encoder, encoder.format
        with evaluating(encoder.backbone):
            self.maps = FeatureMaps(encoder.backbone, encoder.name, encoder.channels, encoder.size, earlier)
        kept = LRUCache[str, list[Tensor]](_KEPT_BYTES, lambda maps: sum(depth.nbytes for depth in maps))
        self._cache = kept if cache is None else cache

    def regions(self, grid: Grid) -> list[PatchRange]:
        fixed, step = self.maps.fixed, self.maps.step
        return grid.windows(fixed and (fixed[1] // step, fixed[0] // step))

    def depths(self, window: Window, view: bool = False, turns: int = 0) -> list[Tensor]:
        """Return a window's map (rows, columns, d) at each depth of the network.

        A `view` is the window mirrored and recoloured, with its patches put back in their places. So are
        they after a number of quarter `turns`.
        """
        grid, region = window
        key = f"{grid.raster.item.key} {grid.columns} {grid.rows} {tuple(region)} {view} {turns}"
        if (maps := self._cache.get(key)) is None:
            x, valid = grid.read(region, self.maps.step, self.format)
            if self.softness:
                x = torch.from_numpy(gaussian_filter(x, self.softness, axes=(1, 2)))
            if view:
                maps = [depth.flip(1) for depth in self.of_pixels(_recoloured(x.flip(2), sum(region)))]
            elif valid is None or valid.any():
                maps = [depth.rot90(-turns) for depth in self.of_pixels(x.rot90(turns, (1, 2)))]
            else:  # there is nothing to see, so a corner serves for all of it
                corner = self.of_pixels(x[:, : 2 * self.maps.step, : 2 * self.maps.step])
                maps = [depth[:1, :1].expand(region.rows, region.columns, -1) for depth in corner]
            self._cache[key] = maps = [depth.bfloat16() for depth in maps]
        return [depth.float() for depth in maps]

    def __call__(self, window: Window, view: bool = False, turns: int = 0) -> Tensor:
        """Return a window's maps side by side, with each depth's vectors at unit length."""
        return torch.cat([normalize(depth, dim=2, eps=1e-6) for depth in self.depths(window, view, turns)], 2)

    def of_pixels(self, x: Tensor) -> list[Tensor]:
        encoder, (_, height, width) = self.encoder, x.shape
        x = x[None].to(encoder.device, encoder.mean.dtype)
        check_runner(encoder, interpolate(x, height_and_width(encoder.size)))
        if fixed := self.maps.fixed:
            x = pad(x, (0, fixed[1] - width, 0, fixed[0] - height), mode="replicate")
        maps: list[Tensor] = []

        def forward() -> Tensor:
            maps.extend(self.maps(encoder.standardise(x)))
            return maps[-1]

        runner_of(encoder)(encoder.backbone, forward)
        return [m[0, : height // self.maps.step, : width // self.maps.step].float().cpu() for m in maps]


def part_to_view(window: Window, seed: int) -> Window:
    """Return a random part of a window, in which its patches have other positions and surroundings."""
    left, top, columns, rows = window.region
    wide, high = min(columns, _VIEW), min(rows, _VIEW)
    across, down = torch.rand(2, generator=torch.Generator().manual_seed(seed)).tolist()
    place = left + round(across * (columns - wide)), top + round(down * (rows - high))
    return Window(window.grid, PatchRange(*place, wide, high))


def _recoloured(x: Tensor, seed: int) -> Tensor:
    draws = torch.rand(3, generator=torch.Generator().manual_seed(seed))
    brightness, contrast, saturation = (1 + _RECOLOURING * (2 * draws - 1)).tolist()
    x = x.mean(0).lerp(x, saturation)
    return (x.mean().lerp(x, contrast) * brightness).clamp(0, 1)
