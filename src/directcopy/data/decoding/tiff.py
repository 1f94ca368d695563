"""TIFF: any depth, bands and planes through tifffile, unless another library knows its kind better.

Writers mark any fourth band as alpha, so it is kept as a band in a 16-bit or float TIFF. A TIFF with an
orientation, or with a palette and no map, is decoded whole and not by windows. One with no other planes,
such as a saved array of three axes, offers its channels to `--planes each` and `max`.
"""

import math
import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from cachetools import LRUCache
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from directcopy.data.axes import band_order
from directcopy.data.decoding import pillow
from directcopy.data.decoding.files import IS_RAW, module
from directcopy.data.decoding.picture import (
    Box,
    Header,
    Picture,
    Reader,
    joined,
    on_white,
    picture,
    stitched,
    upright,
    with_gaps,
)
from directcopy.data.items import Item, Unreadable
from directcopy.data.limits import MAX_VALUES, check_dimensions

_MAP_TAGS = ("GeoKeyDirectoryTag", "ModelTiepointTag", "ModelTransformationTag", "GDAL_NODATA")
_GDALS = (1, 5, 7, 8, 32773, 32946, 34887, 34925, 50000, 50001)  # the compressions that it can undo
# In other kinds of file, such as a slide scanner's, the further series are its label and its overview.
_SERIES_ARE_PLANES = ("generic", "shaped", "uniform", "ome")
_SENSORS = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_KEPT_BYTES = 128_000_000  # of decoded segments: neighbouring tiles share them, and a row shares its strips


def open_tiff(item: Item, file: BinaryIO, split: bool) -> Reader:
    # The name's suffix tells a large NDPI. A neighbouring file is never read.
    tiff = tifffile.TiffFile(file, name=f"image{Path(item.file).suffix}", _multifile=False)
    if not tiff.series:
        raise Unreadable("is a damaged or truncated TIFF file")
    first, *others = tiff.series
    page = first.keyframe
    file.seek(8)
    sensor = any(other.keyframe.photometric in _SENSORS for other in tiff.series[:8])
    if sensor or file.read(3) == b"CR\2" or "DNGVersion" in tiff.pages.first.tags:
        raise Unreadable(IS_RAW)  # its first page is only a preview
    if page.dtype is None or page.dtype.kind not in "buif":
        raise Unreadable("holds values that are not real numbers")
    file.seek(page.dataoffsets[0] + 46)  # where JPEG 2000 says how its colour is subsampled
    ycbcr = page.compression == COMPRESSION.APERIO_JP2000_YCBC and file.read(1) == b"\1"
    if ycbcr or tiff.is_bif or (tiff.is_scn and _is_rgb(page)):
        return module("slides").Slide(item)
    others = [other for other in others if first.kind in _SERIES_ARE_PLANES and not other.keyframe.is_reduced]
    series = [first, *(other for other in others if not other.keyframe.is_mask)]
    plain = _is_rgb(page) or page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.PALETTE)
    if page.bitspersample in (1, 2, 4) or not (plain or page.photometric == PHOTOMETRIC.MINISWHITE):
        return pillow.Photo(file, "TIFF")
    simple = plain and sum(map(len, series)) == 1 and _orientation(page) == 1 and page.compression in _GDALS
    if simple and (_is_map(page) or others):  # those others are masks
        # GDAL takes 1.5 times as long over deflate, and 3 times over JPEG, of which it gives other pixels.
        faster = page.compression in (COMPRESSION.JPEG, COMPRESSION.ADOBE_DEFLATE)
        window = partial(_Pages(tiff).window, page) if faster else None
        return module("maps").Map(item, file, "GTiff", _is_rgb(page), window)
    # Among channels, a palette is only the colour in which a viewer shows them.
    if page.photometric == PHOTOMETRIC.PALETTE and "C" not in first.axes:
        return pillow.Photo(file, "TIFF")
    return _Stack(tiff, series, split)


def _is_map(page: Any) -> bool:
    return any(tag in page.tags for tag in _MAP_TAGS)


def _is_rgb(page: Any) -> bool:
    is_jpeg = page.compression == COMPRESSION.JPEG
    return page.photometric == PHOTOMETRIC.RGB or (page.photometric == PHOTOMETRIC.YCBCR and is_jpeg)


def _orientation(page: Any) -> int:
    return turn if (turn := page.tags.valueof("Orientation")) in range(2, 9) else 1


class _Series:
    """The axes of a TIFF's series, as planes of (H, W, C). With `split`, channels serve if it has none."""

    def __init__(self, source: Any, split: bool) -> None:
        self.source, self.page = source, source.keyframe
        long = [(axis, n) for axis, n in zip(source.axes, source.shape, strict=True) if n > 1 or axis in "YX"]
        axes, self.shape = "".join(axis for axis, _ in long), tuple(n for _, n in long)
        if axes == "QYX":  # a saved array, whose third axis may be anywhere
            deep_stack = split and 2 * self.shape[2] > min(self.shape[:2])
            axes = "CYX" if deep_stack or band_order(self.shape) == (1, 2, 0) else "YXC"
        # Bands (B) are samples (S), channels (C) or wavelengths (E). Every other axis counts planes (P).
        bands = next((axis for axis in "SCE" if axis in axes), "")
        bands = "" if split and bands != "S" and len(axes) == 3 else bands
        self.axes = "".join(axis if axis in "YX" else "B" if axis == bands else "P" for axis in axes)
        self.width, self.height, self.bands, self.planes = (math.prod(self._lengths(axis)) for axis in "XYBP")
        # Writers mark any fourth band as alpha. In deep data it is far more often a measurement.
        marked = tuple(self.page.extrasamples) in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
        self.alpha = marked and self.page.dtype == np.uint8
        self.turn, self.no_data = _orientation(self.page), None
        with suppress(TypeError, ValueError):
            self.no_data = float(self.page.tags.valueof("GDAL_NODATA"))
        width, height = (self.height, self.width) if self.turn > 4 else (self.width, self.height)
        deep = self.page.dtype != np.uint8
        self.header = Header(width, height, self.bands - self.alpha, _is_rgb(self.page), deep)
        # Whether each page is one picture, or one band of one. ImageJ lists only one page of a huge file.
        flat = self.page.shaped[1:4] == (1, self.height, self.width)
        listed = len(source) * self.page.size == source.size
        self.paged = flat and listed and self.page.samplesperpixel in (1, self.bands)

    def _lengths(self, name: str) -> list[int]:
        return [length for axis, length in zip(self.axes, self.shape, strict=True) if axis == name]

    def index(self, plane: int, axes: str = "PBYX") -> tuple[Any, ...]:
        place = iter(np.unravel_index(plane, self._lengths("P") or [1]))
        return tuple(next(place) if axis == "P" else slice(None) for axis in self.axes if axis in axes)

    def pages(self, plane: int) -> Iterator[Any]:
        outer = "PB" if self.page.samplesperpixel == 1 else "P"
        shape = [length for axis, length in zip(self.axes, self.shape, strict=True) if axis in outer]
        for number in np.arange(len(self.source)).reshape(shape)[self.index(plane, outer)].ravel().tolist():
            if (page := self.source[number]) is None:
                raise Unreadable("is an OME-TIFF that keeps this plane in another file")
            yield page


class _Stack(Reader):
    def __init__(self, tiff: Any, series: list[Any], split: bool) -> None:
        self.source, self._pages, self._series = (
            tiff,
            _Pages(tiff),
            [_Series(source, split) for source in series],
        )
        self._starts = [0, *accumulate(source.planes for source in self._series)]
        self.planes, self._whole = self._starts[-1], dict[_Series, np.ndarray]()
        if tiff.is_ome and len(set(re.findall('UUID FileName="([^"]*)', tiff.ome_metadata))) > 1:
            self.remark = (
                "is one of several files of an OME image, but each is read as an image of its own. To have "
                "its channels as bands, join the files first, as Bio-Formats' bfconvert does"
            )

    def _find(self, plane: float) -> tuple[_Series, int]:
        at = bisect_right(self._starts, plane) - 1
        return self._series[at], int(plane - self._starts[at])

    def header(self, plane: float) -> Header:
        return self._find(plane)[0].header

    def has_windows(self, plane: float) -> bool:
        return (series := self._find(plane)[0]).paged and series.turn == 1

    def read(self, plane: float, box: Box | None) -> Picture:
        series, within = self._find(plane)
        page = series.page
        if series.paged:
            box = box or (0, 0, series.width, series.height)
            pixels = joined([self._pages.window(band, box) for band in series.pages(within)], axis=2)
        elif (values := series.source.size) > MAX_VALUES:
            raise Unreadable(f"holds {values:,} values, over the limit of {MAX_VALUES:,}: split it")
        else:
            if series not in self._whole:
                self._whole = {series: series.source.asarray(maxworkers=1).reshape(series.shape)}
            order = [series.axes.replace("P", "").index(axis) for axis in "YXB" if axis in series.axes]
            pixels = np.atleast_3d(self._whole[series][series.index(within)].transpose(order))
        if series.alpha:
            pixels = on_white(pixels, premultiplied=page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA)
        gaps = None if series.no_data is None else pixels == series.no_data
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            pixels = (2**page.bitspersample - 1) - pixels if pixels.dtype.kind == "u" else -pixels
        return picture(upright(with_gaps(pixels, gaps), series.turn), series.header.rgb)


class _Pages:
    """Reads windows of pages: on JPEG tiles, three times as fast as GDAL and six times as OpenSlide."""

    def __init__(self, tiff: Any) -> None:
        self._tiff = tiff
        self._kept = LRUCache[Any, np.ndarray](_KEPT_BYTES, lambda kept: min(kept.nbytes, _KEPT_BYTES))

    def window(self, page: Any, box: Box) -> np.ndarray:
        form, (left, top, width, height) = page.keyframe, box
        apart, _, rows, columns, together = form.shaped
        if form.is_final and not form.is_tiled:  # bare rows, often as one strip
            stored = form.dtype.newbyteorder(self._tiff.byteorder)
            pixel, run = together * stored.itemsize, height if width == columns else 1
            lines = (sample * rows + y for sample in range(apart) for y in range(top, top + height, run))
            starts = (page.dataoffsets[0] + (line * columns + left) * pixel for line in lines)
            data = b"".join(self._bytes(start, run * width * pixel) for start in starts)
            samples = [*np.frombuffer(data, stored).reshape(-1, height, width, together).astype(form.dtype)]
        else:
            high, wide = (form.tilelength, form.tilewidth) if form.is_tiled else (form.rowsperstrip, columns)
            check_dimensions(wide, high, together)
            segments = (partial(self._segment, page, high, wide, sample) for sample in range(apart))
            samples = [stitched(box, wide, high, segment) for segment in segments]
        return joined(samples, axis=2)

    def _bytes(self, start: int, count: int) -> bytes:
        if start + count > self._tiff.filehandle.size:
            raise Unreadable("is a truncated TIFF file")
        self._tiff.filehandle.seek(start)
        return self._tiff.filehandle.read(count)  # type: ignore[no-any-return]

    def _segment(self, page: Any, high: int, wide: int, sample: int, row: int, column: int) -> np.ndarray:
        form = page.keyframe
        down, across = math.ceil(form.imagelength / high), math.ceil(form.imagewidth / wide)
        index = (sample * down + row) * across + column
        key = page.dataoffsets[index], page.databytecounts[index]
        if not key[1]:  # a slide leaves out its glass, and a sparse file what is empty
            glass = _is_rgb(form) and form.dtype == np.uint8 and not _is_map(form)
            return np.full((high, wide, form.shaped[4]), 255 if glass else form.nodata, form.dtype)
        if (segment := self._kept.get(key)) is None:
            tables = {"jpegtables": page.jpegtables, "jpegheader": form.jpegheader}
            segment = self._kept[key] = form.decode(self._bytes(*key), index, **tables)[0][0]
        return segment
