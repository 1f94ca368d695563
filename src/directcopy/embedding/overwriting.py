"""Which files a result may replace: never the data, and never labels that someone has filled in."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from directcopy.data import Collection, cache_folder
from directcopy.data.sources.manifest import has_labels
from directcopy.errors import InputError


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
    if out.exists() and not is_unchanged_table(out) and has_labels(out):
        raise InputError(
            f"{out} holds labels, which someone may have filled in or corrected. Name another file to write, "
            "or remove it."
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
