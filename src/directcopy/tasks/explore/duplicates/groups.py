"""Groups of copies, and the one of each group to keep."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from directcopy.core import progress
from directcopy.core.outputs import file_identity
from directcopy.data import Collection, PixelFormat, decoding, scaling
from directcopy.data.items import InMemory, Item, Unreadable, hash64, item_at
from directcopy.data.preprocess import prepare_all
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.tasks.explore.duplicates import differences
from directcopy.tasks.explore.duplicates.search import LOOK_SIDE, NEIGHBOURS, find_lookalikes, sort_out
from directcopy.vectors.arrays import blocks
from directcopy.vectors.neighbours import nearest_others

_SERIES = 8  # images
_SAME_TONES = 8  # grey levels


def copy_groups(embedded: Embeddings, format: PixelFormat, crops: bool = True) -> list[dict[int, bool]]:
    """Return the groups of copies, the largest first.

    Each group maps its rows, the one to keep first, to whether they are crops.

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
    """Return a hash of each image: of its pixels or, if it looks blank to the encoder, of its bytes."""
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
    """Rank the rows, the best to keep first. Of several paths to one stored image, only the best stays."""
    items = {row: item_at(embedded.collection.items, row) for row in rows}

    def rank(row: int) -> tuple[bool, int, bool, int, bool]:
        file, pixels = items[row].file, int(embedded.sizes[row].prod())
        roundabout = os.path.realpath(file) != file
        return row in wholes, -pixels, Path(file).is_symlink(), -items[row].length, roundabout

    first: dict[object, int] = {}
    for row in sorted(rows, key=rank):
        item = items[row]
        place = (
            file_identity(item.file) or item.file,
            item.offset,
            item.region and item.region._replace(file_key=0),
        )
        first.setdefault(row if isinstance(item.raw, InMemory) else place, row)
    return list(first.values())


def _true_copies(
    ranked: list[int], embedded: Embeddings, wholes: dict[int, list[int]]
) -> list[dict[int, bool]]:
    """Divide lookalikes into groups of true copies, by their bytes or else in full detail.

    Equal digests are not enough, because the encoder saw the images at a small size.
    """
    if len(ranked) < 2:
        return []
    items, by_content = embedded.collection.items, dict[int, list[int]]()
    for row in ranked:
        by_content.setdefault(_content(item_at(items, row)), []).append(row)
    if len(by_content) == 1:
        return [dict.fromkeys(ranked, False)]
    equals = {rows[0]: rows for rows in by_content.values()}
    groups = sort_out(list(equals), wholes, lambda row: _in_full(item_at(items, row)))
    groups = [part for group in groups for part in _without_series(group, embedded)]
    return [{row: cropped for first, cropped in group.items() for row in equals[first]} for group in groups]


def _without_series(group: dict[int, bool], embedded: Embeddings) -> list[dict[int, bool]]:
    """Split a group of different files into single ones if it looks like a series from a fixed camera.

    Compression can hide all that tells flawless parts apart. But copies of a picture seldom come in many
    versions that all have its size, its way up and its brightness.
    """
    rows = np.array(list(group))
    sketches = embedded.sketches[rows].astype(float)
    is_alike = np.abs(sketches - sketches[0]).mean((1, 2, 3)) < _SAME_TONES
    is_alike &= (embedded.sizes[rows] == embedded.sizes[rows[0]]).all(1)
    if is_alike.sum() < _SERIES:
        return [group]
    progress.note(
        f"{len(rows):,} images such as {embedded.paths[rows[0]]} look the same, as flawless parts from one "
        "line do. Among them, only equal files count as copies."
    )
    return [{row: False} for row in group]


def _looks(collection: Collection, format: PixelFormat, rows: np.ndarray) -> np.ndarray:
    prepared = prepare_all(collection.select(rows), LOOK_SIDE, replace(format, resize="squash"))
    grey = np.zeros((len(rows), LOOK_SIDE, LOOK_SIDE), np.float32)
    grey[prepared.readable] = prepared.images.mean(3, np.float32)
    return grey


def _in_full(item: Item) -> np.ndarray | None:
    """Decode an image in its own bands and range, which may show more than the encoder's. None if gone."""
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
