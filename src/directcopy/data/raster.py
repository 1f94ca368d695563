"""Images of any size, which are read window by window."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple, TypeVar

import numpy as np
import rasterio
from PIL import Image
from rasterio.enums import ColorInterp
from rasterio.windows import Window
from scipy.ndimage import distance_transform_edt

from directcopy.core import progress
from directcopy.data import Collection, PixelFormat, Skipped, decoding, scaling
from directcopy.data.decoding import regions
from directcopy.data.decoding.picture import Box
from directcopy.data.decoding.pillow import Photo
from directcopy.data.decoding.side_files import side_no_data
from directcopy.data.items import Item, Region, Unreadable, iter_items
from directcopy.data.metadata import Metadata, metadata_of
from directcopy.data.pixels import nothing_readable, refuse_skipped, warn_of_skipped
from directcopy.data.placement import Placement, placement_of
from directcopy.data.preprocess import require_bands, resized, with_channels
from directcopy.vectors.arrays import seeded_rows

Result = TypeVar("Result")
_SAMPLED_IMAGES, _SAMPLED_SIDE = 32, 1024


class WindowPixels(NamedTuple):
    values: np.ndarray  # (H, W, C)
    valid: np.ndarray | None  # bool (H, W), if some pixels have no data


class Raster:
    """One image, of which any window can be read. Opening and reading it may raise `Unreadable`."""

    def __init__(self, name: str, item: Item) -> None:
        self.name, self.item = name, item
        self._piece = region = item.region or Region()
        self._file = item.whole
        header = decoding.probe(self._part(0, 0, 8))
        self.bands, self.deep = header.bands, header.deep
        plane = region.plane if isinstance(region.plane, int) else region.time or 0
        size = region.box[2:] if region.box else regions.reader_of(self._part(0, 0, 8)).size(plane)
        self.width, self.height = size

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @cached_property
    def placement(self) -> Placement:
        if self._piece.box:  # it has its file's scale, but not its place
            whole = Raster(self.name, self._file.cut(self._piece._replace(box=None)))
            return replace(whole.placement, profile={}, distorted=False)
        return placement_of(regions.reader_of(self._part(0, 0, 8)).source, self.item, self.size)

    @cached_property
    def metadata(self) -> Metadata:
        return metadata_of(self.item)

    @property
    def band_names(self) -> tuple[str, ...]:
        return self.metadata.band_names

    @cached_property
    def planes(self) -> int:
        """The number of planes in the image's file."""
        return regions.count_planes(self._file, split=self._piece.plane is not None)[0]

    def stored(self, box: Box) -> WindowPixels:
        """Read a window with the values that the file stores."""
        left, top, width, height = box
        part = self._part(left, top, max(width, height))
        values, reader = decoding.decode(part).pixels[:height, :width], regions.reader_of(part)
        if self._piece.box:
            box = self._piece.box[0] + left, self._piece.box[1] + top, width, height
        gaps = np.isnan(values) if values.dtype.kind == "f" else reader.gaps(box)
        valid: Any = np.True_ if gaps is None else ~gaps.all(2)
        if isinstance(reader, Photo) and self._no_data:  # the readers of maps know of it themselves
            valid = valid & ~(values == self._no_data[: self.bands]).all(2)
        source = reader.source
        is_map = isinstance(source, rasterio.DatasetReader)
        if is_map and source.count > self.bands and source.colorinterp[-1] == ColorInterp.alpha:
            valid = valid & (source.read(source.count, window=Window(*box)) > 0)
        return WindowPixels(values, None if valid.all() else valid)

    def read(self, box: Box, format: PixelFormat) -> WindowPixels:
        """Read a window as uint8, with the format's channels."""
        values, valid = self.stored(box)
        if values.dtype != np.uint8:
            ranges = scaling.ranges_for(self.sample, format.ranges)  # one for all windows, or seams show
            bands = [
                scaling.stretch(values[..., band], *ranges[band % len(ranges)]) for band in range(self.bands)
            ]
            values = np.stack([np.rint(band * 255).astype(np.uint8) for band in bands], 2)
        return WindowPixels(with_channels(values, format.channels), valid)

    def resampled(self, edges: Sequence[float], size: tuple[int, int], format: PixelFormat) -> WindowPixels:
        """Read what lies within (left, top, right, bottom) at another size, with its gaps filled."""
        reach = 2 * max(1, (edges[2] - edges[0]) / size[0])  # of the filter
        left, top = (max(0, math.floor(edge - reach)) for edge in edges[:2])
        right, bottom = (min(end, math.ceil(e + reach)) for e, end in zip(edges[2:], self.size, strict=True))
        values, valid = self.read((left, top, right - left, bottom - top), format)
        within = edges[0] - left, edges[1] - top, min(edges[2], right) - left, min(edges[3], bottom) - top
        small = resized(values, size, within=within)
        if valid is None:
            return WindowPixels(small, None)
        share = resized(valid * np.uint8(255), size, Image.Resampling.BILINEAR, within)
        if (clean := share >= max(1, share.max())).any():
            small = _filled(small, clean)
        return WindowPixels(small, share > 0)

    @cached_property
    def sample(self) -> np.ndarray:
        """A sample (n, 1, C) of the stored values, from all over the image."""
        starts = [np.linspace(0, max(0, side - _SAMPLED_SIDE), 3).astype(int).tolist() for side in self.size]
        boxes = [
            (x, y, min(_SAMPLED_SIDE, self.width), min(_SAMPLED_SIDE, self.height))
            for y in sorted(set(starts[1]))
            for x in sorted(set(starts[0]))
        ]
        parts = [self.stored(box).values.reshape(-1, 1, self.bands) for box in boxes]
        parts = [part for part in parts if part.dtype != np.uint8] or parts
        parts = [part[seeded_rows(len(part), 8192 // len(parts))] for part in parts]
        mixed = len({part.dtype for part in parts}) > 1  # a window with gaps comes as floats
        return np.concatenate([scaling.unit(part) for part in parts] if mixed else parts)

    @cached_property
    def _no_data(self) -> list[float] | None:
        return side_no_data(self.item)

    def _part(self, left: int, top: int, side: int) -> Item:
        return self._file.cut(self._piece._replace(corner=(left, top), side=side))


def _filled(pixels: np.ndarray, clean: np.ndarray) -> np.ndarray:
    """Fill each gap with a mirror image of what borders on it, so that a network sees no edge there."""
    nearest = distance_transform_edt(~clean, return_distances=False, return_indices=True)
    mirrored = (2 * nearest - np.indices(clean.shape)).clip(0, np.reshape(clean.shape, (2, 1, 1)) - 1)
    return pixels[tuple(nearest)][tuple(mirrored)]  # type: ignore[no-any-return]


class Rasters:
    """A collection's images. One that cannot be read is skipped, or refused if `strict`."""

    def __init__(self, collection: Collection, format: PixelFormat, strict: bool = False) -> None:
        self.collection, self._strict = collection, strict
        self.readable: list[Raster] = []
        self.skipped: list[Skipped] = []
        with progress.task("Reading image sizes", len(collection)) as task:
            for name, item in zip(collection.paths, iter_items(collection.items), strict=True):
                try:
                    self.readable.append(Raster(name, item))
                    require_bands(name, self.readable[-1].bands, format)
                except Unreadable as error:
                    self._skip(name, error)
                task.advance()
        self._require_some()

    def each(
        self, work: Callable[[Raster], Result], among: Sequence[Raster] | None = None
    ) -> Iterator[tuple[Raster, Result]]:
        """Yield each image that turns out to be readable, with the result of `work` on it."""
        readable = set(self.readable)
        for raster in [*self.readable] if among is None else filter(readable.__contains__, among):
            try:
                yield raster, work(raster)
            except Unreadable as error:
                self._skip(raster.name, error)
                self.readable.remove(raster)
        self._require_some()

    def warn_of_skipped(self) -> None:
        warn_of_skipped(self.skipped, len(self.collection))

    def spread(self, most: int) -> list[Raster]:
        return [self.readable[row] for row in seeded_rows(len(self.readable), most)]

    def with_ranges(self, format: PixelFormat) -> PixelFormat:
        """Give a format that has no range for 16-bit and float values the range of these images."""
        deep = [raster for raster in self.spread(_SAMPLED_IMAGES) if raster.deep]
        if format.ranges or not deep:
            return format
        extents = [
            scaling.band_extents(sample) for _, sample in self.each(lambda raster: raster.sample, deep)
        ]
        return replace(format, ranges=scaling.shared_ranges(extents, format.channels))

    def _skip(self, name: str, error: Unreadable) -> None:
        self.skipped.append(Skipped(name, str(error)))
        if self._strict:
            refuse_skipped(self.skipped)

    def _require_some(self) -> None:
        if not self.readable:
            raise nothing_readable(self.collection)


def blocks(raster: Raster, side: int) -> Iterator[Box]:
    """Yield boxes that together hold each pixel once, row by row."""
    for top, left in product(range(0, raster.height, side), range(0, raster.width, side)):
        yield left, top, min(side, raster.width - left), min(side, raster.height - top)
