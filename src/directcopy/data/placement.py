"""Where on Earth an image lies, and how large its pixels are, as far as its file says."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
import tifffile
from rasterio import warp
from rasterio._err import CPLE_BaseError
from rasterio.errors import CRSError
from rasterio.transform import xy
from scipy.interpolate import make_interp_spline

from directcopy.data.decoding import ome
from directcopy.data.decoding.files import head_of, kind_of
from directcopy.data.decoding.picture import Box
from directcopy.data.decoding.side_files import with_side_files
from directcopy.data.items import Item

_EARTH_CENTRED = "EPSG:4978"
_TOLERATED = 0.01  # a projection that distorts areas less, as UTM does, is taken at its word
_MEASURED_PIXELS = 33  # along each side of a box; the areas of those between are interpolated
_COARSEST_SLIDE = 15  # µm a pixel. Any tiled TIFF states a resolution, but 1,600 dpi or less is for printing
# A scale that cannot be read is no scale.
_NO_SCALE = (ArithmeticError, AttributeError, ElementTree.ParseError, LookupError, TypeError, ValueError)
_SPELLINGS = dict.fromkeys(("um", "micron", "microns", "micrometer", "μm", "\\u00B5m"), "µm")


@dataclass(frozen=True)
class Placement:
    """An image's place and scale. `profile` holds what rasterio needs to put another file there."""

    pixel_area: float = math.nan
    unit: str = ""  # of area, such as m²
    profile: dict[str, Any] = field(default_factory=dict)
    distorted: bool = False  # in degrees or in Mercator's projection, a pixel's area depends on its place
    pixel_size: tuple[float, float] = (math.nan, math.nan)  # across and down, in the middle of the image

    def pixel_areas(self, box: Box) -> np.ndarray:
        """Return the area (height, width) of each pixel in the box."""
        left, top, width, height = box
        if not self.distorted:
            return np.broadcast_to(self.pixel_area, (height, width))
        columns, rows = (np.linspace(0, side - 1, min(side, _MEASURED_PIXELS)) for side in (width, height))
        areas = np.nan_to_num(_area(_sides(self.profile, left + columns, top + rows)))  # none off the Earth
        areas = np.array([np.interp(np.arange(width), columns, line) for line in areas])
        return make_interp_spline(rows, areas, k=min(1, height - 1))(np.arange(height))  # type: ignore[no-any-return]


def placement_of(source: Any, item: Item, size: tuple[int, int]) -> Placement:
    """Read an image's place and scale. `source` is the open object of the library that decodes it."""
    with with_side_files(item) as dataset:
        dataset = dataset or (source if isinstance(source, rasterio.DatasetReader) else None)
        on_map = _of_map(dataset) if dataset and (dataset.width, dataset.height) == size else Placement()
    if on_map.profile:
        return on_map
    if item.is_on_disk and not isinstance(source, tifffile.TiffFile) and kind_of(head_of(item)) == "TIFF":
        with tifffile.TiffFile(item.file, _multifile=False) as tiff:  # Pillow, GDAL or OpenSlide decodes it
            return placement_of(tiff, item, size)
    for read in (
        partial(_of_tiff, source, size),
        partial(_of_slide, source, item),
        partial(_of_scan, source),
    ):
        with suppress(*_NO_SCALE):
            *lengths, unit = read()
            across, down = (float(str(length).replace(",", ".")) for length in lengths)
            if 0 < across * down < math.inf and unit not in ("", "pixel", "pixels"):
                return Placement(across * down, f"{_SPELLINGS.get(unit, unit)}²", pixel_size=(across, down))
    return Placement()


def _of_map(source: Any) -> Placement:
    if (transform := source.transform).is_identity:
        points, crs = source.gcps
        return Placement(profile={"gcps": points, "crs": crs or rasterio.CRS()} if points else {})
    profile = {"crs": source.crs, "transform": transform}
    if not source.crs:
        return Placement(profile=profile)
    metres = math.nan
    with suppress(CRSError):
        metres = source.crs.linear_units_factor[1]
    nominal = abs(transform.determinant) * metres**2
    with suppress(CPLE_BaseError, CRSError):  # a local grid has no place on Earth
        sides = _sides(profile, np.linspace(0, source.width - 1, 5), np.linspace(0, source.height - 1, 5))
        true = (areas := _area(sides))[np.isfinite(areas)]
        if np.isfinite(areas[2, 2]) and not (abs(true / nominal - 1) < _TOLERATED).all():
            across, down = np.linalg.norm(sides[:, 2, 2], axis=1).tolist()
            return Placement(float(true.mean()), "m²", profile, True, (across, down))
    across, down = (length * metres for length in source.res)
    return Placement(nominal, "" if math.isnan(nominal) else "m²", profile, False, (across, down))


def _sides(profile: dict[str, Any], columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the two lines that halve each pixel of a grid, in metres in space: (2, rows, columns, 3)."""
    grid = np.meshgrid(columns, rows)

    def points(across: float, down: float) -> np.ndarray:
        x, y = xy(profile["transform"], grid[1].ravel() + down, grid[0].ravel() + across, offset="ul")
        return _in_space(profile["crs"], x, y).reshape(len(rows), len(columns), 3)

    return np.array([points(1, 0.5) - points(0, 0.5), points(0.5, 1) - points(0.5, 0)])


def _in_space(crs: Any, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the places (n, 3) of points on a map. Those in a corner that lies off the Earth are NaN."""
    with suppress(CPLE_BaseError):
        places = np.array(warp.transform(crs, _EARTH_CENTRED, x, y, np.zeros(len(x)))).T
        return np.where(np.isfinite(places), places, np.nan)
    if len(x) == 1:
        return np.full((1, 3), np.nan)
    half = len(x) // 2
    return np.concatenate([_in_space(crs, x[:half], y[:half]), _in_space(crs, x[half:], y[half:])])


def _area(sides: np.ndarray) -> np.ndarray:
    return np.linalg.norm(np.cross(*sides), axis=-1)  # type: ignore[no-any-return]


def _of_tiff(tiff: Any, size: tuple[int, int]) -> tuple[Any, Any, Any]:
    """Return a TIFF's pixel width, height and unit. Dots per inch only say how to print, and are ignored."""
    page = tiff.pages.first
    if tiff.is_ome:
        # A file may hold several images. Those of this size have to agree.
        ((across, down, unit, unit_down),) = {
            (
                pixels.get("PhysicalSizeX"),
                pixels.get("PhysicalSizeY"),
                *(pixels.get(f"PhysicalSize{axis}Unit", "µm") for axis in "XY"),
            )
            for pixels in ome.pixels_of(tiff, size)
        }
        return across, down, unit if unit == unit_down else ""
    if tiff.is_imagej:
        (per_unit_across, per_unit_down), unit = page.resolution, tiff.imagej_metadata["unit"]
        return (
            1 / per_unit_across,
            1 / per_unit_down,
            unit if tiff.imagej_metadata.get("yunit", unit) == unit else "",
        )
    side = re.findall(r"\|MPP = ([\d.,]+)", page.description)[0]  # Aperio's, which also serves in a bucket
    return side, side, "µm"


def _of_slide(source: Any, item: Item) -> tuple[Any, Any, str]:
    """Return the scale that OpenSlide gives a slide, whichever library decodes it."""
    if isinstance(source, tifffile.TiffFile) and item.is_on_disk:
        openslide = import_module("openslide")
        with suppress(openslide.OpenSlideError), openslide.OpenSlide(item.file) as slide:
            return _of_slide(slide, item)
    across, down = (source.properties[f"openslide.mpp-{axis}"] for axis in "xy")
    is_for_print = source.properties["openslide.vendor"] == "generic-tiff" and float(across) > _COARSEST_SLIDE
    return across, down, "" if is_for_print else "µm"


def _of_scan(tags: Any) -> tuple[Any, Any, str]:
    if "PixelSpacing" not in tags:
        tags = tags.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    return tags.PixelSpacing[1], tags.PixelSpacing[0], "mm"
