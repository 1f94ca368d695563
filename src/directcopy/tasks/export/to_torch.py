"""A backbone's state dict, for timm or for torchvision."""

import io
import json
from pathlib import Path

import torch
from safetensors.torch import save

from directcopy.core.errors import InputError
from directcopy.core.sizes import grid
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.file import storable
from directcopy.encoder.networks.backbones import CIFAR_RESNET, is_timm, timm_config, timm_options
from directcopy.tasks.export.script import Extras, Loading
from directcopy.tasks.export.target import Target

# The ResNets that torchvision shares with timm, layer for layer and key for key.
SHARED = (
    *("resnet18", "resnet34", "resnet50", "resnet101", "resnet152"),
    *("resnext50_32x4d", "resnext101_32x8d", "resnext101_64x4d", "wide_resnet50_2", "wide_resnet101_2"),
)
_CALL = "model(torch.from_numpy(batch)).detach().numpy()"
_CONFIG = "config.json"
_CROP_MODES = {"squash": "squash", "crop": "center", "pad": "border"}
# What timm needs in order to change the classifier or the size when it loads the weights.
_STRUCTURE = ("classifier", "fixed_input_size")


class Timm:
    """Exports for timm: a folder as on the Hugging Face hub, or the weights alone."""

    SUFFIXES = (".safetensors", ".pt", ".pth")

    def __init__(self, encoder: Encoder, extras: Extras) -> None:
        self.encoder = encoder

    @staticmethod
    def require_fit(encoder: Encoder) -> None:
        _require_no_adapter(encoder, "timm")
        if not is_timm(encoder.name):
            others = (
                "--format torchvision or --format onnx" if encoder.name == CIFAR_RESNET else "--format onnx"
            )
            raise InputError(
                f"timm has no network like the backbone {encoder.name}. Use {others}, "
                "or train one of timm's, such as --backbone resnet18."
            )

    def companions(self, target: Target) -> list[str]:
        return [_CONFIG] if target.is_folder else []

    def write(self, target: Target) -> None:
        encoder = self.encoder
        write_weights(encoder, target.weights)
        if not target.is_folder:
            return
        # Told of a first layer, timm 1.0.16 takes it for one of three bands, and replaces any other.
        known, kept = timm_config(encoder.name), _STRUCTURE + ("first_conv",) * (encoder.channels == 3)
        config = {
            "architecture": encoder.name.partition(".")[0],
            "num_classes": 0,
            "num_features": encoder.dim,
            "model_args": timm_options(encoder.name, encoder.channels, encoder.size),
            "pretrained_cfg": {key: known[key] for key in kept if key in known}
            | {
                "num_classes": 0,
                "input_size": [encoder.channels, *grid(encoder.size)],
                "interpolation": "bicubic",
                "crop_mode": _CROP_MODES[encoder.format.resize],
                "crop_pct": 1.0,
                "mean": encoder.preprocessing["mean"],
                "std": encoder.preprocessing["std"],
            },
        }
        (target.folder / _CONFIG).write_text(json.dumps(config, indent=1) + "\n")

    def loading(self, target: Target) -> Loading:
        if target.is_folder:
            line = 'model = timm.create_model(f"local-dir:{PATH.parent}", pretrained=True).eval()'
            return Loading(["import timm", "import torch"], target.weights, [line], _CALL)
        options = timm_options(self.encoder.name, self.encoder.channels, self.encoder.size)
        arguments = ", ".join(f"{key}={value}" for key, value in options.items())
        return _strict_loading(
            "timm", [f"model = timm.create_model({self.encoder.name!r}, {arguments})"], target.weights
        )


class Torchvision:
    SUFFIXES = (".pt", ".pth", ".safetensors")

    def __init__(self, encoder: Encoder, extras: Extras) -> None:
        self.encoder = encoder

    @staticmethod
    def require_fit(encoder: Encoder) -> None:
        _require_no_adapter(encoder, "torchvision")
        if _architecture(encoder) not in SHARED:
            others = "--format timm or --format onnx" if is_timm(encoder.name) else "--format onnx"
            raise InputError(
                f"The torchvision format holds plain ResNets, and the backbone {encoder.name} is not one. "
                f"Use {others}, or train with --backbone resnet18."
            )

    def companions(self, target: Target) -> list[str]:
        return []

    def write(self, target: Target) -> None:
        write_weights(self.encoder, target.weights)

    def loading(self, target: Target) -> Loading:
        encoder = self.encoder
        lines = [f"model = torchvision.models.{_architecture(encoder)}()"]
        if encoder.name == CIFAR_RESNET:
            lines.append(f"model.conv1 = torch.nn.Conv2d({encoder.channels}, 64, 3, padding=1, bias=False)")
            lines.append("model.maxpool = torch.nn.Identity()")
        elif encoder.channels != 3:
            lines.append(
                f"model.conv1 = torch.nn.Conv2d({encoder.channels}, 64, 7, 2, padding=3, bias=False)"
            )
        return _strict_loading("torchvision", [*lines, "model.fc = torch.nn.Identity()"], target.weights)


def _require_no_adapter(encoder: Encoder, library: str) -> None:
    if encoder.adapter:
        raise InputError(f"This encoder has an adapter, for which {library} has no place. Use --format onnx.")


def _architecture(encoder: Encoder) -> str:
    return "resnet18" if encoder.name == CIFAR_RESNET else encoder.name.partition(".")[0]


def write_weights(encoder: Encoder, path: Path) -> None:
    weights = {
        key: value.detach().cpu().clone(memory_format=torch.contiguous_format)
        for key, value in encoder.backbone.state_dict().items()
    }
    with path.open("wb") as file:
        if path.suffix == ".safetensors":
            file.write(save(storable(weights)))
        else:
            torch.save(weights, content := io.BytesIO())  # torch.save reports a full disk obscurely
            file.write(content.getbuffer())


def _strict_loading(library: str, building: list[str], path: Path) -> Loading:
    """Return lines that load the file into the `model` that `building` defines, with every key checked."""
    imports, read = ["import torch", f"import {library}"], "torch.load(PATH, weights_only=True)"
    if path.suffix == ".safetensors":
        imports, read = [*imports, "from safetensors.torch import load_file"], "load_file(PATH)"
    return Loading(imports, path, [*building, f"model.load_state_dict({read})", "model.eval()"], _CALL)
