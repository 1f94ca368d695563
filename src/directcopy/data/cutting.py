"""From files to their parts: planes, frames and tiles, each of which then counts as an image."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from directcopy import progress
from directcopy.data import cache, decoding, limits
from directcopy.data.blanks import are_blank
from directcopy.data.collection import Collection
from directcopy.data.decoding import pieces, video
from directcopy.data.decoding.files import IMAGE_SUFFIXES
from directcopy.data.decoding.pieces import Outline
from directcopy.data.items import (
    Item,
    Piece,
    Unreadable,
    are_pieces,
    as_items,
    batches,
    each,
    hash64,
    item_at,
    piece_named,
)
from directcopy.data.pixels import decoder_version
from directcopy.data.reading import Reading
from directcopy.data.workers import in_parallel
from directcopy.errors import InputError
from directcopy.files import write_text

EVERY = 1.0  # seconds, for data that is nothing but videos
_MAY_HAVE_PLANES = (
    ".tif",
    ".tiff",
    ".btf",
    ".tf8",
    ".lsm",
    ".gif",
    ".webp",
    ".png",
    ".apng",
    ".dcm",
    ".dicom",
)
_LOOKED_AT = 64


def cut(files: Collection, reading: Reading) -> Collection:
    """A part takes its file's label, split and group. A file that cannot be read stays, to be reported."""
    files, split = replace(files, reading=reading), reading.planes in ("each", "max", "bands")
    named = are_pieces(files.items)  # by a manifest
    films = np.array([path.lower().endswith(video.SUFFIXES) for path in files.paths])
    if reading.planes is None:
        _warn_of_unread_planes(files.select(~named) if named.any() else files)
    stills = any(
        path.lower().endswith(IMAGE_SUFFIXES)
        for path, film in zip(files.paths, films, strict=True)
        if not film
    )
    videos = (
        films & ~named & bool(reading.every or not stills)
    )  # among photos they are skipped, with a reason
    if videos.any():
        video.require_reader()
    chosen = ~named & (videos | (~films & bool(reading.tile or split)))
    if not (chosen.any() or named.any()):
        return files

    outlines = _outlines(files.items[chosen], split, reading.every or EVERY, files.source)
    found = dict(zip(np.flatnonzero(chosen).tolist(), outlines, strict=True))
    _check(files, {row: each for row, each in found.items() if isinstance(each, Outline)}, reading)
    rows, paths, items = [], [], []
    for row, (path, item) in enumerate(zip(files.paths, each(files.items), strict=True)):
        if isinstance(outline := found.get(row), Outline):
            own = [
                (piece.name(path), item.cut(piece) if piece != Piece() else item)
                for piece in _pieces(outline, reading)
            ]
        elif named[row]:
            own = _named(path, item, reading)
        else:  # a video's own reason says more than that it is one
            own = [(path, item.cut(Piece(time=0)) if videos[row] else item)]
        rows += [row] * len(own)
        paths += [name for name, _ in own]
        items += [part for _, part in own]
    parts = as_items(items)
    cut_up = replace(
        files.select(rows), paths=paths, items=parts, source_keys=parts["key"].copy(), uncut=files
    )
    return _without_blanks(cut_up, chosen[rows] & are_pieces(parts)) if reading.tile else cut_up


def _starts(length: int, reading: Reading) -> list[int]:
    """The last tile moves back to end at the edge, so that all have one size and no pixel is left out."""
    stride, last = max(1, round(reading.tile * (1 - reading.overlap))), max(0, length - reading.tile)
    return [*range(0, last, stride), last]


def _pictures(outline: Outline, reading: Reading) -> list[tuple[Piece, tuple[int, int]]]:
    """A file's parts before any tiling, with their sizes."""
    if outline.times is not None:
        return [(Piece(time=time), outline.sizes[0]) for time in outline.times]
    if len(outline.sizes) == 1:
        return [(Piece(), outline.sizes[0])]
    if reading.planes == "each":
        return [(Piece(plane), size) for plane, size in enumerate(outline.sizes)]
    return [(Piece(reading.planes), outline.sizes[0])]


def _pieces(outline: Outline, reading: Reading) -> Iterator[Piece]:
    for piece, size in _pictures(outline, reading):
        yield from _tiles(piece, *size, reading)


def _tiles(piece: Piece, width: int, height: int, reading: Reading) -> list[Piece]:
    if not reading.tile or max(width, height) <= reading.tile:
        return [piece]
    corners = product(_starts(height, reading), _starts(width, reading))
    return [piece._replace(corner=(x, y), side=reading.tile) for y, x in corners]


def _named(path: str, item: Item, reading: Reading) -> list[tuple[str, Item]]:
    """A part that a manifest names, or the tiles of one that is a plane or a frame."""
    item = _completed(path, item, reading)
    assert item.piece
    if reading.tile and not item.piece.corner:
        whole, file = item._replace(key=item.piece.file_key, piece=None), piece_named(path)[0]
        with suppress(Unreadable):
            tiles = _tiles(item.piece, *decoding.probe(item)[:2], reading)
            return [(piece.name(file), whole.cut(piece)) for piece in tiles]
    return [(path, item)]


def _completed(path: str, item: Item, reading: Reading) -> Item:
    """A part that was named lacks what its name does not say."""
    piece = item.piece
    if not piece or piece.file_key:
        return item
    if piece.corner and not reading.tile:
        raise InputError(f"{path} names a tile, but not its side. Add the --tile that it was cut with.")
    if piece.plane is None and piece.time is None and reading.planes in ("max", "bands"):
        piece = piece._replace(plane=reading.planes)
    return item._replace(piece=None).cut(piece._replace(side=reading.tile if piece.corner else 0))


def _check(files: Collection, outlines: dict[int, Outline], reading: Reading) -> None:
    """Before any part is listed."""
    sizes = [(row, size) for row, outline in outlines.items() for _, size in _pictures(outline, reading)]
    counts = {
        size: len(_starts(size[0], reading)) * len(_starts(size[1], reading))
        for _, size in sizes
        if reading.tile
    }
    if (total := sum(counts.get(size, 1) for _, size in sizes)) > limits.MAX_PARTS:
        raise InputError(
            f"{reading.flags()} cuts {files.source} into {total:,} parts, over the limit of "
            f"{limits.MAX_PARTS:,}. Give a larger --tile or --every, a smaller --overlap, or fewer files."
        )
    if small := [(row, size) for row, size in sizes if min(size) < reading.tile]:
        row, (width, height) = max(small, key=lambda each: min(each[1]))
        if len(small) == len(sizes) and "tile" in reading.asked:
            raise InputError(
                f"A tile of {reading.tile} pixels is larger than every image: {files.paths[row]} is "
                f"{width}×{height}. Give --tile {min(width, height)} or less."
            )
        progress.note(
            f"Smaller than a tile, and so cut only where they are longer: {len(small):,}, such as "
            f"{files.paths[row]} at {width}×{height}."
        )
    if short := [row for row, outline in outlines.items() if outline.cut_short]:
        last = max(outlines[short[0]].times or [0])
        progress.warn(
            f"{files.paths[short[0]]} is cut short, so only its frames up to {last:g} s "
            "are used."
            + (f" So it is with {progress.counted(len(short) - 1, 'more video')}." if short[1:] else "")
        )


def _outlines(items: np.ndarray, split: bool, every: float, source: Path) -> list[Outline | None]:
    """None for a file that cannot be read. The others are cached, since a video must be read through."""
    name = hash64(json.dumps([decoder_version(), split, every, os.fsdecode(source)]).encode())
    with cache.holding("parts", f"{name:016x}", source) as folder:
        known: dict[str, list] = {}  # type: ignore[type-arg]
        with suppress(OSError, ValueError):
            known = json.loads((folder / "outlines.json").read_text())
        keys = list(map(str, items["key"].tolist()))
        if len(new := items[[key not in known for key in keys]]):
            with progress.task("Looking into files", len(new)) as task:
                for batch, found in zip(
                    jobs := list(batches(new)),
                    in_parallel(partial(_outline, split, every), jobs),
                    strict=True,
                ):
                    known |= found
                    task.advance(len(batch))
            write_text(
                folder / "outlines.json", json.dumps({key: known[key] for key in keys if key in known})
            )
    stored = (known.get(key) for key in keys)
    return [Outline([tuple(size) for size in each[0]], *each[1:]) if each else None for each in stored]


def _outline(split: bool, every: float, items: np.ndarray) -> dict[str, list]:  # type: ignore[type-arg]
    found = {}
    for item in each(items):
        with suppress(Unreadable):
            found[str(item.key)] = list(pieces.outline(item, split, every))
    return found


def _without_blanks(parts: Collection, cut_here: np.ndarray) -> Collection:
    tiles = np.array([row for row in np.flatnonzero(cut_here) if parts.items["piece"][row].corner], int)
    blank = tiles[are_blank(parts.items[tiles], parts.source)]
    if len(blank) == len(parts):
        raise InputError(
            f"All {len(blank):,} tiles of {parts.source} are blank. Name images that show something."
        )
    if not len(blank):
        return parts
    kept = parts.select(np.setdiff1d(np.arange(len(parts)), blank))
    return replace(kept, left_out=(*parts.left_out, progress.counted(len(blank), "blank tile")))


def _warn_of_unread_planes(files: Collection) -> None:
    """From the largest files and a spread of the others, since opening them all would slow every start."""
    rows = np.flatnonzero(
        [path.lower().endswith(_MAY_HAVE_PLANES) or "." not in path[-6:] for path in files.paths]
    )
    rows = rows[[raw is None for raw in files.items["raw"][rows]]]
    largest = rows[np.argsort(-files.items["length"][rows], kind="stable")]
    sampled = len(rows) > _LOOKED_AT
    stacks = {}
    for row in np.union1d(largest[: _LOOKED_AT // 2], largest[:: 1 + sampled * len(rows) // 32]).tolist():
        with suppress(Unreadable):
            if (count := pieces.count_planes(item_at(files.items, row))) > 1:
                stacks[files.paths[row]] = count
    if stacks:
        path, count = next(iter(stacks.items()))
        progress.warn(
            f"{'At least ' * sampled}{progress.counted(sum(stacks.values()) - len(stacks), 'plane')} of "
            f"{progress.counted(len(stacks), 'file')} went unread: {path} has {count:,}, and only the first "
            "counts. Give --planes each, max or bands to use them, or --planes first if that is meant."
        )
