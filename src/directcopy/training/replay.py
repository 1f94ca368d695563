"""The whole step as one CUDA graph.

A step is a thousand small kernels, and a fast GPU finishes each sooner than Python can launch the next.
"""

import warnings

import torch
from torch import Tensor

from directcopy.core import progress
from directcopy.core.config.schema import Settings
from directcopy.core.process_group import world_size
from directcopy.training.batches import Chunk
from directcopy.training.step import Learner

_STEPS_BEFORE = 2  # they make what is made only once: the optimiser's state, and the first F


def can_replay(learner: Learner) -> bool:
    """Return whether all steps launch the same kernels, and none waits for the host or another process."""
    alone = learner.device.type == "cuda" and world_size() == 1
    return alone and not learner.optimiser.scaler.is_enabled() and is_uniform(learner.settings)


def is_uniform(s: Settings) -> bool:
    needs_eigh = s.method == "directpred" or s.alpha not in (None, 1)
    fixed_rate = s.schedule == "constant" and not (s.warmup or s.frozen)
    rate_on_device = s.optimizer not in ("sgd", "lars")
    return s.freq == 1 and s.tau_final is None and not needs_eigh and (fixed_rate or rate_on_device)


class Replay:
    """Stands in for `Learner.step`. What it returns is overwritten by its next call."""

    def __init__(self, learner: Learner) -> None:
        self.learner, self.taken, self.failed = learner, 0, False
        self.graph: torch.cuda.CUDAGraph | None = None
        self._stream = torch.cuda.Stream(learner.device)
        self._inputs: list[Chunk] = []
        self._outputs: tuple[Tensor, Tensor]

    def __call__(self, batch: list[Chunk], spent: float) -> tuple[Tensor, Tensor]:
        learner = self.learner
        if self.failed or spent < learner.settings.frozen:
            return learner.step(batch, spent)
        self._inputs = self._inputs or [Chunk(c.images.clone(), c.draws.clone(), c.share) for c in batch]
        for fixed, chunk in zip(self._inputs, batch, strict=True):
            fixed.images.copy_(chunk.images)
            fixed.draws.copy_(chunk.draws)
        self.taken += 1
        if self.taken <= _STEPS_BEFORE:
            return self._on_own_stream(spent)
        if not (self.graph or self._record(spent)):
            return learner.step(batch, spent)
        learner.optimiser.set_rates(spent)
        self.graph.replay()  # type: ignore[union-attr]
        return self._outputs

    def _on_own_stream(self, spent: float) -> tuple[Tensor, Tensor]:
        torch.cuda.synchronize()
        with (
            self.learner.optimiser.rates_on_device(spent),
            torch.cuda.stream(self._stream),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", ".*capturable=True")  # AdamW asks why it is not captured yet
            self._stream.wait_stream(torch.cuda.default_stream())
            outputs = self.learner.step(self._inputs, spent)
        torch.cuda.synchronize()
        return outputs

    def _record(self, spent: float) -> bool:
        """Record a step, and return whether that worked. Nothing is computed, so no weight changes."""
        graph, before = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        try:
            with (
                self.learner.optimiser.rates_on_device(spent),
                torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"),
            ):
                self._outputs = self.learner.step(self._inputs, spent)
            self.graph = graph
        except RuntimeError as error:  # a backbone that waits for the host, say
            torch.cuda.set_stream(before)
            self.learner.model.zero_grad()
            progress.note(f"Going on without a CUDA graph ({str(error).splitlines()[0]}).")
            self.failed = True
        return not self.failed
