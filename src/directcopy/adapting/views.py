"""The second view of an image. The first is the image itself, as `embed` sees it."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from directcopy.augment.draws import draw
from directcopy.augment.views import make_views
from directcopy.config.schema import Augment
from directcopy.sizes import Size, aspect, scaled

# Milder than training's: a linear map can only drop a direction, so a view should change little that matters.
_MILD: dict[str, Any] = {
    "crop_area": (0.35, 1),
    "jitter": 0.8,
    "brightness": 0.2,
    "contrast": 0.2,
    "saturation": 0.2,
    "hue": 0.03,
}
_PRESETS: dict[str, dict[str, Any]] = {
    "photos": {"flip": 0.5},
    "overhead": {"flip": 0.5, "vertical_flip": 0.5},  # and, below, quarter turns
    "symbols": {
        "crop_area": (0.6, 1),
        "brightness": 0.4,
        "contrast": 0.4,
        "saturation": 0.4,
        "hue": 0.5,
        "grey": 0.2,
    },
    "colour": {"flip": 0.5, "saturation": 0.05, "hue": 0},
}


@dataclass(frozen=True)
class Views:
    """An image's view depends on its pixels and `seed` alone, so it can be cached."""

    preset: str
    size: Size
    rgb: bool
    seed: int = 0

    @property
    def source_size(self) -> Size:
        return scaled(self.size, 1.5)  # so that a crop keeps its detail

    def __call__(self, images: Tensor, digests: np.ndarray) -> Tensor:
        augment = Augment(**_MILD | _PRESETS[self.preset])
        draws = [
            draw(augment, self.seed, digest, 1, np.ones(1), self.source_size) for digest in digests.tolist()
        ]
        views = make_views(
            images, torch.from_numpy(np.concatenate(draws, 1)).to(images.device), augment, self.size, self.rgb
        )[0]
        if self.preset != "overhead" or aspect(self.size) != 1:
            return views
        turned = torch.tensor(
            [(digest + self.seed) % 2 == 1 for digest in digests.tolist()], device=views.device
        )
        return torch.where(turned[:, None, None, None], views.mT, views)


@dataclass(frozen=True)
class Mirror:
    across: Literal["upright", "level", "diagonal"]  # the line that it is mirrored in
    source_size: Size

    def __call__(self, images: Tensor, digests: np.ndarray) -> Tensor:
        x = images.permute(0, 3, 1, 2) / 255
        if self.across != "diagonal":
            return x.flip(3 if self.across == "upright" else 2)
        return (
            x.mT if aspect(self.source_size) == 1 else x.flip(2, 3)
        )  # a strip can only be turned right round
