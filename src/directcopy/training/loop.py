"""The training loop: step, and now and then log, check the run's health and save."""

import math
import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import asdict
from typing import Any, NoReturn

from directcopy.core import progress
from directcopy.core.errors import CollapseError, RunError
from directcopy.core.process_group import ProcessGroup
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.file import save_encoder
from directcopy.encoder.run_folder import CHECKPOINT, ENCODER, RunFolder
from directcopy.encoder.versions import refusing_damage
from directcopy.training import checkpoint, health
from directcopy.training.batches import Batches
from directcopy.training.budget import Budget
from directcopy.training.compiling import warm_up
from directcopy.training.interrupts import stop_requests
from directcopy.training.journal import Journal
from directcopy.training.step import Learner

SECONDS_BETWEEN_CHECKPOINTS = 180
_STEPS_BEFORE_ESTIMATE = 10
_FIRST_MOMENT = 1e-3  # of a budget in minutes, for its first step, whose length is not known yet

# Called on the first process after each step, with the epochs before it and after it, and the encoder.
Watcher = Callable[[float, float, Encoder], None]


class Loop:
    def __init__(
        self, learner: Learner, batches: Batches, run: RunFolder, group: ProcessGroup, degenerate: str = ""
    ) -> None:
        """Begin at step 0. `degenerate` says what is wrong with the data, if anything is."""
        self.degenerate = degenerate
        self.learner, self.batches, self.run, self.group = learner, batches, run, group
        self.settings, self.images = learner.settings, len(batches.pixels)
        self.budget = Budget(self.settings, self.images)
        self.monitor = health.Monitor(self.settings, self.images)
        # The schedules, the place in the data and the views all follow from these two.
        self.step, self.seconds = 0, 0.0
        self.rank: float | None = None
        self._warned, self._saved_at = False, 0.0

    @property
    def spent(self) -> float:
        return self.budget.spent(self.step, self.seconds)

    @property
    def epoch(self) -> float:
        return self.step * self.settings.batch_size / self.images

    def train(self, watcher: Watcher | None = None, deadline: float = math.inf) -> None:
        """Take steps until the budget is spent, or until the `deadline`, by `time.monotonic`."""
        s, first = self.settings, self.group.first
        if self.spent < 1:
            take_step = warm_up(self.learner, self.budget, self.batches[self.step])
        with (
            closing(Journal(self.run, self.step, s.tensorboard)) if first else nullcontext() as journal,
            stop_requests() as stop_requested,
            progress.task("Training", 1) as task,
        ):
            self._save("healthy" if self.step == 0 else None)
            began, estimate_at = time.monotonic() - self.seconds, self.step + _STEPS_BEFORE_ESTIMATE
            shown = ""
            while self.spent < 1:
                # Schedules are read at the middle of a step, so that neither the first nor the last is idle.
                middle, epoch_before = self.budget.spent(self.step + 0.5, self.seconds), self.epoch
                loss, z = take_step(self.batches[self.step], middle or _FIRST_MOMENT)
                self.step += 1
                now, asked_to_stop = time.monotonic(), stop_requested.is_set()
                self.seconds, stopping, late = self.group.largest(now - began, asked_to_stop, now > deadline)

                last = self.spent == 1
                logging, saving = last or self._log_is_due(), last or stopping or late or self._save_is_due()
                if logging or saving:
                    reading = health.read(loss, z, self.learner.model.correlation.F)
                if logging:
                    self._log(journal, reading, last)
                    shown = f"  loss {reading.loss:.3f}  rank {self.rank:.0f}"
                task.status = f"step {self.step:,}{shown}"
                if watcher and first:
                    watcher(epoch_before, self.epoch, self.learner.encoder)
                if saving:
                    self._save(self.monitor.state(reading, self.step))
                if stopping and not last:
                    raise KeyboardInterrupt(f"Stopped at step {self.step:,}. Add --resume to go on.")
                if late and not last:
                    progress.warn(
                        f"The machine was slower than planned, and --minutes ran out after {self.step:,} of "
                        f"{self.budget.steps:,} steps. `train --resume` finishes the run."
                    )
                    break
                if self.step == estimate_at and self.budget.steps:
                    left = self.seconds * (1 / self.spent - 1)
                    progress.note(f"At this speed it takes {progress.duration(left)} more.")
                task.update(self.spent)

    def _log_is_due(self) -> bool:
        """Return whether to log this step. Steps 1, 2, 4 and so on count too, as things change fast."""
        every = self.settings.log_every
        return self.step % every == 0 or (self.step < every and self.step.bit_count() == 1)

    def _save_is_due(self) -> bool:
        if every := self.settings.checkpoint_every:
            return self.step % every == 0
        return self.seconds - self._saved_at >= SECONDS_BETWEEN_CHECKPOINTS

    def _log(self, journal: Journal | None, reading: health.HealthSample, last: bool) -> None:
        state, self.rank = self.monitor.state(reading, self.step), reading.effective_rank
        if journal:
            where = {"step": self.step, "epoch": round(self.epoch, 4), "seconds": round(self.seconds, 3)}
            journal.write(where | {"lr": self.learner.optimiser.lr, "health": state} | asdict(reading))
        hopeless = self.monitor.observe(self.step, reading, last)
        if hopeless and (self.settings.stop_on_collapse or state == "diverged"):
            self._give_up(reading)
        if (hopeless or (state != "healthy" and self.step > health.PATIENCE)) and not self._warned:
            self._warned = True
            progress.warn(
                f"The run looks {state} at step {self.step:,}: spread {reading.spread:.3f}, effective rank "
                f"{reading.effective_rank:.1f}. "
                + (self.degenerate or "If that lasts, lower --weight-decay or --lr.")
            )

    def _give_up(self, reading: health.HealthSample) -> NoReturn:
        message = health.diagnosis(self.settings, self.step, reading, self.degenerate)
        if self.group.first:
            self.run.record(status="diverged" if math.isnan(reading.loss) else "collapsed", diagnosis=message)
            self.load_state_dict(checkpoint.back_to_healthy(self.run))
            save_encoder(self.learner.encoder, self.run.path / ENCODER)
        self.group.wait()  # torchrun kills the rest as soon as one process exits
        raise CollapseError(
            f"{message} The run folder keeps the last healthy checkpoint, from step {self.step:,}."
        )

    def _save(self, state: health.State | None) -> None:
        """Write the encoder and, given the run's `state`, a checkpoint."""
        self._saved_at = self.seconds
        # A reading is of the weights before its step, which may have been the one that broke them.
        if not all(value.isfinite().all() for value in self.learner.model.state_dict().values()):
            self._give_up(health.HealthSample(math.nan, math.nan, math.nan, {}))
        try:
            if self.group.first:
                if state:
                    checkpoint.save(self.run, self.state_dict(), state == "healthy")
                save_encoder(self.learner.encoder, self.run.path / ENCODER)
        except OSError as error:
            raise RunError(
                f"Could not save step {self.step:,} in {self.run.path}: {error.strerror or error}. "
                "The last checkpoint is whole. Mend that, then add --resume to the same command."
            ) from error
        self.group.wait()

    def state_dict(self) -> dict[str, Any]:
        position = {"step": self.step, "seconds": self.seconds, "effective_rank": self.rank}
        return position | {"monitor": self.monitor.state_dict()} | self.learner.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with refusing_damage(self.run.path / CHECKPOINT):
            self.step, self.seconds, self.rank = state["step"], state["seconds"], state["effective_rank"]
            self.monitor.load_state_dict(state["monitor"])
            self.learner.load_state_dict(state)
