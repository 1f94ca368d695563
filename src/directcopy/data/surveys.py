"""Measuring a collection's images: their bands, their range of values and their usual size."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from directcopy.core.errors import InputError
from directcopy.data import cache, decoding, scaling
from directcopy.data.collection import Collection
from directcopy.data.items import Item, Raw, Unreadable, hash64, listing_key, may_pass
from directcopy.data.pixel_format import PixelFormat
from directcopy.data.pixels import decoder_version, nothing_readable
from directcopy.data.workers import for_each

_SAMPLED_IMAGES = 256
_NEVER_DEEP = (".jpg", ".jpeg", ".gif", ".bmp", ".webp")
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
    """Measure a collection, whatever its names and order, from every header and a sample of deep images."""
    name = f"{decoder_version():016x}-{listing_key(collection.items)}"
    with cache.stored_answers("surveys", name, collection.source) as stored:
        if stored:
            return Survey(PixelFormat.from_dict(stored["format"]), stored["side"], np.array(stored["sizes"]))
        measured, complete = _measure(collection)
        if complete:
            stored |= {
                "format": measured.format.to_dict(),
                "side": measured.side,
                "sizes": measured.sizes.tolist(),
            }
        return measured


def band_conflict(examples: dict[int, str]) -> str | None:
    """Say why images with these numbers of bands cannot train together, given a path for each number."""
    if len(examples) < 2 or set(examples) == {1, 3}:
        return None
    files = ", ".join(f"{path} has {bands}" for bands, path in sorted(examples.items()))
    return (
        f"The images differ in their number of bands: {files}. Keep each kind in a data set of its own, "
        "or choose one with --include."
    )


def _measure(collection: Collection) -> tuple[Survey, bool]:
    """Return the survey, and whether it may be cached: no file was missed for a passing fault."""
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
    answers = for_each("Measuring pixel values", _extents, collection.items[sample], whole=True)
    measured = [answer for answer in answers if isinstance(answer, tuple)]
    ranges = scaling.shared_ranges([extents for extents, _ in measured], channels)
    deep_rgb = all(rgb for _, rgb in measured)
    rgb = channels == 3 and deep_rgb and bool(headers["rgb"][~deep & (headers["bands"] == 3)].all())
    side = round(float(np.median(np.sqrt(headers["width"] * headers["height"]))))
    by_area = headers[np.lexsort((headers["width"], headers["width"] * headers["height"]))]
    some = by_area[np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLED_IMAGES)).round().astype(int)]
    sizes = np.stack([some["width"], some["height"]], 1)
    return Survey(PixelFormat(channels, rgb, ranges), side, sizes), complete


def _header(item: Item) -> tuple[Any, ...]:
    """Return an item's header and, if it is deep, a hash by which the sample of deep images is drawn."""
    if not (header := decoding.probe(item)).deep:
        return *header, b""
    if item.region:
        return *header, hash64(f"{item.region[:4]} {item.length}{item.region.box or ''}".encode()).to_bytes(8)
    return *header, decoding.content_hash(item)[:8]


def _extents(item: Item) -> tuple[list[scaling.Range], bool]:
    pixels, rgb, _, _ = decoding.decode(item)
    return scaling.band_extents(pixels), rgb or pixels.shape[2] != 3


def with_ranges(format: PixelFormat, collection: Collection) -> PixelFormat:
    """Give a pretrained model's format the collection's range of 16-bit and float values, if it has any.

    The range is rounded outwards, so that it seldom moves when images are added: cached vectors depend on it.
    """
    raws, ranges = collection.items["raw"], None
    rows = [row for row, path in enumerate(collection.paths) if not path.lower().endswith(_NEVER_DEEP)]
    if rows := [row for row in rows if not (isinstance(raws[row], Raw) and raws[row].dtype[-2:] == "u1")]:
        with suppress(InputError):  # unreadable files and conflicting bands are reported when they are read
            ranges = survey(collection.select(rows)).format.ranges
    if not ranges or not (len(ranges) == format.channels or {len(ranges), format.channels} == {1, 3}):
        return format
    if len(ranges) != format.channels:
        ranges = ((min(low for low, _ in ranges), max(high for _, high in ranges)),) * format.channels
    return replace(format, ranges=tuple(map(scaling.rounded_outwards, ranges)))
