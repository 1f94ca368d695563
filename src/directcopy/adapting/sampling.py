"""Which images `adapt` looks at, and in what order."""

from typing import Any

import numpy as np

from directcopy.data import Collection, PixelFormat, Skipped
from directcopy.data.items import are_boxes, are_regions
from directcopy.data.labels import read_labels, require_classes
from directcopy.data.pixels import refuse_skipped
from directcopy.data.preprocess import prepare_all

_FILES_KEPT_OPEN, _TILES_AT_ONCE = 2, 4


def shuffled(images: Collection, seed: int) -> Collection:
    """Shuffle the images. Parts of many files come a few at a time, since a file may be decoded whole."""
    order = np.random.default_rng(seed).permutation(len(images))
    are_cut = (images.reading.tile and are_regions(images.items).any()) or are_boxes(images.items).any()
    if are_cut and len(images.uncut or ()) > _FILES_KEPT_OPEN:
        file = np.unique(images.groupings()[-1], return_inverse=True)[1][order]
        by_file = np.argsort(file, kind="stable")
        first = np.searchsorted(file[by_file], file[by_file])
        leader = by_file[first + (np.arange(len(order)) - first) // _TILES_AT_ONCE * _TILES_AT_ONCE]
        order = order[by_file[np.argsort(leader, kind="stable")]]
    return images.select(order)


def distinct(images: Collection, most: int, format: PixelFormat, strict: bool) -> Collection:
    """Return the first `most` of the images that can be read and differ from one another."""
    rows: dict[int, int] = {}
    for at in range(0, len(images), 64):
        some = images.select(slice(at, at + 64))
        prepared = prepare_all(some, 32, format)
        if strict:
            refuse_skipped([Skipped(some.paths[row], reason) for row, reason in prepared.reasons.items()])
        readable = np.flatnonzero(prepared.readable).tolist()
        for digest, row in zip(prepared.digests.tolist(), readable, strict=True):
            rows.setdefault(digest, at + row)
        if len(rows) >= most:
            break
    return images.select(list(rows.values())[:most])


def choosing_labels(labels: Any, data: Collection) -> Collection:
    """Return the labelled images, less those that `eval` scores: the test split, or else validation."""
    labelled = read_labels(labels, data.reading, None, data).labelled()

    def is_scored(images: Collection) -> np.ndarray:
        return images.splits == ("test" if (images.splits == "test").any() else "val")  # type: ignore[no-any-return]

    in_data = np.isin(labelled.items["key"], data.items["key"][is_scored(data)])
    labelled = labelled.select(~is_scored(labelled) & ~in_data)
    require_classes(labelled)
    return labelled
