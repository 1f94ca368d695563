"""What a collection's images are like: their bands, their scaling and their usual size."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from directcopy.core.errors import InputError
from directcopy.core.files import write_text
from directcopy.data import cache, decoding, scaling
from directcopy.data.collection import Collection
from directcopy.data.items import Item, Unreadable, hash64, listing_key, may_pass
from directcopy.data.pixel_format import PixelFormat
from directcopy.data.pixels import decoder_version, nothing_readable
from directcopy.data.workers import for_each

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
    headers = np.zeros(len(collection), _HEADER)
    for row, answer in enumerate(for_each("Reading image sizes", _header, collection.items)):
        headers[row] = (0, 0, -may_pass(str(answer)), 0, 0, b"") if isinstance(answer, Unreadable) else answer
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
    sizes = np.stack([some["width"], some["height"]], 1)
    return Survey(PixelFormat(channels, rgb, ranges), side, sizes), complete


def _header(item: Item) -> tuple[Any, ...]:
    """With what the sample is drawn by. A part goes by its place, or all would have to be decoded."""
    if not (header := decoding.probe(item)).deep:
        return *header, b""
    if item.piece:
        return *header, hash64(f"{item.piece[:4]} {item.length}".encode()).to_bytes(8)
    return *header, decoding.content_hash(item)[:8]


def _scaling(sample: np.ndarray, channels: int) -> tuple[tuple[scaling.Range, ...] | None, bool]:
    """Each channel's range, and whether all three-band images of the sample are RGB."""
    looked_at = for_each("Measuring pixel values", _extents, sample, whole=True)
    answers = [each for each in looked_at if isinstance(each, tuple)]
    extents = [np.broadcast_to(bands, (channels, 2)) for bands, _ in answers if bands]
    ranges = tuple(map(scaling.shared_range, np.stack(extents, axis=1))) if extents else None
    return ranges, all(rgb for _, rgb in answers)


def _extents(item: Item) -> tuple[list[scaling.Range], bool]:
    pixels, rgb, _, _ = decoding.decode(item)
    deep_bands = range(0 if pixels.dtype == np.uint8 else pixels.shape[2])
    return [scaling.extent(pixels[..., band]) for band in deep_bands], rgb or pixels.shape[2] != 3
