"""Images as a browser can show them, whatever their depth, bands and container."""

import io
from typing import NamedTuple

from PIL import Image, ImageDraw

from directcopy.data import PixelFormat, decoding
from directcopy.data.items import Item
from directcopy.tasks.drawing.thumbnails import shrunk

LARGEST_SIDE = 4096
_LARGEST_LOSSLESS_SIDE = 256
_SURROUNDINGS_SIDE = 1200


class Encoded(NamedTuple):
    content: bytes
    media_type: str


def picture(item: Item, format: PixelFormat, side: int) -> Encoded:
    """At most `side` pixels wide and high. Raises `Unreadable`."""
    return _encoded(shrunk(decoding.decode(item, side), format, side))


def is_tile(item: Item) -> bool:
    return bool(item.piece and item.piece.corner)


def surroundings(item: Item, format: PixelFormat, size: tuple[int, int]) -> Encoded:
    """A tile of this width and height, in a frame, with one tile's width of its image on every side."""
    assert item.piece
    assert item.piece.corner
    (x, y), side = item.piece.corner, item.piece.side
    left, top = max(0, x - side), max(0, y - side)
    reach = max(x - left, y - top) + 2 * side
    around = decoding.decode(item._replace(piece=item.piece._replace(corner=(left, top), side=reach)))
    scale = _SURROUNDINGS_SIDE / max(around.width, around.height)
    shape = max(1, round(around.width * scale)), max(1, round(around.height * scale))
    shown = shrunk(around, format, _SURROUNDINGS_SIDE).convert("RGB").resize(shape)
    box = [scale * each for each in (x - left, y - top, x - left + size[0], y - top + size[1])]
    for margin, colour in ((10, "black"), (8, "white")):
        grown = [box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin]
        ImageDraw.Draw(shown).rectangle(grown, outline=colour, width=2 * margin - 10)
    return _encoded(shown)


def _encoded(shown: Image.Image) -> Encoded:
    kind, file = "png" if max(shown.size) <= _LARGEST_LOSSLESS_SIDE else "jpeg", io.BytesIO()
    shown.save(file, kind, compress_level=1, quality=92, subsampling=0)
    return Encoded(file.getvalue(), f"image/{kind}")
