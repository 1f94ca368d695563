"""Recognising tiles that show nothing: glass, a black border or no data."""

import numpy as np
from PIL import Image

from directcopy.data import decoding, scaling
from directcopy.data.items import Item
from directcopy.data.preprocess import resized

# In levels of an 8-bit image. Any speck keeps a tile, since it may be the very fault that is looked for.
NOISE, GLASS_FROM, BLACK_UP_TO = 16, 200, 6
_BLOCK = 4  # pixels are averaged in squares of this side, against noise
_CORNER = 32  # most tiles show something there already, and the rest of them need not be read


def is_blank(pixels: np.ndarray) -> bool:
    """Whether pixels have one value, or are noise on white or on black. An even sea or sky is not blank."""
    if pixels.dtype != np.uint8:  # what is white or black there is not known
        values = scaling.unit(pixels)
        return not (np.fmax.reduce(values, axis=(0, 1)) > np.fmin.reduce(values, axis=(0, 1))).any()
    for some in (pixels[len(pixels) // 2][None], pixels):  # one row settles most tiles
        if not (some == pixels[0, 0]).all() and BLACK_UP_TO < some.mean() < GLASS_FROM - NOISE:
            return False
    if (pixels == pixels[0, 0]).all():
        return True
    height, width = (max(1, side // _BLOCK) for side in pixels.shape[:2])
    blocks = resized(pixels, (width, height), Image.Resampling.BOX)
    low, high = blocks.min((0, 1)), blocks.max((0, 1))
    return bool(high.max() <= BLACK_UP_TO or (low.min() >= GLASS_FROM and (high - low).max() <= NOISE))


def is_blank_tile(tile: Item) -> bool:
    assert tile.region
    corner = tile._replace(region=tile.region._replace(side=min(_CORNER, tile.region.side)))
    return all(is_blank(decoding.decode(part).pixels) for part in (corner, tile))
