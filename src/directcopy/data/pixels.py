"""A collection as one uint8 array, decoded once and then mapped from the cache.

Changes are noticed by path, size and times, and only new and changed files are decoded. A .npy file is read
through at every start, since an edit through a memory map changes no time. A change that moves the range of
16-bit or float images has all of them decoded again. A build that was killed goes on where it last saved, at
most about ten seconds back. Of several processes that start at once, one builds and the others wait.
"""

import json
import math
import os
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.sizes import Size, grid, shown
from directcopy.data import cache, decoding, store
from directcopy.data.collection import Collection
from directcopy.data.decoding.files import decoder_version
from directcopy.data.items import Unreadable, batches, hash64, iter_items, listing_key, may_pass
from directcopy.data.pixel_format import PixelFormat
from directcopy.data.preprocess import prepare_batch
from directcopy.data.workers import in_parallel

_BLOCK_BYTES = 16_000_000
_KEPT_SELECTIONS = 6  # per source, size and format

Shape = tuple[int, int, int]
_Donor = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # sorted keys, their order, rows and images


class Skipped(NamedTuple):
    path: str
    reason: str


@dataclass(frozen=True, eq=False, repr=False)
class Pixels:
    """The readable images of a collection, in its order. All but `classes` and `skipped` are row-aligned."""

    images: np.ndarray  # uint8 (N, height, width, C), mapped read-only
    paths: Sequence[str]
    labels: np.ndarray
    splits: np.ndarray
    classes: tuple[str, ...]
    aspects: np.ndarray  # float32: the width over the height of what each row shows, in truth
    digests: np.ndarray  # uint64: a hash of each row of `images`
    skipped: list[Skipped] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.paths)


def load_pixels(collection: Collection, size: Size, format: PixelFormat, *, strict: bool = False) -> Pixels:
    """Return every readable image at `size`. Only what the cache does not hold yet is decoded."""
    shape = (*grid(size), format.channels)
    refuse_skipped(collection.damaged if strict else ())
    variant = hash64(json.dumps([decoder_version(), size, format.to_dict()]).encode())
    family = f"{variant:016x}-{hash64(os.fsencode(collection.source)):016x}"
    with cache.holding("pixels", f"{family}-{listing_key(collection.items)}", collection.source) as folder:
        held = store.read(folder, shape)
        if _opens_again(collection, held):
            held = store.nothing(shape)
        if strict:
            refuse_skipped(_skipped(collection, held, 0))
        if len(held.rows) < len(collection):
            cache.require_space(
                (len(collection) - len(held.rows)) * math.prod(shape),
                f"Caching {len(collection):,} images at {shown(size)}",
            )
            donors = [other for other in folder.parent.glob(f"{variant:016x}-*") if other != folder]
            with closing(_blocks(collection, len(held.rows), shape, format, donors, strict)) as blocks:
                store.extend(folder, held, blocks)
            held = store.read(folder, shape)
            _prune([other for other in donors if other.name.startswith(family)], collection, shape)

    readable = held.rows["readable"]
    if not readable.any():
        raise nothing_readable(collection)
    skipped = _skipped(collection, held, 0)
    warn_of_skipped(skipped, len(collection))
    return Pixels(
        images=held.images,
        paths=list(compress(collection.paths, readable.tolist())),
        labels=collection.labels[readable],
        splits=collection.splits[readable],
        classes=collection.classes,
        aspects=held.rows["aspect"][readable],
        digests=held.rows["digest"][readable],
        skipped=skipped,
    )


def warn_of_skipped(skipped: Sequence[Skipped], total: int) -> None:
    if skipped:
        progress.warn(
            f"Skipped {len(skipped):,} of {total:,} files. {skipped[0].path} {skipped[0].reason}."
            + (" `directcopy check` lists them all." if len(skipped) > 1 else "")
        )


def refuse_skipped(skipped: Sequence[tuple[str, str]]) -> None:
    for path, reason in skipped:
        raise InputError(f"{path} {reason}. Repair or remove it, or leave out --strict to skip such files.")


def nothing_readable(collection: Collection) -> InputError:
    example = ""
    for path, item in zip(collection.paths, iter_items(collection.items[:1]), strict=False):
        try:
            decoding.decode(item)
        except Unreadable as error:
            example = f": {path} {error}"
    return InputError(
        f"There is no readable image in {collection.source}{example}. "
        "Name data that holds images, such as JPEG, PNG or TIFF files."
    )


def _opens_again(collection: Collection, held: store.Block) -> bool:
    """Whether a file that was skipped for a passing fault, such as a lost network drive, is back."""
    keys = [key for key, reason in held.reasons.items() if may_pass(reason)]
    for item in iter_items(collection.items[np.isin(collection.items["key"], np.array(keys, np.uint64))]):
        with suppress(Unreadable):
            decoding.decode(item)
            return True
    return False


def _skipped(collection: Collection, block: store.Block, start: int) -> list[Skipped]:
    return [
        Skipped(collection.paths[start + row], block.reasons[int(block.rows["key"][row])])
        for row in np.flatnonzero(~block.rows["readable"]).tolist()
    ]


def _blocks(
    collection: Collection, start: int, shape: Shape, format: PixelFormat, donors: list[Path], strict: bool
) -> Generator[store.Block, None, None]:
    """Yield the images from `start` on: copied where another cache entry has them, and otherwise decoded."""
    held, known = list[_Donor](), np.zeros(len(collection), bool)
    for rows, images, _ in (store.read(folder, shape) for folder in donors):
        rows = rows[rows["readable"]]
        if (more := np.isin(collection.items["key"], rows["key"]) & ~known).any():
            held.append((rows["key"][order := np.argsort(rows["key"])], order, rows, images))
            known |= more
    spans, at = [], start
    for batch in batches(collection.items[start:], most=max(1, min(512, _BLOCK_BYTES // math.prod(shape)))):
        spans.append((at, batch, np.flatnonzero(~known[at : at + len(batch)])))
        at += len(batch)
    jobs = [
        (batch[new], [collection.paths[row] for row in (at + new).tolist()])
        for at, batch, new in spans
        if len(new)
    ]

    with (
        progress.task("Caching images", len(collection)) as task,
        closing(in_parallel(partial(_decode, shape, format), jobs)) as decoded,
    ):
        for at, batch, new in spans:
            block = next(decoded) if len(new) else store.nothing(shape)
            if len(new) < len(batch):
                rows, images = _copy(batch, held, shape)
                rows[new], images[new[block.rows["readable"]]] = block.rows, block.images
                block = store.Block(rows, images[rows["readable"]], block.reasons)
            if strict:
                refuse_skipped(_skipped(collection, block, at))
            yield block
            task.update(at + len(batch))


def _decode(shape: Shape, format: PixelFormat, job: tuple[np.ndarray, list[str]]) -> store.Block:
    prepared, rows = prepare_batch((shape[1], shape[0]), format, job), np.zeros(len(job[0]), store.ROW)
    rows["key"], rows["readable"], rows["aspect"] = job[0]["key"], prepared.readable, 1
    rows["aspect"][prepared.readable] = prepared.aspects(format)
    rows["digest"][prepared.readable] = prepared.digests
    return store.Block(
        rows, prepared.images, {int(rows["key"][at]): why for at, why in prepared.reasons.items()}
    )


def _copy(items: np.ndarray, donors: list[_Donor], shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Copy the rows and images that other cache entries hold of these items. The rest are not `readable`."""
    rows, images = np.zeros(len(items), store.ROW), np.empty((len(items), *shape), np.uint8)
    for keys, order, own_rows, own_images in donors:
        at = order[np.searchsorted(keys, items["key"]).clip(max=len(keys) - 1)]
        there = own_rows["key"][at] == items["key"]
        rows[there], images[there] = own_rows[at[there]], own_images[at[there]]
    return rows, images


def _prune(siblings: list[Path], collection: Collection, shape: Shape) -> None:
    """Drop this source's entries that hold files which have changed or gone, and the least used others."""
    last_use, lengths = {}, {}
    for folder in siblings:
        keys = store.read(folder, shape).rows["key"]
        if not np.isin(keys, collection.source_keys).all():
            cache.discard(folder)
            continue
        with suppress(OSError):
            last_use[folder], lengths[folder] = (folder / "about.json").stat().st_mtime_ns, len(keys)
    for folder in sorted(last_use, key=last_use.__getitem__, reverse=True)[_KEPT_SELECTIONS - 1 :]:
        if folder != max(lengths, key=lengths.__getitem__):  # the others can be copied from the largest
            cache.discard(folder)
