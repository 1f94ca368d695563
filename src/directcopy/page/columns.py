"""The columns by which the page filters and sorts: folder, file name, and those of a person's tables."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data import Collection
from directcopy.data.tables.columns import column_key
from directcopy.data.tables.parsing import read_table

Column = Callable[[], Sequence[str]]  # gives a cell for each image

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,2})?", re.IGNORECASE)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")  # as in 12,500
_MISSING = {"", "NA", "NaN", "nan", "N/A", "#N/A"}
_OURS = ("path", "label", "chosen", "drawn_from", "position", "confirmed", "tile", "found_in", "checksum")


def columns_of(collection: Collection, labels_file: Path) -> dict[str, Column]:
    """Return each column by its title. Of two with one title, the second gains a number."""
    paths = collection.paths
    columns: dict[str, Column] = {}
    if len({path.rpartition("/")[0] for path in paths}) > 1:
        columns["Folder"] = lambda: [path.rpartition("/")[0] for path in paths]
    columns["File name"] = lambda: [path.rpartition("/")[2] for path in paths]
    for title, column in _added_to_labels(paths, labels_file):
        title = progress.legible(title, "")
        columns[f"{title} (2)" if title in {*columns, "Folder"} else title] = column
    return columns


def _added_to_labels(paths: Sequence[str], file: Path) -> list[tuple[str, Column]]:
    """Return the columns that a person has added to the project's table of labels."""
    try:
        with progress.only_tasks():
            stored = read_table(file)
    except (InputError, OSError):  # the page says so already
        return []

    def column(place: int) -> list[str]:
        cells = dict(zip(stored.cells("path"), stored.cells(place), strict=True))
        return [cells.get(path, "") for path in paths]

    ours = set(map(column_key, _OURS))
    return [
        (title, partial(column, place))
        for place, title in enumerate(stored.header.cells)
        if title and column_key(title) not in ours and any(stored.cells(place))
    ]


def encoded_column(cells: Sequence[str]) -> dict[str, Any]:
    """Return the distinct `values` in order, each cell's place among them, and the values as `numbers`.

    Text is ordered as people do, with img2 before img10. `numbers` is None unless all values are numbers.
    """
    distinct = set(cells)
    if numbers := _as_numbers(distinct - _MISSING):
        cells = [cell if cell in numbers else "" for cell in cells]
        values = sorted(set(cells), key=lambda value: (not value, numbers.get(value, 0), value))
    else:
        values = sorted(distinct, key=lambda value: (not value, _natural(value), value))
    places = {value: place for place, value in enumerate(values)}
    return {
        "values": [progress.legible(value, "") for value in values],
        "codes": [places[cell] for cell in cells],
        "numbers": [numbers.get(value) for value in values] if numbers else None,
    }


def _as_numbers(values: set[str]) -> dict[str, float]:
    """A comma is the decimal mark, unless every one in the column parts thousands."""
    is_grouped = all(_GROUPED.fullmatch(value) for value in values if "," in value)
    plain = {value: value.replace(",", "" if is_grouped else ".") for value in values}
    if all(len(text) < 40 and _NUMBER.fullmatch(text) for text in plain.values()):
        return {value: float(text) for value, text in plain.items()}
    return {}


def _natural(text: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text.casefold())
