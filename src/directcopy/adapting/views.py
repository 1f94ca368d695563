"""The second view of an image. The first is the image itself, as `embed` sees it.

Also the two questions about a collection's geometry. Each measure is 0 if the answer is no, up to chance.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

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
    "upright": {"flip": 0},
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

# docs/method.md has both measures for several collections.
_SHIFT_OF_AN_UP, _CONTRAST_OF_A_MIDDLE = 0.025, 0.5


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
class Turned:
    """Each image after a quarter turn. A strip can only be turned right round."""

    source_size: Size

    def __call__(self, images: Tensor, digests: np.ndarray) -> Tensor:
        return images.permute(0, 3, 1, 2).rot90(1 if aspect(self.source_size) == 1 else 2, (2, 3)) / 255


def shift(whole: Tensor, turned: Tensor) -> float:
    """How far turning moves the mean of the features, beyond chance, as a share of their variance."""
    moves = turned - whole
    beyond_chance = moves.mean(0).square().sum() - moves.var(0).sum() / len(moves)
    return float(beyond_chance / whole.var(0).sum().clamp(min=1e-12))


def has_an_up(whole: Tensor, turned: Tensor) -> bool:
    return shift(whole, turned) >= _SHIFT_OF_AN_UP


def middle_contrast(images: np.ndarray) -> float:
    """How consistently the middle of these images (N, H, W, C) differs from the rest, in standard deviations.

    It is the larger of that for brightness and that for the strength of edges.
    """
    grey = torch.from_numpy(images).float().mean(3)
    maps = torch.stack([grey, torch.hypot(*torch.gradient(grey, dim=(1, 2)))])
    down, across = (slice(side // 3, side - side // 3) for side in grey.shape[1:])
    differences = maps[..., down, across].mean((2, 3)) - maps.mean((2, 3))
    return float((differences.mean(1).abs() / differences.std(1).clamp(min=1e-6)).max())


def has_a_middle(images: np.ndarray) -> bool:
    """Whether the images are of one centred thing each, such as a cell, and not cut from a larger scene."""
    return middle_contrast(images) >= _CONTRAST_OF_A_MIDDLE


def agreement(whole: Tensor, view: Tensor) -> float:
    """The mean cosine between an image's centred features and its view's."""
    return round(float((normalize(whole - whole.mean(0)) * normalize(view - view.mean(0))).sum(1).mean()), 3)
