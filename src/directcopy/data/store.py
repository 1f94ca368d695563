"""One entry of the pixel cache, on disk.

`pixels.u8` holds the readable images, one after another. `rows.npz` describes every item handled so
far, and is only written once their pixels are on the disk. So an entry is always a true beginning of
its collection, and a build that was killed continues from there.
"""

import json
import os
import time
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from directcopy.core.files import PARTIAL, replacing

ROW = np.dtype([("key", "u8"), ("readable", "?"), ("aspect", "f4"), ("digest", "u8")])
SECONDS_BETWEEN_SAVES = 10


class Block(NamedTuple):
    """Consecutive items: a row for each, pixels for the readable ones, and reasons by key for the rest."""

    rows: np.ndarray
    images: np.ndarray
    reasons: dict[int, str]


def nothing(shape: tuple[int, int, int]) -> Block:
    return Block(np.empty(0, ROW), np.empty((0, *shape), np.uint8), {})


def read(folder: Path, shape: tuple[int, int, int]) -> Block:
    """Return what an entry holds, with its images mapped. An absent or damaged entry holds nothing."""
    try:
        with (folder / "rows.npz").open("rb") as file, np.load(file) as stored:
            rows, reasons = stored["rows"], dict(json.loads(stored["reasons"].tobytes()))
        count = int(rows["readable"].sum())
        if not count:
            return Block(rows, np.empty((0, *shape), np.uint8), reasons)
        return Block(rows, np.memmap(_pixels_file(folder), np.uint8, "r", shape=(count, *shape)), reasons)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return nothing(shape)


def extend(folder: Path, held: Block, blocks: Iterable[Block]) -> None:
    """Append to what `read` gave. Whatever interrupts it, the work done is kept."""
    for litter in folder.glob(f"{PARTIAL}*"):
        litter.unlink()
    path = _pixels_file(folder)
    if not len(held.rows):  # a new file, in case another process has the old one mapped
        (folder / "rows.npz").unlink(missing_ok=True)
        try:
            path.unlink(missing_ok=True)
        except PermissionError:  # Windows keeps a file that is mapped
            path = path.with_stem(f"{path.stem}+")
    rows, reasons = [held.rows], dict(held.reasons)
    path.touch()
    with path.open("rb+") as file:
        file.seek(held.images.size)  # over what a killed build left: Windows cannot cut a mapped file short

        def save() -> None:
            file.flush()
            os.fsync(file.fileno())
            text = json.dumps(list(reasons.items())).encode()
            with replacing(folder / "rows.npz") as partial:
                np.savez(partial, rows=np.concatenate(rows), reasons=np.frombuffer(text, np.uint8))

        saved = time.monotonic()
        try:
            for block in blocks:
                file.write(block.images.tobytes())
                reasons.update(block.reasons)
                rows.append(block.rows)
                if time.monotonic() - saved >= SECONDS_BETWEEN_SAVES:
                    save()
                    saved = time.monotonic()
        finally:
            save()


def _pixels_file(folder: Path) -> Path:
    """Return the newest file of pixels. Each that could not be removed gives the next a longer name."""
    return max(folder.glob("pixels*.u8"), key=lambda path: len(path.name), default=folder / "pixels.u8")
