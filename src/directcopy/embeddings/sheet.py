"""A contact sheet: the query and its matches in one picture."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from directcopy.data import PixelFormat, decoding
from directcopy.data.items import Item, Unreadable
from directcopy.data.preprocess import fit
from directcopy.errors import InputError
from directcopy.files import replacing, require_writable

MOST_MATCHES = 100
SIDE, GAP, CAPTION, COLUMNS = 160, 12, 36, 6
_SUFFIXES = (".png", ".jpg", ".jpeg")
_MARK = "directcopy contact sheet"
_ACCENT, _INK, _FAINT, _BACKING = "#1f5fbf", "#111111", "#555555", "#eeeeee"


class Tile(NamedTuple):
    item: Item
    title: str
    path: str


def require_usable(path: Path, query: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"Cannot tell the format of {path}. End its name with .png or .jpg.")
    require_writable(path)
    if path.exists() and path.samefile(query):
        raise InputError(f"{path} is the query, and would be overwritten. Name another file to write.")


def is_sheet(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return image.info.get("comment") in (_MARK, _MARK.encode())
    except (OSError, Image.DecompressionBombError):
        return False


def write_sheet(path: Path, tiles: Sequence[Tile], format: PixelFormat) -> None:
    """The first tile is the query, and gets a frame."""
    from matplotlib import get_data_path  # for its font: Pillow's own has few letters beyond ASCII

    font = ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), 12)
    across, down = SIDE + GAP, SIDE + CAPTION + GAP
    size = (GAP + across * min(COLUMNS, len(tiles)), GAP + down * math.ceil(len(tiles) / COLUMNS))
    sheet = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(sheet)
    draw.rectangle((GAP - 4, GAP - 4, GAP + SIDE + 3, GAP + SIDE + 3), outline=_ACCENT, width=3)
    for index, tile in enumerate(tiles):
        left, top = GAP + across * (index % COLUMNS), GAP + down * (index // COLUMNS)
        sheet.paste(_thumbnail(tile.item, format), (left, top))
        draw.text((left, top + SIDE + 6), tile.title, _INK if index else _ACCENT, font)
        draw.text((left, top + SIDE + 21), _shortened(tile.path, font), _FAINT, font)
    notes = PngInfo()
    notes.add_text("comment", _MARK)
    with replacing(path) as partial:  # each format takes the options that it knows
        sheet.save(partial, pnginfo=notes, comment=_MARK, quality=92)


def _thumbnail(item: Item, format: PixelFormat) -> Image.Image:
    """In the original's proportions and the encoder's bands. Of more than three, the first three."""
    square = Image.new("RGB", (SIDE, SIDE), _BACKING)
    try:
        picture = decoding.decode(item, SIDE)
    except Unreadable:  # removed since it was cached
        return square
    pixels = fit(picture.pixels, SIDE, format)
    scale = SIDE / max(picture.width, picture.height)
    width, height = (max(1, round(side * scale)) for side in (picture.width, picture.height))
    image = Image.fromarray(pixels[..., :3] if format.channels >= 3 else pixels[..., 0])
    square.paste(image.resize((width, height)), ((SIDE - width) // 2, (SIDE - height) // 2))
    return square


def _shortened(path: str, font: ImageFont.FreeTypeFont) -> str:
    """The end of a path, on one line under a tile."""
    text = "".join(letter if letter.isprintable() else "?" for letter in path[-100:])
    while font.getlength(text) > SIDE:
        text = f"…{text[2:]}"
    return text
