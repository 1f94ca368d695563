"""How far the command has come: its progress goes to the page as well as to the terminal."""

import contextvars
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from directcopy.core import progress
from directcopy.page.brush import Brush
from directcopy.page.project import Project

_MOST_NOTES = 5


class Startup(progress.Listener):
    """Holds the project once it is open, and the warnings given before and since."""

    def __init__(self) -> None:
        self._outer = contextvars.copy_context()
        self._notes: list[str] = []
        self._task: dict[str, Any] | None = None
        self._failure = ""
        self._watched, self._failure_shown = False, threading.Event()
        self.heading, self.advice = "Getting ready", ""
        self.warnings: list[str] = []
        self.project: Project | None = None
        self.brush: Brush | None = None

    def note(self, text: str) -> None:
        self._outer.copy().run(progress.note, text)
        self._notes = [*self._notes, progress.legible(text)][-_MOST_NOTES:]

    def warn(self, text: str) -> None:
        if progress.legible(text) not in self.warnings:
            self._outer.copy().run(progress.warn, text)
            self.warnings = [*self.warnings, progress.legible(text)][-_MOST_NOTES:]

    @contextmanager
    def task(self, description: str, total: float) -> Iterator[progress.Task]:
        if self.project:  # a refit draws no bar in the terminal
            yield progress.Task(description, total)
            return
        began, enclosing = time.monotonic(), self._task

        def changed(task: progress.Task) -> None:
            outer.update(task.done, task.status)
            share, seconds = task.done / total if total else 0, time.monotonic() - began
            left = f", {progress.duration(seconds / share - seconds)} left" if share and seconds > 3 else ""
            self._task = {"text": f"{description}: {share:.0%}{left}", "share": share}

        with self._outer.copy().run(progress.task, description, total) as outer:
            self._task = {"text": description, "share": 0}
            yield progress.Task(description, total, changed)
        self._task = enclosing

    def fail(self, error: Exception) -> None:
        """Give a page that is open a moment to fetch the message, before the server stops."""
        self._failure = progress.legible(f"{error}\nThen run the command again.")
        if self._watched:
            self._failure_shown.wait(2)

    def to_dict(self) -> dict[str, Any]:
        self._watched = True
        if self._failure:
            self._failure_shown.set()
            return {"failure": self._failure}
        if self.project:
            return {"project": self.project.facts}
        return {"heading": self.heading, "advice": self.advice, "task": self._task, "notes": self._notes}
