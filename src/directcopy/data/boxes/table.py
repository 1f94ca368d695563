"""The boxes of a table, in the columns `left`, `top`, `right` and `bottom`.

They count pixels from the top left of the upright image, so that right − left is the width. Columns of other
titles are boxes only if `--columns` says so. A row with no box stands for an image with no object.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.shell import quote
from directcopy.data.boxes.objects import Edges, Frame, Object
from directcopy.data.items import Region, parse_region
from directcopy.data.tables.columns import columns_for, find_columns
from directcopy.data.tables.parsing import Table
from directcopy.data.tables.schema import EDGES

_SIZED = ("left", "top", "width", "height")
_OTHER_TITLES = {
    "xmin ymin xmax ymax": EDGES,
    "x0 y0 x1 y1": EDGES,
    "x1 y1 x2 y2": EDGES,
    "bbox1 bbox0 bbox3 bbox2": EDGES,  # scikit-image's regionprops
    "left top width height": _SIZED,
    "bx by width height": _SIZED,  # ImageJ's measurements
    "x y width height": _SIZED,
    "x y w h": _SIZED,
}
# Other meanings that four numbers may have: the roles, and the place of each one's number.
_OTHER_ORDERS = [
    (_SIZED, (0, 1, 2, 3)),
    *((EDGES, order) for order in ((1, 0, 3, 2), (0, 3, 2, 1), (2, 3, 0, 1), (0, 2, 1, 3), (2, 0, 3, 1))),
]
_DECIMAL_COMMA = re.compile(r"-?(0,\d+|\d+,(\d\d?|\d{4,}))")  # 1,024 may mean a thousand
_UNLIKELY = 1e-4  # the chance that boxes in pixels would all lie where percentages do


def box_columns(table: Table) -> dict[str, int]:
    """Return the place of each of a box's four columns, by its role, or nothing if it has no boxes."""
    given = {} if table.is_ours else table.given
    roles = _SIZED if given.get("width") or given.get("height") else EDGES
    places = [columns_for(role, table.header.cells, given.get(role)) for role in roles]
    if not all(places):
        if any(places[at] for at, role in enumerate(roles) if given.get(role)):
            find_columns(table, roles, required=roles)  # which says what is lacking
        # --columns may be meant for another table of the same command.
        return box_columns(table._replace(given={})) if any(given.get(role) for role in roles) else {}
    cells = {cell for place, *_ in places for cell in table.cells(place)} - {""}
    are_ticks_or_words = cells <= {"0", "1"} or all(math.isnan(_number(cell)) for cell in cells)
    if (cells or _lists_images(table)) and are_ticks_or_words:
        return {}
    return {role: place for role, (place, *_) in zip(roles, places, strict=True)}


def boxes_flag(table: Table) -> str:
    """Return the flag that reads columns which look like boxes, but whose titles do not settle that."""
    for keys, roles in _OTHER_TITLES.items():
        if set(keys.split()) <= set(table.keys) and not table.is_ours and "left" not in table.given:
            return _flag(roles, [table.header.cells[table.keys.index(key)] for key in keys.split()])
    return ""


def offer_boxes(table: Table) -> None:
    if flag := boxes_flag(table):
        progress.warn(f"Each row of {table.file.name} is read as a whole image. For boxes, give {flag}")


class TableBoxes(NamedTuple):
    """A table's rows, each with its label and with the four numbers of its box, or None."""

    table: Table
    columns: Mapping[str, int]
    paths: Sequence[str]
    labels: Sequence[str]
    numbers: Sequence[Edges | None]

    def objects(self, frames: Mapping[int, Frame]) -> Iterator[Object]:
        """Yield the objects in these rows. A part that its path names is an image as it stands."""
        regions = {row: parse_region(self.paths[row])[1] or Region() for row in frames}
        boxed = {row: frames[row] for row in frames if self.numbers[row] and not _is_cut(regions[row])}
        self._require_pixels(boxed)
        for row, frame in frames.items():
            edges, label, where = self._edges(row), self.labels[row], self._line(row)
            if box := regions[row].box:
                named = box[0], box[1], box[0] + box[2], box[1] + box[3]
                if edges not in (None, named):
                    raise InputError(
                        f"{where} has one box in its path and another in its columns. Remove the end of the "
                        "path from #x= on, or empty the columns."
                    )
                if not frame.holds(named, slack=0):
                    raise InputError(
                        f"{where} names {self.paths[row]}, but that image is {frame.described()}. Correct "
                        "or remove the line."
                    )
            if row in boxed:
                if not frame.holds(edges or ()):
                    raise self._refusal(row, boxed)
                yield Object(row, edges, label)
            elif _is_cut(regions[row]) or _lists_images(self.table) or not self.columns:
                yield Object(row, None, label)
            elif label:
                raise InputError(
                    f"{where} has the label {label}, but no box. Give its box or, for an image with no "
                    "object, empty the label. To read every row as a whole image, give --columns left="
                )

    def _edges(self, row: int) -> Edges | None:
        return (numbers := self.numbers[row]) and _as_edges(list(self.columns), numbers)

    def _line(self, row: int) -> str:
        return f"Line {self.table.rows[row].line} of {self.table.file}"

    def _require_pixels(self, frames: Mapping[int, Frame]) -> None:
        boxes = {edges: frame for row, frame in frames.items() if (edges := self._edges(row))}
        numbers = [number for row in frames for number in self.numbers[row] or ()]
        fix = "Multiply left and right by each image's width, and top and bottom by its height"
        if numbers and max(numbers) < 1.5:
            raise InputError(f"The boxes in {self.table.file} are fractions, not pixels. {fix}.")
        if not numbers or max(numbers) > 101 or self.table.given.get("left") == "left":
            return
        chance = math.prod(min(1, 100 / f.width) * min(1, 100 / f.height) for f in boxes.values())
        if chance < (_UNLIKELY if all(number.is_integer() for number in numbers) else 0.1):
            raise InputError(
                f"No number in the boxes of {self.table.file} is over 100, although the images are larger, "
                f"so they seem to be in percent. {fix}, and divide by 100. If they are pixels, title the "
                "first column `left`, and confirm it with --columns left=left"
            )

    def _refusal(self, row: int, frames: Mapping[int, Frame]) -> InputError:
        """Say what is wrong with a row's box, and in what other order all the table's boxes would fit."""
        titles = [self.table.header.cells[place] for place in self.columns.values()]
        left, top, right, bottom = self._edges(row) or (0, 0, 0, 0)
        box = ", ".join(f"{t} {n:g}" for t, n in zip(titles, self.numbers[row] or (), strict=True))
        fault = (
            f"reaches outside {self.paths[row]}, which is {frames[row].described()}"
            if left < right and top < bottom
            else "does not end to the right of its start and below it"
        )
        rows = [(self.numbers[other] or (), frame) for other, frame in frames.items()]
        fix = "Count pixels from the top left of the upright image, and correct or remove the line."
        if 20 * sum(not frame.holds(self._edges(other) or ()) for other, frame in frames.items()) > len(rows):
            for roles, order in _OTHER_ORDERS:
                if all(frame.holds(_as_edges(roles, [four[at] for at in order])) for four, frame in rows):
                    flag = _flag(roles, [titles[at] for at in order])
                    fix += f" If the columns are in another order, all boxes fit with {flag}"
                    break
        return InputError(f"{self._line(row)} has the box {box}, which {fault}. {fix}")


def read_numbers(table: Table, columns: Mapping[str, int]) -> list[Edges | None]:
    """Return the four numbers in each row, or None where all are blank."""
    boxes: list[Edges | None] = []
    for line, cells in table.rows:
        texts = [cells[place] for place in columns.values()]
        if all(text.lower() in ("", "na", "nan") for text in texts):
            boxes.append(None)
            continue
        numbers = tuple(map(_number, texts))
        for role, text, number in zip(columns, texts, numbers, strict=True):
            if math.isnan(number):
                raise InputError(
                    f"Line {line} of {table.file} has {text!r:.40} as its {role}. Give a number of pixels, "
                    "or empty all four cells for an image with no object."
                )
        boxes.append(numbers)  # type: ignore[arg-type]
    return boxes


def _lists_images(table: Table) -> bool:
    """Whether a row with no box is a whole image, as in our tables of labels, but not in that of `count`."""
    return table.is_ours and ("chosen" in table.keys or "x" not in table.keys)


def _number(cell: str) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell)):
            return number
    return math.nan


def _as_edges(roles: Sequence[str], numbers: Sequence[float]) -> Edges:
    left, top, third, fourth = numbers
    return (left, top, left + third, top + fourth) if "width" in roles else (left, top, third, fourth)


def _is_cut(region: Region) -> bool:
    return bool(region.corner or region.box)


def _flag(roles: Sequence[str], titles: Sequence[str]) -> str:
    return f"--columns {quote(','.join(map('{}={}'.format, roles, titles)))}"
