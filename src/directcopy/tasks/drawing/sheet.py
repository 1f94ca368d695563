"""A contact sheet: images with captions, in one picture."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from directcopy.core.outputs import Outputs
from directcopy.core.progress import counted
from directcopy.data import Collection, PixelFormat
from directcopy.data.items import Item, item_at
from directcopy.tasks.drawing.thumbnails import small_picture

MOST_MATCHES, MOST_ROWS = 100, 100
SIDE, GAP, CAPTION, COLUMNS = 160, 12, 36, 6
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")
_ACCENT, _INK, _FAINT, _BACKING = "#1f5fbf", "#111111", "#555555", "#eeeeee"


class Cell(NamedTuple):
    item: Item
    title: str
    path: str


def write_sheet(
    outputs: Outputs, path: Path, cells: Sequence[Cell | None], format: PixelFormat, framed: int = 0
) -> None:
    """Draw the `cells` in rows of `COLUMNS`. None leaves a gap, and the first `framed` are queries."""
    from matplotlib import get_data_path  # for its font: Pillow's own has few letters beyond ASCII

    font = ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), 12)
    across, down = SIDE + GAP, SIDE + CAPTION + GAP
    size = (GAP + across * min(COLUMNS, len(cells)), GAP + down * math.ceil(len(cells) / COLUMNS))
    sheet = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(sheet)
    for index, cell in enumerate(cells):
        if cell:
            left, top = GAP + across * (index % COLUMNS), GAP + down * (index // COLUMNS)
            if index < framed:
                draw.rectangle((left - 4, top - 4, left + SIDE + 3, top + SIDE + 3), outline=_ACCENT, width=3)
            picture = small_picture(cell.item, format, SIDE).convert("RGB")
            scale = SIDE / max(picture.size)
            width, height = (max(1, round(side * scale)) for side in picture.size)
            sheet.paste(_BACKING, (left, top, left + SIDE, top + SIDE))
            sheet.paste(
                picture.resize((width, height)), (left + (SIDE - width) // 2, top + (SIDE - height) // 2)
            )
            draw.text((left, top + SIDE + 6), cell.title, _ACCENT if index < framed else _INK, font)
            draw.text((left, top + SIDE + 21), _shortened(cell.path, font), _FAINT, font)
    with outputs.writing(path) as partial:
        sheet.save(partial, quality=92)


def write_group_sheet(
    outputs: Outputs, path: Path, collection: Collection, members: Sequence[np.ndarray], format: PixelFormat
) -> None:
    """Draw a row for each group, which shows the first few of its `members`."""
    cells: list[Cell | None] = []
    for number, rows in enumerate(members[:MOST_ROWS]):
        title = f"Group {number}: {counted(len(rows), 'image')}"
        cells += [
            Cell(item_at(collection.items, row), "" if at else title, collection.paths[row])
            for at, row in enumerate(rows[:COLUMNS])
        ]
        cells += [None] * (-len(cells) % COLUMNS)
    write_sheet(outputs, path, cells, format)


def _shortened(path: str, font: ImageFont.FreeTypeFont) -> str:
    """Return as much of the end of `path` as fits under a picture."""
    text = "".join(letter if letter.isprintable() else "?" for letter in path[-100:])
    while font.getlength(text) > SIDE:
        text = f"…{text[2:]}"
    return text
