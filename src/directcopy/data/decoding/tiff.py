"""TIFF: any depth, bands and planes through tifffile, unless another library knows its kind better.

Writers mark any fourth band as alpha, so it is kept as a band in a 16-bit or float TIFF. A TIFF with an
orientation, or with a palette and no map, is decoded whole and not by windows. One with no other planes,
such as a saved array of three axes, offers its channels to `--planes each` and `max`.
"""

import math
import weakref
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from cachetools import LRUCache
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from directcopy.data.axes import band_order
from directcopy.data.decoding import ome, pillow
from directcopy.data.decoding.files import IS_RAW, module
from directcopy.data.decoding.picture import (
    Box,
    Header,
    Picture,
    Reader,
    equal_to,
    joined,
    on_white,
    picture,
    stitched,
    upright,
    with_gaps,
)
from directcopy.data.decoding.side_files import side_no_data
from directcopy.data.items import Item, Unreadable
from directcopy.data.limits import MAX_VALUES, check_dimensions

_MAP_TAGS = ("GeoKeyDirectoryTag", "ModelTiepointTag", "ModelTransformationTag", "GDAL_NODATA")
_GDALS = (1, 5, 7, 8, 32773, 32946, 34887, 34925, 50000, 50001)  # the compressions that it can undo
# In other kinds of file, such as a slide scanner's, the further series are its label and its overview.
_SERIES_ARE_PLANES = ("generic", "shaped", "uniform", "ome")
_SENSORS = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_KEPT_BYTES = 128_000_000  # of decoded segments: neighbouring tiles share them, and a row shares its strips


def open_tiff(item: Item, file: BinaryIO, split: bool) -> Reader:
    """Open a TIFF. The first file of an OME image in several files reads the others too, if all are there."""
    path = Path(item.file)  # its suffix tells a large NDPI
    tiff = tifffile.TiffFile(file, name=f"image{path.suffix}", _multifile=False)
    spread = ome.spread_image(tiff, path)
    is_first = spread and item.is_on_disk and spread.files[0] == path.name
    if spread and is_first and all(path.with_name(name).is_file() for name in spread.files):
        whole = tifffile.TiffFile(path, omexml=spread.xml)
        reader: Reader = _Stack(whole, whole.series[:1], split)
        weakref.finalize(reader, whole.close)
    else:
        reader = _reader(item, file, tiff, split)
    reader.files = spread.files if spread else ()
    return reader


def _reader(item: Item, file: BinaryIO, tiff: Any, split: bool) -> Reader:
    if not tiff.series:
        raise Unreadable("is a damaged or truncated TIFF file")
    first, *others = ome.without_asides(tiff.series) if tiff.series[0].kind == "ome" else tiff.series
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
    no_data = side_no_data(item)
    if simple and first is tiff.series[0] and (_is_map(page) or no_data or others):  # those others are masks
        # GDAL takes 1.5 times as long over deflate, and 3 times over JPEG, of which it gives other pixels.
        faster = page.compression in (COMPRESSION.JPEG, COMPRESSION.ADOBE_DEFLATE)
        window = partial(_Pages().window, page) if faster else None
        return module("maps").Map(item, file, "GTiff", _is_rgb(page), window)
    # Among channels or in deep data, a palette is only the colour in which a viewer shows the values.
    if page.photometric == PHOTOMETRIC.PALETTE and "C" not in first.axes and page.bitspersample <= 8:
        return pillow.Photo(file, "TIFF")
    return _Stack(tiff, series, split, no_data)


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
    def __init__(self, tiff: Any, series: list[Any], split: bool, no_data: Any = None) -> None:
        self._no_data = no_data  # by band, from a side file
        self.source, self._pages, self._series = (
            tiff,
            _Pages(),
            [_Series(source, split) for source in series],
        )
        self._starts = [0, *accumulate(source.planes for source in self._series)]
        self.planes, self._whole = self._starts[-1], dict[_Series, np.ndarray]()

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
        no_data = np.resize(self._no_data, pixels.shape[2]) if self._no_data else series.no_data
        gaps = None if no_data is None else equal_to(pixels, no_data)
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            pixels = (2**page.bitspersample - 1) - pixels if pixels.dtype.kind == "u" else -pixels
        return picture(upright(with_gaps(pixels, gaps), series.turn), series.header.rgb)


class _Pages:
    """Reads windows of pages: on JPEG tiles, three times as fast as GDAL and six times as OpenSlide."""

    def __init__(self) -> None:
        self._kept = LRUCache[Any, np.ndarray](_KEPT_BYTES, lambda kept: min(kept.nbytes, _KEPT_BYTES))

    def window(self, page: Any, box: Box) -> np.ndarray:
        form, (left, top, width, height) = page.keyframe, box
        apart, _, rows, columns, together = form.shaped
        if form.is_final and not form.is_tiled:  # bare rows, often as one strip
            stored = form.dtype.newbyteorder(page.parent.byteorder)
            pixel, run = together * stored.itemsize, height if width == columns else 1
            lines = (sample * rows + y for sample in range(apart) for y in range(top, top + height, run))
            starts = (page.dataoffsets[0] + (line * columns + left) * pixel for line in lines)
            data = b"".join(self._bytes(page, start, run * width * pixel) for start in starts)
            samples = [*np.frombuffer(data, stored).reshape(-1, height, width, together).astype(form.dtype)]
        else:
            high, wide = (form.tilelength, form.tilewidth) if form.is_tiled else (form.rowsperstrip, columns)
            check_dimensions(wide, high, together)
            segments = (partial(self._segment, page, high, wide, sample) for sample in range(apart))
            samples = [stitched(box, wide, high, segment) for segment in segments]
        return joined(samples, axis=2)

    def _bytes(self, page: Any, start: int, count: int) -> bytes:
        if (file := page.parent.filehandle).closed:  # a further file of an OME image, which may have hundreds
            file.open()
            with closing(file):
                return self._bytes(page, start, count)
        if start + count > file.size:
            raise Unreadable("is a truncated TIFF file")
        file.seek(start)
        return file.read(count)  # type: ignore[no-any-return]

    def _segment(self, page: Any, high: int, wide: int, sample: int, row: int, column: int) -> np.ndarray:
        form = page.keyframe
        down, across = math.ceil(form.imagelength / high), math.ceil(form.imagewidth / wide)
        index = (sample * down + row) * across + column
        key = id(page.parent), page.dataoffsets[index], page.databytecounts[index]
        if not key[2]:  # a slide leaves out its glass, and a sparse file what is empty
            glass = _is_rgb(form) and form.dtype == np.uint8 and not _is_map(form)
            return np.full((high, wide, form.shaped[4]), 255 if glass else form.nodata, form.dtype)
        if (segment := self._kept.get(key)) is None:
            tables = {"jpegtables": page.jpegtables, "jpegheader": form.jpegheader}
            segment = self._kept[key] = form.decode(self._bytes(page, *key[1:]), index, **tables)[0][0]
        return segment
