"""The stage `paper`: a process for each method, all on one device, for as long as the command lasts.

One run leaves a large GPU idle for much of each step, so several side by side cost less than one after
another. How much less is measured, and a method waits if with it the others would not finish.
"""

import ctypes
import signal
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gpu_lease
import torch
from gpu_lease import POLL_SECONDS, Job, Lease

from directcopy.core.process_group import ALONE
from directcopy.tasks.evaluate.studies.published import PUBLISHED
from directcopy.tasks.evaluate.studies.trial import Trial, accuracies, train_and_score

EPOCHS = 100
OVER = ("finished", "collapsed", "diverged", "dropped", "failed")
_MEASURING, _FIRST_SCORING = 15, 60  # seconds
_DOUBT = 1.05  # the last method goes on alone even if it seems to need this much of the time
_MOST_AHEAD = 0.25  # epochs, where none can finish
_GO, _WAIT, _STOP = range(3)

Rows = dict[str, dict[str, Any]]  # by method


class Roster:
    """Which methods train. The first in the order given is the last to be dropped."""

    def __init__(self, methods: list[str], one_finished: bool) -> None:
        self.methods, self.one_finished = methods, one_finished
        self.count, self.hopeless = len(methods), False

    @property
    def training(self) -> list[str]:
        return self.methods[: self.count]

    def waiting(self, epochs: Mapping[str, float]) -> list[str]:
        """Those that are dropped or, where none can finish, ahead of the slowest."""
        slowest = min(filter(None, (epochs[name] for name in self.methods)), default=0)
        ahead = [name for name in self.methods if epochs[name] > slowest + _MOST_AHEAD]
        return ahead if self.hopeless else self.methods[self.count :]

    def review(self, needed: Mapping[str, float], seconds: float) -> None:
        """`needed` is the time that each method in training would take to its end, at its present speed."""
        if self.hopeless or max(needed.values()) <= seconds * (_DOUBT if self.count == 1 else 1):
            return
        self.count -= 1
        if not self.count and not self.one_finished:  # then they can at least be compared at one epoch
            self.count, self.hopeless = len(self.methods), True


class _Gauge(ctypes.Structure):
    """What a run and the command share. It has no lock, which a killed process could keep."""

    _fields_ = (("order", ctypes.c_int), ("epoch", ctypes.c_double))  # the epoch is 0 until its first step


def _train(keep: Callable[..., None], trial: Trial, data: Path, gauge: _Gauge) -> None:
    def obey(epoch_before: float, epoch: float, encoder: object) -> None:
        nonlocal stopped
        gauge.epoch = epoch
        while gauge.order == _WAIT:
            time.sleep(POLL_SECONDS)
        if gauge.order == _STOP and not stopped:
            stopped = time.monotonic()
            signal.raise_signal(signal.SIGTERM)  # training takes that as a request to save and stop

    torch.set_num_threads(1)
    stopped = 0.0
    try:
        train_and_score(trial, data, False, ALONE, obey)
    except KeyboardInterrupt:
        stopped = stopped or time.monotonic()
        scores = accuracies(trial.run.encoder(), trial, data, paper_probe=False)
        seconds = round(time.monotonic() - stopped, 1)
        keep(status="stopped", epochs=round(gauge.epoch, 2), **scores, scoring_seconds=seconds)
        return
    # The authors' probe is slow, so the other scores are made safe before it.
    keep(**_row(trial, paper_probe=False) | {"status": "stopped"})
    train_and_score(trial, data, True, ALONE)
    keep(**_row(trial, paper_probe=True))


def _row(trial: Trial, paper_probe: bool) -> dict[str, Any]:
    row = trial.result(paper_probe) or {}
    published = PUBLISHED["paper-cifar10"][trial.setting][EPOCHS].accuracy
    beside = {"published_on_the_original_cifar10": published} if row["epochs"] >= EPOCHS else {}
    own = {name: value for name, value in row.items() if name != "setting" and "_epoch" not in name}
    # Scores of an earlier epoch must not stand for a run that has since failed.
    return {"linear": None, "knn": None} | own | beside


class SideBySide:
    """`rows` holds what earlier commands found, and `save` is called whenever it has changed.

    In a row, `epochs` is where the scores were taken, and `reached` is how far the run has been seen to get.
    """

    def __init__(self, trials: list[Trial], lease: Lease, rows: Rows, save: Callable[[], None]) -> None:
        self.trials = {trial.setting: trial for trial in trials}
        self.lease, self.rows, self.save = lease, rows, save
        self.gauges = {name: gpu_lease.processes.RawValue(_Gauge) for name in self.trials}
        self.jobs: dict[str, Job] = {}
        measured = [row["scoring_seconds"] for row in rows.values() if "scoring_seconds" in row]
        self.scoring = max(
            1.5 * max(measured, default=0), lease.scaled(_FIRST_SCORING) / (1 + bool(measured))
        )
        self.resumed, self.starting = bool(rows), 0.0

    def run(self, data: Path) -> None:
        only_scoring = self.lease.left() < 2 * self.scoring
        try:
            for name, trial in self.trials.items():
                row = self.rows.setdefault(name, {})
                if row.get("status") in ("finished", "collapsed", "diverged"):
                    continue
                row.pop("error", None)
                row["status"], self.gauges[name].order = "training", _STOP if only_scoring else _GO
                if only_scoring:
                    trial = trial._replace(request=trial.request.but({"compile": False}))
                file = trial.run.path.with_suffix(".json")
                self.jobs[name] = Job(file, _train, trial, data, self.gauges[name])
            self.save()
            dropped = [] if only_scoring else self._steer()
            for gauge in self.gauges.values():
                gauge.order = _STOP
            while self._gather() and self.lease.left() > 0:
                time.sleep(POLL_SECONDS)
            for name in dropped:
                if self.rows[name]["status"] == "stopped":
                    self.rows[name]["status"] = "dropped"
        finally:
            for name, job in self.jobs.items():
                job.end()
                self.rows[name] |= {"status": "stopped"} | job.found()
            self.save()

    def _gather(self) -> bool:
        """Take in the results of the runs that have ended. Returns whether any is left."""
        for name in [name for name, job in self.jobs.items() if not job.alive]:
            job = self.jobs.pop(name)
            self.rows[name] |= job.found()
            if status := job.process.exitcode:
                self.rows[name]["status"] = "failed"
                self.rows[name].setdefault("error", f"Its process ended with status {status}.")
            self.save()
        return bool(self.jobs)

    def _steer(self) -> list[str]:
        """Until it is time to score. Returns the methods that were given up for good."""
        lease, roster = self.lease, Roster([], False)
        marks: dict[str, float] = {}  # the epochs of the runs that are taking steps, at the time `since`
        since = reviewed = 0.0
        while self._gather() and lease.left() > self.scoring:
            now, epochs = lease.now(), {name: gauge.epoch for name, gauge in self.gauges.items()}
            goals = {name: self.trials[name].request.settings.epochs for name in self.jobs}
            if (unfinished := [name for name in self.jobs if epochs[name] < goals[name]]) != roster.methods:
                done = any(epochs[name] >= goals[name] for name in self.jobs)
                roster = Roster(
                    unfinished, done or any(r["status"] == "finished" for r in self.rows.values())
                )
            if unfinished and not roster.training:
                return unfinished
            for name in self.jobs:
                self.gauges[name].order = _WAIT if name in roster.waiting(epochs) else _GO
            if (stepping := [name for name in roster.training if epochs[name]]) != list(marks):
                marks, since, reviewed = {name: epochs[name] for name in stepping}, now, now
                if stepping and not self.starting:  # a later start finds the images and kernels cached
                    self.starting = (now - lease.began) / (1 if self.resumed else 2)
            elif marks and now - reviewed >= lease.scaled(_MEASURING):
                reviewed = now
                paces = {name: (now - since) / max(epochs[name] - marks[name], 1e-9) for name in marks}
                needed = {name: pace * (goals[name] - epochs[name]) for name, pace in paces.items()}
                seconds = lease.training_seconds(self.starting, self.scoring)
                self._tell(epochs, {} if roster.hopeless else paces, needed, seconds)
                roster.review(needed, seconds)
            time.sleep(POLL_SECONDS)
        return []

    def _tell(
        self, epochs: dict[str, float], paces: dict[str, float], needed: dict[str, float], seconds: float
    ) -> None:
        for name in needed:
            self.rows[name]["reached"] = round(epochs[name], 2)
        for name, pace in paces.items():
            self.rows[name].setdefault("seconds_an_epoch", {})[f"with {len(paces)} running"] = round(pace, 2)
        self.save()
        each = "".join(f"{name}: epoch {epochs[name]:.1f}, {needed[name]:.0f} s to go. " for name in needed)
        print(f"{each}{seconds:.0f} s are left for training.", file=sys.stderr, flush=True)
