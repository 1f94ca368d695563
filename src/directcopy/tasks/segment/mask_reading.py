"""One painted mask as an array of codes, which `mask_classes` explains, and a summary of what it holds."""

import math
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rasterio
import tifffile
from PIL import Image, ImageOps
from rasterio.errors import NotGeoreferencedWarning
from scipy.ndimage import maximum_filter, minimum_filter

from directcopy.core.errors import InputError
from directcopy.data.decoding.picture import upright
from directcopy.data.limits import MAX_PIXELS
from directcopy.data.raster import Raster
from directcopy.tasks.segment.marks import MOST_CLASSES
from directcopy.tasks.segment.mask_classes import CLEAR, COLOUR

SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".gif")


class MaskSurvey(NamedTuple):
    pixels: dict[int, int]  # of each code
    palette: dict[int, int]  # the colour of each value in use, if the file has a palette
    thin: list[int]  # codes that lie mostly on the rims of others
    borders: int  # pairs of neighbouring pixels that differ
    abutting: int  # those of them in which neither pixel has the commonest code
    has_no_data_value: bool


def survey(file: Path, raster: Raster, drop_rims: bool) -> MaskSurvey:
    """Summarise a mask. `drop_rims` drops the many blends of two colours that a soft brush leaves."""
    codes, colours, has_no_data_value = read_codes(file, raster)
    pixels, thin = _counted(codes), []
    if drop_rims and max(pixels) > MOST_CLASSES and len(pixels) > 2:
        on_rims = _counted(codes[_is_between(codes)])
        thin = [code for code, count in on_rims.items() if code > 0 and 2 * count > pixels[code]]
        total = sum(pixels[code] for code in thin)
        blends = {code for code in thin if 4 * pixels[code] < total}
        codes = np.where(np.isin(codes, list(blends)), max(pixels, key=pixels.__getitem__), codes)
        pixels, thin = {c: n for c, n in pixels.items() if c not in blends}, list(set(thin) - blends)
    painted = (codes != max(pixels, key=pixels.__getitem__)) & (codes != CLEAR)
    borders = abutting = 0
    for values, is_painted in ((codes, painted), (codes.T, painted.T)):
        differ = values[1:] != values[:-1]
        borders += int(differ.sum())
        abutting += int((differ & is_painted[1:] & is_painted[:-1]).sum())
    palette = {c: COLOUR + int.from_bytes(colours[3 * c : 3 * c + 3]) for c in pixels if colours and c >= 0}
    return MaskSurvey(pixels, palette, thin, borders, abutting, has_no_data_value)


def read_codes(file: Path, raster: Raster) -> tuple[np.ndarray, bytes, bool]:
    """Return a mask's upright codes, its palette, and whether it names a value that is no data."""
    if raster.width * raster.height > MAX_PIXELS:
        raise InputError(f"{raster.name} is over {MAX_PIXELS:,} pixels, too large for a mask. Give a table.")
    try:
        read = _read_tiff if file.suffix.lower() in (".tif", ".tiff") else _read_picture
        values, colours, has_no_data_value = read(file, raster)
        _require_same_place(file, raster)
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"The mask {file} cannot be read ({error}). Save it again, as PNG.") from error
    if values.dtype.kind == "f" and (values != values.round()).any():
        raise InputError(f"The mask {file} holds fractions. Give each class a whole number.")
    bands = np.moveaxis(np.atleast_3d(values), 2, 0)
    if len(bands) < 3 or (bands[0] == bands[1:3]).all():
        codes = bands[0].clip(max=2**32 if bands.dtype.kind == "f" else None).astype(np.int64).clip(min=CLEAR)
    else:
        red, green, blue = bands[:3].astype(np.int64) >> (8 if bands[:3].max() > 255 else 0)
        codes = COLOUR + (red << 16) + (green << 8) + blue
    if len(bands) in (2, 4):  # A whole layer may be see-through, but its strokes' soft rims are left out.
        codes[(bands[-1] <= bands[-1].max() / 2) | _is_between(bands[-1])] = CLEAR
    return codes, colours, has_no_data_value


def _read_tiff(file: Path, raster: Raster) -> tuple[np.ndarray, bytes, bool]:
    """Read a TIFF without its palette, which only shows its values."""
    with tifffile.TiffFile(file) as tiff:
        page: Any = tiff.pages.first
        turn, size = page.tags.valueof("Orientation"), (page.imagewidth, page.imagelength)
        pages = sum(series.size // page.size for series in tiff.series if not series.keyframe.is_mask)
        layers = 1 + sum(not kind for kind in page.extrasamples)  # further bands that are not transparency
        _require_fit(file, size[::-1] if turn in (5, 6, 7, 8) else size, max(pages, layers), raster)
        values = page.asarray()
        values = upright(np.moveaxis(values, 0, -1) if page.axes == "SYX" else values, turn)
        no_data = float(page.tags.valueof("GDAL_NODATA", "nan"))
    if values.ndim == 2 and (values.dtype.kind == "f" or not math.isnan(no_data)):
        values = np.where(np.isnan(values) | (values == no_data), np.int8(CLEAR), values)
    return values, b"", not math.isnan(no_data)


def _read_picture(file: Path, raster: Raster) -> tuple[np.ndarray, bytes, bool]:
    with Image.open(file) as stored:
        is_turned = stored.getexif().get(0x0112) in (5, 6, 7, 8)
        _require_fit(file, stored.size[:: -1 if is_turned else 1], getattr(stored, "n_frames", 1), raster)
        image = ImageOps.exif_transpose(stored)
    values = np.asarray(image.convert("L") if image.mode == "1" else image)
    if has_no_data_value := "transparency" in image.info:
        values = np.dstack([values, np.asarray(image.convert("RGBA"))[..., 3]])
    return values, bytes(image.getpalette() or b""), has_no_data_value


def _require_fit(file: Path, size: tuple[int, ...], layers: int, raster: Raster) -> None:
    if layers > 1:
        raise InputError(
            f"The mask {file} has {layers} pages or bands, and a mask is one flat picture. Merge them, with "
            "a value for each class. With --planes each, save one for each plane, as in a#plane=0.png."
        )
    if size != raster.size:
        raise InputError(
            f"The mask {file} is {size[0]}×{size[1]}, but {raster.name} is {raster.width}×{raster.height}. "
            "Paint on the upright image, at its full size."
        )


def _require_same_place(file: Path, raster: Raster) -> None:
    """Refuse a mask that states a place on the map, unless its corners are those of its image."""
    if not (place := raster.placement.profile.get("transform")):
        return
    with (
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        rasterio.open(file) as mask,
    ):
        transform, crs, image_crs = mask.transform, mask.crs, raster.placement.profile["crs"]
    corners = np.array([(0, raster.width, 0), (0, 0, raster.height), (1, 1, 1)])
    on_image = np.linalg.solve(np.reshape(place, (3, 3)), np.reshape(transform, (3, 3)) @ corners)
    shift = np.linalg.norm(on_image - corners, axis=0).max()
    if not transform.is_identity and (shift > 1 or (crs and image_crs and crs != image_crs)):
        fault = f"lies {shift:,.0f} pixels from" if shift > 1 else "is in another projection than"
        raise InputError(
            f"The mask {file} {fault} {raster.name} on the map. Make it again with the extent, the pixel "
            "size and the projection of the image."
        )


def _is_between(values: np.ndarray) -> np.ndarray:
    """Return whether each pixel has both a lower and a higher neighbour."""
    return (minimum_filter(values, 3) < values) & (values < maximum_filter(values, 3))  # type: ignore[no-any-return]


def _counted(codes: np.ndarray) -> dict[int, int]:
    return dict(zip(*(column.tolist() for column in np.unique(codes, return_counts=True)), strict=True))
