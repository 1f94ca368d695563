"""What a collection's images are like: their bands, their scaling and their usual size."""

import json
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from directcopy import progress
from directcopy.data import cache, decoding, scaling
from directcopy.data.collection import Collection
from directcopy.data.items import Item, Unreadable, batches, each, hash64, listing_key, may_pass
from directcopy.data.pixel_format import PixelFormat
from directcopy.data.pixels import decoder_version, nothing_readable
from directcopy.data.workers import in_parallel
from directcopy.errors import InputError
from directcopy.files import write_text

_SAMPLED_IMAGES = 256
# `bands` is 0 for an unreadable file, or -1 if that may pass.
# `content` is a hash of the bytes, for deep images only.
_HEADER = np.dtype(
    [("width", "i8"), ("height", "i8"), ("bands", "i4"), ("rgb", "?"), ("deep", "?"), ("content", "S8")]
)


class Survey(NamedTuple):
    format: PixelFormat
    side: int  # the median of sqrt(width × height)
    sizes: np.ndarray  # (n, 2): widths and heights, evenly drawn from the smallest image to the largest


def survey(collection: Collection) -> Survey:
    """Reads every header, and the pixels of a sample of deep images. Names and order play no part."""
    name = f"{decoder_version():016x}-{listing_key(collection.items)}"
    with cache.holding("surveys", name, collection.source) as folder:
        with suppress(OSError, ValueError, KeyError):
            stored = json.loads((folder / "survey.json").read_text())
            return Survey(PixelFormat.from_dict(stored["format"]), stored["side"], np.array(stored["sizes"]))
        found, complete = _measure(collection)
        if complete:
            stored = {"format": found.format.to_dict(), "side": found.side, "sizes": found.sizes.tolist()}
            write_text(folder / "survey.json", json.dumps(stored))
        return found


def band_conflict(examples: dict[int, str]) -> str | None:
    """Why images with these numbers of bands cannot train together, given a path for each number."""
    if len(examples) < 2 or set(examples) == {1, 3}:
        return None
    files = ", ".join(f"{path} has {bands}" for bands, path in sorted(examples.items()))
    return (
        f"The images differ in their number of bands: {files}. Keep each kind in a data set of its own, "
        "or choose one with --include."
    )


def _measure(collection: Collection) -> tuple[Survey, bool]:
    """Also whether no file was missed for a fault that may pass."""
    parts = [np.empty(0, _HEADER)]
    with progress.task("Reading image sizes", len(collection)) as task:
        for part in in_parallel(_headers, list(batches(collection.items, most=2048, most_bytes=10**8))):
            parts.append(part)
            task.advance(len(part))
    headers = np.concatenate(parts)
    rows, complete = np.flatnonzero(headers["bands"] > 0), bool(headers["bands"].min() >= 0)
    if not len(rows):
        raise nothing_readable(collection)
    headers = headers[rows]
    counts, first = np.unique(headers["bands"], return_index=True)
    examples = {int(count): collection.paths[rows[at]] for count, at in zip(counts, first, strict=True)}
    if conflict := band_conflict(examples):
        raise InputError(conflict)

    channels, deep = max(examples), headers["deep"]
    sample = rows[deep][np.argsort(headers["content"][deep])[:_SAMPLED_IMAGES]]
    ranges, deep_rgb = _scaling(collection.items[sample], channels)
    rgb = channels == 3 and deep_rgb and bool(headers["rgb"][~deep & (headers["bands"] == 3)].all())
    side = round(float(np.median(np.sqrt(headers["width"] * headers["height"]))))
    by_area = headers[np.lexsort((headers["width"], headers["width"] * headers["height"]))]
    some = by_area[np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLED_IMAGES)).round().astype(int)]
    return Survey(
        PixelFormat(channels, rgb, ranges), side, np.stack([some["width"], some["height"]], 1)
    ), complete


def _headers(items: np.ndarray) -> np.ndarray:
    found = []
    for item in each(items):
        try:
            header = decoding.probe(item)
            found.append((*header, _order(item) if header.deep else b""))
        except (Unreadable, OSError) as error:
            found.append((0, 0, -(isinstance(error, OSError) or may_pass(str(error))), False, False, b""))
    return np.array(found, _HEADER)


def _order(item: Item) -> bytes:
    """What the sample is drawn by. A part goes by its place, or all would have to be decoded."""
    return (
        hash64(f"{item.piece[:4]} {item.length}".encode()).to_bytes(8)
        if item.piece
        else decoding.content_hash(item)[:8]
    )


def _scaling(sample: np.ndarray, channels: int) -> tuple[tuple[scaling.Range, ...] | None, bool]:
    """Each channel's range, and whether all three-band images of the sample are RGB."""
    extents, rgb = [], True
    with progress.task("Measuring pixel values", len(sample)) as task:
        for answers in in_parallel(_extents, list(batches(sample, most=16))):
            rgb = rgb and all(colour for _, colour in answers)
            extents += [np.broadcast_to(bands, (channels, 2)) for bands, _ in answers if bands]
            task.advance(len(answers))
    if not extents:
        return None, rgb
    return tuple(scaling.shared_range(channel) for channel in np.stack(extents, axis=1)), rgb


def _extents(items: np.ndarray) -> list[tuple[list[scaling.Range], bool]]:
    found = []
    for item in each(items):
        with suppress(Unreadable):
            pixels, rgb, _, _ = decoding.decode(item)
            bands = pixels.shape[2]
            deep_bands = range(0 if pixels.dtype == np.uint8 else bands)
            found.append(([scaling.extent(pixels[..., band]) for band in deep_bands], rgb or bands != 3))
    return found
