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
    """Return `size` and the batch, or less of them. The batch shrinks first, since size matters more."""
    if s.steps == 0:
        return size, s.batch_size
    work, memory = cost(backbone, size)
    workers = cpu_count() ** 0.9 if device.type == "cpu" else processes
    allowed = 60 * (s.minutes or 0) * (_MULTIPLICATIONS_PER_SECOND[device.type] * workers)

    def steps(side: Size, batch: int) -> float:
        step_work = 3 * work * area(side) / area(size) * s.views * batch  # a backward pass counts twice
        return allowed / step_work if s.minutes else ENOUGH_STEPS

    def fits(side: Size, batch: int) -> bool:
        held = memory * area(side) / area(size) * s.views * batch / (processes * s.accumulate)
        return held <= _ACTIVATION_BYTES[device.type] and steps(side, batch) >= ENOUGH_STEPS

    side, batch, step = size, s.batch_size, size_step(backbone) if may_shrink else None
    smallest_batch = max(_SMALLEST_BATCH, 2 * processes * s.accumulate)
    while may_split and not fits(side, batch) and batch // 2 >= smallest_batch:
        batch //= 2
    while step and isinstance(side, int) and not fits(side, batch) and side - step >= _SMALLEST_SIZE:
        side -= step
    if steps(side, batch) < TOO_FEW_STEPS:
        progress.warn(
            f"This budget buys only about {max(1, round(steps(side, batch)))} steps of {backbone} at "
            f"{brief(side)} pixels, too few to learn much. Give more --minutes, or use `directcopy adapt`, "
            "which needs no steps."
        )
    return side, batch
