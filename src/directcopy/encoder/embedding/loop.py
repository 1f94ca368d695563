"""The one loop from images to vectors.

It streams from the files, decodes while the network runs, and caches the backbone's outputs. An adapter is
applied when they are read, and each of the backbone's parts has a cache entry of its own. So encoders that
differ only in their adapters, or in the network that `adapt` trained, share the work.
"""

import json
import math
import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Protocol

import numpy as np
import torch
from joblib import cpu_count
from torch import Tensor, nn
from torch.nn.functional import interpolate

from directcopy import __version__
from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.process_group import ALONE, ProcessGroup
from directcopy.core.sizes import Size
from directcopy.data import Collection, Skipped, cache, workers
from directcopy.data.checksums import checksums_of_fetched, remember_checksums
from directcopy.data.decoding.files import fetched
from directcopy.data.items import batches, file_order, hash64
from directcopy.data.pixel_format import PixelFormat
from directcopy.data.pixels import decoder_version, nothing_readable, refuse_skipped, warn_of_skipped
from directcopy.data.preprocess import Job, Prepared, fetching, prepare_all, prepare_batch, shown_bands
from directcopy.encoder.embedding.cache import ROW, VectorCache, aliased
from directcopy.encoder.embedding.embeddings import Embeddings, StoredRows
from directcopy.encoder.encoder import (
    CHECKED_IMAGES,
    Encoder,
    as_input,
    batch_size,
    check_runner,
    content_key,
    encode,
    fall_back,
    needs_check,
    parts_of,
    runner_of,
)
from directcopy.encoder.file import Saved

SKETCH_SIDE = 16
_ROWS_AT_ONCE = 1024
_CORES_FED_BY_A_THREAD = 4

Addition = tuple[np.ndarray, np.ndarray]  # to a cache entry: index rows, and the records that are new


class View(Protocol):
    """A changed copy of each image, to embed in its place. Its `repr` names it in the cache."""

    @property
    def source_size(self) -> Size: ...

    def __call__(self, images: Tensor, digests: np.ndarray) -> Tensor: ...


def embed(
    encoder: Encoder,
    collection: Collection,
    group: ProcessGroup = ALONE,
    *,
    strict: bool = False,
    judging: bool = False,
    view: View | None = None,
    deadline: float = math.inf,
    at_least: int = 0,
    title: str = "Embedding",
    saved: Saved | None = None,
) -> Embeddings:
    """Return the vectors of all readable images. The processes of `group` share the new ones out.

    Args:
        strict: Refuse an unreadable file instead of skipping it.
        judging: See `_finite`.
        view: Embed this view of each image in its place.
        deadline: By `time.monotonic`. The images that were not reached by then are left out.
        at_least: Go on past the deadline until this many images are done.
        saved: The encoder's file. `cached` then finds these vectors by it.
    """
    parts, keys = parts_of(encoder), collection.items["key"]
    group.require_same_images(len(collection))

    def look_up() -> tuple[list[VectorCache], dict[VectorCache, Encoder], np.ndarray]:
        """Return each part's entry, the entries that lack some images with their parts, and those images."""
        stores = group.on_each(lambda: [_entry(part, view) for part in parts])
        lacks = np.any(group.gather([store.find("key", keys)["record"] < 0 for store in stores]), axis=0)
        lacking = {stores[at]: parts[at] for at in np.flatnonzero(lacks.any(1))}
        return stores, lacking, np.flatnonzero(lacks.any(0))

    stores, lacking, missing = look_up()
    if len(missing) and _falls_back(encoder, collection.select(missing), group):
        stores, lacking, missing = look_up()

    reasons: dict[int, str] = {}
    if len(missing):
        if deadline == math.inf:  # otherwise the order decides which images are reached
            missing = missing[file_order(collection.items[missing])]
        needed = len(missing) * sum(store.record.itemsize for store in lacking)
        group.on_each(lambda: cache.require_space(needed, f"Keeping {len(missing):,} vectors"))
        with (
            progress.task(title, len(missing)) as task,
            closing(_new_records(encoder, collection, missing, lacking, group, view)) as steps,
        ):
            try:
                for additions, faults, done in steps:
                    if group.first_on_machine:
                        for store, addition in zip(lacking, additions, strict=True):
                            store.add(*addition)
                    reasons |= faults
                    if strict:
                        refuse_skipped([Skipped(collection.paths[row], why) for row, why in faults.items()])
                    task.advance(done)
                    enough = len(collection) - len(missing) + task.done >= at_least
                    if group.largest(enough and time.monotonic() > deadline)[0]:
                        break
            finally:
                for store in lacking:
                    store.save()
        group.wait()
        for store in lacking:
            store.refresh()
        stores[0].prune_others(*stores[1:])

    rows = np.stack([store.find("key", keys) for store in stores], axis=1)
    is_embedded = rows["record"].min(1) >= 0
    if not is_embedded.any():
        raise nothing_readable(collection)
    skipped = [Skipped(collection.paths[row], reason) for row, reason in sorted(reasons.items())]
    warn_of_skipped(skipped, len(collection))
    if saved:
        for part, store in enumerate(stores):
            store.add_alias(_alias(saved, encoder.device, part))
    readable = collection if is_embedded.all() else collection.select(is_embedded)
    return _embeddings(readable, stores, rows[is_embedded], encoder.adapter, judging, skipped)


def cached(saved: Saved, device: torch.device, collection: Collection, judging: bool) -> Embeddings | None:
    """Return the vectors without building a backbone, or None unless all are cached for this file."""
    whole: dict[VectorCache, np.ndarray] = {}
    for part in range(saved.parts):
        for name, width in aliased(_alias(saved, device, part)):
            store = VectorCache(name, saved.spec.backbone, _record(width, saved.spec.format.channels))
            rows = store.find("key", collection.items["key"])
            if len(rows) and (rows["record"] >= 0).all():
                whole[store] = rows
                break
        else:
            return None
    adapter = saved.adapter and saved.adapter.to(device)
    return _embeddings(collection, list(whole), np.stack(list(whole.values()), axis=1), adapter, judging, [])


def _record(width: int, channels: int) -> np.dtype:
    sketch = (len(shown_bands(channels)), SKETCH_SIDE, SKETCH_SIDE)
    return np.dtype([("vector", "f4", (width,)), ("sketch", "u1", sketch)])


def _embeddings(
    collection: Collection,
    stores: Sequence[VectorCache],
    rows: np.ndarray,
    adapter: nn.Linear | None,
    judging: bool,
    skipped: list[Skipped],
) -> Embeddings:
    """Return the embeddings for index `rows`, which have a column for each of the `stores`."""
    dim = adapter.out_features if adapter else sum(store.record["vector"].shape[0] for store in stores)
    store, first = stores[0], rows[:, 0]
    return Embeddings(
        collection,
        StoredRows(partial(_read, stores, adapter, dim, judging), rows["record"], (dim,)),
        StoredRows(partial(store.read, "sketch"), first["record"], store.record["sketch"].shape),
        first["digest"],
        np.stack([first["width"], first["height"]], axis=1),
        skipped,
    )


def _alias(saved: Saved, device: torch.device, part: int) -> str:
    named = [saved.digest, part, device.type, decoder_version(), __version__]
    return f"{hash64(json.dumps(named).encode()):016x}"


def _entry(part: Encoder, view: View | None) -> VectorCache:
    runner = runner_of(part)
    way = f"{runner.name} on {runner.device.type}"
    named = [content_key(part), decoder_version(), view and repr(view), way]
    name = f"{hash64(json.dumps(named).encode()):016x}"
    return VectorCache(name, part.name, _record(part.width, part.channels))


def _falls_back(encoder: Encoder, images: Collection, group: ProcessGroup) -> bool:
    """Check the runner on a few of `images`. If it falls back on any process of `group`, it does on all."""
    runner = runner_of(encoder)
    before = runner.name
    if needs_check(encoder):
        few = prepare_all(images.select(slice(CHECKED_IMAGES)), encoder.size, encoder.format)
        check_runner(encoder, as_input(few.images, encoder))
    if fell := any(group.gather(runner.name != before)):
        fall_back(encoder)
    return fell


def _new_records(
    encoder: Encoder,
    collection: Collection,
    missing: np.ndarray,
    lacking: dict[VectorCache, Encoder],
    group: ProcessGroup,
    view: View | None,
) -> Generator[tuple[list[Addition], dict[int, str], int], None, None]:
    """Yield for each batch what to add to each `lacking` entry, the faults and the number of files."""
    size = group.on_first(partial(batch_size, encoder))  # machines may differ in their cores
    ends = np.cumsum([len(batch) for batch in batches(collection.items[missing], size, 10**8)])
    parts = np.split(missing, ends[:-1])
    parts += [missing[:0]] * (-len(parts) % group.size)
    share = parts[group.rank :: group.size]
    jobs = [(collection.items[rows], [collection.paths[row] for row in rows.tolist()]) for rows in share]
    # Where a few cores run the network, one thread decodes faster than they can use it.
    few = encoder.device.type == "cpu" and cpu_count() <= _CORES_FED_BY_A_THREAD * group.size
    prepare = partial(_prepare, view.source_size if view else encoder.size, encoder.format)

    decoded = workers.in_background(prepare, fetching(jobs)) if few else workers.in_parallel(prepare, jobs)

    sums: dict[str, str] = {}
    with closing(decoded), ExitStack() as at_end:
        at_end.callback(remember_checksums, sums, collection.source)

        def addition(batch: Prepared, store: VectorCache) -> Addition:
            rows = (
                store.find("digest", batch.digests)
                if group.size == 1
                else np.full(len(batch.digests), -1).astype(ROW)
            )
            rows["digest"] = batch.digests
            rows["width"], rows["height"] = batch.sizes.T
            return rows, _records(lacking[store], batch, rows["record"] < 0, store.record, view)

        def step(places: np.ndarray) -> tuple[np.ndarray, list[Addition], dict[int, str]]:
            batch, new_sums = next(decoded)
            sums.update(new_sums)
            faults = {int(places[at]): reason for at, reason in batch.reasons.items()}
            return places[batch.readable], [addition(batch, store) for store in lacking], faults

        for places in share:
            # Another machine has other keys for its copy of a file, so rows travel by their places.
            for read, additions, faults in group.gather(group.on_each(partial(step, places))):
                for rows, _ in additions:
                    rows["key"] = collection.items["key"][read]
                yield additions, faults, len(read) + len(faults)


def _prepare(size: Size, format: PixelFormat, job: Job) -> tuple[Prepared, dict[str, str]]:
    """Decode a batch. The files of a bucket also give their checksums, while their bytes are here."""
    items, names = fetched(job[0]), job[1]
    return prepare_batch(size, format, (items, names)), checksums_of_fetched(items)


def _records(
    encoder: Encoder, batch: Prepared, new: np.ndarray, dtype: np.dtype, view: View | None
) -> np.ndarray:
    records = np.empty(int(new.sum()), dtype)
    if len(records):
        images = torch.from_numpy(batch.images[new])
        x = view(images.to(encoder.device), batch.digests[new]) if view else as_input(images.numpy(), encoder)
        records["vector"] = encode(encoder, x)
        shown = images[..., shown_bands(encoder.channels)].permute(0, 3, 1, 2)
        records["sketch"] = interpolate(shown, SKETCH_SIDE, mode="bilinear", antialias=True).numpy()
    return records


@torch.no_grad()
def _read(
    stores: Sequence[VectorCache], adapter: nn.Linear | None, dim: int, judging: bool, records: np.ndarray
) -> np.ndarray:
    vectors = np.empty((len(records), dim), np.float32)
    for at in range(0, len(records), _ROWS_AT_ONCE):
        columns = records[at : at + _ROWS_AT_ONCE].T
        block = np.hstack([store.read("vector", own) for store, own in zip(stores, columns, strict=True)])
        if adapter:
            block = adapter(torch.from_numpy(block).to(adapter.weight)).float().cpu().numpy()
        vectors[at : at + _ROWS_AT_ONCE] = _finite(block, judging)
    return vectors


def _finite(vectors: np.ndarray, judging: bool) -> np.ndarray:
    """Return the vectors with no NaN or infinity in them.

    A command that is `judging` the encoder gets zeros for those images, which score as knowing nothing.
    Any other refuses the encoder.
    """
    broken = ~np.isfinite(vectors).all(axis=1)
    if broken.any() and not judging:
        raise InputError(
            "The encoder gives values that are not finite: its training diverged. Train again with a "
            "lower --lr."
        )
    vectors[broken] = 0
    return vectors
