"""Pretrained models by name: timm's, and DINOv2 as its authors publish it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from directcopy.core.errors import InputError, did_you_mean
from directcopy.core.sizes import Size, grid, scaled, shown
from directcopy.data import PixelFormat, cache_folder
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.networks.backbones import build_backbone, size_step, timm_config

DINOV2 = "facebook/dinov2-small"
RESNET = "timm/resnet18.a1_in1k"
_FILE = "model.safetensors"
# The commits that the default models were measured with.
_REVISIONS = {
    DINOV2: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    RESNET: "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}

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
    """Return timm's name for a pretrained model, or None if there is no such model."""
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
    """Return a sentence that offers the pretrained model whose name is nearest, or ""."""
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
    """Return the size nearest to `size` that the backbone takes. With no `size`, its usual one."""
    step = size_step(backbone)
    return scaled(size, 1, step, 2 * step) if size and step else usual_size(backbone)


def pretrained_encoder(model: str, size: Size | None = None, format: PixelFormat | None = None) -> Encoder:
    """Build the frozen model, by default for colour images at its usual size."""
    name, format = backbone_of(model), format or PixelFormat.plain(3)
    assert name
    size, config = size or usual_size(name), timm_config(name)
    with torch.random.fork_rng(devices=[]):
        backbone = pretrained_backbone(model, format.channels, size)
    return Encoder(backbone, name, size, format, config["mean"], config["std"], pretrained=True).eval()


def pretrained_backbone(model: str, channels: int, size: Size) -> nn.Module:
    """Build a network with its published weights. timm's rule fits it to other than three channels."""
    if (name := backbone_of(model)) is None:
        raise InputError(
            f"There are no pretrained weights for the backbone {model}. "
            "Leave --backbone out, or choose a name from timm.list_pretrained()."
        )
    file = fetch(model)
    with _fetching(model) if file is None else nullcontext(), _building(model, file, size):
        if model not in _DINOV2:
            return build_backbone(name, channels, size, pretrained=file or True)
        assert file
        with torch.device("meta"):
            backbone = build_backbone(name, channels, size)
        backbone.load_state_dict(_from_transformers(load_file(file), channels, size), assign=True)
        return backbone


def fetch(model: str) -> Path | None:
    """Return the file of a model's weights, downloaded if need be, or None if only timm can get it."""
    file = _find(model)
    try:
        with safe_open(file, "pt") if file else nullcontext():
            return file
    except (OSError, SafetensorError) as error:
        assert file
        raise InputError(
            f"The weights of {model} are damaged. Remove {file.resolve()}, and run this again."
        ) from error


def _find(model: str) -> Path | None:
    import huggingface_hub as hub
    from huggingface_hub.errors import HfHubHTTPError, RemoteEntryNotFoundError

    if _manual_copy(model).is_file():
        return _manual_copy(model)
    repository = _repository(model)
    revisions = [*filter(None, [_REVISIONS.get(repository)]), "main"]
    for revision in revisions:
        if isinstance(cached := hub.try_to_load_from_cache(repository, _FILE, None, revision), str):
            return Path(cached)
    config = timm_config(str(backbone_of(model)))
    if not config.get("hf_hub_id") or config.get("hf_hub_filename"):
        return None

    def download(revision: str) -> Path:
        # This fails at once where there is no network. The download would go on trying for half a minute.
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, _FILE, revision=revision))
        return Path(hub.hf_hub_download(repository, _FILE, revision=revision))

    with _fetching(model):
        for pinned in revisions[:-1]:
            with suppress(HfHubHTTPError):  # a mirror may hold only the main branch
                return download(pinned)
        with nullcontext() if model in _DINOV2 else suppress(RemoteEntryNotFoundError):
            return download("main")
    return None


def _repository(model: str) -> str:
    name = str(backbone_of(model))
    return model if model in _DINOV2 else timm_config(name).get("hf_hub_id") or f"timm/{name}"


def _manual_copy(model: str) -> Path:
    return cache_folder() / "models" / _repository(model) / _FILE


class NoWeights(InputError):
    """A pretrained model is neither on this machine nor within reach."""


@contextmanager
def _fetching(model: str) -> Iterator[None]:
    from huggingface_hub.errors import GatedRepoError

    page = f"https://huggingface.co/{_repository(model)}"
    try:
        yield
    except InputError:
        raise
    except GatedRepoError as error:
        raise NoWeights(
            f"The weights of {model} are gated. Accept their terms at {page}, and sign in with "
            "`hf auth login`."
        ) from error
    except Exception as error:  # the hub's client raises many kinds, which change between its releases
        raise NoWeights(
            f"Could not get the pretrained weights of {model} ({type(error).__name__}). Download "
            f"{page}/resolve/main/{_FILE} on a machine that is online, and save it as {_manual_copy(model)}."
        ) from error


@contextmanager
def _building(model: str, file: Path | None, size: Size) -> Iterator[None]:
    try:
        yield
    except (AssertionError, LookupError, RuntimeError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())[:150] or type(error).__name__
        raise InputError(
            f"Could not build {model} for images of {shown(size)} pixels ({reason}). Give another --size or "
            "another model" + (f", or check that {file} holds this model's weights." if file else ".")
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
