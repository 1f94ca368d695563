"""The version of the run folder's format. Every release opens all earlier versions."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from directcopy.core.errors import InputError

FORMAT_VERSION = 5
# What reading a file raises when its bytes, or the values that they hold, are not as expected.
_BAD_VALUES = (AttributeError, LookupError, RuntimeError, TypeError, ValueError)
READ_ERRORS = (OSError, EOFError, SafetensorError, pickle.UnpicklingError, *_BAD_VALUES)


def require_known(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this directcopy reads up to version {FORMAT_VERSION}. "
            "Install a newer directcopy."
        )


def damaged(path: Path) -> InputError:
    return InputError(
        f"{path} is damaged, or is not directcopy's. Copy it or its run folder again, or make it anew."
    )


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """Report a failure to read `path`, or to use what it holds, as a damaged file."""
    try:
        yield
    except InputError:
        raise
    except READ_ERRORS as error:
        raise damaged(path) from error
