"""The time that a borrowed machine has left, and jobs that are over before a command's time is."""

import json
import math
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from directcopy.core.files import write_text

COMMAND_SECONDS = 540
POLL_SECONDS = 0.1
_BETWEEN_COMMANDS = 20
processes = multiprocessing.get_context("spawn")  # CUDA does not survive a fork


@dataclass(frozen=True)
class Lease:
    """Times are those of `now`, which goes on counting between commands."""

    began: float  # this command
    length: float  # of a command
    lost: float  # when the machine may go

    now = staticmethod(time.time)

    @property
    def ends(self) -> float:
        """When this command must be over."""
        return min(self.began + self.length, self.lost)

    def left(self) -> float:
        return self.ends - self.now()

    def scaled(self, seconds: float) -> float:
        """Shorter commands, as in a rehearsal, shorten every allowance with them."""
        return seconds * min(1, self.length / COMMAND_SECONDS)

    def training_seconds(self, starting: float, scoring: float) -> float:
        """In this command and all later ones, each of which must first start and at last score."""
        if math.isinf(self.lost):
            return math.inf
        seconds, at = max(0, self.left() - scoring), self.ends
        while (at := at + self.scaled(_BETWEEN_COMMANDS)) < self.lost:
            seconds += max(0, min(self.length, self.lost - at) - starting - scoring)
            at += self.length
        return seconds


class Job:
    """`work(keep, *arguments)` in a process of its own, which ends with the command even after `kill -9`.

    It calls `keep` with each result as soon as it has it, so what it has found outlives it.
    """

    def __init__(self, file: Path, work: Callable[..., None], *arguments: Any) -> None:
        self.file = file
        file.unlink(missing_ok=True)
        self.process = processes.Process(target=_run, args=(file, work, arguments))
        self.process.start()

    @property
    def alive(self) -> bool:
        return self.process.is_alive()

    def found(self) -> dict[str, Any]:
        return json.loads(self.file.read_text()) if self.file.exists() else {}

    def end(self) -> None:
        if self.alive:
            _kill(self.process.pid)
        self.process.join()


def _run(file: Path, work: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    found: dict[str, Any] = {}

    def keep(**results: Any) -> None:
        found.update(results)
        write_text(file, json.dumps(found))

    def end_with_the_command() -> None:
        multiprocessing.parent_process().join()
        _kill(os.getpid())

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the command
    threading.Thread(target=end_with_the_command, daemon=True).start()
    try:
        work(keep, *arguments)
    except Exception as error:
        keep(error=f"{type(error).__name__}: {error}"[:500])
        raise


def _kill(pid: int) -> None:
    """A process, and its decoders, compilers or tests."""
    with suppress(psutil.NoSuchProcess):
        for each in [*psutil.Process(pid).children(recursive=True), psutil.Process(pid)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
