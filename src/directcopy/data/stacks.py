"""Finding the files that hold several planes, and the images that are spread over several files."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from directcopy.core import progress
from directcopy.data.buckets import is_url
from directcopy.data.collection import Collection
from directcopy.data.decoding import regions
from directcopy.data.decoding.files import VIDEO_SUFFIXES
from directcopy.data.items import WHOLE_FILE, are_regions, file_item, hash64, item_at
from directcopy.data.workers import for_each, remembered

_ONE_PLANE = (".jpg", ".jpeg", ".bmp", ".npy", ".npz", *VIDEO_SUFFIXES)
_OFTEN_STACKS = (".tif", ".tiff", ".dcm")
_FEW = 64


def find_stacks(files: Collection, warn_of_planes: bool) -> Collection:
    """Keep one row for each image that is spread over files, and warn of planes that will go unread."""
    rows, is_sample = _rows_to_open(files)
    is_cached = is_url(files.source) or len(rows) > _FEW
    look: Any = partial(remembered, source=files.source) if is_cached else for_each
    answers = zip(
        rows.tolist(), look("Looking for stacks", regions.count_planes, files.items[rows]), strict=True
    )
    known = {row: answer for row, answer in answers if isinstance(answer, list | tuple)}
    spread = {row: names for row, (_, names) in known.items() if names}
    joined, further = _joined(files, spread) if spread else (files, set())
    stacks = {
        files.paths[row]: count for row, (count, _) in known.items() if count > 1 and row not in further
    }
    if stacks and warn_of_planes:
        path, count = next(iter(stacks.items()))
        progress.warn(
            f"{'At least ' * is_sample}{progress.counted(sum(stacks.values()) - len(stacks), 'plane')} of "
            f"{progress.counted(len(stacks), 'file')} went unread: {path} has {count:,}, and only the first "
            "counts. Give --planes each, max or bands to use them, or --planes first if that is meant."
        )
    return joined


def _rows_to_open(files: Collection) -> tuple[np.ndarray, bool]:
    """Return the rows that may be stacks, and whether some were passed over.

    An image within a container would have to be read whole, and one in a bucket costs a request. So of
    those, unless their suffix makes a stack likely, only the largest and a spread of the rest are opened.
    """
    names, items = [path.lower() for path in files.paths], files.items
    possible = np.array([not name.endswith(_ONE_PLANE) for name in names], bool) & ~are_regions(items)
    possible &= np.array([raw is None for raw in items["raw"]], bool)
    costly = possible & ((items["offset"] != WHOLE_FILE) | is_url(files.source))
    rows = np.array([row for row in np.flatnonzero(costly) if not names[row].endswith(_OFTEN_STACKS)], int)
    if len(rows) > _FEW:
        largest = rows[np.argsort(-items["length"][rows], kind="stable")]
        possible[rows] = False
        possible[largest[: _FEW // 2]] = possible[largest[:: 1 + 2 * len(rows) // _FEW]] = True
    return np.flatnonzero(possible), len(rows) > _FEW


def _joined(files: Collection, spread: dict[int, list[str]]) -> tuple[Collection, set[int]]:
    """Return the collection less the further files of each spread image, and the rows of those files."""
    items, firsts = files.items.copy(), dict[Path, int]()
    places = {row: Path(items["file"][row]) for row in spread}
    for row, names in spread.items():
        if places[row].name == names[0] and item_at(items, row).is_on_disk:
            members = [file_item(places[row].with_name(name)) for name in names]
            if all(member.length for member in members):  # the key changes when any of the files does
                items["key"][row] = hash64(str([member.key for member in members]).encode())
                firsts[places[row]] = row
    first_of = {row: firsts.get(places[row].with_name(names[0])) for row, names in spread.items()}
    further = {
        row
        for row, first in first_of.items()
        if first not in (None, row) and files.labels[row] in (-1, files.labels[first])
    }
    if alone := [row for row, first in first_of.items() if first != row and row not in further]:
        progress.warn(
            f"{files.paths[alone[0]]} is one of several files of an OME image, but is read alone. For the "
            f"whole image, put all its files in one folder on a disk, and name {spread[alone[0]][0]} or "
            "that folder."
        )
    keys = np.concatenate([files.source_keys, items["key"][list(firsts.values())]])
    kept = replace(files, items=items, source_keys=keys).select(
        np.setdiff1d(range(len(files)), list(further))
    )
    joined = (f"{progress.counted(len(further), 'file')} joined to another as one OME image",)
    return replace(kept, left_out=kept.left_out + joined * bool(further)), further
