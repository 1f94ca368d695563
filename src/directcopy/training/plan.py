"""What the recipe leaves to be decided from the data, the hardware and the budget.

Nothing here is timed or looks at a name, so the same request on the same machine gets the same plan.
"""

import math
from pathlib import Path
from typing import NamedTuple

import torch

from directcopy import progress
from directcopy.artifacts.encoder import Encoder
from directcopy.config.choices import BUDGETS
from directcopy.config.layers import Layer, resolve
from directcopy.config.schema import Settings
from directcopy.errors import InputError
from directcopy.files import user_path
from directcopy.hardware import usable_cores
from directcopy.nn.backbones import is_timm, timm_config
from directcopy.nn.plain import NETWORKS
from directcopy.runtime.device import pick_precision

DEFAULT_MINUTES = 10
_ENOUGH_EPOCHS = 500  # with no budget given, a small collection stops about here

# The network for a budget, which is counted in the images that the smallest could see in it.
_CPU_LADDER = ((0, "small"), (250_000, "medium"), (1_500_000, "large"))
_IMAGES_PER_CORE_SECOND = {torch.bfloat16: 400, torch.float32: 300}
_PIXELS_THAT_REPAY_MUON = 2**19  # in a step of a ResNet
_PRETRAINED = "resnet18.a1_in1k"


class Facts(NamedTuple):
    images: int
    side: int  # of a typical image
    device: torch.device
    processes: int
    given: Encoder | None = None  # what `--init` names, if that is one of our encoders


def plan(asked: Layer, facts: Facts) -> Settings:
    base = resolve(asked)
    decided: Layer = {"backbone": base.backbone, "size": base.size}
    if base.recipe == "auto":
        if not any(name in asked for name in BUDGETS):
            enough = _ENOUGH_EPOCHS * facts.images / _images_per_second(facts.device) / 60
            decided["minutes"] = min(DEFAULT_MINUTES, math.ceil(enough))
        decided["backbone"] = _backbone(resolve(asked, decided), facts, "size" in asked)
    backbone: str = (
        base.backbone if "backbone" in asked else facts.given.name if facts.given else decided["backbone"]
    )
    if base.recipe == "auto":
        decided["size"] = facts.given.size if facts.given else _size(backbone, base, facts)
    size = base.size if "size" in asked else decided["size"]

    # Small views are cheap, but they suit neither a network of fixed size nor one that knows a scale.
    small_views = base.recipe == "auto" and base.init == "random" and not _fixed_size(backbone)
    view_size = (
        max(min(size, 16), round(size * (0.5 if backbone in NETWORKS else 0.75))) if small_views else size
    )
    stored_size = max(
        size, base.stored_size if base.recipe == "paper-imagenet" and "size" not in asked else 0
    )
    decided |= {"backbone": backbone, "view_size": view_size, "stored_size": stored_size}
    if base.recipe == "paper-imagenet":  # a batch of 4,096 fits no single device
        at_once = facts.processes * (32 if facts.device.type == "cuda" else 16)
        decided["accumulate"] = math.ceil(base.batch_size / at_once)
    settings = resolve(asked, decided)
    if base.recipe == "auto" and "optimizer" not in asked and _is_heavy(settings, facts.device):
        if "lr" in asked:
            progress.note('--lr is for Muon. AdamW is faster here: for that, set optimizer = "adamw".')
        else:
            settings = resolve(asked, decided, "heavy")
    if _fixed_size(backbone) and settings.view_size != settings.size:
        raise InputError(f"The backbone {backbone} takes one size only. Set view_size = {settings.size}.")
    return settings


def require_divisible(s: Settings, processes: int) -> None:
    """Batch norm needs two images in a pass, and each process needs one."""
    least = s.accumulate * max(2, processes)
    if s.batch_size < least:
        raise InputError(
            f"A batch of {s.batch_size} is too small for {processes} process(es) and accumulate = "
            f"{s.accumulate}. Give --batch-size {least} or more."
        )


def init_path(s: Settings) -> Path | None:
    return None if s.init in ("random", "pretrained") else user_path(s.init)


def _is_heavy(s: Settings, device: torch.device) -> bool:
    few_pixels = s.batch_size * s.views * s.view_size**2 < _PIXELS_THAT_REPAY_MUON
    return device.type == "cpu" and s.init == "random" and is_timm(s.backbone) and few_pixels


def _fixed_size(backbone: str) -> int | None:
    config = timm_config(backbone)
    return config["input_size"][-1] if config.get("fixed_input_size") else None


def _images_per_second(device: torch.device) -> float:
    if device.type == "cpu":
        return _IMAGES_PER_CORE_SECOND[pick_precision(device)] * usable_cores() ** 0.9
    return 4000


def _backbone(s: Settings, facts: Facts, sized: bool) -> str:
    if s.init != "random":
        return _PRETRAINED
    if facts.device.type == "cuda":
        return "resnet18-cifar" if facts.side <= 48 else "resnet18"
    if s.minutes:
        seen = s.minutes * 60 * _images_per_second(facts.device)
    else:
        seen = s.epochs * facts.images if s.epochs else (s.steps or 0) * s.batch_size
    name = [name for least, name in _CPU_LADDER if seen >= least][-1]
    if not s.augment.rotate:  # where no direction is up, no place in the image is special either
        name += "-grid"
    return f"{name}-64" if (s.size if sized else facts.side) >= 64 and f"{name}-64" in NETWORKS else name


def _size(backbone: str, s: Settings, facts: Facts) -> int:
    if fixed := _fixed_size(backbone):
        return 224 if fixed == 518 else fixed  # DINOv2 was trained at 224 for all but its last steps
    on_cpu = facts.device.type != "cuda"
    if s.init != "random":
        # Weights from ImageNet want large images. A CPU can afford them for a small collection only.
        affordable = math.sqrt(50_000 * 64**2 / facts.images) if on_cpu else 224
        return max(64, int(min(224, 4 * facts.side, affordable)) // 32 * 32)
    if backbone in NETWORKS or backbone == "resnet18-cifar":
        return min(max(facts.side, 16), 64 if backbone.endswith("-64") else 32)
    return min(max(facts.side, 32), 96 if on_cpu else 160)
