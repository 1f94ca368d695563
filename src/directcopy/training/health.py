"""Telling a healthy run from a dying one, without labels.

The loss cannot tell: it is lowest when every image gives the same output. Two other numbers can. The
spread says whether outputs differ at all, and the effective rank of F in how many directions they do.
They are read on logged steps only.

`benchmarks/health.py` trains `tiny` in 19 ways, sound and unsound, and replays the monitor against kNN
accuracy, which it never sees. The limits below were chosen with those runs in view. Whether a stopped run
would have recovered after many more steps is not known. With `own_target` the rank counts only late, because
`paper-cifar10` stays below 5 for almost 4,000 steps and then recovers.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from directcopy.core.config.schema import Settings
from directcopy.core.process_group import add_up
from directcopy.method.spectral import effective_rank

State = Literal["healthy", "shrinking", "collapsed", "diverged"]

COLLAPSED_SPREAD, SHRINKING_SPREAD = 0.05, 0.1
COLLAPSED_RANK, SHRINKING_RANK = 5.0, 10.0
PATIENCE = 150  # steps: a dip that is shorter than this is no collapse
SETTLED = 1000  # steps: the rank of random outputs is high and means nothing, so earlier peaks do not count
_FORGETTING = 30  # times 1 / (1 − τ) steps


@dataclass(frozen=True)
class HealthSample:
    loss: float
    spread: float  # the standard deviation of the unit outputs: 0 if all are equal, 1 if they have no mean
    effective_rank: float
    spectrum: dict[str, float]  # λ_k / λ_1 of F, by k


@torch.no_grad()
def read(loss: Tensor, z: Tensor, F: Tensor) -> HealthSample:
    """Measure the run's health over all processes. Only here does a step wait for its device."""
    unit = torch.nn.functional.normalize(z, dim=-1).flatten(0, -2)
    parts = [loss[None], unit.new_full((1,), len(unit)), unit.square().sum()[None], unit.sum(0)]
    total, count, squares, *sums = add_up(torch.cat(parts)).tolist()
    F = F.cpu()
    if not (math.isfinite(total + squares) and F.isfinite().all()):
        return HealthSample(math.nan, math.nan, math.nan, {})
    spread = math.sqrt(max(0, squares / count - sum(value**2 for value in sums) / count**2))
    values = torch.linalg.eigvalsh(F.double()).flip(0).clamp(min=0)
    places = np.unique(np.geomspace(1, len(values), 32).round().astype(int)).tolist()
    relative = (values / values[0].clamp(min=1e-300)).tolist()
    return HealthSample(
        total, spread, effective_rank(values), {str(k): float(f"{relative[k - 1]:.3g}") for k in places}
    )


class Monitor:
    def __init__(self, s: Settings, images: int) -> None:
        # A few images, or a narrow output, cannot have a high rank.
        self._room = min(1, min(images, s.batch_size, s.projector_dim) / 48)
        # While a target that began from its own weights forgets them, the rank is low in a sound run too.
        random_target = s.own_target and s.from_scratch and s.tau < 1 and s.averaged
        self._rank_counts_from = _FORGETTING / (1 - s.tau) if random_target and s.tau else 0
        self.peak = 0.0
        self.collapsed_since: int | None = None

    def state(self, reading: HealthSample, step: float = math.inf) -> State:
        rank = reading.effective_rank if step >= self._rank_counts_from else math.inf
        if math.isnan(reading.loss):
            return "diverged"
        if reading.spread < COLLAPSED_SPREAD or rank < COLLAPSED_RANK * self._room:
            return "collapsed"
        if reading.spread < SHRINKING_SPREAD or rank < max(SHRINKING_RANK * self._room, self.peak / 2):
            return "shrinking"
        return "healthy"

    def observe(self, step: int, reading: HealthSample, last: bool) -> bool:
        """Take in a logged step. True if the run is beyond hope."""
        state = self.state(reading, step)
        if step >= SETTLED and state != "diverged":
            self.peak = max(self.peak, reading.effective_rank)
        if state == "healthy":
            self.collapsed_since = None
        if state != "collapsed":
            return state == "diverged"
        self.collapsed_since = self.collapsed_since or step
        return last or step - self.collapsed_since >= PATIENCE

    def state_dict(self) -> dict[str, Any]:
        return {"peak": self.peak, "collapsed_since": self.collapsed_since}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.peak, self.collapsed_since = state["peak"], state["collapsed_since"]


def diagnosis(s: Settings, step: int, reading: HealthSample, degenerate: str = "") -> str:
    """Return a message that says what went wrong and what to change, in the theory's terms."""
    if math.isnan(reading.loss):
        scale = " Give F a norm (--norm spectral)." if s.norm == "none" and s.loss != "unigrad" else ""
        return (
            f"Training diverged by step {step:,}: its numbers are no longer finite. "
            f"Lower --lr (now {s.lr:g}).{scale}"
        )
    if degenerate:
        return f"Training collapsed by step {step:,}, and the likely cause is the data. {degenerate}"
    advice = [f"lower --weight-decay (now {s.weight_decay:g}): too much of it takes every eigenvalue to zero"]
    if s.loss == "unigrad":
        advice.append(f"raise balance (now {s.balance:g}), the push that keeps outputs apart")
    elif s.loss != "euclidean":
        if s.direct:
            advice.append(
                f"keep --eps (now {s.eps:g}) within 0.1 to 0.3: with too little, weak directions fall into "
                "the bad basin, and with too much, all do"
            )
        if s.tau < 0.99:
            advice.append(
                f"raise --tau (now {s.tau:g}) towards 0.996" if s.method != "simsiam" else "try --method byol"
            )
    advice.append(f"lower --lr (now {s.lr:g})")
    return (
        f"Training collapsed by step {step:,}: the outputs have a spread of {reading.spread:.3f} and an "
        f"effective rank of {reading.effective_rank:.1f}. Things to try: {'; '.join(advice)}. "
        "To go on regardless, set stop_on_collapse = false in a config file."
    )
