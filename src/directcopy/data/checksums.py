"""Knowing an image by its content, so that a label follows it when it is moved or renamed.

A checksum is `d<length>-<hash>`, of a file's bytes or of its range in a shard or an array. All tiles, planes
and frames of a file share it. Earlier tables hold `c<crc>`, of a file's length and its middle 64 kB.

A pixel checksum is `p<width>x<height>x<channels>-<resize>-<hash>`, of an image as some network was given
it. It says how it was taken, so any command can take it again. It outlasts a change of the file's metadata.
"""

import hashlib
import os
import re
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from directcopy.core.errors import InputError
from directcopy.core.sizes import Size, sides
from directcopy.data.collection import Collection
from directcopy.data.decoding.files import explained, head_of, is_fetched_whole, opened
from directcopy.data.items import (
    InMemory,
    Item,
    Region,
    Unreadable,
    are_regions,
    as_items,
    iter_items,
    parse_region,
)
from directcopy.data.pixel_format import PixelFormat
from directcopy.data.preprocess import prepare_batch
from directcopy.data.workers import remembered, stored_answers

_BLOCKS, _BLOCK_BYTES = 64, 250_000  # a file larger than all of them is known by blocks spread over it
_TITLE = "Taking checksums"
_CRC_BYTES = 1 << 16
_FORMS = re.compile(r"d[0-9a-f]+-[0-9a-f]{16}|c[0-9a-f]{8}")
_PIXEL_FORM = re.compile(r"p([1-9]\d{0,3})x([1-9]\d{0,3})x([1-9]\d{0,2})-([a-z]+)-[0-9a-f]+")
_MOST_VALUES = 2**26  # of a network's input


def checksum(item: Item) -> str:
    """Return the checksum that an image's file has now, or "" if it cannot be read."""
    with suppress(Unreadable):
        return _hash(item.whole)
    return ""


def checksums(images: Collection) -> list[str]:
    """Return `checksum` of each image. A file is read once, and not again until it changes."""
    items = images.items
    return _of_files(_hash, list(iter_items(items)) if are_regions(items).any() else items, images.source)


def checksums_of_fetched(items: np.ndarray) -> dict[str, str]:
    """Return, for `remember_checksums`, those of the items whose bytes have just come from a bucket."""
    return {
        str(item.key): own for item in iter_items(items) if is_fetched_whole(item) and (own := checksum(item))
    }


def remember_checksums(sums: dict[str, str], source: Path) -> None:
    """Keep checksums that were taken in passing, so that `checksums` need not download their files again."""
    if sums:
        with stored_answers(_TITLE, source, _hash.__name__) as known:
            known |= sums


def image_id(item: Item, known: str = "") -> str:
    """Return the checksum of an image's file, followed by the image's place in it if it is a part.

    If that checksum is `known`, the file is not read.
    """
    return (file := known or checksum(item)) and (item.region or Region()).name(file)


def have_checksums(items: Sequence[Item], sums: Sequence[str], source: Path) -> list[bool]:
    """Whether each item has the stored checksum. A cell that holds no checksum agrees with any."""
    agree = [True] * len(items)
    for letter, compute in (("d", _hash), ("c", _crc)):
        rows = [row for row, stored in enumerate(sums) if is_checksum(stored) and stored[0] == letter]
        for row, now in zip(rows, _of_files(compute, [items[row] for row in rows], source), strict=True):
            agree[row] = now == sums[row]
    return agree


def pixel_checksums(size: Size, format: PixelFormat, digests: np.ndarray, sizes: np.ndarray) -> list[str]:
    """Return the pixel checksums of images, from the digests and the sizes that preparing them gave."""
    start = "p{}x{}x{}-{}".format(*sides(size), format.channels, format.resize)
    hashes = digests + (sizes.astype(np.uint64) << np.array([32, 0], np.uint64)).sum(1)
    return [f"{start}-{value:x}" for value in hashes.tolist()]


def has_pixels(item: Item, stored: str, tile: str) -> bool:
    """Whether an image has the stored pixel checksum. It is decoded, so ask only if its checksum fails."""
    if item.region and item.region.corner and (side := tile.removesuffix(".0")).isdecimal() and len(side) < 6:
        item = item._replace(region=item.region._replace(side=int(side)))
    with suppress(InputError):
        if form := _PIXEL_FORM.fullmatch(stored):
            width, height, channels = map(int, form.groups()[:3])
            format = PixelFormat(channels, channels == 3, resize=form[4])  # type: ignore[arg-type]
            if width * height * channels <= _MOST_VALUES:
                now = prepare_batch((width, height), format, (as_items([item]), [""]))
                return [stored] == pixel_checksums((width, height), format, now.digests, now.sizes)
    return False


def is_checksum(cell: str) -> bool:
    return bool(_FORMS.fullmatch(cell))


def current_paths(images: Collection, paths: Sequence[str], sums: Sequence[str]) -> list[str | None]:
    """Return the path that each stored image has now among `images`, or None if it is not there.

    That is its old path if the file there has its checksum, and otherwise that of a file which has.
    """
    data = images.uncut or images
    files = {
        parse_region(path)[0] if item.region else path: item.whole
        for path, item in zip(data.paths, iter_items(data.items), strict=True)
    }
    parsed = [(path, None) if path in files else parse_region(path) for path in paths]
    stored = list(dict.fromkeys((file, cell) for (file, _), cell in zip(parsed, sums, strict=True)))
    named = [(file, cell) for file, cell in stored if file in files]
    agree = have_checksums([files[file] for file, _ in named], [cell for _, cell in named], images.source)
    now = {pair: pair[0] for pair, same in zip(named, agree, strict=True) if same}
    lost = [pair for pair in stored if pair not in now and is_checksum(pair[1])]
    copies, taken = _files_with({cell for _, cell in lost}, files, images.source), set(now.values())
    for file, cell in lost:
        namesakes = [copy for copy in copies[cell] if Path(copy).name == Path(file).name]
        choices = [*namesakes, *copies[cell]]
        if cell[0] == "c" and copies[cell][1:]:  # pictures that differ only near their ends share a CRC
            choices = namesakes if len(namesakes) == 1 else []
        if choices:
            now[file, cell] = next((copy for copy in choices if copy not in taken), choices[0])
            taken.add(now[file, cell])
    places = ((now.get((file, cell)), region) for (file, region), cell in zip(parsed, sums, strict=True))
    return [file and (region or Region()).name(file) for file, region in places]


def find_by_content(images: Collection, paths: Sequence[str], sums: Sequence[str]) -> list[int | None]:
    """Return the row of `images` that each stored image has now, or None. See `current_paths`."""
    rows = {path: row for row, path in enumerate(images.paths)}
    return [rows.get(path or "") for path in current_paths(images, paths, sums)]


def _files_with(sums: set[str], files: dict[str, Item], source: Path) -> dict[str, list[str]]:
    """Return the files that have each checksum. Only those of a stated length need to be read."""
    lengths = {int(cell[1:].partition("-")[0], 16) for cell in sums if cell[0] == "d"}
    searches = [(_hash, [path for path, item in files.items() if item.length in lengths])]
    searches += [(_crc, list(files))] if any(cell[0] == "c" for cell in sums) else []
    copies: dict[str, list[str]] = {cell: [] for cell in sums}
    for compute, paths in searches:
        for path, cell in zip(
            paths, _of_files(compute, [files[path] for path in paths], source), strict=True
        ):
            copies.get(cell, []).append(path)
    return copies


def _of_files(compute: Callable[[Item], str], items: Sequence[Item] | np.ndarray, source: Path) -> list[str]:
    """`items` may be an array only if each is a whole image."""
    if not len(items):
        return []
    files = items if isinstance(items, np.ndarray) else as_items([item.whole for item in items])
    _, first, places = np.unique(files["key"], return_index=True, return_inverse=True)
    sums = remembered(_TITLE, compute, files[first], source, compute.__name__, whole=True)
    return [sums[place] or "" for place in places.tolist()]


def _hash(item: Item) -> str:
    if isinstance(item.raw, InMemory):
        return f"d{item.length:x}-{item.key:016x}"
    head = head_of(item) if item.length else b""
    if 0 < len(head) == item.length <= _BLOCK_BYTES:  # the same as below, but quicker
        return f"d{item.length:x}-{hashlib.sha256(head).hexdigest()[:16]}"
    with explained("image", item), opened(item, head or head_of(item)) as file:
        digest, length = hashlib.sha256(), file.seek(0, os.SEEK_END)
        step = max(_BLOCK_BYTES, (length - _BLOCK_BYTES) // (_BLOCKS - 1))
        for start in range(0, length, step):
            file.seek(start)
            digest.update(file.read(_BLOCK_BYTES))
    return f"d{length:x}-{digest.hexdigest()[:16]}"


def _crc(item: Item) -> str:
    with explained("image", item), opened(item, head_of(item)) as file:
        file.seek(max(0, item.length - _CRC_BYTES) // 2)
        return f"c{zlib.crc32(file.read(_CRC_BYTES), item.length):08x}"
