"""The network of a distilled classifier: cheap frozen features, and the scores that it learned on them."""

from contextvars import ContextVar
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, normalize, pad

from directcopy.core.device import exact
from directcopy.core.sizes import Size, as_size, grid
from directcopy.encoder.networks.backbones import build_backbone
from directcopy.encoder.networks.depths import Depths, Joined, Layout
from directcopy.encoder.networks.folded import Folded, fold

HASHED = 256  # columns
_GRID_VALUES = 640  # of each stage
_pieces: ContextVar[list[Tensor]] = ContextVar("pieces")  # of the pass that this thread is in


class Pyramid(nn.Module):
    """Folds one of timm's CNNs, and gives thousands of features for the price of its usual output.

    Beside that output, each stage from a quarter of the image's size on gives its mean and deviation. From an
    eighth on, it also gives a coarse grid, and the means of its last depthwise layer, which is wider than the
    stage's own output. Those two add 2 points of accuracy.
    """

    def __init__(self, network: Any) -> None:
        super().__init__()
        fold(network.eval())
        self.network = network
        for stage in network.feature_info:
            module, reduction = network.get_submodule(stage["module"]), stage["reduction"]
            depthwise = [
                layer for layer in module.modules() if isinstance(layer, Folded) and layer.groups > 1
            ]
            if reduction >= 8 and depthwise:
                depthwise[-1].register_forward_hook(_take_mean)
            if reduction >= 4:
                module.register_forward_hook(partial(_take_stage, {4: 0, 8: 4}.get(reduction, 2)))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat(self.pieces(x), 1)

    def pieces(self, x: Tensor) -> list[Tensor]:
        pieces: list[Tensor] = []
        token = _pieces.set(pieces)
        try:
            return [exact(self.network(x)), *pieces]
        finally:
            _pieces.reset(token)

    @torch.no_grad()
    def last_means(self, channels: int, size: Size) -> slice:
        """Return the columns of the last stage's means, which best tell images of another kind."""
        ends = list(
            accumulate(piece.shape[1] for piece in self.pieces(torch.zeros(1, channels, *grid(size))))
        )
        return slice(ends[-4], ends[-3])


def _pooled(maps: Tensor, cells: int = 1) -> Tensor:
    """Return the means over a grid. Where its cells do not fit the map, they overlap."""
    strides = [max(1, side // cells) for side in maps.shape[2:]]
    kernel = [
        max(1, side - (cells - 1) * stride) for side, stride in zip(maps.shape[2:], strides, strict=True)
    ]
    return exact(avg_pool2d(maps, kernel, strides)).flatten(1)


def _take_mean(module: nn.Module, inputs: Any, maps: Tensor) -> None:
    _pieces.get().append(_pooled(maps))


def _take_stage(cells: int, module: nn.Module, inputs: Any, maps: Tensor) -> None:
    mean = _pooled(maps := exact(maps))
    coarse = [_pooled(maps[:, : _GRID_VALUES // cells**2], cells)] if cells else []
    _pieces.get().extend([mean, _pooled((maps - mean[..., None, None]).square()).sqrt(), *coarse])


class Student(nn.Module):
    """Gives short vectors, which are cheap to cache: `HASHED` columns for `unknown`, and then the scores.

    Attributes:
        mean, scale, weight: Standardise the features, and turn those into a score for each class.
        signs, centre: Of the features that are `hashed`. The others have the sign 0.
    """

    mean: Tensor
    scale: Tensor
    weight: Tensor
    signs: Tensor
    centre: Tensor

    def __init__(self, features: Joined, width: int, classes: int) -> None:
        super().__init__()
        self.features, self.is_pyramid = features, isinstance(features.parts[0].network, Pyramid)
        shapes = {"mean": width, "scale": width, "weight": (width, classes), "signs": width, "centre": HASHED}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))  # type: ignore[call-overload]

    @classmethod
    def from_layout(cls, stored: dict[str, Any], size: Size) -> "Student":
        first, *rest = stored["parts"]
        layout = Layout(**first)._replace(size=as_size(first["size"]))
        network = build_backbone(layout.backbone, layout.channels, layout.size)
        part = Depths(Pyramid(network) if stored["pyramid"] else network, layout, size)
        return cls(Joined([part, *Joined.from_layout(rest, size).parts]), *stored["shape"])

    def layout(self) -> dict[str, Any]:
        return {"parts": self.features.layout(), "pyramid": self.is_pyramid, "shape": list(self.weight.shape)}

    def forward(self, x: Tensor) -> Tensor:
        return self.shortened(self.features(x))

    def shortened(self, features: Tensor) -> Tensor:
        """The scores are multiplied by the length of the other columns, by which a head divides them."""
        hashed = self.hashed(features) - self.centre
        with torch.autocast(features.device.type, enabled=False):
            scores = self.standardised(features) @ self.weight
        return torch.cat([hashed, scores * hashed.norm(dim=1, keepdim=True)], 1)

    def standardised(self, features: Tensor) -> Tensor:
        return normalize((features - self.mean) * self.scale)

    def hashed(self, features: Tensor) -> Tensor:
        """Add up every `HASHED`th column. Given random signs, that keeps lengths and angles, roughly."""
        signed = normalize(features * self.signs) if self.is_pyramid else features * self.signs
        return pad(signed, (0, -signed.shape[1] % HASHED)).unflatten(1, (-1, HASHED)).sum(1)
