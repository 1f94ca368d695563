"""A contact sheet: images with captions, in one picture."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from directcopy.core.errors import InputError
from directcopy.core.files import replacing, require_writable
from directcopy.core.progress import counted
from directcopy.data import Collection, PixelFormat
from directcopy.data.items import Item, item_at
from directcopy.tasks.drawing.thumbnails import small_picture

MOST_MATCHES, MOST_ROWS = 100, 100
SIDE, GAP, CAPTION, COLUMNS = 160, 12, 36, 6
_SUFFIXES = (".png", ".jpg", ".jpeg")
_MARK = "directcopy contact sheet"
_ACCENT, _INK, _FAINT, _BACKING = "#1f5fbf", "#111111", "#555555", "#eeeeee"


class Cell(NamedTuple):
    item: Item
    title: str
    path: str


def require_usable(path: Path, query: Path | None = None) -> None:
    """Refuse, before any long work, a picture that could not be written or would replace someone's own.

    An empty file may be replaced, because that is how scripts reserve a temporary name.
    """
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"Cannot tell the format of {path}. End its name with .png or .jpg.")
    require_writable(path)
    if query and path.exists() and path.samefile(query):
        raise InputError(f"{path} is the query, and would be overwritten. Name another file to write.")
    if path.exists() and path.stat().st_size and not is_sheet(path):
        raise InputError(
            f"{path} exists, and directcopy did not draw it. Name another file to write, or remove that one."
        )


def is_sheet(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return image.info.get("comment") in (_MARK, _MARK.encode())
    except (OSError, Image.DecompressionBombError):
        return False


def write_sheet(path: Path, cells: Sequence[Cell | None], format: PixelFormat, framed: bool = False) -> None:
    """`COLUMNS` cells to a row, where None leaves a gap. `framed` sets the first apart, as a query."""
    from matplotlib import get_data_path  # for its font: Pillow's own has few letters beyond ASCII

    font = ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), 12)
    across, down = SIDE + GAP, SIDE + CAPTION + GAP
    size = (GAP + across * min(COLUMNS, len(cells)), GAP + down * math.ceil(len(cells) / COLUMNS))
    sheet = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(sheet)
    if framed:
        draw.rectangle((GAP - 4, GAP - 4, GAP + SIDE + 3, GAP + SIDE + 3), outline=_ACCENT, width=3)
    for index, cell in enumerate(cells):
        if cell:
            left, top = GAP + across * (index % COLUMNS), GAP + down * (index // COLUMNS)
            picture = small_picture(cell.item, format, SIDE).convert("RGB")
            scale = SIDE / max(picture.size)
            width, height = (max(1, round(side * scale)) for side in picture.size)
            sheet.paste(_BACKING, (left, top, left + SIDE, top + SIDE))
            sheet.paste(
                picture.resize((width, height)), (left + (SIDE - width) // 2, top + (SIDE - height) // 2)
            )
            draw.text((left, top + SIDE + 6), cell.title, _ACCENT if framed and not index else _INK, font)
            draw.text((left, top + SIDE + 21), _shortened(cell.path, font), _FAINT, font)
    save_marked(sheet, path)


def write_group_sheet(
    path: Path, collection: Collection, members: Sequence[np.ndarray], format: PixelFormat
) -> None:
    """A row for each group, with the first of its `members`."""
    cells: list[Cell | None] = []
    for number, rows in enumerate(members[:MOST_ROWS]):
        title = f"Group {number}: {counted(len(rows), 'image')}"
        cells += [
            Cell(item_at(collection.items, row), "" if at else title, collection.paths[row])
            for at, row in enumerate(rows[:COLUMNS])
        ]
        cells += [None] * (-len(cells) % COLUMNS)
    write_sheet(path, cells, format)


def save_marked(picture: Image.Image, path: Path) -> None:
    """So that it is known for ours: it may be replaced, and is not read as data."""
    notes = PngInfo()
    notes.add_text("comment", _MARK)
    with replacing(path) as partial:  # each format takes the options that it knows
        picture.save(partial, pnginfo=notes, comment=_MARK, quality=92)


def _shortened(path: str, font: ImageFont.FreeTypeFont) -> str:
    """The end of a path, on one line under a picture."""
    text = "".join(letter if letter.isprintable() else "?" for letter in path[-100:])
    while font.getlength(text) > SIDE:
        text = f"…{text[2:]}"
    return text
