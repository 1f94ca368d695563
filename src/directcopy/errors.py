"""The failures that users are told about in one message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """The input or the settings are wrong. The message names the cause and the fix. Exit status 2."""


class CollapseError(RuntimeError):
    """Training collapsed or diverged. The message says what to change. Exit status 3."""


class RunError(RuntimeError):
    """The machine failed us: a full disk, a lost process. Exit status 1."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest known word. Empty if none is near."""
    nearest = get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the package {module}, which is not installed. "
            f'In your checkout of directcopy, run: pip install ".[{extra}]"'
        ) from error
