"""Which values of a 16-bit or float image become black and white.

A data set's range comes from up to 256 images, chosen by a hash of their content. Each gives its 0.1st and
99.9th percentile, which passes over hot pixels. The range runs from the 5th percentile of those lows to the
95th of the highs. NaN, infinity, a map's no-data and DICOM's padding are no part of it.

8-bit values that are stored as k / 255 or k × 257 count as an 8-bit image, and an encoder of 16-bit data uses
an 8-bit image as it is. For an encoder of 8-bit data, a deep image is stretched by its own percentiles,
unless it spans a quarter of a customary range: 0..65535, 0..1 or 0..255.
"""

import math
from collections.abc import Sequence

import numpy as np

Range = tuple[float, float]

_PIXEL_TAIL = 0.001  # of an image's pixels at each end: dead and hot ones
_IMAGE_TAIL = 0.05  # of a data set's images at each end: over-exposed ones
_MOST_SAMPLED = 1_000_000


def unit(pixels: np.ndarray) -> np.ndarray:
    """Return pixels as float32: unsigned integers as fractions of their largest value, floats as they are."""
    if pixels.dtype.kind == "f":
        return pixels
    return pixels.astype(np.float32) / np.float32(np.iinfo(pixels.dtype).max)


def extent(pixels: np.ndarray) -> Range:
    """Return the low and high `unit` values, without the few most extreme. NaN if all are missing."""
    step = int((pixels.shape[0] * pixels.shape[1] / _MOST_SAMPLED) ** 0.5) + 1
    values = unit(pixels[::step, ::step]).ravel()
    values = values[~np.isnan(values)]
    if not values.size:
        return np.nan, np.nan
    tail = int(np.ceil(values.size * _PIXEL_TAIL)) if values.size >= 64 else 0
    low, high = np.partition(values, [tail, values.size - 1 - tail])[[tail, -1 - tail]]
    if low == high:  # the few are all that there is to see
        low, high = values.min(), values.max()
    return float(low), float(high)


def band_extents(pixels: np.ndarray) -> list[Range]:
    """Return the `extent` of each band of a deep image, or nothing for an 8-bit image."""
    return [] if pixels.dtype == np.uint8 else [extent(band) for band in np.moveaxis(pixels, 2, 0)]


def shared_ranges(images: Sequence[list[Range]], channels: int) -> tuple[Range, ...] | None:
    """Return a data set's range for each channel, given its images' `band_extents`. None if none is deep."""
    extents = [np.resize(bands, (channels, 2)) for bands in images if bands]
    return tuple(map(_shared_range, np.stack(extents, axis=1))) if extents else None


def _shared_range(extents: np.ndarray) -> Range:
    """Return one channel's range for a data set, from its extent (n, 2) in each image."""
    extents = extents[~np.isnan(extents[:, 0])]
    if not len(extents):
        return 0.0, 1.0
    low = float(np.quantile(extents[:, 0], _IMAGE_TAIL, method="nearest"))
    high = float(np.quantile(extents[:, 1], 1 - _IMAGE_TAIL, method="nearest"))
    if high <= low:  # nearly all are blank
        low, high = float(extents.min()), float(extents.max())
    return (low, high) if high > low else (low, low + max(1.0, abs(low)))


def rounded_outwards(values: Range) -> Range:
    """Widen a range to the next multiples of a power of two that is at most a sixteenth of its width."""
    low, high = values
    step = 2.0 ** math.floor(math.log2((high - low) / 16))
    return math.floor(low / step) * step, math.ceil(high / step) * step


def ranges_for(pixels: np.ndarray, stored: Sequence[Range] | None) -> Sequence[Range]:
    """Return the ranges to scale a deep image by: the stored ones, unless they are in other units."""
    if stored is None:
        return [own_range(pixels)]
    low, high = min(pair[0] for pair in stored), max(pair[1] for pair in stored)
    if pixels.dtype == np.uint16 and high > 2:  # stored from counts that were saved as floats
        return [(start / 65535, stop / 65535) for start, stop in stored]
    if pixels.dtype == np.float32 and low >= 0 and high <= 1 and (pixels > 2).mean() > 0.5:
        return [own_range(pixels)]
    return stored


def own_range(pixels: np.ndarray) -> Range:
    """Return a range for one image alone: a customary one if it fills a fair part, or else its extent."""
    low, high = extent(pixels)
    for full in (1.0, 255.0):
        if low >= -0.1 * full and high <= 1.1 * full and (high - low >= full / 4 or high == low):
            return 0.0, full
    return (low, high) if high > low else (0.0, 1.0)


def stretch(pixels: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map the values from `low` to `high` onto float32 in 0..1. Missing values become 0."""
    scaled = (unit(pixels) - np.float32(low)) / np.float32(high - low)
    return np.fmin(np.fmax(scaled, 0, out=scaled), 1, out=scaled)  # fmax drops NaN
