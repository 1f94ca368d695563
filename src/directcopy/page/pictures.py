"""Images as a browser can show them, whatever their depth, bands and container."""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from pydantic import BaseModel, Field

from directcopy.data import PixelFormat, decoding, scaling
from directcopy.data.decoding.picture import Box, Picture
from directcopy.data.items import Item
from directcopy.data.preprocess import shown_bands
from directcopy.tasks.drawing.thumbnails import shrunk

if TYPE_CHECKING:
    from directcopy.data.raster import Raster  # it is slow to import

LARGEST_SIDE = 4096
_LARGEST_LOSSLESS_SIDE = 256
_SURROUNDINGS_SIDE = 1200
_LEAST_SURROUNDINGS = 64  # pixels on each side of a box


class Display(BaseModel, frozen=True):
    """How a person chose to see the images. No model ever sees them so.

    One band is shown in grey, and three as red, green and blue. `black` and `span` are fractions of the
    range that the encoder uses, so values that it cuts off can be brought into sight.
    """

    bands: tuple[Annotated[int, Field(ge=0)], ...] = Field(default=(), max_length=3)
    black: float = Field(default=0, ge=-1000, lt=1000)
    span: float = Field(default=1, ge=0.001, le=1000)  # from black to white

    def applied(self, pixels: np.ndarray, ranges: Sequence[scaling.Range]) -> np.ndarray:
        """Turn stored pixels into uint8 (H, W, 1 or 3). `ranges` is used if they have more than 8 bits."""
        count, planes = pixels.shape[2], []
        bands = self.bands or shown_bands(count)
        for band in (bands * 3)[:3] if bands[1:] else bands:
            plane, is_8_bit = pixels[..., band % count], pixels.dtype == np.uint8
            if not is_8_bit or (self.black, self.span) != (0, 1):
                low, high = (0, 1) if is_8_bit else ranges[band % len(ranges)]
                black = low + self.black * (high - low)
                plane = np.rint(255 * scaling.stretch(plane, black, black + self.span * (high - low)))
            planes.append(plane.astype(np.uint8))
        return np.stack(planes, axis=2)


class Encoded(NamedTuple):
    content: bytes
    media_type: str


def whole(item: Item, format: PixelFormat, display: Display, side: int) -> Image.Image:
    """Draw an image at most `side` pixels wide and high. Raises `Unreadable`."""
    return _shown(decoding.decode(item, side), format, display, side)


def window(raster: "Raster", format: PixelFormat, display: Display, box: Box, side: int) -> Image.Image:
    """Draw a part of an image at most `side` pixels wide and high. Raises `Unreadable`."""
    pixels, valid = raster.stored(box)
    shown = display.applied(pixels, ranges_of(raster, format))
    return at_most(shown if valid is None else shown * valid[..., None], side)


def ranges_of(raster: "Raster", format: PixelFormat) -> Sequence[scaling.Range]:
    """Return the values that become black and white. They hold for the whole image, so no seam shows."""
    return scaling.ranges_for(raster.sample, format.ranges) if raster.deep else [(0, 1)]


def at_most(pixels: np.ndarray, side: int) -> Image.Image:
    """Shrink uint8 (H, W, 1 or 3) until it is at most `side` pixels wide and high."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.thumbnail((side, side))
    return image


def has_surroundings(item: Item) -> bool:
    return bool(item.region and (item.region.corner or item.region.box))


def surroundings(item: Item, format: PixelFormat, display: Display, size: tuple[int, int]) -> Image.Image:
    """Draw a tile or a box of this size in a frame, with as much again of its image on every side."""
    assert item.region
    x, y = item.region.corner or (item.region.box or (0, 0))[:2]
    side = item.region.side or max(*size, _LEAST_SURROUNDINGS)
    left, top = max(0, x - side), max(0, y - side)
    reach = max(x - left, y - top) + side + (item.region.side or max(size))
    window = item.region._replace(corner=(left, top), side=reach, box=None)
    around = decoding.decode(item._replace(region=window))
    scale = _SURROUNDINGS_SIDE / max(around.width, around.height)
    shape = max(1, round(around.width * scale)), max(1, round(around.height * scale))
    shown = _shown(around, format, display, _SURROUNDINGS_SIDE).convert("RGB").resize(shape)
    box = [scale * edge for edge in (x - left, y - top, x - left + size[0], y - top + size[1])]
    for margin, colour in ((10, "black"), (8, "white")):
        grown = [box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin]
        ImageDraw.Draw(shown).rectangle(grown, outline=colour, width=2 * margin - 10)
    return shown


def encoded(shown: Image.Image, lossless: bool = False) -> Encoded:
    kind, file = "png" if lossless or max(shown.size) <= _LARGEST_LOSSLESS_SIDE else "jpeg", io.BytesIO()
    shown.save(file, kind, compress_level=1, quality=92, subsampling=0)
    return Encoded(file.getvalue(), f"image/{kind}")


def _shown(picture: Picture, format: PixelFormat, display: Display, side: int) -> Image.Image:
    if display == Display():
        return shrunk(picture, format, side)
    is_deep = picture.pixels.dtype != np.uint8
    ranges = scaling.ranges_for(picture.pixels, format.ranges) if is_deep else ()
    return at_most(display.applied(picture.pixels, ranges), side)
