"""For timm: a folder as on the Hugging Face hub, or the weights alone."""

import json

from directcopy.artifacts.encoder import Encoder
from directcopy.errors import InputError
from directcopy.export.code import TORCH_CALL, Loading, literal
from directcopy.export.state_dict import strict_loading, write_weights
from directcopy.export.target import Target
from directcopy.nn.backbones import CIFAR_RESNET, is_timm, timm_config, timm_options

SUFFIXES = (".safetensors", ".pt", ".pth")
_CONFIG = "config.json"
# What timm needs in order to change the classifier, the bands or the size when it loads the weights.
_STRUCTURE = ("first_conv", "classifier", "fixed_input_size")


def require_fit(encoder: Encoder) -> None:
    if not is_timm(encoder.name):
        others = "--format torchvision or --format onnx" if encoder.name == CIFAR_RESNET else "--format onnx"
        raise InputError(
            f"timm has no network like the backbone {encoder.name}. Use {others}, "
            "or train one of timm's, such as --backbone resnet18."
        )


def companions(target: Target) -> list[str]:
    return [_CONFIG] if target.is_folder else []


def write(encoder: Encoder, target: Target) -> None:
    write_weights(encoder, target.weights)
    if not target.is_folder:
        return
    known = timm_config(encoder.name)
    config = {
        "architecture": encoder.name.partition(".")[0],
        "num_classes": 0,
        "num_features": encoder.dim,
        "model_args": timm_options(encoder.name, encoder.channels, encoder.size),
        "pretrained_cfg": {key: known[key] for key in _STRUCTURE if key in known}
        | {
            "num_classes": 0,
            "input_size": [encoder.channels, encoder.size, encoder.size],
            "interpolation": "bicubic",
            "crop_mode": "squash",
            "crop_pct": 1.0,
            "mean": encoder.preprocessing["mean"],
            "std": encoder.preprocessing["std"],
        },
    }
    (target.folder / _CONFIG).write_text(json.dumps(config, indent=1) + "\n")


def loading(encoder: Encoder, target: Target) -> Loading:
    if target.is_folder:
        line = f"model = timm.create_model({literal(target.folder, 'local-dir:')}, pretrained=True).eval()"
        return Loading(["import timm", "import torch"], [line], TORCH_CALL)
    options = timm_options(encoder.name, encoder.channels, encoder.size)
    arguments = ", ".join(f"{key}={value}" for key, value in options.items())
    return strict_loading(
        "timm", [f"model = timm.create_model({encoder.name!r}, {arguments})"], target.weights
    )
