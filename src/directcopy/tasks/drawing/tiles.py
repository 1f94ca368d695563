"""Results for tiles, as data: where each tile lies, and a map in which each pixel has one tile's value."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rasterio.transform import xy

from directcopy.core.outputs import Outputs
from directcopy.data import Collection
from directcopy.data.decoding.picture import Box
from directcopy.data.items import item_at, parse_region
from directcopy.data.raster import Raster, blocks
from directcopy.data.tables.frames import Columns
from directcopy.tasks.drawing.mask_files import class_colours, legend_xml, rounded, tiff_file, unique_names

_BLOCK = 2048


class Tiling(NamedTuple):
    """One image's tiles. Where they overlap, a pixel belongs to the one whose middle is nearest."""

    raster: Raster
    rows: np.ndarray  # of the collection
    corners: np.ndarray  # (tiles, 2)
    side: int

    def owners(self, box: Box) -> np.ndarray:
        """Return for each pixel its tile's place among `rows`, or -1 if it has no tile or no data."""
        (columns, of_x), (lines, of_y) = self._along(0), self._along(1)
        table = np.full((lines.max() + 2, columns.max() + 2), -1, np.int32)
        table[lines, columns] = np.arange(len(self.rows))
        owners = table[of_y[box[1] : box[1] + box[3]]][:, of_x[box[0] : box[0] + box[2]]]
        if self.raster.placement.profile and (valid := self.raster.stored(box).valid) is not None:
            owners[~valid] = -1
        return owners

    def measures(self) -> tuple[np.ndarray, np.ndarray]:
        """Return how many pixels belong to each tile, and their area."""
        placement, count = self.raster.placement, len(self.rows)
        if not placement.profile:
            sides = [np.bincount(of_pixel + 1)[1:][at] for at, of_pixel in map(self._along, (0, 1))]
            return sides[0] * sides[1], sides[0] * sides[1] * placement.pixel_area
        pixels, areas = np.zeros(count + 1, np.int64), np.zeros(count + 1)
        for box in blocks(self.raster, _BLOCK):
            owners = self.owners(box).ravel() + 1
            pixels += np.bincount(owners, minlength=count + 1)
            areas += np.bincount(owners, placement.pixel_areas(box).ravel(), count + 1)
        return pixels[1:], areas[1:]

    def _along(self, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the column, or the line, of tiles that each tile and each pixel belongs to, or -1."""
        starts, of_tile = np.unique(self.corners[:, axis], return_inverse=True)
        pixels = np.arange(self.raster.size[axis])
        nearest = np.searchsorted((starts[:-1] + starts[1:] + self.side) / 2, pixels + 0.5)
        inside = (starts[nearest] <= pixels) & (pixels < starts[nearest] + self.side)
        return of_tile, np.where(inside, nearest, -1)


def tiles_by_image(tiles: Collection) -> dict[str, list[int]]:
    """Return the rows of the tiles of each image that was cut."""
    by_image: dict[str, list[int]] = {}
    for row, (name, region) in enumerate(zip(tiles.paths, tiles.items["region"], strict=True)):
        if region and region.corner:
            by_image.setdefault(region._replace(corner=None).name(parse_region(name)[0]), []).append(row)
    return by_image


def tilings(tiles: Collection) -> list[Tiling]:
    images = []
    for name, rows in tiles_by_image(tiles).items():
        corners = np.array([region.corner for region in tiles.items["region"][rows]])
        first = item_at(tiles.items, rows[0])
        images.append(Tiling(Raster(name, first), np.array(rows), corners, first.region.side))  # type: ignore[union-attr]
    return images


def tile_columns(paths: Sequence[str], tiles: Collection) -> Columns:
    """Return each tile's corner, its own pixels and, if they are known, their area and its place."""
    if not (images := tilings(tiles)):
        return {}
    names = ("left", "top", "pixels", "area", "map_x", "map_y")
    places, units = np.full((len(tiles) + 1, len(names)), math.nan), [""] * (len(tiles) + 1)
    for tiling in images:
        raster, rows, corners, side = tiling
        pixels, areas = tiling.measures()
        places[rows, :4] = np.column_stack([corners, pixels, rounded(areas)])
        if transform := raster.placement.profile.get("transform"):
            middles = corners + np.minimum(side, raster.size) / 2
            places[rows, 4:] = np.column_stack(xy(transform, middles[:, 1], middles[:, 0], offset="ul"))
        for row in rows:
            units[row] = raster.placement.unit
    row_of = {path: row for row, path in enumerate(tiles.paths)}
    order = [row_of.get(path, -1) for path in paths]
    added: Columns = {
        name: own.astype(np.int64) if name in names[:3] and np.isfinite(own).all() else own
        for name, own in zip(names, places[order].T, strict=True)
        if not np.isnan(own).all()
    }
    return added | ({"unit": [units[row] for row in order]} if any(units) else {})


def map_files(path: Path, tiles: Collection) -> list[Path]:
    """Return the file of each image's map: `path` itself, or for several, `path` with the image's name."""
    names = list(tiles_by_image(tiles))
    flat = unique_names([name.replace("/", "-") for name in names])
    return [path.with_stem(f"{path.stem}-{name}") for name in flat] if names[1:] else [path]


def write_map(
    outputs: Outputs, path: Path, tiling: Tiling, values: np.ndarray, classes: Sequence[str] | None
) -> None:
    """Write one image's map as a TIFF. Each tile's value is its place among `classes`, or else a measure."""
    dtype = "float32" if classes is None else "uint8" if len(classes) < 256 else "uint16"
    no_data = math.nan if classes is None else np.iinfo(dtype).max
    table = np.append(values[tiling.rows], no_data).astype(dtype)
    palette = dict(enumerate(class_colours(len(classes or ()))))
    with (
        outputs.writing(path) as partial,
        tiff_file(partial, tiling.raster, dtype, no_data, palette) as write,
    ):
        for box in blocks(tiling.raster, _BLOCK):
            write(box, table[tiling.owners(box)])
    legend = legend_file(path)
    if classes is None:  # an earlier map's legend would mislead
        outputs.require_replaceable(legend)
        legend.unlink(missing_ok=True)
    else:
        outputs.write_text(legend, legend_xml(dict(enumerate(classes)), palette))


def legend_file(tiff: Path) -> Path:
    return tiff.with_name(f"{tiff.name}.aux.xml")
