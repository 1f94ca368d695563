"""Reading files alike where they say that they differ: in the order of their bands, or in their pixel size.

The options that result name one order and one pixel size. An encoder remembers them, so that later files are
read to match: their bands are reordered, and their tiles cover as much ground.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data import limits
from directcopy.data.collection import Collection
from directcopy.data.items import Item, Region, as_items, iter_items
from directcopy.data.reading import ReadOptions
from directcopy.data.workers import remembered

if TYPE_CHECKING:
    from directcopy.data.metadata import Metadata

_PLAIN = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".npy", ".npz")  # they name no bands
_LOOKED_AT = 16
_SAME_SIZE = 1.05
_MICRONS = {"µm": 1.0, "m": 1e6}


class Stated(NamedTuple):
    """What one file says of itself."""

    band_names: tuple[str, ...] = ()
    pixel_size: float = 0  # µm

    def band_order(self, reading: ReadOptions) -> tuple[int, ...]:
        """Return the order in which to read the file's bands, or () if they stay as they are."""
        order = band_order(reading.band_names, self.band_names) or ()
        return () if list(order) == sorted(order) else order


def microns(metadata: "Metadata") -> float:
    """Return the side of a pixel in µm, or 0 if the file does not state it in a known unit."""
    across, down = metadata.pixel_size or (0, 0)
    return float(f"{(across * down) ** 0.5 * _MICRONS.get(metadata.unit, 0):.4g}")


def zoom(wanted: float, pixel_size: float) -> float:
    """Return how many pixels of this size span one that is `wanted`, or 1 if they are much the same."""
    ratio = wanted / pixel_size if wanted and pixel_size else 1.0
    return ratio if max(ratio, 1 / ratio) > _SAME_SIZE else 1.0


def band_order(wanted: Sequence[str], names: Sequence[str]) -> tuple[int, ...] | None:
    """Return where each band that is `wanted` lies among `names`, or None unless both name the same bands."""
    if sorted(wanted) != sorted(names):
        wanted, names = ([name.casefold() for name in given] for given in (wanted, names))
    is_same = wanted and sorted(wanted) == sorted(names) and len(set(names)) == len(names)
    return tuple(map(list(names).index, wanted)) if is_same else None


def settle(files: Collection, reading: ReadOptions) -> tuple[ReadOptions, dict[int, Stated]]:
    """Return the options with a band order and a pixel size, and by row what the files state of theirs.

    What the options already name stands, if it suits the files. Otherwise the files' usual one is taken.
    """
    plain, items = () if reading.tile else _PLAIN, files.items[["file", "raw"]].tolist()
    rows = np.flatnonzero([raw is None and not file.lower().endswith(plain) for file, raw in items])
    sample = _stated(files, rows[:: max(1, len(rows) // _LOOKED_AT)], reading).values()
    if not any(file.band_names or (reading.tile and file.pixel_size) for file in sample):
        return reading, {}
    stated = _stated(files, rows, reading)
    names = Counter(file.band_names for file in stated.values() if file.band_names)
    if names and not any(band_order(reading.band_names, other) for other in names):
        reading = replace(reading, band_names=names.most_common(1)[0][0])
    sizes = Counter(file.pixel_size for file in stated.values() if file.pixel_size)
    if sizes and reading.tile and not reading.pixel_size:
        reading = replace(reading, pixel_size=sizes.most_common(1)[0][0])
    _remark(files, reading, stated)
    return reading, stated


def for_file(reading: ReadOptions, file: Stated | None) -> ReadOptions:
    """Return the options with the tile that covers, in this file, the ground that theirs does."""
    if not file or (factor := zoom(reading.pixel_size, file.pixel_size)) == 1:
        return reading
    return replace(reading, tile=round(reading.tile * factor))


def in_band_order(item: Item, reading: ReadOptions, file: Stated | None) -> Item:
    if not file or not (order := file.band_order(reading)):
        return item
    return item.whole.cut((item.region or Region())._replace(bands=order))


def _stated(files: Collection, rows: np.ndarray, reading: ReadOptions) -> dict[int, Stated]:
    if not len(rows):
        return {}
    planes = Region(
        reading.planes if reading.planes in ("max", "bands") else 0 if reading.planes == "each" else None
    )
    items = as_items([item.whole.cut(planes) for item in iter_items(files.items[rows])])
    _, first, of_row = np.unique(items["key"], return_index=True, return_inverse=True)
    answers = remembered("Reading bands and scales", _look, items[first], files.source)
    return {
        row: Stated(tuple(answer[0]), answer[1])
        for row, at in zip(rows.tolist(), of_row.tolist(), strict=True)
        if (answer := answers[at])
    }


def _look(item: Item) -> Stated:
    from directcopy.data.metadata import metadata_of  # slow to import

    metadata = metadata_of(item)
    return Stated(metadata.band_names, microns(metadata))


def _remark(files: Collection, reading: ReadOptions, stated: dict[int, Stated]) -> None:
    """Say which files are read in another way, and refuse those whose tiles cannot be made to match."""
    sides = {
        row: side for row, file in stated.items() if (side := for_file(reading, file).tile) != reading.tile
    }
    for row, side in sides.items():
        if not limits.MIN_TILE <= side <= limits.MAX_TILE:
            raise InputError(
                f"{files.paths[row]} has another pixel size: to cover the same ground, its tiles would have "
                f"a side of {side:,} in place of {reading.tile}. Leave it out with --exclude, or read it "
                "apart with a --tile that suits it."
            )
    for row, side in list(sides.items())[:1]:
        progress.note(
            f"Tiles are cut to cover the same ground at another pixel size: {side} pixels in place of "
            f"{reading.tile} in {files.paths[row]}."
        )
    wanted = ", ".join(reading.band_names)
    for row in [row for row, file in stated.items() if file.band_order(reading)][:1]:
        progress.note(progress.legible(f"Bands are read in the order {wanted}, also in {files.paths[row]}."))
    named = {row: file.band_names for row, file in stated.items() if file.band_names}
    for row in [row for row, names in named.items() if not band_order(reading.band_names, names)][:1]:
        progress.warn(
            f"{files.paths[row]} has the bands {', '.join(named[row])}, and others have {wanted}. They are "
            "taken to be the same, one by one. If they are not, choose one kind with --include."
        )
