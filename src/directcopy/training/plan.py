"""The settings of a run, decided once: what the recipe leaves to the data, the hardware and the budget.

Nothing here is timed or looks at a name, so the same request on the same machine gets the same plan.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from joblib import cpu_count

from directcopy.core import progress
from directcopy.core.config.choices import BUDGETS
from directcopy.core.config.layers import Layer, Request, patch_area, resolve
from directcopy.core.config.schema import Settings
from directcopy.core.device import pick_precision, working_cores
from directcopy.core.errors import InputError
from directcopy.core.sizes import Size, area, as_size, aspect, scaled, sides
from directcopy.data import Pixels
from directcopy.data.mapped import read_rows
from directcopy.data.warnings import MOST_SQUASHED
from directcopy.encoder.networks.backbones import is_timm, timm_config
from directcopy.encoder.networks.plain import NETWORKS
from directcopy.encoder.pretrained import RESNET, backbone_of, usual_size
from directcopy.training.fine_tuning import affordable
from directcopy.training.memory import cost
from directcopy.training.start import InitialWeights

DEFAULT_MINUTES = 10
_ENOUGH_EPOCHS = 500  # with no budget given, a small collection stops about here

_SEEN_FOR_MEDIUM = 250_000  # the images that a small network could see in the budget
_FOR_DETAIL = ("medium-depths-64", "medium-mirror-64")  # these learn from small patches of a larger image
_IMAGES_PER_CORE_SECOND = {torch.bfloat16: 400, torch.float32: 300}
_SMALL_NETWORK_WORK = 4e7  # the multiplications in the views of one of those images
_GPU_STEPS_PER_SECOND = {"cuda": 25, "mps": 10}  # low guesses
_PIXELS_THAT_REPAY_MUON = 2**19  # in a step of a ResNet
_SAMPLED_PIXELS = 2**21
_MOST_PIXELS, _MOST_STORED_PIXELS = 2048**2, 4 * 10**9  # in one copy, and in all of them
_MULTIPROCESSORS_FOR_A_BATCH = 24
_LEAST_BATCHES = 8  # in an epoch


class Facts(NamedTuple):
    images: int
    side: int  # of a typical image
    device: torch.device
    processes: int
    start: InitialWeights = InitialWeights()
    multiprocessors: int = 0  # of a CUDA device
    aspect: float = 1  # a typical image's width over its height


def plan(request: Request, facts: Facts) -> Settings:
    base, start = request.settings, facts.start
    if start.model and "backbone" in request and base.backbone != start.backbone:
        raise InputError(f"--init {start.model} is the backbone {start.backbone}. Leave --backbone out.")
    named = base.backbone if "backbone" in request else start.backbone
    decided = _for_auto(request, named, facts) if base.recipe == "auto" else _for_paper(request, named, facts)
    if start.encoder:
        decided["resize"] = start.encoder.format.resize
    chooses_optimiser = base.recipe == "auto" and "optimizer" not in request
    heavy = chooses_optimiser and _is_heavy(base, decided | request.asked, facts)
    if heavy and "lr" in request:
        progress.note('--lr is for Muon. AdamW is faster here: for that, set optimizer = "adamw".')
    s = resolve(request.asked, decided, ["adamw"] if heavy and "lr" not in request else [])
    if _is_fixed_size(s.backbone) and s.view_size != s.size:
        raise InputError(f"The backbone {s.backbone} takes one size only. Leave view_size out.")
    return s


def expected_steps(s: Settings, device: torch.device, processes: int) -> int:
    """Estimate how many steps fit in the minutes of `s`."""
    if not (steps_per_second := _GPU_STEPS_PER_SECOND.get(device.type, 0.0)):
        work = max(1, cost(s.backbone, s.view_size)[0] * s.views / _SMALL_NETWORK_WORK)
        images = _IMAGES_PER_CORE_SECOND[pick_precision(device)] * working_cores() * processes / work
        steps_per_second = images / s.batch_size
    return math.ceil(60 * (s.minutes or 0) * steps_per_second)


def _for_paper(request: Request, backbone: str | None, facts: Facts) -> Layer:
    s = request.settings
    stored_size = s.size if "size" in request else max(s.size, s.stored_size, key=area)
    decided = {"backbone": backbone or s.backbone, "view_size": s.size, "stored_size": stored_size}
    if s.recipe == "paper-imagenet":  # a batch of 4,096 fits no single device
        at_once = facts.processes * (32 if facts.device.type == "cuda" else 16)
        decided["accumulate"] = math.ceil(s.batch_size / at_once)
    return decided


def _for_auto(request: Request, backbone: str | None, facts: Facts) -> Layer:
    s, decided, augment = request.settings, dict[str, Any](), dict[str, Any]()
    if not any(name in request for name in BUDGETS):
        enough = _ENOUGH_EPOCHS * facts.images / _images_per_second(facts.device) / 60
        decided["minutes"] = min(DEFAULT_MINUTES, math.ceil(enough))
        s = s.model_copy(update=decided)
    backbone = backbone or _backbone(
        s, facts, round(area(s.size) ** 0.5) if "size" in request else facts.side
    )
    given = s.size if "size" in request else facts.start.encoder and facts.start.encoder.size
    size = view_size = given or _size(backbone, s, facts)
    if facts.device.type == "cuda" and "batch_size" not in request:
        decided["batch_size"] = _batch_for_gpus(s, facts)
        s = s.model_copy(update=decided)
    if not s.from_scratch and is_timm(backbone):
        size, decided["batch_size"] = affordable(
            backbone, size, s, facts.device, facts.processes, not given, "batch_size" not in request
        )
        view_size = size
    elif s.from_scratch and backbone in _FOR_DETAIL and s.augment.preset != "symbols":
        share = min(1, max(32 / area(size) ** 0.5, 16 / min(sides(size)), 1 / 3))  # of a side
        view_size = scaled(size, share)
        if "crop_area" not in request.asked.get("augment", {}):
            augment["crop_area"] = patch_area(size, s.view_size if "view_size" in request else view_size)
            s = s.model_copy(update={"augment": s.augment.model_copy(update=augment)})
    elif s.from_scratch and not _is_fixed_size(backbone):
        # Small views are cheap, but they suit neither a network of fixed size nor one that knows a scale.
        view_size = scaled(size, max(min(1, 16 / min(sides(size))), 0.5 if backbone in NETWORKS else 0.75))
    # Where the encoder will see images far out of shape, so must training.
    augment["true_aspect"] = 1 / MOST_SQUASHED <= facts.aspect / aspect(size) <= MOST_SQUASHED
    stored_size = _stored_size(s, size, s.view_size if "view_size" in request else view_size, facts)
    sizes = {"size": size, "view_size": view_size, "stored_size": stored_size}
    return decided | sizes | {"backbone": backbone, "augment": augment}


def _stored_size(s: Settings, size: Size, view_size: Size, facts: Facts) -> Size:
    """Return the size of the copy that views are cut from, at which no crop is blown up.

    It has a typical image's proportions, and no more pixels than one. A large collection gets less.
    """
    wanted = (area(view_size) / area(size) / s.augment.crop_area[0]) ** 0.5
    longer = facts.aspect / aspect(size) if s.resize == "squash" else 1
    longer = min(max(longer, 1 / MOST_SQUASHED), MOST_SQUASHED)
    width, height = sides(size)[0] * max(1, longer), sides(size)[1] * max(1, 1 / longer)
    affordable = min(_MOST_STORED_PIXELS / facts.images, _MOST_PIXELS, facts.side**2) / (width * height)
    factor = min(wanted, affordable**0.5)
    stored = np.maximum(sides(size), [round(width * factor), round(height * factor)]).tolist()
    return as_size(stored) if stored[0] * stored[1] <= _MOST_PIXELS and max(stored) <= 8192 else size


def _batch_for_gpus(s: Settings, facts: Facts) -> int:
    """Return a batch that fills the cards. The recipe's fills only one small card."""
    doublings = min(2, int(math.log2(max(1, facts.multiprocessors / _MULTIPROCESSORS_FOR_A_BATCH))))
    wanted = s.batch_size * 2**doublings * facts.processes
    return min(wanted, max(s.batch_size, 2 * facts.processes, facts.images // _LEAST_BATCHES))


def require_divisible(s: Settings, processes: int) -> None:
    """Refuse a batch that leaves a pass fewer than batch norm's two images, or a process none."""
    least = s.accumulate * max(2, processes)
    if s.batch_size < least:
        raise InputError(
            f"A batch of {s.batch_size} is too small for {processes} process(es) and accumulate = "
            f"{s.accumulate}. Give --batch-size {least} or more."
        )


def _is_heavy(s: Settings, planned: Layer, facts: Facts) -> bool:
    few_pixels = s.batch_size * s.views * area(planned["view_size"]) < _PIXELS_THAT_REPAY_MUON
    return facts.device.type == "cpu" and s.from_scratch and is_timm(planned["backbone"]) and few_pixels


def _is_fixed_size(backbone: str) -> bool:
    return bool(timm_config(backbone).get("fixed_input_size"))


def _images_per_second(device: torch.device) -> float:
    if device.type == "cpu":
        return _IMAGES_PER_CORE_SECOND[pick_precision(device)] * cpu_count() ** 0.9  # type: ignore[no-any-return]
    return 4000


def _backbone(s: Settings, facts: Facts, side: int) -> str:
    if not s.from_scratch:
        return str(backbone_of(RESNET))
    if facts.device.type == "cuda":
        return "resnet18-cifar" if facts.side <= 48 else "resnet18"
    # Features say where things are only as far as the views leave that alone.
    kind = "depths" if s.augment.rotate else "mirror" if s.augment.flip else "grid"
    if side >= 64:
        return "small-grid-64" if kind == "grid" else f"medium-{kind}-64"
    if s.minutes:
        seen = s.minutes * 60 * _images_per_second(facts.device)
    else:
        seen = s.epochs * facts.images if s.epochs else (s.steps or 0) * s.batch_size
    return f"{'medium' if seen >= _SEEN_FOR_MEDIUM else 'small'}-{kind}"


def _size(backbone: str, s: Settings, facts: Facts) -> int:
    if _is_fixed_size(backbone):
        return usual_size(backbone)
    on_cpu = facts.device.type != "cuda"
    if not s.from_scratch:
        # Weights from ImageNet want large images. A CPU can afford them for a small collection only.
        largest = math.sqrt(50_000 * 64**2 / facts.images) if on_cpu else 224
        return max(64, int(min(224, 4 * facts.side, largest)) // 32 * 32)
    if not is_timm(backbone):
        largest = 96 if backbone in _FOR_DETAIL else 64 if backbone.endswith("-64") else 32
        return min(max(facts.side, 16), largest)
    return min(max(facts.side, 32), 96 if on_cpu else 160)


def with_statistics(s: Settings, request: Request, pixels: Pixels, given: dict[str, Any]) -> Settings:
    """Fill in `mean` and `std`, which are the part of the plan that needs the pixels.

    They are the user's own, or else those `given` with the starting weights, the recipe's, or the data's.
    """
    channels = pixels.images.shape[-1]
    stated, own_choice = {"mean": s.mean, "std": s.std}, "mean" in request or "std" in request
    if own_choice and any(value and len(value) != channels for value in stated.values()):
        raise InputError(f"These images have {channels} channel(s). Give mean and std one value for each.")
    sources: list[dict[str, Any]] = [stated if own_choice else {}, given, stated]
    chosen: dict[str, tuple[float, ...]] = {}
    for key in stated:
        if fitting := [source[key] for source in sources if len(source.get(key) or ()) == channels]:
            chosen[key] = tuple(fitting[0])
    if len(chosen) < len(stated):
        chosen = _measured(pixels) | chosen
    return s.model_copy(update=chosen)


def _measured(pixels: Pixels) -> dict[str, tuple[float, ...]]:
    _, height, width, channels = pixels.images.shape
    rows = np.argsort(pixels.digests)[: max(64, _SAMPLED_PIXELS // (height * width))]
    sample = read_rows(pixels.images, rows)
    counts = np.stack([np.bincount(sample[..., c].ravel(), minlength=256) for c in range(channels)])
    shares, levels = counts / counts.sum(1, keepdims=True), np.arange(256) / 255
    mean = shares @ levels
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(1)).clip(min=0.01)
    return {"mean": tuple(mean.round(4).tolist()), "std": tuple(std.round(4).tolist())}
