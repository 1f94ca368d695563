"""Masks and heat maps as files: their names, their colours, and how they are written block by block."""

import colorsys
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import rasterio
from PIL import Image, ImageColor
from rasterio.errors import NotGeoreferencedWarning, RasterioIOError
from rasterio.windows import Window

from directcopy.core.errors import RunError
from directcopy.core.progress import legible
from directcopy.data.decoding.picture import Box
from directcopy.data.items import parse_region
from directcopy.data.limits import MAX_PIXELS
from directcopy.data.raster import Raster

Colour = tuple[int, ...]
Write = Callable[[Box, np.ndarray], None]
MARK = "directcopy"
NO_DATA = 255  # in a mask, so the classes' values lie below it
# The attribute table's columns, with GDAL's numbers for their type and their use.
_ATTRIBUTES = (("Value", 0, 5), ("Class", 2, 2), ("Red", 0, 6), ("Green", 0, 7), ("Blue", 0, 8))
# Okabe and Ito's colours, which stay apart for colour-blind eyes, and then some of Tol's.
_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#d55e00", "#56b4e9"),
    *("#882255", "#999933", "#332288", "#bbbbbb", "#44ddbb"),
)


class MaskBlock(NamedTuple):
    """A box of an image, with its pixels and its mask."""

    box: Box
    pixels: np.ndarray
    mask: np.ndarray  # uint8: a class's value, or `NO_DATA`


def class_colours(count: int) -> list[Colour]:
    """Return the colours of the values from 0. They are the same whatever the `count`."""
    further = (
        colorsys.hsv_to_rgb(at * 0.618 % 1, 0.5 + at % 2 * 0.4, 0.6 + at % 3 * 0.2) for at in range(count)
    )
    named: list[Colour] = [ImageColor.getrgb(colour) for colour in _COLOURS]
    return [*named, *(tuple(round(255 * part) for part in colour) for colour in further)][:count]


def class_colour(value: int) -> Colour:
    return class_colours(value + 1)[value]


def unique_names(paths: Sequence[str]) -> list[str]:
    """Return a different name for each image: its path, with its suffix only where another has its stem."""
    uses, taken, names = Counter(mask_name(path).casefold() for path in paths), set[str](), []
    for path in paths:
        name = wanted = mask_name(path, whole=uses[mask_name(path).casefold()] > 1)
        while name.casefold() in taken:
            uses[wanted] += 1
            name = f"{wanted}-{uses[wanted]}"
        taken.add(name.casefold())
        names.append(name)
    return names


def mask_suffix(raster: Raster) -> str:
    return ".tif" if raster.placement.profile or raster.width * raster.height > MAX_PIXELS else ".png"


@contextmanager
def mask_file(path: Path, raster: Raster, palette: Mapping[int, Colour]) -> Iterator[Write]:
    """Yield a function that writes a box of a mask: a palette PNG, or a TIFF with a colour table."""
    if path.suffix != ".png":
        with tiff_file(path, raster, "uint8", NO_DATA, palette) as write:
            yield write
        return
    picture = Image.new("P", raster.size)
    yield lambda box, mask: picture.paste(Image.fromarray(mask), box[:2])
    picture.putpalette([part for value in range(256) for part in palette.get(value, (0, 0, 0))])
    picture.save(path, transparency=NO_DATA, compress_level=3)


@contextmanager
def tiff_file(
    path: Path, raster: Raster, dtype: str, no_data: float, palette: Mapping[int, Colour] | None = None
) -> Iterator[Write]:
    """Yield a function that writes a box of a TIFF with one band, and the image's size and place."""
    layout = {"tiled": True, "compress": "deflate", "zlevel": 1, "bigtiff": "if_safer", "nodata": no_data}
    profile = {"driver": "GTiff", "dtype": dtype, **layout, **raster.placement.profile}
    try:
        with (
            warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
            rasterio.Env(GDAL_CACHEMAX=128_000_000, GDAL_PAM_ENABLED=False),
        ):
            with rasterio.open(
                path, "w", width=raster.width, height=raster.height, count=1, **profile
            ) as out:
                out.update_tags(TIFFTAG_SOFTWARE=MARK)
                if palette:
                    out.write_colormap(1, palette)
                yield lambda box, values: out.write(values, 1, window=Window(*box))
            # GDAL tells nobody of a fault while it closes the file, so the last tile is read back.
            with rasterio.open(path) as written:
                written.read(1, window=Window(raster.width - 1, raster.height - 1, 1, 1))
    except RasterioIOError as error:
        raise RunError(f"Cannot write in {path.parent} ({error}). Check that its disk has room.") from error


def legend_xml(names: Mapping[int, str], palette: Mapping[int, Colour]) -> str:
    """Return the text of the `.aux.xml` file beside a TIFF, from which GDAL, and so a GIS, takes a legend.

    Without the attribute table, QGIS lists all 256 entries of the colour table. Older programs know only
    the categories.
    """
    root = ElementTree.Element("PAMDataset")
    band = ElementTree.SubElement(root, "PAMRasterBand", band="1")
    categories = ElementTree.SubElement(band, "CategoryNames")
    for value in range(max(names) + 1):
        ElementTree.SubElement(categories, "Category").text = legible(names.get(value, ""), "")
    table = ElementTree.SubElement(band, "GDALRasterAttributeTable", tableType="thematic")
    for index, described in enumerate(_ATTRIBUTES):
        field = ElementTree.SubElement(table, "FieldDefn", index=str(index))
        for tag, text in zip(("Name", "Type", "Usage"), described, strict=True):
            ElementTree.SubElement(field, tag).text = str(text)
    for index, (value, name) in enumerate(names.items()):
        row = ElementTree.SubElement(table, "Row", index=str(index))
        for cell in (value, legible(name, ""), *palette[value]):
            ElementTree.SubElement(row, "F").text = str(cell)
    return ElementTree.tostring(root, "unicode")


def pixels_and_areas(raster: Raster, box: Box, mask: np.ndarray) -> np.ndarray:
    """Return (2, 256): each value's pixels, and their area, which is NaN if the file gives no scale."""
    counts = np.array(Image.fromarray(mask).histogram(), float)
    if not raster.placement.distorted:
        return np.stack([counts, counts * raster.placement.pixel_area])
    weights = raster.placement.pixel_areas(box).ravel()
    return np.stack([counts, np.bincount(mask.ravel(), weights, 256)])


def rounded(areas: Any) -> np.ndarray:
    """Round areas to ten digits. The rest is the noise of a file's floating-point scale."""
    return np.vectorize(lambda area: float(f"{area:.10g}"))(areas)  # type: ignore[no-any-return]


def mask_name(path: str, whole: bool = False) -> str:
    """Return an image's path as a safe name below a folder. Only a `whole` name keeps its suffix."""
    file, region = parse_region(path)
    parts = [
        part
        for part in re.split(r"[/\\]", file.encode(errors="replace").decode())
        if part not in ("", ".", "..")
    ]
    name = PurePosixPath(*parts or ["image"])
    stem = str(name if whole or "#" in name.suffix else name.with_suffix(""))
    return re.sub(r'[<>:"\\|?*\x00-\x1f]', "_", region.name(stem) if region else stem)
