"""Pretrained models by name: timm's, and DINOv2 as its authors publish it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from directcopy.data import PixelFormat, cache_folder
from directcopy.encoder.encoder import Encoder
from directcopy.errors import InputError, did_you_mean
from directcopy.nn.backbones import build_backbone, size_step, timm_config
from directcopy.sizes import Size, grid, scaled

DINOV2 = "facebook/dinov2-small"
RESNET = "timm/resnet18.a1_in1k"
_FILE = "model.safetensors"

# These are timm's networks, stored in the layout of `transformers`.
_DINOV2 = {
    f"facebook/dinov2-{size}": f"vit_{size}_patch14_dinov2.lvd142m" for size in ("small", "base", "large")
}
_RENAMED = (
    (r"embeddings\.cls_token", "cls_token"),
    (r"embeddings\.position_embeddings", "pos_embed"),
    (r"embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^layernorm", "norm"),
    (r"encoder\.layer", "blocks"),
    (r"attention\.attention", "attn"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
)


def backbone_of(model: str) -> str | None:
    """timm's name for a pretrained model, or None if there is no such model."""
    if model in _DINOV2:
        return _DINOV2[model]
    import timm

    name = model.removeprefix("timm/")
    try:
        config = timm.get_pretrained_cfg(name) if ":" not in name and timm.is_model(name) else None
    except RuntimeError:  # a known architecture with an unknown tag
        return None
    return name if config and config.has_weights else None


def nearest_name(model: str) -> str:
    """`did_you_mean`, among the pretrained models."""
    import timm

    prefix = "timm/" if model.startswith("timm/") else ""
    short = {name.partition("/")[2]: name for name in _DINOV2}
    if model in short or model == "dinov2":
        return f" Did you mean {short.get(model, DINOV2)}?"
    return did_you_mean(model, [*_DINOV2, *(prefix + name for name in timm.list_pretrained())])


def usual_size(backbone: str) -> int:
    side: int = timm_config(backbone)["input_size"][-1]
    return 224 if side == 518 else side  # DINOv2 was trained at 224 for all but its last steps


def nearest_size(backbone: str, size: Size | None) -> Size:
    """That the backbone takes. With no `size`, its usual one."""
    step = size_step(backbone)
    return scaled(size, 1, step, 2 * step) if size and step else usual_size(backbone)


def pretrained_encoder(model: str, size: Size | None = None, format: PixelFormat | None = None) -> Encoder:
    """The frozen model, by default for colour images at its usual size."""
    name, format = backbone_of(model), format or PixelFormat.plain(3)
    assert name
    size, config = size or usual_size(name), timm_config(name)
    with torch.random.fork_rng(devices=[]):
        backbone = pretrained_backbone(model, format.channels, size)
    return Encoder(backbone, name, size, format, config["mean"], config["std"], pretrained=True).eval()


def pretrained_backbone(model: str, channels: int, size: Size) -> nn.Module:
    """For other than three channels, the first layer is adapted as timm does it."""
    if (name := backbone_of(model)) is None:
        raise InputError(
            f"There are no pretrained weights for the backbone {model}. "
            "Leave --backbone out, or choose a name from timm.list_pretrained()."
        )
    file = fetch(model)
    with _fetching(model):
        if model not in _DINOV2:
            return build_backbone(name, channels, size, pretrained=file or True)
        assert file
        weights = load_file(file)
    with torch.device("meta"):
        backbone = build_backbone(name, channels, size)
    backbone.load_state_dict(_from_transformers(weights, channels, size), assign=True)
    return backbone


def fetch(model: str) -> Path | None:
    """The file of a model's weights, downloaded if need be. None if only timm knows how to get it."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    if _by_hand(model).is_file():
        return _by_hand(model)
    if isinstance(cached := try_to_load_from_cache(_repository(model), _FILE), str):
        return Path(cached)
    config = timm_config(str(backbone_of(model)))
    if not config.get("hf_hub_id") or config.get("hf_hub_filename"):
        return None
    with _fetching(model), suppress(RemoteEntryNotFoundError):
        return Path(hf_hub_download(_repository(model), _FILE))
    return None


def _repository(model: str) -> str:
    name = str(backbone_of(model))
    return model if model in _DINOV2 else timm_config(name).get("hf_hub_id") or f"timm/{name}"


def _by_hand(model: str) -> Path:
    return cache_folder() / "models" / _repository(model) / _FILE


class NoWeights(InputError):
    """A pretrained model is neither on this machine nor within reach."""


@contextmanager
def _fetching(model: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client raises many kinds, which change between its releases
        raise NoWeights(
            f"Could not get the pretrained weights of {model} ({type(error).__name__}). Download "
            f"https://huggingface.co/{_repository(model)}/resolve/main/{_FILE} on a machine that is online, "
            f"and save it as {_by_hand(model)}."
        ) from error


def _from_transformers(stored: dict[str, Tensor], channels: int, size: Size) -> dict[str, Tensor]:
    from timm.layers import resample_abs_pos_embed
    from timm.models import adapt_input_conv

    weights = {}
    for key, value in stored.items():
        for theirs, ours in _RENAMED:
            key = re.sub(theirs, ours, key)
        weights[key] = value.clone()  # no longer mapped from the file
    del weights["embeddings.mask_token"]
    for key in [key for key in weights if ".query." in key]:
        apart = [weights.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        weights[key.replace("query", "qkv")] = torch.cat(apart)
    stem = weights["patch_embed.proj.weight"]
    # Without antialiasing, as DINOv2 itself does it.
    patches = [side // stem.shape[-1] for side in grid(size)]
    weights["pos_embed"] = resample_abs_pos_embed(weights["pos_embed"], patches, antialias=False)
    weights["patch_embed.proj.weight"] = adapt_input_conv(channels, stem) if channels != 3 else stem
    return weights
