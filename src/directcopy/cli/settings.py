"""The flags that set a run's settings, shared by `train` and `reproduce`."""

import argparse
from typing import TYPE_CHECKING, Any, get_args

from directcopy.cli.parser import DEVICE_HELP, RESIZE_HELP, STRICT_HELP, add_reading
from directcopy.core.config.choices import Method, Norm, Preset, Recipe, Resize

if TYPE_CHECKING:
    from directcopy.core.config.layers import Request

_SWITCH: dict[str, Any] = {"action": "store_true", "default": None}

_GROUPS: dict[str, dict[str, dict[str, Any]]] = {
    "budget (give one)": {
        "minutes": {"type": float, "help": "train for this long"},
        "epochs": {"type": float, "help": "train for this many passes over the images"},
        "steps": {"type": int, "help": "train for this many optimiser steps; 0 keeps the starting weights"},
    },
    "recipe (flags beat the file, and the file beats the recipe)": {
        "recipe": {
            "choices": get_args(Recipe),
            "metavar": "NAME",
            "help": f"the set of defaults: {', '.join(get_args(Recipe))}",
        },
        "config": {"metavar": "FILE.toml", "help": "a file with any of the settings in docs/settings.md"},
        "augment": {"choices": get_args(Preset), "help": "what kind of images these are (default: photos)"},
        "backbone": {
            "metavar": "NAME",
            "help": "the network: one of ours, such as small-mirror or resnet18-cifar, or any timm model",
        },
        "init": {
            "metavar": "{random,pretrained,MODEL,PATH}",
            "help": "the starting weights; MODEL is a run or a pretrained model's name, and PATH a file",
        },
        "size": {"metavar": "PIXELS|WIDTHxHEIGHT", "help": "the size of the images that the encoder takes"},
        "resize": {"choices": get_args(Resize), "help": RESIZE_HELP},
        "batch_size": {"type": int, "metavar": "N", "help": "images per step, over all processes together"},
        "accumulate": {"type": int, "metavar": "N", "help": "split each batch into N passes, to save memory"},
        "lr": {"type": float, "help": "the peak learning rate"},
        "weight_decay": {"type": float, "metavar": "ETA", "help": "the weight decay, η in the paper"},
    },
    "method (docs/method.md explains the symbols)": {
        "method": {
            "choices": get_args(Method),
            "metavar": "NAME",
            "help": f"how the predictor is obtained: {', '.join(get_args(Method))}",
        },
        "alpha": {"type": float, "help": "the exponent α of F, for the method directset"},
        "eps": {"type": float, "help": "ε, which is added to the predictor's diagonal"},
        "norm": {"choices": get_args(Norm), "help": "the norm that F^α is divided by"},
        "freq": {
            "type": int,
            "metavar": "K",
            "help": "set the predictor every K steps, and train it between",
        },
        "tau": {
            "type": float,
            "help": "how slowly the target network follows; 0 makes it the online network",
        },
    },
    "run": {
        "seed": {"type": int, "help": "another number gives other random choices"},
        "device": {"help": DEVICE_HELP},
        "strict": {**_SWITCH, "help": STRICT_HELP},
        "checkpoint_every": {
            "type": int,
            "metavar": "STEPS",
            "help": "the steps between checkpoints (default: three minutes' worth)",
        },
        "tensorboard": {**_SWITCH, "help": "also log to RUN/tensorboard"},
    },
}


def add_settings_flags(parser: argparse.ArgumentParser) -> None:
    for title, flags in _GROUPS.items():
        group = parser.add_argument_group(title)
        for name, options in flags.items():
            group.add_argument(f"--{name.replace('_', '-')}", **options)
    add_reading(parser, size=None)


def asked_for(args: argparse.Namespace) -> "Request":
    """Return the settings in the flags and the config file, checked before torch is imported."""
    from directcopy.core.config.layers import request

    flags = {name: getattr(args, name) for group in _GROUPS.values() for name in group}
    return request(flags.pop("config"), flags)
