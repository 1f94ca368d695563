"""The size and the batch at which a pretrained backbone gets enough steps, within the memory."""

import torch
from joblib import cpu_count

from directcopy.core import progress
from directcopy.core.config.schema import Settings
from directcopy.core.sizes import Size, area, brief
from directcopy.encoder.networks.backbones import size_step
from directcopy.training.memory import cost

ENOUGH_STEPS, TOO_FEW_STEPS = 100, 50
_SMALLEST_SIZE, _SMALLEST_BATCH = 64, 16
_MULTIPLICATIONS_PER_SECOND = {"cpu": 1.2e10, "mps": 3e11, "cuda": 5e12}  # a CPU's are for each core
_ACTIVATION_BYTES = {"cpu": 10**9, "mps": 10**9, "cuda": 4 * 10**9}  # for each process


def affordable(
    backbone: str,
    size: Size,
    s: Settings,
    device: torch.device,
    processes: int,
    may_shrink: bool,
    may_split: bool,
) -> tuple[Size, int]:
    """`size` and the recipe's batch, or less. The batch gives way first, since such weights need size."""
    if s.steps == 0:
        return size, s.batch_size
    work, memory = cost(backbone, size)
    rate = _MULTIPLICATIONS_PER_SECOND[device.type] * (
        cpu_count() ** 0.9 if device.type == "cpu" else processes
    )

    def steps(side: Size, batch: int) -> float:
        # A backward pass costs twice a forward one.
        return (
            60 * s.minutes * rate / (3 * work * area(side) / area(size) * s.views * batch)
            if s.minutes
            else ENOUGH_STEPS
        )

    def fits(side: Size, batch: int) -> bool:
        held = memory * area(side) / area(size) * s.views * batch / (processes * s.accumulate)
        return held <= _ACTIVATION_BYTES[device.type] and steps(side, batch) >= ENOUGH_STEPS

    side, batch, step = size, s.batch_size, size_step(backbone)
    while (
        may_split
        and not fits(side, batch)
        and batch // 2 >= max(_SMALLEST_BATCH, 2 * processes * s.accumulate)
    ):
        batch //= 2
    while (
        may_shrink
        and step
        and isinstance(side, int)
        and not fits(side, batch)
        and side - step >= _SMALLEST_SIZE
    ):
        side -= step
    if steps(side, batch) < TOO_FEW_STEPS:
        progress.warn(
            f"This budget buys only about {max(1, round(steps(side, batch)))} steps of {backbone} at "
            f"{brief(side)} pixels, too few to learn much. Give more --minutes, or use `directcopy adapt`, "
            "which needs no steps."
        )
    return side, batch
