"""Which files a result may replace: never an input, and never a table that someone may have typed in."""

import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from directcopy.core.errors import InputError
from directcopy.core.files import user_path
from directcopy.data import Collection, cache_folder

_NOT_TYPED_IN = (".json", ".npz")


def without_output(collection: Collection, out: Path, is_ours: Callable[[Path], bool]) -> Collection:
    """The collection, less an earlier `out` that lies in it. Refuses an `out` that is part of the data."""
    if not out.exists():
        return collection
    names = (out.resolve(), out.parent.resolve() / out.name)  # they differ for a link
    rows = np.logical_or.reduce([collection.items["file"] == str(name) for name in names])
    # The data may know it by another name: through a linked folder, or a manifest's `../`.
    for row in np.flatnonzero(collection.items["length"] == out.stat().st_size):
        with suppress(OSError):
            rows[row] |= out.samefile(collection.items["file"][row])
    inside = rows.any() or any(name.is_relative_to(collection.source.resolve()) for name in names)
    if rows.all() or (inside and not is_ours(out)):
        raise InputError(f"{out} is part of the data, and would be overwritten. Name another file to write.")
    return collection.select(~rows) if rows.any() else collection


def require_no_labels(out: Path) -> None:
    """Labels can stand in any column of any table, so only a table that is just as we wrote it may go."""
    is_harmless = not out.is_file() or out.suffix.lower() in _NOT_TYPED_IN or _is_placeholder(out)
    if not is_harmless and not is_unchanged_table(out):
        raise InputError(
            f"{out} exists, and is not as directcopy wrote it: perhaps it holds labels or notes that someone "
            "typed in. Name another file to write, or remove it."
        )


def _is_placeholder(file: Path) -> bool:
    """Whether it is empty or holds a single word, and so is no table."""
    return file.stat().st_size < 32 and bool(re.fullmatch(rb"\w*\s*", file.read_bytes()))


def require_no_input(out: Path | None, inputs: Any) -> None:
    """`inputs` is what the user gave as a model or as labels: a path, a list of them, or anything else."""
    for each in inputs if isinstance(inputs, list | tuple) else [inputs]:
        with suppress(OSError):
            if out and isinstance(each, str | os.PathLike) and out.samefile(user_path(each)):
                raise InputError(
                    f"{out} is read by this command, so it cannot be written too: perhaps it holds labels "
                    "that are nowhere else. Name another file to write."
                )


def remember_table(file: Path) -> None:
    """So that the same command may replace the file, for as long as nobody edits it."""
    with suppress(OSError):
        _mark(file).parent.mkdir(parents=True, exist_ok=True)
        _mark(file).touch()


def is_unchanged_table(file: Path) -> bool:
    return _mark(file).exists()


def _mark(file: Path) -> Path:
    with file.open("rb") as opened:
        return cache_folder() / "tables" / hashlib.file_digest(opened, "sha256").hexdigest()[:32]
