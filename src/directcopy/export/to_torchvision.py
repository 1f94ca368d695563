"""For torchvision: the ResNets that it shares with timm, layer for layer and key for key."""

from directcopy.artifacts.encoder import Encoder
from directcopy.errors import InputError
from directcopy.export.code import Loading
from directcopy.export.state_dict import strict_loading, write_weights
from directcopy.export.target import Target
from directcopy.nn.backbones import CIFAR_RESNET, is_timm

SUFFIXES = (".pt", ".pth", ".safetensors")
SHARED = (
    *("resnet18", "resnet34", "resnet50", "resnet101", "resnet152"),
    *("resnext50_32x4d", "resnext101_32x8d", "resnext101_64x4d", "wide_resnet50_2", "wide_resnet101_2"),
)


def _architecture(encoder: Encoder) -> str:
    return "resnet18" if encoder.name == CIFAR_RESNET else encoder.name.partition(".")[0]


def require_fit(encoder: Encoder) -> None:
    if _architecture(encoder) not in SHARED:
        others = "--format timm or --format onnx" if is_timm(encoder.name) else "--format onnx"
        raise InputError(
            f"The torchvision format holds plain ResNets, and the backbone {encoder.name} is not one. "
            f"Use {others}, or train with --backbone resnet18."
        )


def companions(target: Target) -> list[str]:
    return []


def write(encoder: Encoder, target: Target) -> None:
    write_weights(encoder, target.weights)


def loading(encoder: Encoder, target: Target) -> Loading:
    lines = [f"model = torchvision.models.{_architecture(encoder)}()"]
    if encoder.name == CIFAR_RESNET:
        lines.append(f"model.conv1 = torch.nn.Conv2d({encoder.channels}, 64, 3, padding=1, bias=False)")
        lines.append("model.maxpool = torch.nn.Identity()")
    elif encoder.channels != 3:
        lines.append(f"model.conv1 = torch.nn.Conv2d({encoder.channels}, 64, 7, 2, padding=3, bias=False)")
    return strict_loading("torchvision", [*lines, "model.fc = torch.nn.Identity()"], target.weights)
