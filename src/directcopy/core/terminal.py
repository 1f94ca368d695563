"""Progress on standard error: a live bar with the time left, or plain lines when piped."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from directcopy.core.launch import is_first_process
from directcopy.core.progress import Listener, Silence, Task, duration, legible, listening

SECONDS_BETWEEN_LINES = 15


class Terminal(Listener):
    def __init__(self) -> None:
        # File names are text, never markup.
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def note(self, text: str) -> None:
        self._console.print(legible(text))

    def warn(self, text: str) -> None:
        self._console.print(f"warning: {legible(text)}", style="yellow")

    def task(self, description: str, total: float) -> AbstractContextManager[Task]:
        live = self._console.is_terminal or self._console.is_jupyter
        return (self._bar if live else self._lines)(description, total)

    @contextmanager
    def _bar(self, description: str, total: float) -> Iterator[Task]:
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            TextColumn("left  {task.fields[status]}", markup=False),
        )
        with Progress(
            *columns, console=self._console, transient=True, refresh_per_second=2, redirect_stdout=False
        ) as bar:
            row = bar.add_task(legible(description), total=total, status="")
            yield Task(description, total, lambda t: bar.update(row, completed=t.done, status=t.status))

    @contextmanager
    def _lines(self, description: str, total: float) -> Iterator[Task]:
        first: tuple[float, float] | None = None  # a resumed task does not start from zero
        printed = time.monotonic()

        def changed(task: Task) -> None:
            nonlocal first, printed
            now = time.monotonic()
            first = first or (now, task.done)
            if now - printed >= SECONDS_BETWEEN_LINES and first[1] < task.done < total:
                printed = now
                left = (now - first[0]) / (task.done - first[1]) * (total - task.done)
                self.note(
                    f"{description}: {task.done / total:.0%}, {duration(left)} left  {task.status}".strip()
                )

        yield Task(description, total, changed)


def speaking(quiet: bool) -> AbstractContextManager[None]:
    """Show progress on standard error. If `quiet`, notes and warnings go to the logger `directcopy`."""
    return nullcontext() if quiet else listening(Terminal() if is_first_process() else Silence())
