"""Features from several depths of a frozen network, and several such networks side by side.

Middle layers know textures and shapes, and the last ones know the objects that the network was trained on.
Images that are no such objects are described better by both.
"""

import copy
import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from directcopy.nn.backbones import build_backbone
from directcopy.runtime.device import exact, memory_format
from directcopy.sizes import Size, as_size, sides


class Layout(NamedTuple):
    """With its weights, all that it takes to build a `Depths` again."""

    backbone: str
    size: Size
    channels: int
    mean: Sequence[float]
    std: Sequence[float]
    depths: Sequence[int] = ()  # blocks or stages, counted from 1; none means the network's own output


def depth_of(network: nn.Module) -> int:
    """The number of a transformer's blocks, or of a CNN's stages. 0 if features cannot be had from them."""
    stages = len(getattr(network, "feature_info", ()))
    if stages and not hasattr(network, "forward_intermediates"):
        try:
            _stages_of(network, [stages - 1])
        except (AssertionError, KeyError):
            return 0
    return stages


def is_transformer(network: nn.Module) -> bool:
    """Whether all of its blocks work at one resolution."""
    reductions = [stage["reduction"] for stage in getattr(network, "feature_info", ())]
    return len(reductions) > 1 and len(set(reductions)) == 1


def _stages_of(network: nn.Module, indices: list[int]) -> nn.Module:
    from timm.models import FeatureListNet

    return FeatureListNet(network, tuple(indices), flatten_sequential=True)


def _resampler(side: int, size: int) -> Tensor:
    """Resizing along one axis as a matrix, because ONNX's own does not antialias in every runtime."""
    return interpolate(torch.eye(side)[None, None], (size, side), mode="bicubic", antialias=True)[0, 0]


class Depths(nn.Module):
    """Images (N, C, H, W) of `size`, in 0..1, to features (N, d). It drops the blocks that go unused.

    A CNN's stage gives its mean over positions. A transformer's block gives its class token, and the mean and
    the standard deviation of its patch tokens.
    """

    mean: Tensor
    std: Tensor
    down: Tensor
    across: Tensor

    def __init__(self, network: Any, layout: Layout, size: Size) -> None:
        super().__init__()
        self.layout, self.of_tokens = layout, is_transformer(network)
        self.options: dict[str, Any] = {}
        indices = [depth - 1 for depth in layout.depths]
        if indices and hasattr(network, "forward_intermediates"):
            self.options = {"indices": indices, "stop_early": True, "intermediates_only": True}
            self.options["norm"] = self.of_tokens
            if "return_prefix_tokens" in inspect.signature(network.forward_intermediates).parameters:
                self.options["return_prefix_tokens"] = True
            network.prune_intermediate_layers(indices)
        elif indices:
            network = _stages_of(network, indices)
        self.network = network
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(getattr(layout, name)).view(-1, 1, 1), persistent=False)
        self._take(size)

    def _take(self, size: Size) -> None:
        for name, given, own in zip(("across", "down"), sides(size), sides(self.layout.size), strict=True):
            self.register_buffer(name, _resampler(given, own).to(self.mean), persistent=False)

    def at_size(self, size: Size) -> "Depths":
        """The same network, for images that come at another size."""
        other = copy.copy(self)
        other._buffers = dict(self._buffers)
        other._take(size)
        return other

    def pieces(self, x: Tensor) -> list[Tensor]:
        """The features, depth by depth and kind by kind."""
        if x.shape[1] != self.layout.channels:  # grey for colour, or the other way
            x = x.mean(1, keepdim=True).expand(-1, self.layout.channels, -1, -1)
        if any(len(each) != each.shape[1] for each in (self.down, self.across)):
            x = self.down @ x @ self.across.T
        x = ((x - self.mean) / self.std).contiguous(memory_format=memory_format(x.device))
        if not self.layout.depths:
            return [self.network(x)]
        found = []
        for maps in (
            self.network.forward_intermediates(x, **self.options) if self.options else self.network(x)
        ):
            if isinstance(maps, tuple):
                maps, prefix = maps
                found += [prefix[:, 0]] if prefix is not None and prefix.shape[1] else []
            maps = exact(maps).flatten(2)
            found.append(maps.mean(2))
            if self.of_tokens:  # five times as fast as `std`
                found.append(
                    torch.linalg.vector_norm(maps - found[-1][..., None], dim=2) / maps.shape[2] ** 0.5
                )
        return found

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat(self.pieces(x), dim=1)


class Joined(nn.Module):
    """The features of several networks, one after another."""

    def __init__(self, parts: Sequence[Depths]) -> None:
        super().__init__()
        self.parts: Any = nn.ModuleList(parts)

    @classmethod
    def from_layout(cls, stored: list[dict[str, Any]], size: Size) -> "Joined":
        layouts = [Layout(**each)._replace(size=as_size(each["size"])) for each in stored]
        return cls([Depths(build_backbone(e.backbone, e.channels, e.size), e, size) for e in layouts])

    def layout(self) -> list[dict[str, Any]]:
        return [part.layout._asdict() for part in self.parts]

    def pieces(self, x: Tensor) -> list[Tensor]:
        return [piece for part in self.parts for piece in part.pieces(x)]

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat(self.pieces(x), dim=1)
