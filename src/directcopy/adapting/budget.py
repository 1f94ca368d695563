"""What the minutes allow: the size of the images, and the time for each stage."""

import time
from dataclasses import dataclass

import torch

from directcopy.core import progress
from directcopy.core.process_group import ProcessGroup
from directcopy.core.sizes import Size, brief, grid, scaled
from directcopy.encoder.encoder import Encoder, batch_size, encode

_SHARES = (1, 0.75, 0.5)  # of the side


@dataclass(frozen=True)
class Deadline:
    ends: float  # by `time.monotonic`

    @property
    def seconds_left(self) -> float:
        return self.ends - time.monotonic()

    def after(self, share: float) -> float:
        """The moment at which this share of the time that is left will be gone."""
        return time.monotonic() + share * self.seconds_left


def seconds_to_embed(encoder: Encoder, images: int, group: ProcessGroup) -> float:
    """Timed on three batches. The best counts, since the first also prepares the runner."""
    x = torch.zeros(batch_size(encoder), *grid(encoder.size), encoder.channels, device=encoder.device)
    times = []
    for _ in range(3):
        began = time.monotonic()
        encode(encoder, x.permute(0, 3, 1, 2))
        times.append(time.monotonic() - began)
    return group.largest(min(times))[0] / len(x) * images / group.size


def affordable_size(full: Size, seconds: float, minutes: float) -> Size:
    """The largest at which the collection is embedded within `minutes`, if it takes `seconds` at `full` size.

    It is never less than half the side, even if the collection then takes longer.
    """
    share = next((each for each in _SHARES if seconds * each**2 <= 60 * minutes), _SHARES[-1])
    return scaled(full, share)


def smaller_size_cost(full: Size, size: Size, seconds: float) -> str:
    return (
        f"Embedding all the images at {brief(full)} pixels would take about {progress.duration(seconds)}, so "
        f"the model sees them at {brief(size)}. From few labels that is likely to cost 1 to 5 points of "
        f"accuracy, and more where classes differ in fine detail. For the full size, give "
        f"--size {brief(full)}."
    )
