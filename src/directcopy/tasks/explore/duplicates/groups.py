"""Groups of copies, and the one of each group to keep."""

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from directcopy.core import progress
from directcopy.data import Collection, PixelFormat, decoding, scaling
from directcopy.data.items import InMemory, Item, Unreadable, hash64, item_at
from directcopy.data.preprocess import prepare_all
from directcopy.data.tables.frames import Columns, frame
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.tasks.explore.duplicates import differences
from directcopy.tasks.explore.duplicates.search import LOOK_SIDE, NEIGHBOURS, find_lookalikes, sort_out
from directcopy.vectors.arrays import blocks
from directcopy.vectors.neighbours import nearest_others

if TYPE_CHECKING:
    import pandas

_MANY_VERSIONS = 8


class Copy(NamedTuple):
    path: str
    keep: bool
    width: int
    height: int
    bytes: int
    cropped: bool  # whether it shows only part of the one to keep


@dataclass(frozen=True)
class Duplicates:
    """The copies that `duplicates` found.

    Attributes:
        groups: A list for each group of copies, the largest first. Each copy has `path`, `keep`, `width`,
            `height`, `bytes` and `cropped`, and the one to keep comes first.
        images: How many images were searched.

    Example:
        >>> table = directcopy.duplicates("run", "photos/").to_frame()
        >>> spare = table.loc[~table["keep"], "path"]
    """

    groups: list[list[Copy]]
    images: int

    def columns(self) -> Columns:
        listed = [each for group in self.groups for each in group]
        numbers = np.array([number for number, group in enumerate(self.groups) for _ in group], int)
        facts = {
            name: np.array([getattr(each, name) for each in listed], kind)
            for name, kind in Copy.__annotations__.items()
            if name != "path"
        }
        return {"path": [each.path for each in listed], "group": numbers, **facts}

    def to_frame(self) -> "pandas.DataFrame":
        """Return the table that `duplicates` writes, as a pandas DataFrame."""
        return frame(self.columns())


def find_duplicates(embedded: Embeddings, format: PixelFormat) -> Duplicates:
    def copy(row: int, keep: bool, cropped: bool) -> Copy:
        width, height = embedded.sizes[row].tolist()
        length = int(embedded.collection.items["length"][row])
        return Copy(embedded.paths[row], keep, width, height, length, cropped)

    groups = copy_groups(embedded, format)
    if large := sum(len(set(embedded.digests[list(group)].tolist())) >= _MANY_VERSIONS for group in groups):
        progress.warn(
            f"A picture has {_MANY_VERSIONS} or more versions in {progress.counted(large, 'group')}. If "
            "these are flawless parts that are made to look alike, they may be different parts."
        )
    return Duplicates(
        [[copy(row, not at, group[row]) for at, row in enumerate(group)] for group in groups], len(embedded)
    )


def copy_groups(embedded: Embeddings, format: PixelFormat, crops: bool = True) -> list[dict[int, bool]]:
    """Each group maps its rows, the one to keep first, to whether they are crops. The largest comes first.

    Without `crops`, the slow search for crops and mirror images is left out.
    """
    with progress.task("Comparing images", 1):
        similar = nearest_others(embedded.stored, NEIGHBOURS) if crops else None
        look = partial(_looks, embedded.collection, format)
        alike = find_lookalikes(embedded.sketches, _identities(embedded), similar, look)
    groups: list[dict[int, bool]] = []
    repeated = 0
    with progress.task("Comparing details", sum(map(len, alike.groups))) as task:
        for rows in alike.groups:
            once = _ranked_once(rows, embedded, alike.wholes)
            repeated += len(rows) - len(once)
            groups += _true_copies(once, embedded, alike.wholes)
            task.advance(len(rows))
    if repeated:
        progress.note(
            f"Left out {progress.counted(repeated, 'path')} to a file that is listed already, as by a link. "
            "A file is no copy of itself."
        )
    return sorted((group for group in groups if len(group) > 1), key=len, reverse=True)


def _identities(embedded: Embeddings) -> np.ndarray:
    """Different images all look blank to an encoder, if they lie outside its range. Their bytes decide."""
    identities = embedded.digests.copy()
    for rows, sketches in blocks(embedded.sketches):
        for row in rows.start + np.flatnonzero(np.ptp(sketches.numpy(), axis=(2, 3)).max(1) == 0):
            identities[row] = _content(item_at(embedded.collection.items, row))
    return identities


def _content(item: Item) -> int:
    try:
        return hash64(decoding.content_hash(item))
    except (OSError, Unreadable):  # removed since it was embedded
        return item.key


def _ranked_once(rows: list[int], embedded: Embeddings, wholes: dict[int, list[int]]) -> list[int]:
    """The best to keep first. Of the paths that lead to one image in one file, only the best is left."""
    items = {row: item_at(embedded.collection.items, row) for row in rows}

    def rank(row: int) -> tuple[bool, int, bool, int, bool]:
        file, pixels = items[row].file, int(embedded.sizes[row].prod())
        roundabout = os.path.realpath(file) != file
        return row in wholes, -pixels, Path(file).is_symlink(), -items[row].length, roundabout

    first: dict[object, int] = {}
    for row in sorted(rows, key=rank):
        first.setdefault(row if isinstance(items[row].raw, InMemory) else _place(items[row]), row)
    return list(first.values())


def _place(item: Item) -> tuple[object, ...]:
    """Where an image is stored, however its file is spelt or linked."""
    try:
        stat = Path(item.file).stat()
    except OSError:
        stat = None
    # Some network drives give every file the number 0.
    file = (stat.st_dev, stat.st_ino) if stat and stat.st_ino else os.path.realpath(item.file)
    return file, item.offset, item.piece and item.piece._replace(file_key=0)


def _true_copies(
    ranked: list[int], embedded: Embeddings, wholes: dict[int, list[int]]
) -> list[dict[int, bool]]:
    """Equal bytes need no comparing. Equal digests do, because the encoder saw the images at a small size."""
    if len(ranked) < 2:
        return []
    items, by_content = embedded.collection.items, dict[int, list[int]]()
    for row in ranked:
        by_content.setdefault(_content(item_at(items, row)), []).append(row)
    if len(by_content) == 1:
        return [dict.fromkeys(ranked, False)]
    equals = {rows[0]: rows for rows in by_content.values()}
    groups = sort_out(list(equals), wholes, lambda row: _in_full(item_at(items, row)))
    return [{row: cropped for first, cropped in group.items() for row in equals[first]} for group in groups]


def _looks(collection: Collection, format: PixelFormat, rows: np.ndarray) -> np.ndarray:
    prepared = prepare_all(collection.select(rows), LOOK_SIDE, replace(format, resize="squash"))
    grey = np.zeros((len(rows), LOOK_SIDE, LOOK_SIDE), np.float32)
    grey[prepared.readable] = prepared.images.mean(3, np.float32)
    return grey


def _in_full(item: Item) -> np.ndarray | None:
    """In its own bands and range, since the encoder's may hide a difference. None if it is gone."""
    try:
        pixels = decoding.decode(item, differences.SIDE).pixels
    except Unreadable:
        return None
    if pixels.shape[2] == 3 and (pixels == pixels[..., :1]).all():
        pixels = pixels[..., :1]
    if pixels.dtype != np.uint8:
        low, high = scaling.extent(pixels)
        pixels = np.nan_to_num((scaling.unit(pixels) - low) * (255 / (high - low or 1)))
    return differences.within(pixels, differences.SIDE).astype(np.float32)
