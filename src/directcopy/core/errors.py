"""The failures that users are told about in one message, with no traceback."""

import sys
from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from directcopy.core.shell import quote


class InputError(ValueError):
    """The input or the settings are wrong. The message names the cause and the fix.

    A command prints the message and exits with status 2.

    Example:
        >>> try:
        ...     directcopy.check("no-such-folder/")
        ... except directcopy.InputError as error:
        ...     print("no-such-folder" in str(error))
        True
    """


class CollapseError(RuntimeError):
    """Training collapsed, so that all images get nearly the same vector, or it diverged.

    The message says what to change. A command prints it and exits with status 3.

    Example:
        >>> try:
        ...     encoder = directcopy.train("photos/", minutes=5, lr=1e30)
        ... except directcopy.CollapseError:
        ...     print("That learning rate is too high.")
        That learning rate is too high.
    """


class RunError(RuntimeError):
    """The machine failed, as with a full disk or a lost process. A command exits with status 1."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence, after a space, that offers the nearest known word, or "" if none is near."""
    nearest = get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        # An environment that uv made has no pip, and the pip on the user's path would install elsewhere.
        pip = "pip install" if find_spec("pip") else f"uv pip install --python {quote(sys.executable)}"
        raise InputError(
            f"{purpose} needs the package {module}, which is not installed. "
            f'In your checkout of directcopy, run: {pip} ".[{extra}]"'
        ) from error
