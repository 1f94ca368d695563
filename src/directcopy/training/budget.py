"""How much of a run is done, whether it is counted in epochs, steps or minutes."""

import math

from directcopy.core.config.schema import Settings


class Budget:
    def __init__(self, s: Settings, images: int) -> None:
        self.seconds = 60 * (s.minutes or 0)
        self.steps = steps_for(s.epochs, images, s.batch_size) if s.epochs else s.steps

    def spent(self, step: float, seconds: float) -> float:
        """From 0 to 1. Even the shortest time allows one step."""
        if self.steps is None:
            return min(1, seconds / self.seconds) if step else 0
        return min(1, step / self.steps) if self.steps else 1


def steps_for(epochs: float, images: int, batch_size: int) -> int:
    return math.ceil(epochs * images / batch_size)
