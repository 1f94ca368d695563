"""What `adapt` does within its minutes: the size, the number of images, and how long its networks train.

The plan comes from counted multiplications and a table of speeds. Nothing is timed, so the same command on
the same machine gets the same plan, however busy the machine is and whatever the cache holds.
"""

from dataclasses import dataclass

import torch

from directcopy.core import progress
from directcopy.core.device import working_cores
from directcopy.core.errors import InputError
from directcopy.core.sizes import Size, brief, scaled
from directcopy.encoder.encoder import Encoder, multiplications, runner_of

FEWEST_IMAGES, MOST_IMAGES = 100, 5000
FEWEST_VIEWS, VIEWS = 32, 256  # neighbours do most of the work, and need no further forward pass

# Multiplications a second, from DINOv2-S on the slower runs of docs/performance.md. A CPU's are for one core.
_CPU_SPEEDS = {torch.float32: 2.6e10, torch.bfloat16: 5e10, torch.int8: 4.3e10}
_INT8_SPEED_WITH_VNNI = 6.9e10
_GPU_SPEEDS = {"mps": 2e11, "cuda": 2e12}  # low guesses
_DECODED_PIXELS = 2e8  # in a second, on one core

_SIDES = (1, 0.75, 0.5)  # as shares of the model's own
_PLANNED_SHARE = 0.8  # of the minutes. The rest is for starting, solving and saving, and for a slow day.
_TRAINING_SHARE, _DECODING_SHARE = 0.3, 0.05  # of the minutes, for the small networks
_LEAST_TRAINING_MINUTES, _IMAGES_FOR_FULL_TRAINING, _TRAINED_ON_PER_MINUTE = 0.25, 500, 2000
_VIEWS_SHARE = 0.25  # of all that is embedded


@dataclass(frozen=True)
class Plan:
    views: int
    images: int


def seconds_per_image(encoder: Encoder, side: int, processes: int) -> float:
    """Estimate the time to decode and embed an image whose file has this `side`."""
    dtype, cores = runner_of(encoder).dtype, working_cores()
    has_vnni = dtype == torch.int8 and torch.cpu.get_capabilities().get("avx512_vnni")
    cpu_speed = cores * (_INT8_SPEED_WITH_VNNI if has_vnni else _CPU_SPEEDS[dtype])
    speed = _GPU_SPEEDS.get(encoder.device.type, cpu_speed)
    network = multiplications(encoder, encoder.channels, encoder.size) / speed
    return (network + side**2 / (cores * _DECODED_PIXELS)) / processes


def network_minutes(images: int, minutes: float) -> float:
    """Return how long the small networks are trained together. It is 0 if that would be only a moment."""
    planned = _TRAINING_SHARE * minutes * min(1, images / _IMAGES_FOR_FULL_TRAINING)
    return planned if planned >= _LEAST_TRAINING_MINUTES else 0


def network_images(side: int, minutes: float, processes: int) -> int:
    """Return the most images that the small networks are trained on, if their files have this `side`."""
    decoded = _DECODING_SHARE * 60 * minutes * working_cores() * _DECODED_PIXELS / side**2
    return max(FEWEST_IMAGES, int(min(decoded, _TRAINED_ON_PER_MINUTE * minutes * processes)))


def plan_work(images: int, labelled: int, image_seconds: float, minutes: float) -> Plan:
    """Share out the minutes that training leaves. The plan is the same if `--steps` changes the training."""
    left = _PLANNED_SHARE * minutes - network_minutes(images, minutes)
    affordable = int(min(1e9, 60 * left / image_seconds))
    if affordable < FEWEST_VIEWS + FEWEST_IMAGES:
        needed = (FEWEST_VIEWS + FEWEST_IMAGES) * image_seconds / (_PLANNED_SHARE - _TRAINING_SHARE)
        raise InputError(
            f"--minutes is too short to put {FEWEST_IMAGES} images and their views through this model. "
            f"Give --minutes {1 + int(needed / 60)} or more, or a smaller --size."
        )
    views = min(VIEWS, int(_VIEWS_SHARE * affordable))
    return Plan(views, min(images, MOST_IMAGES, max(FEWEST_IMAGES, affordable - views - labelled)))


def affordable_size(full: Size, seconds: float, minutes: float) -> Size:
    """Return the largest size at which a collection that takes `seconds` at `full` size fits in `minutes`.

    It is never less than half the side, even if the collection then takes longer.
    """
    return scaled(full, next((side for side in _SIDES if seconds * side**2 <= 60 * minutes), _SIDES[-1]))


def smaller_size_cost(full: Size, size: Size, seconds: float) -> str:
    return (
        f"Embedding all the images at {brief(full)} pixels would take about {progress.duration(seconds)}, so "
        f"the model sees them at {brief(size)}. From few labels that is likely to cost 1 to 5 points of "
        f"accuracy, and more where classes differ in fine detail. For the full size, give "
        f"--size {brief(full)}."
    )
