"""TIFF: any depth and number of bands through tifffile; palettes, inks and 1-bit scans through Pillow."""

import math
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from directcopy.data.axes import band_order
from directcopy.data.decoding import pillow
from directcopy.data.decoding.picture import Header, Picture, header, on_white, picture, upright
from directcopy.data.decoding.tiff_regions import Regions
from directcopy.data.items import Unreadable
from directcopy.data.limits import MAX_VALUES

_SENSOR_DATA = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_GEOTIFF_TAGS = ("GeoKeyDirectoryTag", "ModelTiepointTag", "ModelTransformationTag")
# In other kinds of file, such as a slide scanner's, the further series are its label and its overview.
_SERIES_ARE_PLANES = ("generic", "shaped", "uniform", "ome")


class _Series(NamedTuple):
    """How to get (H, W, C) out of a series. Axes of length 1 play no part."""

    source: Any
    axes: str  # Y and X; B for the bands; P for each axis of planes
    shape: tuple[int, ...]
    rgb: bool
    alpha: bool

    def length(self, axis: str) -> int:
        return math.prod(length for name, length in zip(self.axes, self.shape, strict=True) if name == axis)


class Tiff:
    """`split` says that planes are wanted. A file with no other planes then offers its channels as such."""

    def __init__(self, file: BinaryIO, split: bool = False) -> None:
        file.seek(0)
        self._file = file
        self._tiff = tifffile.TiffFile(file, name="image.tif", _multifile=False)  # never a neighbour's data
        if not self._tiff.series:
            raise Unreadable("is a damaged or truncated TIFF file")
        _refuse_raw(self._tiff)
        self._regions, self._whole = Regions(self._tiff.filehandle), dict[int, np.ndarray]()
        first, *others = self._tiff.series
        others = others if first.kind in _SERIES_ARE_PLANES else []
        self._series = [first, *(each for each in others if not each.keyframe.is_reduced)]
        self._split, self._laid_out = split, dict[int, _Series]()
        self._pillow = None if _is_for_tifffile(first.keyframe) else pillow.Frames(file, "TIFF")
        counts = [] if self._pillow else [self._layout(at).length("P") for at in range(len(self._series))]
        self._ends = np.cumsum(counts)
        self.planes = self._pillow.planes if self._pillow else int(self._ends[-1])

    def _layout(self, at: int) -> _Series:
        if at not in self._laid_out:
            self._laid_out[at] = _lay_out(self._series[at], self._split, self._regions)
        return self._laid_out[at]

    def _find(self, plane: int) -> tuple[int, _Series, int]:
        at = int(np.searchsorted(self._ends, plane, side="right"))
        return at, self._layout(at), plane - (int(self._ends[at - 1]) if at else 0)

    def size(self, plane: int) -> tuple[int, int]:
        if self._pillow:
            return self._pillow.size(plane)
        series = self._find(plane)[1]
        width, height = series.length("X"), series.length("Y")
        return (height, width) if _orientation(series) in (5, 6, 7, 8) else (width, height)

    def header(self, plane: int = 0, most: int | None = None) -> Header:
        """Of the plane, or of a tile of it with the side `most`."""
        if self._pillow:
            width, height = (min(side, most or side) for side in self.size(plane))
            return pillow.probe(self._file, "TIFF")._replace(width=width, height=height)
        series = self._find(plane)[1]
        width, height = (min(side, most or side) for side in map(series.length, "XY"))
        deep = series.source.dtype != np.uint8
        return header(width, height, series.length("B") - series.alpha, series.rgb, deep)

    def read(self, plane: int) -> Picture:
        if self._pillow:
            return self._pillow.read(plane)
        self.header(plane)
        at, series, within = self._find(plane)
        if _is_paged(series):
            pages = [_whole_page(page, self._tiff.filehandle.size) for page in _pages(series, within)]
            return _shown(series, pages[0] if len(pages) == 1 else np.concatenate(pages, axis=2))
        if series.source.size > MAX_VALUES:
            raise Unreadable(
                f"holds {series.source.size:,} values, over the limit of {MAX_VALUES:,}: split it"
            )
        if at not in self._whole:
            self._whole = {at: series.source.asarray(maxworkers=1).reshape(series.shape)}
        pixels = self._whole[at][_index(series, within)]
        kept = [axis for axis in series.axes if axis in "YXB"]
        return _shown(series, pixels.transpose([kept.index(axis) for axis in "YXB" if axis in kept]))

    def tile(self, plane: int, left: int, top: int, side: int) -> Picture | None:
        """Without reading the rest. None if this file can only be read whole."""
        if self._pillow:
            return None
        _, series, within = self._find(plane)
        if not _is_paged(series) or _orientation(series) in range(2, 9):
            return None
        self.header(plane, side)
        pages = [self._regions.read(page, left, top, side) for page in _pages(series, within)]
        return _shown(series, pages[0] if len(pages) == 1 else np.concatenate(pages, axis=2))


def _refuse_raw(tiff: tifffile.TiffFile) -> None:
    """A camera's raw file is a TIFF whose first page is only a preview."""
    tiff.filehandle.seek(8)
    canon = tiff.filehandle.read(3) == b"CR\2"
    sensor = any(each.keyframe.photometric in _SENSOR_DATA for each in tiff.series[:8])
    if canon or sensor or "DNGVersion" in tiff.pages.first.tags:
        raise Unreadable("is a camera's raw file: develop it to TIFF or JPEG first")


def _is_rgb(page: Any) -> bool:
    return page.photometric == PHOTOMETRIC.RGB or (
        page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    )


def _is_for_tifffile(page: Any) -> bool:
    grey = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    return (_is_rgb(page) or grey) and page.bitspersample not in (1, 2, 4)


def _lay_out(source: Any, split: bool, regions: Regions) -> _Series:
    page = source.keyframe
    if page.dtype is None or page.dtype.kind not in "uif":
        raise Unreadable("holds values that are not real numbers")
    long = [(axis, n) for axis, n in zip(source.axes, source.shape, strict=True) if n > 1 or axis in "YX"]
    axes, shape = "".join(axis for axis, _ in long), tuple(n for _, n in long)
    if axes == "QYX":  # a saved array, whose third axis may be anywhere
        deep_stack = split and 2 * shape[2] > min(shape[:2])
        axes = "CYX" if deep_stack or band_order(shape) == (1, 2, 0) else "YXC"
    # Bands are samples (S), channels (C) or wavelengths (E). Every other axis counts planes.
    bands = next((axis for axis in "SCE" if axis in axes), "")
    if split and bands != "S" and len(axes) == 3:
        bands = ""
    axes = "".join(axis if axis in "YX" else "B" if axis == bands else "P" for axis in axes)
    return _Series(source, axes, shape, _is_rgb(page), _has_alpha(page, regions))


def _has_alpha(page: Any, regions: Regions) -> bool:
    """Writers mark any fourth band as alpha by default.

    In deep data it is far more often a measurement. So it is in a map, unless it only masks the edges.
    """
    marked = tuple(page.extrasamples) in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    if not (marked and page.dtype == np.uint8):
        return False
    if not any(tag in page.tags for tag in _GEOTIFF_TAGS):
        return True
    spots = [(page.imagewidth * x // 4, page.imagelength * y // 4) for y in range(4) for x in range(4)]
    last_bands = (regions.read(page, *spot, 16)[..., -1] for spot in spots)
    return not any(((band > 0) & (band < 255)).mean() > 0.9 for band in last_bands)


def _is_paged(series: _Series) -> bool:
    """Whether each page is one picture, or one band of one."""
    page = series.source.keyframe
    same = (page.imagelength, page.imagewidth) == (series.length("Y"), series.length("X"))
    inside = page.samplesperpixel == 1 or series.length("B") == page.samplesperpixel
    whole = len(series.source.pages) * page.size == series.source.size  # ImageJ lists one page of a huge file
    return bool(same and inside and whole and page.imagedepth == 1)


def _index(series: _Series, plane: int) -> tuple[Any, ...]:
    lengths = [length for axis, length in zip(series.axes, series.shape, strict=True) if axis == "P"]
    place = iter(np.unravel_index(plane, lengths) if lengths else ())
    return tuple(next(place) if axis == "P" else slice(None) for axis in series.axes)


def _pages(series: _Series, plane: int) -> list[Any]:
    within_page = "YX" if series.source.keyframe.samplesperpixel == 1 else "YXB"
    outer = [at for at, axis in enumerate(series.axes) if axis not in within_page]
    numbers = np.arange(len(series.source.pages)).reshape([series.shape[at] for at in outer])
    index = _index(series, plane)
    pages = [series.source.pages[int(at)] for at in np.ravel(numbers[tuple(index[at] for at in outer)])]
    if any(page is None for page in pages):
        raise Unreadable("is an OME-TIFF that keeps this plane in another file")
    return pages


def _whole_page(page: Any, file_size: int) -> np.ndarray:
    if (
        max(start + count for start, count in zip(page.dataoffsets, page.databytecounts, strict=False))
        > file_size
    ):
        raise Unreadable("is a truncated TIFF file")
    apart, _, height, width, together = page.keyframe.shaped
    pixels = page.asarray(maxworkers=1).reshape(apart, height, width, together)
    return pixels[0] if apart == 1 else np.moveaxis(pixels[..., 0], 0, -1)


def _orientation(series: _Series) -> object:
    return series.source.keyframe.tags.valueof("Orientation")


def _shown(series: _Series, pixels: np.ndarray) -> Picture:
    page = series.source.keyframe
    if series.alpha:
        pixels = on_white(pixels, premultiplied=page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA)
    missing = None
    if (no_data := page.tags.valueof("GDAL_NODATA")) is not None and pixels.dtype != np.uint8:
        with suppress(ValueError):
            missing = pixels == float(no_data)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        pixels = (2**page.bitspersample - 1) - pixels if pixels.dtype.kind == "u" else -pixels
    if missing is not None and missing.any():  # in the units that the image would have without the gaps
        pixels = np.where(
            missing, np.nan, pixels / np.float32(65535) if pixels.dtype == np.uint16 else pixels
        )
    return picture(upright(pixels, _orientation(series)), series.rgb)
