"""What `adapt` is asked for."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from directcopy.core.config.choices import Precision, Resize
from directcopy.core.config.layers import Request, request
from directcopy.core.errors import InputError
from directcopy.core.sizes import Size, as_size, sides

SMALLEST_SIDE = 28


@dataclass(frozen=True)
class Options:
    """The flags of `adapt`. None leaves a choice to it."""

    minutes: float = 5
    size: Size | None = None
    resize: Resize | None = None
    augment: str | None = None
    alpha: float | None = None
    eta: float | None = None
    seed: int = 0
    device: str = "auto"
    precision: Precision | None = None
    strict: bool = False
    steps: int | None = None

    def checked(self) -> "Options":
        """Refuse any wrong option, and return them all as plain Python values."""
        if not isinstance(self.augment, str | None):
            raise InputError("--augment is the name of a preset here, such as overhead.")
        plain = replace(
            self,
            minutes=_number("minutes", self.minutes),
            alpha=None if self.alpha is None else _number("alpha", self.alpha),
            eta=None if self.eta is None else _number("eta", self.eta, may_be_zero=True),
            size=None if self.size is None else as_size(self.size),
            seed=request(None, {"seed": self.seed}).settings.seed,
            device=str(self.device),
            steps=None if self.steps is None else request(None, {"steps": self.steps}).settings.steps,
        )
        if (plain.eta or 0) >= 0.25:
            raise InputError(
                "With --eta of 1/4 or more every direction dies (Theorem 1). Give a smaller one."
            )
        if plain.size is not None and (side := min(sides(plain.size))) < SMALLEST_SIDE:
            raise InputError(f"--size must be at least {SMALLEST_SIDE}, not {side}.")
        plain.for_training()
        return plain

    def for_training(self) -> Request:
        """Return the options that `train` shares, as a request."""
        shared = ("minutes", "size", "resize", "augment", "seed", "device", "strict")
        return request(None, {name: getattr(self, name) for name in shared})


def _number(name: str, value: Any, may_be_zero: bool = False) -> float:
    if isinstance(value, Real) and (0 < float(value) < math.inf or (may_be_zero and value == 0)):
        return float(value)
    raise InputError(
        f"--{name} cannot be {value!r}. Give a number {'of 0 or more' if may_be_zero else 'above 0'}."
    )
