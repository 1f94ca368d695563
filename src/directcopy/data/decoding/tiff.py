"""TIFF: any depth and number of bands through tifffile; palettes, inks and 1-bit scans through Pillow."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from directcopy.data.axes import band_order
from directcopy.data.decoding import pillow
from directcopy.data.decoding.picture import Header, Picture, header, on_white, picture, upright
from directcopy.data.items import Unreadable
from directcopy.data.limits import MAX_VALUES


class _Plan(NamedTuple):
    source: Any  # the series, or its first page
    plane: tuple[slice | int, ...]  # picks the first time point and depth
    bands_first: bool
    alpha: bool
    header: Header


def probe(file: BinaryIO) -> Header:
    with _opened(file) as tiff:
        plan = _plan(tiff)
    return plan.header if plan else pillow.probe(file, "TIFF")


def decode(file: BinaryIO) -> Picture:
    with _opened(file) as tiff:
        plan = _plan(tiff)
        if plan is None:
            return pillow.decode(file, "TIFF", None)
        page = tiff.series[0].keyframe
        ends = (start + count for start, count in zip(page.dataoffsets, page.databytecounts, strict=False))
        if max(ends) > tiff.filehandle.size:
            raise Unreadable("is a truncated TIFF file")
        pixels = plan.source.asarray(maxworkers=1).reshape(plan.source.shape)[plan.plane]
        orientation, no_data = page.tags.valueof("Orientation"), page.tags.valueof("GDAL_NODATA")
    if plan.bands_first:
        pixels = np.moveaxis(pixels, 0, -1)
    if plan.alpha:
        pixels = on_white(pixels, premultiplied=page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        pixels = (2**page.bitspersample - 1) - pixels if pixels.dtype.kind == "u" else -pixels
    if no_data is not None and pixels.dtype != np.uint8:
        with suppress(ValueError):
            missing = 0 if pixels.dtype == np.uint16 else np.nan
            pixels = np.where(pixels == float(no_data), missing, pixels)
    return picture(upright(pixels, orientation), plan.header.rgb)


@contextmanager
def _opened(file: BinaryIO) -> Iterator[tifffile.TiffFile]:
    file.seek(0)
    with tifffile.TiffFile(file, name="image.tif", _multifile=False) as tiff:  # never a neighbour's data
        yield tiff


def _plan(tiff: tifffile.TiffFile) -> _Plan | None:
    """How to get (H, W, C) out of the file, or None if it is one for Pillow."""
    if not tiff.series:
        raise Unreadable("is a damaged or truncated TIFF file")
    source: Any = tiff.series[0]
    page = source.keyframe
    rgb = page.photometric == PHOTOMETRIC.RGB or (
        page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    )
    grey = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    if not (rgb or grey) or page.bitspersample in (1, 2, 4):
        return None
    if page.dtype is None or page.dtype.kind not in "uif":
        raise Unreadable("holds values that are not real numbers")

    # Bands are samples (S), channels (C), wavelengths (E), or the third axis of a saved array (Q).
    named = next((axis for axis in "SCE" if axis in source.axes), None)
    band_axis = named or ("Q" if source.axes == "QYX" else None)
    if band_axis in (None, "S"):
        source = page
    elif source.size > MAX_VALUES:
        raise Unreadable(f"holds {source.size:,} values, over the limit of {MAX_VALUES:,}: split it")
    kept = [axis in ("Y", "X", band_axis) for axis in source.axes]
    axes = [axis for axis, keep in zip(source.axes, kept, strict=True) if keep]
    shape = [length for length, keep in zip(source.shape, kept, strict=True) if keep]
    bands_first = axes[0] == band_axis and (band_axis != "Q" or band_order(tuple(shape)) == (1, 2, 0))
    height, width, bands = (*shape[1:], shape[0]) if bands_first else (*shape, 1)[:3]

    # Writers mark any fourth band as alpha by default. In deep data it is far more often a measurement.
    marked = tuple(page.extrasamples) in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    alpha = marked and page.dtype == np.uint8
    plane = tuple(slice(None) if keep else 0 for keep in kept)
    found = header(width, height, bands - alpha, rgb, page.dtype != np.uint8)
    return _Plan(source, plane, bands_first, alpha, found)
