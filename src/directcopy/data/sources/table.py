"""A table of images as people save it: its encoding, separator, header and rows."""

import csv
import io
import json
import os
import re
import stat
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
from pyarrow import parquet

from directcopy import progress
from directcopy.data.sources.labels import LABEL_COLUMNS, SPLIT_COLUMNS, column_key
from directcopy.errors import InputError

PATH_COLUMNS = [
    *("path", "filepath", "imagepath", "imgpath", "relativepath", "file", "filename", "imagefile"),
    *("imagefilename", "imagename", "image", "img", "paths", "files", "filenames", "images"),
]
ID_COLUMNS = ["imageid", "imgid", "idcode", "id"]  # if there is no path: a file's name, less its suffix
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50  # rows
_INVISIBLE = " \t\xa0\u200b\ufeff\x1a\0"


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_text(file: Path) -> str:
    """As CSV."""
    if file.suffix.lower() == ".parquet":
        with file.open("rb") as opened:
            return _as_csv(parquet.read_table(opened).to_pylist())
    readings = charset_normalizer.from_path(file, cp_isolation=_ENCODINGS, threshold=100)
    # The likeliest comes first. But of a short text that is a guess, and valid UTF-8 is no accident.
    text = min(readings, key=lambda each: "utf_8" not in each.could_be_from_charset or "\0" in str(each)[:2])
    if not text.encoding.startswith(("ascii", "utf")):
        progress.warn(
            f"{file.name} is not UTF-8, so it is read as Western European. Save it as UTF-8 to be sure."
        )
    return _from_json_lines(file, str(text)) if file.suffix.lower() == ".jsonl" else str(text).rstrip("\0")


def _from_json_lines(file: Path, text: str) -> str:
    try:
        return _as_csv([dict(json.loads(line)) for line in text.split("\n") if line.strip()])
    except (ValueError, TypeError) as error:
        raise InputError(f"{file} does not have one JSON object on each line: {error}.") from error


def _as_csv(records: list[dict[str, object]]) -> str:
    writer = csv.DictWriter(as_csv := io.StringIO(), list({key: 0 for record in records for key in record}))
    writer.writeheader()
    writer.writerows(records)
    return as_csv.getvalue()


def _rows(text: str, separator: str) -> Iterator[_Row]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # a cell may hold a whole mask
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    line = 1
    for raw in reader:
        if any(cells := [cell.strip(_INVISIBLE) for cell in raw]):
            yield _Row(line, cells)
        line = reader.line_num + 1


def find_header(file: Path, text: str) -> tuple[str, _Row]:
    """Of the rows that name a path column, the one with most known titles; of equals, the last."""
    known = {*PATH_COLUMNS, *ID_COLUMNS, *LABEL_COLUMNS, *SPLIT_COLUMNS}
    found = []
    for separator in _SEPARATORS:
        try:
            for row in islice(_rows(text, separator), _HEADER_WITHIN):
                if any(cell and locate(file.parent, cell)[1] for cell in row.cells):
                    break  # the images have begun
                keys = set(map(column_key, row.cells))
                if keys.intersection(PATH_COLUMNS + ID_COLUMNS):
                    found.append(((len(keys & known), row.line, len(row.cells)), separator, row))
        except csv.Error:
            continue
    if not found:
        first = next(filter(str.strip, text.splitlines()), "")[:80]
        raise InputError(
            f"{file} has no header with a `path` column: it begins {first!r}. Put `path,label,split` "
            "above the rows, in the columns' order; `label` and `split` are optional."
        )
    _, separator, header = max(found, key=lambda candidate: candidate[0])
    if len(header.cells) == 1:  # so a comma in a path is no separator
        separator = "\x1f"
    return separator, header


def body(file: Path, text: str, separator: str, header: _Row) -> Iterator[_Row]:
    width, titles = len(header.cells), [title.casefold() for title in header.cells]
    line = header.line
    try:
        for line, cells in _rows(text, separator):
            if line <= header.line or [cell.casefold() for cell in cells] == titles:
                continue
            if cells[0].startswith("#") and not any(cells[1:]) and not locate(file.parent, cells[0])[1]:
                continue
            if any(cells[width:]):
                raise InputError(
                    f"Line {line} of {file} has {len(cells)} values, but the header has {width}. "
                    f"Put double quotes around a value that contains {separator!r}."
                )
            if any(_swallowed_rows(file.parent, cell, separator) for cell in cells):
                raise csv.Error
            yield _Row(line, cells + [""] * (width - len(cells)))
    except csv.Error as error:
        raise InputError(
            f"A quote near line {line} of {file} is never closed. Close or remove it."
        ) from error


def _swallowed_rows(folder: Path, cell: str, separator: str) -> bool:
    """Whether a cell's further lines name files. Those of a caption or a note do not."""
    if "\n" not in cell and "\r" not in cell:
        return False
    values = (value for line in re.split("[\r\n]+", cell)[1:] for value in line.split(separator))
    return any(locate(folder, value.strip(_INVISIBLE + '"'))[1] for value in values)


def column(file: Path, header: _Row, titles: list[str], rows: list[_Row] | None = None) -> int | None:
    """The column with the first of `titles`, or else the only one with any. Given rows, it holds files."""
    keys = list(map(column_key, header.cells))
    found = [at for at, key in enumerate(keys) if key == titles[0]]
    found = found or [at for at, key in enumerate(keys) if key in titles]
    if rows and len(found) > 1:
        found = [at for at in found if any(locate(file.parent, r.cells[at])[1] for r in rows[:20])] or found
    if len(found) > 1:
        columns = " and ".join(f"`{header.cells[at]}`" for at in found)
        raise InputError(
            f"In line {header.line} of {file}, {columns} could each be the {titles[0]} column. "
            f"Call just one of them `{titles[0]}`."
        )
    return found[0] if found else None


def locate(folder: Path, written: str) -> tuple[str, os.stat_result | None]:
    """The path as results show it, and the file's status if it exists."""
    slashed = written.replace("\\", "/")
    forms = (slashed, written, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD")))
    as_bytes = os.fsdecode(slashed.encode(errors="replace"))  # for a locale that is not UTF-8
    path, found = as_bytes, None
    for form in dict.fromkeys((*forms, as_bytes)):
        try:
            status = (folder / form).stat()
        except (OSError, ValueError):
            continue
        if stat.S_ISREG(status.st_mode):
            path, found = form, status
            break
    return Path(path).as_posix().removeprefix(f"{folder.as_posix()}/").replace("\0", ""), found
