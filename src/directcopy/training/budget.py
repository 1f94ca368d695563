"""How much of a run is done, whether it is counted in epochs, steps or minutes."""

import math

from directcopy.core.config.schema import Settings


class Budget:
    def __init__(self, s: Settings, images: int) -> None:
        self.seconds = 60 * (s.minutes or 0)
        self.steps = math.ceil(s.epochs * images / s.batch_size) if s.epochs else s.steps

    def spent(self, step: float, seconds: float) -> float:
        """Return the share of the budget that is spent. Even the shortest time allows one step."""
        if self.steps is None:
            return min(1, seconds / self.seconds) if step else 0
        return min(1, step / self.steps) if self.steps else 1
