"""The encoder that a run starts from: random, pretrained or given."""

from typing import Any

import numpy as np
from torch import nn

from directcopy.artifacts.encoder import Encoder, is_encoder, load_encoder
from directcopy.artifacts.run_folder import RunFolder
from directcopy.config.schema import Settings
from directcopy.data import PixelFormat, Pixels
from directcopy.data.mapped import read_rows
from directcopy.errors import InputError
from directcopy.nn import pretrained
from directcopy.nn.backbones import build_backbone, feature_width, timm_config
from directcopy.training.plan import init_path

_SAMPLED_PIXELS = 2**21


def given_encoder(s: Settings) -> Encoder | None:
    """What `init` names, if that is a run or an encoder of ours, which brings its own preprocessing."""
    path = init_path(s)
    if path and path.is_dir():
        return RunFolder.open(path).encoder()
    if path and not is_encoder(path):
        pretrained.read_weights(path)  # refuse a bad file before the data is read
        return None
    return load_encoder(path) if path else None


def start_backbone(s: Settings, format: PixelFormat, given: Encoder | None) -> tuple[nn.Module, PixelFormat]:
    """The backbone, and the pixels that it takes, for data that has `format`."""
    path = init_path(s)
    weights = given.backbone.state_dict() if given else pretrained.read_weights(path) if path else {}
    stem = next((value for value in weights.values() if value.ndim == 4), None)
    if given:
        format = given.format
    elif format.channels == 1 and (s.init == "pretrained" or (stem is not None and stem.shape[1] == 3)):
        format = format.as_rgb()
    if s.init == "pretrained":
        backbone = pretrained.from_hub(s.backbone, format.channels, s.size)
    else:
        backbone = build_backbone(s.backbone, format.channels, s.size)
    if path:
        pretrained.load_weights(backbone, s.backbone, weights, path)
    for size in {s.size, s.view_size}:
        feature_width(backbone, s.backbone, format.channels, size)
    return backbone, format


def with_statistics(s: Settings, pixels: Pixels, given: Encoder | None, own_choice: bool) -> Settings:
    """Settle `mean` and `std`: the user's `own_choice`, the given weights', the recipe's, or the data's."""
    channels = pixels.images.shape[-1]
    stated = {"mean": s.mean, "std": s.std}
    if own_choice and any(value and len(value) != channels for value in stated.values()):
        raise InputError(f"These images have {channels} channel(s). Give mean and std one value for each.")
    sources: list[dict[str, Any]] = [
        stated if own_choice else {},
        given.preprocessing if given else {} if s.init == "random" else timm_config(s.backbone),
        stated,
    ]
    found: dict[str, tuple[float, ...]] = {}
    for key in stated:
        if fitting := [each[key] for each in sources if len(each.get(key) or ()) == channels]:
            found[key] = tuple(fitting[0])
    if len(found) < len(stated):
        found = _measured(pixels) | found
    return s.model_copy(update=found)


def _measured(pixels: Pixels) -> dict[str, tuple[float, ...]]:
    _, height, width, channels = pixels.images.shape
    rows = np.argsort(pixels.digests)[: max(64, _SAMPLED_PIXELS // (height * width))]
    sample = read_rows(pixels.images, rows)
    counts = np.stack([np.bincount(sample[..., c].ravel(), minlength=256) for c in range(channels)])
    shares, levels = counts / counts.sum(1, keepdims=True), np.arange(256) / 255
    mean = shares @ levels
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(1)).clip(min=0.01)
    return {"mean": tuple(mean.round(4).tolist()), "std": tuple(std.round(4).tolist())}
