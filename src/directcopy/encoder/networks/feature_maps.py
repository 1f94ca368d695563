"""A frozen network's feature maps, before they are pooled into one vector."""

import copy
import math
from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor, nn
from torch.nn.functional import interpolate

from directcopy.core.device import exact
from directcopy.core.errors import InputError
from directcopy.core.sizes import Size, grid
from directcopy.encoder.networks.depths import is_transformer
from directcopy.encoder.networks.plain import PlainNetwork, Tapped

# Each of timm's networks that cannot do something says so in its own way.
_CANNOT = (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


class FeatureMaps:
    """Turns standardised images (N, C, H, W) into a map (N, H / `step`, W / `step`, d) for each depth.

    A transformer gives its last block and, with `earlier`, also half and three quarters of its blocks. A CNN
    gives its last two stages, or three, all on the grid of the last but one. The network is in eval mode.

    Attributes:
        step: The side of a patch, in the network's pixels. H and W are multiples of it.
        fixed: The height and the width, if the network takes no others.
    """

    def __init__(self, network: Any, name: str, channels: int, size: Size, earlier: bool = False) -> None:
        self.network: Any = network.plain if isinstance(network, Tapped) else network
        self._usual, self._resized = grid(size), LRUCache[tuple[int, ...], nn.Module](8)
        self._of_tokens, self._plain = is_transformer(network), isinstance(self.network, PlainNetwork)
        count = len(self.network if self._plain else getattr(network, "feature_info", ()))
        if self._of_tokens:
            depths = [count // 2, count * 3 // 4, count] if earlier else [count]
        else:
            depths = list(range(count - 1 - earlier, count + 1))
        self._indices = sorted({depth - 1 for depth in depths if depth > 0})
        blank = next(network.parameters()).new_zeros(1, channels, *self._usual)
        try:
            across = self._stages(blank)[-2:][0].shape[3]
        except _CANNOT as error:
            raise InputError(
                f"The backbone {name} gives no feature maps. Name another model, such as "
                "facebook/dinov2-small."
            ) from error
        ratio = self._usual[1] / across
        self.step = round(ratio) if self._of_tokens else 2 ** round(math.log2(ratio))
        self.fixed: tuple[int, int] | None = None
        try:
            self._stages(blank.new_zeros(1, channels, 4 * self.step, 5 * self.step))
        except _CANNOT:
            self.fixed = self._usual

    def __call__(self, x: Tensor) -> list[Tensor]:
        patches = [side // self.step for side in x.shape[2:]]
        return [_on_grid(exact(stage), patches).permute(0, 2, 3, 1) for stage in self._stages(x)]

    @torch.no_grad()
    def _stages(self, x: Tensor) -> list[Tensor]:
        if self._plain:
            stages = [x := layer(x) for layer in self.network]
            return [stages[at] for at in self._indices]
        return self._sized(tuple(x.shape[2:])).forward_intermediates(  # type: ignore[no-any-return]
            x, indices=self._indices, norm=self._of_tokens, stop_early=True, intermediates_only=True
        )

    def _sized(self, shape: tuple[int, ...]) -> Any:
        """Return the network for this shape. A transformer gets resampled position embeddings."""
        if shape == self._usual or not (self._of_tokens and hasattr(self.network, "set_input_size")):
            return self.network
        if shape not in self._resized:
            other = copy.deepcopy(self.network, {id(weight): weight for weight in self.network.parameters()})
            other.set_input_size(img_size=shape)
            self._resized[shape] = other
        return self._resized[shape]


def _on_grid(stage: Tensor, patches: list[int]) -> Tensor:
    if list(stage.shape[2:]) == patches:
        return stage
    return interpolate(stage, patches, mode="area" if stage.shape[3] > patches[1] else "bilinear")
