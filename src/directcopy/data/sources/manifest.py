"""A table that lists images: a path column, and optionally a label and a split.

Paths are relative to the table. One that `pick` or `classify` wrote also says which data they lie within, so
it can name an archive's member or an array's row, and can be kept anywhere.
"""

import csv
import io
import os
import re
import stat
import unicodedata
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv
from pyarrow import parquet

from directcopy import progress
from directcopy.data.collection import Collection, Part
from directcopy.data.items import MISSING, stamp, whole_files
from directcopy.data.sources.labels import LABEL_COLUMNS, SPLIT_COLUMNS, column_key, label_names
from directcopy.data.sources.naming import split_named
from directcopy.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt")
_PATH_COLUMNS = [
    *("path", "filepath", "imagepath", "imgpath", "relativepath", "file", "filename", "imagefile"),
    *("imagefilename", "imagename", "image", "img", "paths", "files", "filenames", "images"),
]
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
_ORIGIN = "foundin"
_SEPARATORS = ",;\t|"
_DEFUSED = re.compile(r"^'(?=[=+\-@])")  # what we put before a label that a spreadsheet would run
_HEADER_WITHIN = 50  # rows
_INVISIBLE = " \t\xa0\u200b\ufeff\x1a\0"


class _Row(NamedTuple):
    line: int
    cells: list[str]


def is_manifest(file: Path) -> bool:
    """A Parquet file is one if it has paths and no column of bytes or of records, where images would be."""
    if file.suffix.lower() != ".parquet":
        return file.suffix.lower() in SUFFIXES
    try:
        with file.open("rb") as opened:
            schema = parquet.read_schema(opened)
    except pa.ArrowException:
        return False
    return "path" in schema.names and not any(
        pa.types.is_nested(kind) or "binary" in str(kind) for kind in schema.types
    )


def has_labels(file: Path) -> bool:
    """Whether a manifest has anything filled in beside its paths. If it cannot be read through, perhaps."""
    try:
        with progress.listening(progress.Silence()):
            text = _text(file) if is_manifest(file) else ""
        separator, header = _find_header(file, text)
    except InputError:
        return False
    keys = list(map(column_key, header.cells))
    # In a table that `pick` wrote, the label column may have been given any name.
    titles = set(keys) - {*_PATH_COLUMNS, _ORIGIN} if _ORIGIN in keys else LABEL_COLUMNS
    columns = [at for at, key in enumerate(keys) if key in titles]
    try:
        return any(row.cells[at] for row in _body(file, text, separator, header) for at in columns)
    except InputError:
        return True


def read_manifest(
    file: Path, open_data: Callable[[Path], Collection], beside: Collection | None = None
) -> Part:
    """`beside` is the data in which to look for the paths that name no file next to the manifest."""
    text = _text(file)
    separator, header = _find_header(file, text)
    rows = list(_body(file, text, separator, header))
    path_at = _column(file, header, _PATH_COLUMNS, rows)
    has_x = "x" in map(column_key, header.cells)  # then `y` is a coordinate
    label_at = _column(file, header, [title for title in LABEL_COLUMNS if not (has_x and title == "y")])
    split_at = _column(file, header, SPLIT_COLUMNS)
    assert path_at is not None
    origin_at = _column(file, header, [_ORIGIN])
    origins = ["" if origin_at is None else row.cells[origin_at] for row in rows]
    within = {origin: _origin(file, origin, open_data) for origin in set(origins)}
    fallback = _by_path(beside)
    unused = [title for at, title in enumerate(header.cells) if title and at not in (path_at, split_at)]
    if label_at is None and unused:
        progress.note(f"{file.name} has no `label` column. Not used: {', '.join(unused)}.")

    names = label_names(["" if label_at is None else _DEFUSED.sub("", row.cells[label_at]) for row in rows])
    words = label_names(["" if split_at is None else row.cells[split_at] for row in rows])
    split_for = {"": ""}
    listed: dict[str, tuple[int, str, str]] = {}
    stamps: list[int] = []
    borrowed: dict[int, np.void] = {}
    lost, guessed = [], 0
    for row, name, word, origin in zip(rows, names, words, origins, strict=True):
        if not row.cells[path_at]:
            progress.warn(f"Left out line {row.line} of {file.name}, which has no path.")
            continue
        path, found = _locate(file.parent, row.cells[path_at])
        written = row.cells[path_at].replace("\\", "/").removeprefix("./")
        item = within[origin].get(written, None if found or within[origin] else fallback.get(written))
        if item is not None:
            path, found, guessed = written, None, guessed + (not origin)
        elif name and not found:
            lost.append((path, name))
        if word not in split_for:
            split_for[word] = split_named(word, f"Line {row.line} of {file}")
        facts = (name if found or item is not None else "", split_for[word])  # a missing file makes no class
        if path not in listed:
            if item is not None:
                borrowed[len(listed)] = item
            listed[path] = (row.line, *facts)
            stamps.extend(stamp(found) if found else MISSING)
        elif listed[path][1:] != facts:
            raise InputError(
                f"Lines {listed[path][0]} and {row.line} of {file} give {path} different labels or splits. "
                "Keep one row per image."
            )
    if not listed:
        raise InputError(f"{file} lists no images. Add a row for each image below the header.")
    files = [str(file.parent / path) for path in listed]
    if not (any(stamps) or borrowed):
        raise InputError(
            f"None of the files that {file} lists was found, such as {files[0]}. "
            "Give paths that are absolute, or relative to the manifest's folder."
        )
    _, names, splits = map(list, zip(*listed.values(), strict=True))
    _warn_of_slips(file, names, splits)
    _warn_of_lost(file, lost, set(names))
    if guessed and beside:
        progress.warn(
            f"{progress.counted(guessed, 'path')} in {file.name} name no file beside it, so they are taken "
            "for "
            f"the images of those names in {beside.source}."
        )
    items = whole_files(files, stamps)
    for at, item in borrowed.items():
        items[at] = item
    return Part(list(listed), items, names, splits)


def _origin(file: Path, written: str, open_data: Callable[[Path], Collection]) -> dict[str, np.void]:
    """The items of the data that a `found_in` cell names."""
    if not written:
        return {}
    source = file.parent / written.replace("\\", "/")
    source = source if source.exists() else file.parent / source.name  # moved, along with the table
    if not source.exists() or source.samefile(file):
        raise InputError(
            f"{file} lists images in {written}, which is not there now. Put their new place in its "
            "found_in column."
        )
    return _by_path(open_data(source))


def _by_path(collection: Collection | None) -> dict[str, np.void]:
    return dict(zip(collection.paths, collection.items, strict=True)) if collection else {}


def _text(file: Path) -> str:
    if file.suffix.lower() == ".parquet":
        with file.open("rb") as opened:
            arrow_csv.write_csv(parquet.read_table(opened), as_csv := io.BytesIO())
        return as_csv.getvalue().decode()
    readings = charset_normalizer.from_path(file, cp_isolation=_ENCODINGS, threshold=100)
    # The likeliest comes first. But of a short text that is a guess, and valid UTF-8 is no accident.
    text = min(readings, key=lambda each: "utf_8" not in each.could_be_from_charset or "\0" in str(each)[:2])
    if not text.encoding.startswith(("ascii", "utf")):
        progress.warn(
            f"{file.name} is not UTF-8, so it is read as Western European. Save it as UTF-8 to be sure."
        )
    return str(text).rstrip("\0")


def _rows(text: str, separator: str) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    line = 1
    for raw in reader:
        if any(cells := [cell.strip(_INVISIBLE) for cell in raw]):
            yield _Row(line, cells)
        line = reader.line_num + 1


def _find_header(file: Path, text: str) -> tuple[str, _Row]:
    """Of the rows that name a path column, the one with most known titles; of equals, the last."""
    known = {*_PATH_COLUMNS, *LABEL_COLUMNS, *SPLIT_COLUMNS}
    found = []
    for separator in _SEPARATORS:
        try:
            for row in islice(_rows(text, separator), _HEADER_WITHIN):
                if any(cell and _locate(file.parent, cell)[1] for cell in row.cells):
                    break  # the images have begun
                keys = set(map(column_key, row.cells))
                if keys.intersection(_PATH_COLUMNS):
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


def _body(file: Path, text: str, separator: str, header: _Row) -> Iterator[_Row]:
    width, titles = len(header.cells), [title.casefold() for title in header.cells]
    line = header.line
    try:
        for line, cells in _rows(text, separator):
            if line <= header.line or [cell.casefold() for cell in cells] == titles:
                continue
            if cells[0].startswith("#") and not any(cells[1:]) and not _locate(file.parent, cells[0])[1]:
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
    return any(_locate(folder, value.strip(_INVISIBLE + '"'))[1] for value in values)


def _column(file: Path, header: _Row, titles: list[str], rows: list[_Row] | None = None) -> int | None:
    """The column with the first of `titles`, or else the only one with any. Given rows, it holds files."""
    keys = list(map(column_key, header.cells))
    found = [at for at, key in enumerate(keys) if key == titles[0]]
    found = found or [at for at, key in enumerate(keys) if key in titles]
    if rows and len(found) > 1:
        found = [at for at in found if any(_locate(file.parent, r.cells[at])[1] for r in rows[:20])] or found
    if len(found) > 1:
        columns = " and ".join(f"`{header.cells[at]}`" for at in found)
        raise InputError(
            f"In line {header.line} of {file}, {columns} could each be the {titles[0]} column. "
            f"Call just one of them `{titles[0]}`."
        )
    return found[0] if found else None


def _locate(folder: Path, written: str) -> tuple[str, os.stat_result | None]:
    """The path as results show it, and the file's status if it exists."""
    slashed = written.replace("\\", "/")
    forms = (slashed, written, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD")))
    as_bytes = os.fsdecode(slashed.encode())  # for a locale that is not UTF-8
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


def _warn_of_lost(file: Path, lost: list[tuple[str, str]], classes: set[str]) -> None:
    if lost:
        gone = sorted({name for _, name in lost} - classes)
        progress.warn(
            f"Left out {progress.counted(len(lost), 'label')} of {file.name} for want of the image, such "
            f"as {lost[0][0]}." + (f" No image is left of: {', '.join(gone[:5])}." if gone else "")
        )


def _warn_of_slips(file: Path, names: list[str], splits: list[str]) -> None:
    if any(splits) and (count := splits.count("")):
        progress.warn(f"{count:,} rows of {file.name} have no split, so they are not trained on.")
    spellings: dict[tuple[str, str], str] = {}
    for name, split in sorted(set(zip(names, splits, strict=True))):
        if len(name) > 1 and (other := spellings.setdefault((name.casefold(), split), name)) != name:
            progress.warn(f"{file.name} has the labels {other} and {name}, which count as two classes.")
            return
