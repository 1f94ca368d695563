"""The second view of an image. The first is the image itself, as `embed` sees it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from directcopy.core.config.schema import Augment
from directcopy.core.sizes import Size, aspect, scaled
from directcopy.method.views.batch import make_views
from directcopy.method.views.draws import draw

# What the presets start from. A linear map can only drop a direction, so it is milder than training's views.
_MILD: dict[str, Any] = {
    "crop_area": (0.35, 1),
    "jitter": 0.8,
    "brightness": 0.2,
    "contrast": 0.2,
    "saturation": 0.2,
    "hue": 0.03,
}
# Mirroring can change what an image shows, and neighbours teach as much without it. Colours change strongly,
# since colours that mean nothing would decide the neighbours, and the frozen block keeps those that matter.
USUAL_PRESET = "symbols"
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
    """Makes a view of each image. It depends on the pixels and `seed` alone, so it can be cached."""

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


def agreement(whole: Tensor, view: Tensor) -> float:
    """Return the mean cosine between an image's centred features and its view's."""
    return round(float((normalize(whole - whole.mean(0)) * normalize(view - view.mean(0))).sum(1).mean()), 3)
