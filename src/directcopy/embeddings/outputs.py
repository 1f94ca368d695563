"""Keeping an output file and the data apart."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from directcopy.data import Collection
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
