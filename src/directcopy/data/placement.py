"""Where on Earth an image lies, and how large its pixels are, as far as its file says."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
import tifffile
from rasterio import warp
from rasterio._err import CPLE_BaseError
from rasterio.errors import CRSError
from rasterio.transform import xy

from directcopy.data.decoding.files import head_of, kind_of
from directcopy.data.decoding.picture import Box
from directcopy.data.items import Item

_EARTH_CENTRED = "EPSG:4978"
_TOLERATED = 0.01  # a projection that distorts areas less, as UTM does, is taken at its word
_SPELLINGS = dict.fromkeys(("um", "micron", "microns", "micrometer", "μm", "\\u00B5m"), "µm")


@dataclass(frozen=True)
class Placement:
    """An image's place and scale. `profile` holds what rasterio needs to put another file there."""

    pixel_area: float = math.nan
    unit: str = ""  # of area, such as m²
    profile: dict[str, Any] = field(default_factory=dict)
    distorted: bool = False  # in degrees or in Mercator's projection, a pixel's area depends on its place

    def areas(self, box: Box) -> np.ndarray:
        """Return the area of one pixel in each row of the box."""
        left, top, width, height = box
        if not self.distorted:
            return np.full(height, self.pixel_area)
        rows = np.linspace(0, height - 1, min(height, 64))
        return np.interp(np.arange(height), rows, _on_the_ground(self.profile, left + width // 2, top + rows))


def placement_of(source: Any, item: Item, size: tuple[int, int]) -> Placement:
    """Read an image's place and scale from `source`, the open object of the library that decodes it."""
    if isinstance(source, rasterio.DatasetReader):
        return _of_map(source)
    if source is None and item.is_on_disk and kind_of(head_of(item)) == "TIFF":  # Pillow reads a palette TIFF
        with tifffile.TiffFile(item.file, _multifile=False) as tiff:
            return placement_of(tiff, item, size)
    if getattr(source, "is_geotiff", False) and item.is_on_disk:  # a stack, which tifffile reads
        with rasterio.open(item.file, driver="GTiff") as opened:
            return _of_map(opened)
    # A scale that cannot be read is no scale.
    with suppress(
        ArithmeticError, AttributeError, ElementTree.ParseError, LookupError, TypeError, ValueError
    ):
        if isinstance(source, tifffile.TiffFile):
            across, down, unit = _of_tiff(source, size)
        else:
            across, down, unit = _of_slide(source) if hasattr(source, "properties") else _of_scan(source)
        if 0 < (area := float(across) * float(down)) < math.inf and unit not in ("", "pixel", "pixels"):
            return Placement(area, f"{_SPELLINGS.get(unit, unit)}²")
    return Placement()


def _of_map(source: Any) -> Placement:
    if source.transform.is_identity:
        points, crs = source.gcps
        return Placement(profile={"gcps": points, "crs": crs} if points else {})
    profile = {"crs": source.crs, "transform": source.transform}
    if not source.crs:
        return Placement(profile=profile)
    nominal = math.nan
    with suppress(CRSError):
        nominal = abs(source.transform.determinant) * source.crs.linear_units_factor[1] ** 2
    with suppress(CPLE_BaseError, CRSError):  # a local grid has no place on Earth
        true = _on_the_ground(profile, source.width // 2, np.array([0, source.height - 1]))
        if np.isfinite(true).all() and not (abs(true / nominal - 1) < _TOLERATED).all():
            return Placement(float(true.mean()), "m²", profile, distorted=True)
    return Placement(nominal, "" if math.isnan(nominal) else "m²", profile)


def _on_the_ground(profile: dict[str, Any], column: int, rows: np.ndarray) -> np.ndarray:
    """Return the square metres of some pixels, from the two lines that halve each."""

    def point(across: float, down: float) -> np.ndarray:
        x, y = xy(profile["transform"], rows + down, np.full(len(rows), column + across), offset="ul")
        return np.array(warp.transform(profile["crs"], _EARTH_CENTRED, x, y, np.zeros(len(rows)))).T

    sides = point(1, 0.5) - point(0, 0.5), point(0.5, 1) - point(0.5, 0)
    return np.linalg.norm(np.cross(*sides), axis=1)  # type: ignore[no-any-return]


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
            for pixels in ElementTree.fromstring(tiff.ome_metadata).iterfind(".//{*}Pixels")
            if (int(pixels.attrib["SizeX"]), int(pixels.attrib["SizeY"])) == size
        }
        return across, down, unit if unit == unit_down else ""
    if tiff.is_imagej:
        (per_unit_across, per_unit_down), unit = page.resolution, tiff.imagej_metadata["unit"]
        return (
            1 / per_unit_across,
            1 / per_unit_down,
            unit if tiff.imagej_metadata.get("yunit", unit) == unit else "",
        )
    side = re.findall(r"\|MPP = ([\d.]+)", page.description)[0]  # Aperio's
    return side, side, "µm"


def _of_slide(slide: Any) -> tuple[Any, Any, str]:
    return slide.properties["openslide.mpp-x"], slide.properties["openslide.mpp-y"], "µm"


def _of_scan(tags: Any) -> tuple[Any, Any, str]:
    if "PixelSpacing" not in tags:
        tags = tags.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    return tags.PixelSpacing[1], tags.PixelSpacing[0], "mm"
