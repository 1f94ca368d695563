"""Cutting files into planes, frames and tiles, each of which then counts as an image."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError, import_extra
from directcopy.data import decoding, limits
from directcopy.data.blanks import is_blank_tile
from directcopy.data.collection import Collection
from directcopy.data.conforming import for_file, in_band_order, settle
from directcopy.data.decoding import regions
from directcopy.data.decoding.files import EXTRAS, IMAGE_SUFFIXES, VIDEO_SUFFIXES, head_of
from directcopy.data.items import (
    Item,
    Region,
    Unreadable,
    are_regions,
    as_items,
    item_at,
    iter_items,
    parse_region,
)
from directcopy.data.reading import ReadOptions
from directcopy.data.stacks import find_stacks
from directcopy.data.workers import remembered

EVERY = 1.0  # seconds, for data that is nothing but videos

_Sized = tuple[Region, int, int]  # a file's part before any tiling, with its width and height


def cut(files: Collection, reading: ReadOptions) -> Collection:
    """Replace files by their parts, which keep the file's label, split and group. Unreadable files stay."""
    files, split = replace(files, reading=reading), reading.planes in ("each", "max", "bands")
    files = find_stacks(files, warn_of_planes=reading.planes is None)
    reading, stated = settle(files, reading)
    files, named = replace(files, reading=reading), are_regions(files.items)  # named by a manifest
    films, stills = _films(files)
    videos = films & ~named & bool(reading.every or not stills)  # among photos they are skipped
    if videos.any():
        import_extra(*EXTRAS["VIDEO"], "Reading a video")
    chosen = ~named & (videos | (~films & bool(reading.tile or split)))
    if not (chosen.any() or named.any() or any(file.band_order(reading) for file in stated.values())):
        return files

    look = partial(regions.outline, split, reading.every or EVERY)
    outlines = remembered("Looking into files", look, files.items[chosen], files.source, look.args)
    chosen_rows = np.flatnonzero(chosen).tolist()
    read = {row: outline for row, outline in zip(chosen_rows, outlines, strict=True) if outline}
    pictures = {row: _pictures(outline, reading) for row, (outline, _) in read.items()}
    _check(files, pictures, reading)
    damaged = [(files.paths[row], remark) for row, (_, remark) in read.items() if remark]
    for path, remark in damaged[:1]:
        more = f" Files with such a fault: {len(damaged):,}." if damaged[1:] else ""
        progress.warn(f"{path} {remark}.{more}")
    rows, paths, items = [], [], []
    for row, (path, item) in enumerate(zip(files.paths, iter_items(files.items), strict=True)):
        local = for_file(reading, stated.get(row))
        if row in pictures:
            tiles = (tile for sized in pictures[row] for tile in _tiles(*sized, local))
            cut_outs = [(tile.name(path), item.cut(tile) if tile != Region() else item) for tile in tiles]
        elif named[row]:
            cut_outs = _named(path, item, local, files.notes["tile"][row] if "tile" in files.notes else "")
        else:  # a video's own reason says more than that it is one
            cut_outs = [(path, item.cut(Region(time=0)) if videos[row] else item)]
        rows += [row] * len(cut_outs)
        paths += [name for name, _ in cut_outs]
        items += [in_band_order(part, reading, stated.get(row)) for _, part in cut_outs]
    parts = as_items(items)
    cut_up = replace(files.select(rows), paths=paths, items=parts, source_keys=parts["key"].copy())
    cut_up = replace(cut_up, uncut=files, damaged=damaged)
    return _without_blanks(cut_up, chosen[rows] & are_regions(parts)) if reading.tile else cut_up


def _films(files: Collection) -> tuple[np.ndarray, bool]:
    """Return which files are videos, by their suffix or else their content, and whether any is a photo."""
    films, stills = np.zeros(len(files), bool), False
    for row, path in enumerate(map(str.lower, files.paths)):
        if path.endswith(IMAGE_SUFFIXES):
            films[row] = film = path.endswith(VIDEO_SUFFIXES)
            stills |= not film
        elif "." in path[-5:] and ((item := item_at(files.items, row)).is_on_disk or path.endswith(".ts")):
            with suppress(Unreadable):
                films[row] = decoding.kind_of(head_of(item)) == "VIDEO"
    return films, stills


def _starts(length: int, reading: ReadOptions) -> list[int]:
    """Return where the tiles start along one side. The last moves back to end at the edge."""
    stride, last = max(1, round(reading.tile * (1 - reading.overlap))), max(0, length - reading.tile)
    return [*range(0, last, stride), last]


def _pictures(outline: list[list[Any]], reading: ReadOptions) -> list[_Sized]:
    if outline[0][1] is not None or (reading.planes == "each" and outline[1:]):
        return [(Region(plane, time), width, height) for plane, time, width, height in outline]
    return [(Region(reading.planes if outline[1:] else None), outline[0][2], outline[0][3])]


def _tiles(region: Region, width: int, height: int, reading: ReadOptions) -> list[Region]:
    if not reading.tile or max(width, height) <= reading.tile:
        return [region]
    corners = product(_starts(height, reading), _starts(width, reading))
    return [region._replace(corner=(x, y), side=reading.tile) for y, x in corners]


def _named(path: str, item: Item, reading: ReadOptions, stated_side: str) -> list[tuple[str, Item]]:
    """Return the part that a manifest names, or its tiles if it is a whole plane or frame."""
    region, whole = item.region, item.whole
    assert region
    if not region.file_key:  # it lacks what its name does not say
        if region.corner and not reading.tile:
            if side := stated_side.removesuffix(".0"):
                raise InputError(
                    f"{path} names a tile of {side} pixels, but no tiles are cut. Add --tile {side}."
                )
            raise InputError(f"{path} names a tile, but not its side. Add the --tile that it was cut with.")
        if region.plane is None and region.time is None and reading.planes in ("max", "bands"):
            region = region._replace(plane=reading.planes)
        region = region._replace(side=reading.tile if region.corner else 0)
    if reading.tile and not (region.corner or region.box):
        with suppress(Unreadable):
            tiles = _tiles(region, *decoding.probe(whole.cut(region))[:2], reading)
            return [(tile.name(parse_region(path)[0]), whole.cut(tile)) for tile in tiles]
    return [(path, whole.cut(region))]


def _check(files: Collection, pictures: dict[int, list[_Sized]], reading: ReadOptions) -> None:
    """Refuse too many parts, or a tile that is larger than every image, before any part is listed."""
    sizes = [(row, sized[1:]) for row, sized_parts in pictures.items() for sized in sized_parts]
    tiled = {size for _, size in sizes if reading.tile}
    counts = {size: len(_starts(size[0], reading)) * len(_starts(size[1], reading)) for size in tiled}
    if (total := sum(counts.get(size, 1) for _, size in sizes)) > limits.MAX_PARTS:
        raise InputError(
            f"{reading.flags()} cuts {files.source} into {total:,} parts, over the limit of "
            f"{limits.MAX_PARTS:,}. Give a larger --tile or --every, a smaller --overlap, or fewer files."
        )
    if small := [(row, size) for row, size in sizes if min(size) < reading.tile]:
        row, (width, height) = max(small, key=lambda entry: min(entry[1]))
        if len(small) == len(sizes) and "tile" in reading.asked:
            raise InputError(
                f"A tile of {reading.tile} pixels is larger than every image: {files.paths[row]} is "
                f"{width}×{height}. Give --tile {min(width, height)} or less."
            )
        progress.note(
            f"Smaller than a tile, and so cut only where they are longer: {len(small):,}, such as "
            f"{files.paths[row]} at {width}×{height}."
        )


def _without_blanks(parts: Collection, cut_here: np.ndarray) -> Collection:
    tiles = np.array([row for row in np.flatnonzero(cut_here) if parts.items["region"][row].corner], int)
    answers = remembered("Looking for blank tiles", is_blank_tile, parts.items[tiles], parts.source)
    if len(blank := tiles[np.array(answers, bool)]) == len(parts):
        raise InputError(f"All {len(blank):,} tiles of {parts.source} are blank. Name other images.")
    if not len(blank):
        return parts
    kept = parts.select(np.setdiff1d(np.arange(len(parts)), blank))
    return replace(kept, left_out=(*parts.left_out, progress.counted(len(blank), "blank tile")))
