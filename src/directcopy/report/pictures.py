"""Pixels as thumbnails that travel inside the page."""

import base64
import io
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from directcopy.augment.draws import draw
from directcopy.augment.views import make_views
from directcopy.config.schema import Settings
from directcopy.data import Pixels
from directcopy.report.gallery import seeded_rows

_LARGEST_SIDE = 112
_LARGEST_LOSSLESS_SIDE = 48
_VIEWED_IMAGES, _VIEWS = 4, 6


class Thumbnail(NamedTuple):
    uri: str
    path: str
    label: str


def shown_bands(channels: int) -> list[int]:
    """The bands that become grey, or red, green and blue."""
    return [0] if channels == 1 else [0, channels // 2, channels - 1]


def data_uri(image: np.ndarray, largest: int = _LARGEST_SIDE) -> str:
    """Of uint8 (H, W, C)."""
    shown = image[..., shown_bands(image.shape[2])]
    picture = Image.fromarray(np.ascontiguousarray(shown[..., 0] if shown.shape[2] == 1 else shown))
    picture.thumbnail((largest, largest))
    kind, file = "png" if picture.width <= _LARGEST_LOSSLESS_SIDE else "jpeg", io.BytesIO()
    picture.save(file, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def thumbnail(pixels: Pixels, row: int, largest: int = _LARGEST_SIDE) -> Thumbnail:
    label = pixels.labels[row]
    return Thumbnail(
        data_uri(pixels.images[row], largest), pixels.paths[row], pixels.classes[label] if label >= 0 else ""
    )


def sample_views(pixels: Pixels, s: Settings, rgb: bool) -> list[tuple[Thumbnail, list[str]]]:
    """A few images, each with views drawn as training draws them."""
    rows = seeded_rows(len(pixels), _VIEWED_IMAGES)
    images = torch.from_numpy(np.array(pixels.images[rows]))
    draws = draw(s.augment, s.seed, 0, _VIEWS, pixels.aspects[rows], images.shape[1])
    views = make_views(images, torch.from_numpy(draws), s.augment, s.view_size, rgb)
    by_image = views.mul(255).round().clamp(0, 255).byte().permute(1, 0, 3, 4, 2).numpy()
    return [
        (thumbnail(pixels, row), [data_uri(view) for view in own])
        for row, own in zip(rows, by_image, strict=True)
    ]
