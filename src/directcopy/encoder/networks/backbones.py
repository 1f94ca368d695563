"""Backbones by name: our plain networks, the CIFAR ResNet-18, and all of timm.

Each maps standardised images (N, C, H, W) to features (N, d).
"""

import re
from pathlib import Path
from typing import Any

from torch import nn

from directcopy.core.config.schema import Settings
from directcopy.core.errors import InputError, did_you_mean
from directcopy.core.sizes import Size, grid, shown
from directcopy.encoder.networks.plain import NETWORKS, PlainNetwork, Tapped
from directcopy.encoder.runners import evaluating

CIFAR_RESNET = "resnet18-cifar"


def is_timm(name: str) -> bool:
    """Return whether stock timm builds this backbone."""
    return name not in NETWORKS and name != CIFAR_RESNET


def timm_config(name: str) -> dict[str, Any]:
    """Return what timm knows of a model: `input_size`, `fixed_input_size`, `mean`, `std`, `hf_hub_id`."""
    if not is_timm(name):
        return {}
    import timm  # slow, and not needed for our own networks

    try:
        if timm.is_model(name) and ":" not in name:
            config = timm.get_pretrained_cfg(name)
            return config.to_dict() if config else {}
    except RuntimeError:  # a known architecture with an unknown tag
        pass
    known = [*NETWORKS, CIFAR_RESNET, *timm.list_models(), *timm.list_pretrained()]
    raise InputError(
        f"Unknown backbone {name!r}.{did_you_mean(name, known)} "
        f"Choose {', '.join(NETWORKS)}, {CIFAR_RESNET} or a name from timm.list_models()."
    )


def timm_options(name: str, channels: int, size: Size) -> dict[str, Any]:
    """Return the arguments of `timm.create_model` that make this backbone."""
    options: dict[str, Any] = {"num_classes": 0, "in_chans": channels}
    if timm_config(name).get("fixed_input_size"):
        options["img_size"] = size if isinstance(size, int) else grid(size)
    return options


def size_step(name: str) -> int | None:
    """Return what the sides of the backbone's images are multiples of, or None if its size is fixed."""
    if patch := re.search(r"^(?:vit|deit|beit|eva).*_patch(\d+)", name):
        return int(patch[1])
    return None if timm_config(name).get("fixed_input_size") else 16


def build_backbone(name: str, channels: int, size: Size, pretrained: bool | Path = False) -> nn.Module:
    """Build a backbone by name. `pretrained` asks for timm's weights, from the hub or from a file."""
    if name in NETWORKS:
        shape = NETWORKS[name]
        return (Tapped if shape.depths or shape.grids else PlainNetwork)(channels, shape)
    import timm

    if name == CIFAR_RESNET:
        # As torchvision starts it, which is what the paper used.
        network = timm.create_model("resnet18", num_classes=0, zero_init_last=False)
        network.conv1 = nn.Conv2d(channels, 64, 3, padding=1, bias=False)
        network.maxpool = nn.Identity()
        return network
    # `custom_load` would read the file as the model's first publisher stored it.
    file = {"file": str(pretrained), "custom_load": False} if isinstance(pretrained, Path) else None
    return timm.create_model(
        name, bool(pretrained), pretrained_cfg_overlay=file, **timm_options(name, channels, size)
    )


def random_backbone(s: Settings, channels: int) -> nn.Module:
    backbone = build_backbone(s.backbone, channels, s.size)
    if not s.zero_init_last:  # timm starts the last norm of each residual block at 0, and torchvision at 1
        for layer in backbone.modules():
            if isinstance(layer, nn.BatchNorm2d):
                nn.init.ones_(layer.weight)
    return backbone


def trained_part(backbone: nn.Module) -> nn.Module:
    """Return the part that feeds the projector. It holds all of the backbone's weights."""
    return backbone.plain if isinstance(backbone, Tapped) else backbone


def feature_width(backbone: nn.Module, name: str, channels: int, size: Size) -> int:
    """Return the number of features, by trying an image. A size that the backbone fails at is refused."""
    try:
        with evaluating(backbone):
            return int(backbone(next(backbone.parameters()).new_zeros(1, channels, *grid(size))).shape[1])
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(
            f"The backbone {name} cannot take images of {shown(size)} pixels ({str(error).splitlines()[0]}). "
            "Give a larger --size, or another --backbone."
        ) from error
