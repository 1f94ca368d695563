"""A small picture of an image of any size, such as a slide or a map."""

import math

import numpy as np
import rasterio
import tifffile
from PIL import Image
from rasterio.enums import ColorInterp
from tifffile import PHOTOMETRIC

from directcopy.data import PixelFormat
from directcopy.data.decoding import regions
from directcopy.data.decoding.files import explained
from directcopy.data.decoding.picture import picture, with_gaps
from directcopy.data.raster import Raster, blocks
from directcopy.page import pictures

_MOST_AT_ONCE, _MOST_IN_BLOCKS = 30_000_000, 200_000_000  # pixels
_BLOCK = 2048  # pixels
_SAMPLES, _SAMPLE = 48, 32  # along the longer side, and the side of one in pixels


def overview(raster: Raster, format: PixelFormat, display: pictures.Display, side: int) -> Image.Image:
    """Draw the whole image, at most `side` pixels wide and high. Raises `Unreadable`.

    A large image is drawn from a smaller copy within its file. A huge one that has none is only sampled.
    """
    if (area := raster.width * raster.height) <= _MOST_AT_ONCE:
        return pictures.whole(raster.item, format, display, side)
    with explained("image", raster.item):
        level = None if raster.item.region else _pyramid_level(raster, side)
    if level is not None and level.shape[2] == raster.bands:
        return pictures.at_most(display.applied(level, pictures.ranges_of(raster, format)), side)

    scale = side / max(raster.size)
    shown = Image.new("RGB", [math.ceil(length * scale) for length in raster.size])
    is_sampled = area > _MOST_IN_BLOCKS
    for left, top, width, height in blocks(
        raster, max(raster.size) // _SAMPLES + 1 if is_sampled else _BLOCK
    ):
        box = left, top, width, height
        if is_sampled:
            box = left + width // 2, top + height // 2, *(min(_SAMPLE, (n + 1) // 2) for n in box[2:])  # type: ignore[assignment]
        part = pictures.window(raster, format, display, box, 1 if is_sampled else side)
        x, y = int(left * scale), int(top * scale)
        size = math.ceil((left + width) * scale) - x, math.ceil((top + height) * scale) - y
        shown.paste(part.resize(size), (x, y))
    return shown


def _pyramid_level(raster: Raster, side: int) -> np.ndarray | None:
    """Return the pixels (H, W, C) of a small copy that the file holds, if it holds one."""
    reader = regions.reader_of(raster.item)
    source, shrinking = reader.source, max(raster.size) / side
    if isinstance(source, rasterio.DatasetReader):
        if not source.overviews(1) or source.colorinterp[0] == ColorInterp.palette:
            return None
        shape = math.ceil(raster.height / shrinking), math.ceil(raster.width / shrinking)
        bands = source.read(list(range(1, raster.bands + 1)), out_shape=shape, masked=True).transpose(1, 2, 0)
        return picture(with_gaps(bands.data, np.ma.getmaskarray(bands)), None).pixels
    if isinstance(source, tifffile.TiffFile):
        series = next((s for s in source.series if s.keyframe.shaped[2:4] == raster.size[::-1]), None)
        if series is None or series.axes not in ("YX", "YXS", "SYX", "CYX"):
            return None
        small = [level for level in series.levels if math.prod(level.keyframe.shaped[2:4]) <= _MOST_AT_ONCE]
        if not small or series.keyframe.photometric == PHOTOMETRIC.MINISWHITE:
            return None
        sharp = [level for level in small if max(level.keyframe.shaped[2:4]) >= side]
        pixels = (sharp[-1] if sharp else small[0]).asarray(maxworkers=1)
        return picture(pixels if series.axes[0] == "Y" else pixels.transpose(1, 2, 0), None).pixels
    if hasattr(source, "level_downsamples"):  # OpenSlide, which is slow to import
        level = source.get_best_level_for_downsample(shrinking)
        size = [math.ceil(length / source.level_downsamples[level]) for length in raster.size]
        if math.prod(size) <= _MOST_AT_ONCE:
            corner = [int(source.properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy"]
            region = source.read_region(corner, level, size)
            (page := Image.new("RGB", region.size, "white")).paste(region, mask=region)
            return np.asarray(page)
    return None
