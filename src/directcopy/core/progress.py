"""Notes, warnings and progress, which go to the current listener. By default that is Python's `logging`."""

import logging
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

_log = logging.getLogger("directcopy")


class Task:
    """One piece of long work: `done` out of `total`, in any unit."""

    def __init__(self, description: str, total: float, changed: Callable[["Task"], None] | None = None):
        self.description, self.total = description, total
        self.done, self.status = 0.0, ""
        self._changed = changed

    def advance(self, amount: float = 1) -> None:
        self.update(self.done + amount)

    def update(self, done: float, status: str | None = None) -> None:
        self.done = done
        if status is not None:
            self.status = status
        if self._changed:
            self._changed(self)


class Listener:
    """Logs notes and warnings, and ignores tasks. The terminal overrides all three."""

    def note(self, text: str) -> None:
        _log.info("%s", text)

    def warn(self, text: str) -> None:
        _log.warning("%s", text)

    def task(self, description: str, total: float) -> AbstractContextManager[Task]:
        return nullcontext(Task(description, total))


class Silence(Listener):
    """Drops notes and warnings, as all processes of a run but the first do."""

    def note(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        pass


_DEFAULT = Listener()
_listener: ContextVar[Listener] = ContextVar("listener", default=_DEFAULT)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def overhearing() -> Iterator[list[str]]:
    """Yield a list that gathers the warnings, which are given as usual."""
    heard: list[str] = []
    outer, inner = _listener.get(), Listener()

    def warn(text: str) -> None:
        heard.append(text)
        outer.warn(text)

    vars(inner).update(note=outer.note, warn=warn, task=outer.task)
    with listening(inner):
        yield heard


def only_tasks(titles: Mapping[str, str] = {}) -> AbstractContextManager[None]:
    """Drop notes and warnings for a while, but go on showing progress, some of it under other `titles`."""
    quiet, shown = Silence(), _listener.get().task
    quiet.task = lambda description, total: shown(titles.get(description, description), total)  # type: ignore[method-assign]
    return listening(quiet)


def note(text: str) -> None:
    _listener.get().note(text)


def warn(text: str) -> None:
    _listener.get().warn(text)


def task(description: str, total: float) -> AbstractContextManager[Task]:
    return _listener.get().task(description, total)


def duration(seconds: float) -> str:
    """Return a length of time as people say it, such as "4.5 min"."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{round(seconds / 60, 1 if seconds < 600 else 0):g} min"
    if seconds < 48 * 3600:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 86400:.1f} days"


def legible(text: str, keep: str = "\n") -> str:
    """Spell out what a terminal or a browser would drop or obey, such as escape codes in a file's name."""

    def spelt(character: str) -> str:
        if "\udc80" <= character <= "\udcff":  # a byte that is not Unicode
            return f"\\x{ord(character) - 0xDC00:02x}"
        steers = "\u202a" <= character <= "\u202e" or "\u2066" <= character <= "\u2069"
        control = unicodedata.category(character) == "Cc" and character not in keep
        return ascii(character)[1:-1] if steers or control else character

    return text if text.isprintable() else "".join(map(spelt, text))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
