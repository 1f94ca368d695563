"""What a step needs in memory, and the refusal of one that cannot fit."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from directcopy.core.config.schema import Settings
from directcopy.core.device import pick_precision
from directcopy.core.errors import InputError
from directcopy.core.memory import is_out_of_memory, memory_limit
from directcopy.core.sizes import Size, area, grid, shown
from directcopy.data.cache import human_bytes
from directcopy.encoder.encoder import multiplications
from directcopy.encoder.networks.backbones import build_backbone, timm_config, trained_part
from directcopy.encoder.runners import evaluating

_PROBED_SIDE = 64
_MOST_REPEATS, _ANY_BATCH_UP_TO = 16, 4096


def cost(backbone: str, size: Size) -> tuple[int, int]:
    """Return the multiplications of one image's forward pass, and the bytes kept for its backward pass."""
    with torch.random.fork_rng(devices=[]):
        network = build_backbone(backbone, 3, size).eval()
    return multiplications(network, 3, size), _kept_bytes(network, 3, size)


def _kept_bytes(network: nn.Module, channels: int, size: Size) -> int:
    kept: dict[int, torch.Tensor] = {}

    def keep(tensor: torch.Tensor) -> Any:
        if not (tensor if tensor._base is None else tensor._base).is_leaf:  # weights are there anyway
            kept[id(tensor)] = tensor
        return tensor.detach()

    hooks = torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor)
    with evaluating(network), torch.enable_grad(), hooks:
        network(torch.zeros(1, channels, *grid(size)))
    return sum(tensor.nbytes for tensor in kept.values())


def require_room(
    s: Settings, backbone: nn.Module, channels: int, images: int, device: torch.device, processes: int
) -> None:
    """Refuse a step that cannot fit. The estimate is low, so nothing is refused which would run."""
    if s.steps == 0:
        return
    if s.batch_size > max(_ANY_BATCH_UP_TO, _MOST_REPEATS * images):
        raise InputError(
            f"A batch of {s.batch_size:,} would hold each of the {images:,} images "
            f"{s.batch_size // images:,} times. Give a smaller --batch-size."
        )
    probed = s.view_size if timm_config(s.backbone).get("fixed_input_size") else _PROBED_SIDE
    kept = _kept_bytes(trained_part(backbone), channels, probed) * area(s.view_size) / area(probed)
    kept *= pick_precision(device, s.precision).itemsize / 4
    per_image = s.views * (kept + 4 * channels * area(s.view_size))
    needed, limit = per_image * s.batch_size / (s.accumulate * processes), memory_limit(device)
    if needed > limit:
        passes = 2 ** math.ceil(math.log2(2 * s.accumulate * needed / limit))
        split = f"--accumulate {passes}, " if s.batch_size >= 2 * passes * processes else ""
        raise InputError(
            f"A step of {s.batch_size:,} images at {shown(s.size)} needs more than {human_bytes(needed)}, "
            f"and {device} has {human_bytes(limit)} for it. Give {split}a smaller --batch-size or --size."
        )


@contextmanager
def within_memory(s: Settings, device: torch.device) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(
            f"{device} has too little memory for this step. Add --accumulate {2 * s.accumulate} to split "
            "each batch further (and --resume, if the run had begun), or give a smaller --size."
        ) from error
