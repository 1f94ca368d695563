"""Features from several depths of a frozen network, and several such networks side by side.

Middle layers know textures and shapes, and the last ones know the objects that the network was trained on.
Images that are no such objects are described better by both.
"""

import inspect
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from directcopy.core.device import exact, memory_format
from directcopy.core.sizes import Size, area, as_size, grid, sides
from directcopy.encoder.networks.backbones import build_backbone


class Layout(NamedTuple):
    """Holds all that it takes to build a `Depths` again, apart from its weights."""

    backbone: str
    size: Size
    channels: int
    mean: Sequence[float]
    std: Sequence[float]
    depths: Sequence[int] = ()  # blocks or stages, counted from 1; none means the network's own output
    # Whether that output comes first, in place of the last depth's first piece. Before format 4 it did not.
    output: bool = False
    trained_width: int = 0  # of the features, if `adapt` trained the network. Such networks come last.


def is_transformer(network: nn.Module) -> bool:
    """Return whether all of the network's blocks work at one resolution."""
    reductions = [stage["reduction"] for stage in getattr(network, "feature_info", ())]
    return len(reductions) > 1 and len(set(reductions)) == 1


@torch.no_grad()
def later_depths(network: nn.Module, channels: int, size: Size) -> list[int]:
    """Return the depths to read: ½, ¾ and all of a transformer's blocks, or a CNN's last three stages.

    There are none unless one pass gives both them and the network's own output. Some of timm's networks
    cannot do that, each in its own way, so it is tried.
    """
    count = len(getattr(network, "feature_info", ()))
    wanted = (count // 2, count * 3 // 4, count) if is_transformer(network) else range(count - 2, count + 1)
    depths = sorted({depth for depth in wanted if depth > 0})
    if not (depths and hasattr(network, "forward_intermediates")):
        return []
    x = torch.linspace(-2, 2, channels * area(size)).view(1, channels, *grid(size))
    try:
        output = Depths(network, Layout("", size, channels, [0], [1], depths, True), size).regions(x)[0]
        return depths if torch.allclose(output, network(x), rtol=1e-3, atol=1e-3) else []
    except Exception:
        return []


def _stages_of(network: nn.Module, indices: list[int]) -> nn.Module:
    """Wrap a network so that it gives its stages. Runs before format 4 may have no other way."""
    from timm.models import FeatureListNet

    return FeatureListNet(network, tuple(indices), flatten_sequential=True)


def _resampler(side: int, size: int) -> Tensor:
    """Return a matrix that resizes one axis, since ONNX's own resizing does not always antialias."""
    return interpolate(torch.eye(side)[None, None], (size, side), mode="bicubic", antialias=True)[0, 0]


class Depths(nn.Module):
    """Turns images (N, C, H, W) of `size`, in 0..1, into features (N, d) from several depths.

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
            self.options = {"indices": indices, "norm": self.of_tokens}
            takes = inspect.signature(network.forward_intermediates).parameters
            if "return_prefix_tokens" in takes and getattr(network, "num_prefix_tokens", True):
                self.options["return_prefix_tokens"] = True
            if not layout.output:
                self.options |= {"stop_early": True, "intermediates_only": True}
                network.prune_intermediate_layers(indices)
        elif indices:
            network = _stages_of(network, indices)
        self.network = network
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(getattr(layout, name)).view(-1, 1, 1), persistent=False)
        for name, given, taken in zip(("across", "down"), sides(size), sides(layout.size), strict=True):
            self.register_buffer(name, _resampler(given, taken), persistent=False)

    def regions(self, x: Tensor) -> list[Tensor]:
        """Return the features in pieces, depth by depth and kind by kind."""
        if x.shape[1] != self.layout.channels:  # grey for colour, or the other way
            x = x.mean(1, keepdim=True).expand(-1, self.layout.channels, -1, -1)
        if any(len(matrix) != matrix.shape[1] for matrix in (self.down, self.across)):
            x = self.down @ x @ self.across.T
        x = ((x - self.mean) / self.std).contiguous(memory_format=memory_format(x.device))
        if not self.layout.depths:
            return [exact(self.network(x))]
        if not self.layout.output:
            stages = (
                self.network.forward_intermediates(x, **self.options) if self.options else self.network(x)
            )
            return [region for stage in stages for region in self._pieces_of(stage)]
        last, stages = self.network.forward_intermediates(x, **self.options)
        *earlier, (_, *rest) = map(self._pieces_of, stages)
        return [exact(self.network.forward_head(last)), *itertools.chain(*earlier), *rest]

    def _pieces_of(self, stage: Any) -> list[Tensor]:
        maps, prefix = stage if isinstance(stage, tuple) else (stage, None)
        maps = exact(maps).flatten(2)
        mean = maps.mean(2)
        if not self.of_tokens:
            return [mean]
        # Five times as fast as `std`.
        deviation = torch.linalg.vector_norm(maps - mean[..., None], dim=2) / maps.shape[2] ** 0.5
        return [*([exact(prefix[:, 0])] if prefix is not None and prefix.shape[1] else []), mean, deviation]

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat(self.regions(x), dim=1)


class Joined(nn.Module):
    """Concatenates the features of several networks."""

    def __init__(self, parts: Sequence[Depths]) -> None:
        super().__init__()
        self.parts: Any = nn.ModuleList(parts)

    @classmethod
    def from_layout(cls, stored: list[dict[str, Any]], size: Size) -> "Joined":
        layouts = [Layout(**fields)._replace(size=as_size(fields["size"])) for fields in stored]
        return cls([Depths(build_backbone(e.backbone, e.channels, e.size), e, size) for e in layouts])

    @property
    def name(self) -> str:
        return "+".join(part.layout.backbone for part in self.parts)

    def layout(self) -> list[dict[str, Any]]:
        """Return the layouts to store, less unused fields, so that old runs keep their caches and scores."""
        fields = [part.layout._asdict().items() for part in self.parts]
        return [{name: value for name, value in part if value != 0} for part in fields]

    def regions(self, x: Tensor) -> list[Tensor]:
        return [region for part in self.parts for region in part.regions(x)]

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat(self.regions(x), dim=1)
