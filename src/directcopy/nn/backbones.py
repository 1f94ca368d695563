"""Backbones by name: our small networks, the CIFAR ResNet-18, and all of timm.

Each maps standardised images (N, C, H, W) to features (N, d).
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from directcopy.errors import InputError, did_you_mean

CIFAR_RESNET = "resnet18-cifar"

# Stored runs name these, so a changed network gets a new name. Each is (the stride of the first layer,
# the widths of the four 3×3 layers, the width of the features).
# The `-64` ones see 64 pixels for the price of 32.
CPU_NETWORKS: dict[str, tuple[int, Sequence[int], int]] = {
    "tiny": (2, (8, 16, 16, 32), 64),
    "small": (1, (32, 64, 128, 128), 1024),
    "medium": (1, (48, 96, 192, 192), 1024),
    "large": (1, (64, 128, 256, 256), 1024),
    "medium-64": (2, (48, 96, 192, 192), 1024),
    "large-64": (2, (64, 128, 256, 256), 1024),
}


def _layer(inputs: int, outputs: int, kernel: int, stride: int = 1, pool: bool = False) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False),
        nn.MaxPool2d(2) if pool else nn.Identity(),  # before the norm, which then has a quarter of the work
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class PlainNetwork(nn.Sequential):
    """Five layers, shallow because depth does not pay in minutes, then the mean over positions."""

    def __init__(self, channels: int, stride: int, widths: Sequence[int], features: int) -> None:
        a, b, c, d = widths
        super().__init__(
            _layer(channels, a, 2 + stride, stride, pool=True),
            _layer(a, b, 3),
            _layer(b, c, 3, pool=True),
            _layer(c, d, 3),
            _layer(d, features, 1),
        )

    def forward(self, input: Tensor) -> Tensor:
        # Not `.mean((2, 3))`: its gradient is not channels-last, which nearly doubles the cost of a step.
        positions = super().forward(input).flatten(2).mT
        return positions.sum(1) / positions.shape[1]


def is_timm(name: str) -> bool:
    """Whether stock timm builds this backbone."""
    return name not in CPU_NETWORKS and name != CIFAR_RESNET


def timm_config(name: str) -> dict[str, Any]:
    """What timm knows of a model: `input_size`, `fixed_input_size`, `mean`, `std`, `hf_hub_id`."""
    if not is_timm(name):
        return {}
    import timm  # slow, and not needed for our own networks

    try:
        if timm.is_model(name) and ":" not in name:
            config = timm.get_pretrained_cfg(name)
            return config.to_dict() if config else {}
    except RuntimeError:  # a known architecture with an unknown tag
        pass
    known = [*CPU_NETWORKS, CIFAR_RESNET, *timm.list_models(), *timm.list_pretrained()]
    raise InputError(
        f"Unknown backbone {name!r}.{did_you_mean(name, known)} "
        f"Choose {', '.join(CPU_NETWORKS)}, {CIFAR_RESNET} or a name from timm.list_models()."
    )


def timm_options(name: str, channels: int, size: int) -> dict[str, Any]:
    """The arguments of `timm.create_model` that make this backbone."""
    sized = {"img_size": size} if timm_config(name).get("fixed_input_size") else {}
    return {"num_classes": 0, "in_chans": channels, **sized}


def build_backbone(name: str, channels: int, size: int, pretrained: bool = False) -> nn.Module:
    if name in CPU_NETWORKS:
        return PlainNetwork(channels, *CPU_NETWORKS[name])
    import timm

    if name == CIFAR_RESNET:
        # As torchvision starts it, which is what the paper used.
        network = timm.create_model("resnet18", num_classes=0, zero_init_last=False)
        network.conv1 = nn.Conv2d(channels, 64, 3, padding=1, bias=False)
        network.maxpool = nn.Identity()
        return network
    return timm.create_model(name, pretrained=pretrained, **timm_options(name, channels, size))


@torch.no_grad()
def feature_width(backbone: nn.Module, name: str, channels: int, size: int) -> int:
    """Found by trying an image, which also shows whether the backbone takes that size."""
    training = backbone.training
    try:
        return int(backbone.eval()(torch.zeros(1, channels, size, size)).shape[1])
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(
            f"The backbone {name} cannot take images of {size}×{size} pixels ({str(error).splitlines()[0]}). "
            "Give a larger --size, or another --backbone."
        ) from error
    finally:
        backbone.train(training)
