"""What an image's file says of its bands and its scale, by which a saved model can check new images."""

import math
from contextlib import suppress
from typing import Any, NamedTuple
from xml.etree import ElementTree

import rasterio
import tifffile

from directcopy.data.decoding import ome, regions
from directcopy.data.items import Item, Region
from directcopy.data.placement import placement_of

_MICRONS = {"Å": 1e-4, "nm": 1e-3, "µm": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6, "inch": 25_400.0}


class Metadata(NamedTuple):
    band_names: tuple[str, ...] = ()  # a different one for each band, or else none
    pixel_size: tuple[float, float] | None = None  # across and down
    unit: str = ""  # "m" on the ground for a map, and otherwise "µm" if the file's unit converts to it


def metadata_of(item: Item) -> Metadata:
    """Read the band names and pixel size of an image or a part of one. Raises `Unreadable`."""
    if item.raw:
        return Metadata()
    region = item.region or Region()
    corner = item.whole.cut(region._replace(corner=(0, 0), side=8))
    bands, reader = regions.probe(corner).bands, regions.reader_of(corner)
    size = reader.size(region.plane if isinstance(region.plane, int) else region.time or 0)
    names: list[Any] = []
    with suppress(ElementTree.ParseError, LookupError, TypeError, ValueError):
        names = _band_names(reader.source, size, bands)
    are_named = all(names) and len(set(names)) == len(names) == bands
    if are_named and region.bands:
        names = [names[band] for band in region.bands]
    placement = placement_of(reader.source, item, size)
    (across, down), unit = placement.pixel_size, placement.unit.removesuffix("²")
    if not placement.profile and unit in _MICRONS:
        across, down, unit = across * _MICRONS[unit], down * _MICRONS[unit], "µm"
    return Metadata(tuple(names) if are_named else (), None if math.isnan(across) else (across, down), unit)


def _band_names(source: Any, size: tuple[int, int], bands: int) -> list[Any]:
    if isinstance(source, rasterio.DatasetReader):
        return list(source.descriptions[:bands])
    if not isinstance(source, tifffile.TiffFile):
        return []
    if source.is_ome:  # images of one size in one file have to agree
        channels = (pixels.findall("{*}Channel") for pixels in ome.pixels_of(source, size))
        (names,) = {tuple(channel.get("Name") for channel in of_image) for of_image in channels}
        return list(names)
    if imagej := source.imagej_metadata:  # it labels each page, and only a channel's label recurs
        labels = list(imagej["Labels"])
        return labels[:bands] if labels == labels[:bands] * (len(labels) // bands) and bands > 1 else []
    stored = ElementTree.fromstring(source.pages.first.tags["GDAL_METADATA"].value)
    described = {
        int(entry.attrib["sample"]): entry.text for entry in stored.findall("*[@role='description']")
    }
    return [described[band] for band in range(bands)]
