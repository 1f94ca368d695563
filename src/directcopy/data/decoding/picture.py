"""The pictures that every decoder returns, and the arithmetic on pixels that decoders share."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

Box = tuple[int, int, int, int]  # left, top, width, height

# Floats this large are a "no data" mark, never a measurement.
_NO_DATA = 1e30
_NEARLY_WHITE = 0.9


class Header(NamedTuple):
    """What is known without decoding. Width and height may still be swapped by the orientation."""

    width: int
    height: int
    bands: int
    rgb: bool
    deep: bool  # more than 8 bits


class Picture(NamedTuple):
    """Upright pixels (H, W, C): uint8, uint16, or float32 in which NaN is a missing value.

    `width` and `height` are those of the original, even if it was decoded at a reduced size.
    """

    pixels: np.ndarray
    rgb: bool
    width: int
    height: int

    def header(self) -> Header:
        return Header(self.width, self.height, self.pixels.shape[2], self.rgb, self.pixels.dtype != np.uint8)


class Reader:
    """The interface of each format's reader of an open file. For a video, `plane` is a time."""

    planes = 1
    orientation = 1  # the EXIF orientation of a photo, which `read` undoes
    source: Any = None  # the library's own open object, which knows the file's place and scale
    remark = ""  # what a user should know; it reads on from the file's name
    files: Sequence[str] = ()  # the names of the files that its image is spread over, if they are several

    def header(self, plane: Any) -> Header:
        raise NotImplementedError

    def size(self, plane: Any) -> tuple[int, int]:
        """Return the upright width and height, even if they are over the limits."""
        return self.header(plane)[:2]

    def has_windows(self, plane: Any) -> bool:
        """Whether `read` takes a box, and then reads no more than it needs."""
        return False

    def gaps(self, box: Box) -> np.ndarray | None:
        """Return where a map has no data, as bool (H, W, 1 or its bands)."""
        return None

    def read(self, plane: Any, box: Box | None) -> Picture:
        raise NotImplementedError


def picture(pixels: np.ndarray, rgb: bool | None) -> Picture:
    """Make a picture from an array of any number type. With `rgb=None`, three 8-bit bands are colour."""
    pixels = _standard_type(pixels[..., None] if pixels.ndim == 2 else pixels)
    height, width, bands = pixels.shape
    return Picture(pixels, bands == 3 and (pixels.dtype == np.uint8 if rgb is None else rgb), width, height)


def _standard_type(pixels: np.ndarray) -> np.ndarray:
    """Convert to uint8, uint16 or float32. Values on 8-bit steps become uint8, however they are stored."""
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype == np.bool_:
        return pixels.astype(np.uint8) * np.uint8(255)
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2:
        pixels, full = pixels.astype(np.uint16, copy=False), 65535
    else:
        with np.errstate(over="ignore"):
            pixels, full = pixels.astype(np.float32), 1
        pixels[~(np.abs(pixels) < _NO_DATA)] = np.nan
    middle_row = pixels[len(pixels) // 2]  # settles nearly every case at no cost
    if _on_8_bit_steps(middle_row, full) and _on_8_bit_steps(pixels, full):
        levels = np.rint(pixels * np.float32(255 / full)).astype(np.uint8)
        if ((levels > 0) & (levels < 255)).any():  # a blank or a mask says nothing about its depth
            return levels
    return pixels


def _on_8_bit_steps(values: np.ndarray, full: int) -> bool:
    levels = values * np.float32(255 / full)
    return bool((np.abs(levels - np.clip(np.rint(levels), 0, 255)) < 1e-4).all())


def on_white(pixels: np.ndarray, premultiplied: bool = False) -> np.ndarray:
    """Lay unsigned pixels whose last band is alpha on a white page, or on black if all ink is white."""
    full = np.iinfo(pixels.dtype).max
    colour, alpha = pixels[..., :-1], pixels[..., -1:].astype(np.uint32)
    shown = colour if premultiplied else (colour * alpha + full // 2) // full
    laid = np.minimum(shown + (full - alpha), full).astype(pixels.dtype)
    vanished = laid.min() >= _NEARLY_WHITE * full and alpha.min() < full // 2 < alpha.max()
    return shown.astype(pixels.dtype) if vanished else laid


def equal_to(pixels: np.ndarray, values: Any) -> np.ndarray:
    """Return where pixels hold a value, or their band's, which for floats is first rounded as they were."""
    return pixels == np.asarray(values, pixels.dtype if pixels.dtype.kind == "f" else float)  # type: ignore[no-any-return]


def with_gaps(pixels: np.ndarray, gaps: np.ndarray | None) -> np.ndarray:
    """Mark where there is no data: by NaN or, where all bands of an 8-bit pixel lack it, by black."""
    if gaps is None or not gaps.any():
        return pixels
    if pixels.dtype == np.uint8:
        return pixels * ~gaps.all(axis=2, keepdims=True)
    return np.where(gaps, np.nan, pixels / np.float32(65535) if pixels.dtype == np.uint16 else pixels)


def stitched(box: Box, wide: int, high: int, tile: Callable[[int, int], np.ndarray]) -> np.ndarray:
    """Put together a box of an image that is stored in tiles, which `tile` gives by row and column."""

    def cuts(start: int, length: int, step: int) -> Iterator[tuple[int, slice]]:
        for at in range(start // step, (start + length - 1) // step + 1):
            yield at, slice(max(0, start - at * step), min(step, start + length - at * step))

    across, down = list(cuts(*box[::2], wide)), cuts(*box[1::2], high)
    rows = [joined([tile(y, x)[ys, xs] for x, xs in across], axis=1) for y, ys in down]
    return joined(rows, axis=0)


def joined(arrays: list[np.ndarray], axis: int) -> np.ndarray:
    """Concatenate arrays, without copying a lone one."""
    return np.concatenate(arrays, axis) if arrays[1:] else arrays[0]


def upright(pixels: np.ndarray, orientation: object) -> np.ndarray:
    """Undo an EXIF or TIFF orientation, 1 to 8. Anything else changes nothing."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels
