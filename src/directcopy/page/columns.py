"""The columns by which the page filters and sorts: folder, file name, and those of a person's tables."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from directcopy.core import progress
from directcopy.data import Collection

Column = Callable[[], Sequence[str]]  # gives a cell for each image

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,2})?", re.IGNORECASE)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")  # as in 12,500
_MISSING = {"", "NA", "NaN", "nan", "N/A", "#N/A"}


def columns_of(collection: Collection, added: dict[str, Column]) -> dict[str, Column]:
    """Return each column by its title, with those `added` to labels.csv. A title's second use gains a 2."""
    paths = collection.paths
    columns: dict[str, Column] = {}
    if len({path.rpartition("/")[0] for path in paths}) > 1:
        columns["Folder"] = lambda: [path.rpartition("/")[0] for path in paths]
    columns["File name"] = lambda: [path.rpartition("/")[2] for path in paths]
    given: list[tuple[str, Column]] = [
        (title, partial(collection.column, title)) for title in collection.titles()
    ]
    for title, column in [*given, *added.items()]:
        title = progress.legible(title, "")
        columns[f"{title} (2)" if title in {*columns, "Folder"} else title] = column
    return columns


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
