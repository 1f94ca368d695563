"""Parsing a table as people save it, in any format, encoding and separator. Every cell is text."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer
import pyarrow as pa
from pyarrow import parquet

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data.decoding.files import IMAGE_SUFFIXES
from directcopy.data.items import first_bytes
from directcopy.data.tables.columns import TITLES, column_key
from directcopy.data.tables.locating import FRAME, locate, repaired

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", *WORKBOOKS)
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
_HEADER_WITHIN = 50  # rows
_INVISIBLE = " \t\xa0\u200b\ufeff\x1a\0"


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    file: Path
    header: Row  # in a list that has none, line 0, with the titles 1, 2 and so on
    rows: list[Row]
    given: Mapping[str, str] = {}  # the titles that --columns names, by role

    @property
    def keys(self) -> list[str]:
        return list(map(column_key, self.header.cells))

    @property
    def is_ours(self) -> bool:
        """Whether directcopy wrote the table, whatever people have added since."""
        return not {"foundin", "chosen"}.isdisjoint(self.keys)

    def cells(self, column: int | str | None) -> list[str]:
        """Return a column by its place or its title. One that the table lacks is blank."""
        if isinstance(column, str):
            column = self.keys.index(key) if (key := column_key(column)) in self.keys else None
        return ["" if column is None else row.cells[column] for row in self.rows]

    def keywords(self, column: str) -> list[str]:
        """Return a column of our own words as we spell them, however a person or a spreadsheet did."""
        cells = self.cells(column)
        spelling = {cell: unicodedata.normalize("NFKC", cell).lower().rstrip(".") for cell in set(cells)}
        return [spelling[cell] for cell in cells]

    def files_in(self, place: int) -> int:
        """Count the first cells of a column that name a file."""
        return sum(bool(locate(self.file.parent, row.cells[place])[1]) for row in self.rows[:20])

    def likeliest_path(self) -> int:
        return max(range(len(self.keys)), key=lambda place: (self.files_in(place), bool(self.keys[place])))


def is_table(file: Path) -> bool:
    """Whether a file is a table of text. A Parquet file with a column of bytes holds images instead."""
    if file.suffix.lower() == ".parquet":
        with suppress(pa.ArrowException, OSError), file.open("rb") as opened:
            return not any("binary" in str(kind) for kind in parquet.read_schema(opened).types)
    return file.suffix.lower() in SUFFIXES


def read_text(file: Path, most: int = -1) -> str:
    """Return a table of any format as CSV. Given `most`, only the rows in about that many bytes."""
    if (suffix := file.suffix.lower()) == ".parquet":
        with file.open("rb") as opened:
            batches = islice(parquet.ParquetFile(opened).iter_batches(1024), 1 if most > 0 else None)
            return _from_records([record for batch in batches for record in batch.to_pylist()])
    if suffix in WORKBOOKS:
        return _from_workbook(file)
    data = first_bytes(file, most)
    data = data.rpartition(b"\n")[0] if len(data) == most else data
    readings = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=100)
    # The likeliest comes first. But of a short text that is a guess, and valid UTF-8 is no accident.
    text = min(
        readings, key=lambda reading: "utf_8" not in reading.could_be_from_charset or "\0" in str(reading)[:2]
    )
    if not text.encoding.startswith(("ascii", "utf")):
        progress.warn(
            f"{file.name} is not UTF-8, so it is read as Western European. Save it as UTF-8 to be sure."
        )
    if suffix != ".jsonl":
        return str(text).rstrip("\0")
    try:
        return _from_records([dict(json.loads(line)) for line in str(text).split("\n") if line.strip()])
    except (ValueError, TypeError) as error:
        raise InputError(f"{file} does not have one JSON object on each line: {error}.") from error


def _from_workbook(file: Path) -> str:
    import python_calamine

    try:
        book = python_calamine.load_workbook(io.BytesIO(file.read_bytes()))
        sheets = {name: book.get_sheet_by_name(name).to_python() for name in book.sheet_names}
    except python_calamine.CalamineError as error:
        raise InputError(f"{file} cannot be read as a workbook ({error}). Save it again.") from error
    filled = [name for name, rows in sheets.items() if rows]
    if filled[1:]:
        progress.warn(f"Of the sheets of {file.name}, only {filled[0]} is read, not {', '.join(filled[1:])}.")
    rows = sheets[filled[0]] if filled else []
    return _as_csv([f"{cell:.15g}" if isinstance(cell, float) else cell for cell in row] for row in rows)


def _from_records(records: list[dict[str, Any]]) -> str:
    titles = list({key: 0 for record in records for key in record})
    return _as_csv([titles, *(map(record.get, titles) for record in records)])


def _as_csv(rows: Iterable[Iterable[Any]]) -> str:
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()


def read_table(source: Any, columns: Mapping[str, str] = {}, most: int = -1) -> Table:
    """Read a file or a DataFrame. `columns` holds the titles that the user gave."""
    file = source if isinstance(source, Path) else FRAME
    text = read_text(file, most) if file is source else source.to_csv(index=any(source.index.names))
    try:
        separator, header = _header(file, text, columns)
        if not header.line and separator == _NO_SEPARATOR and not _is_image(file, header.cells[0]):
            text = re.sub(r" +(\S+) *(?=[\r\n]|$)", rf"{separator}\1", text)  # a path, a space and a class
            header = header._replace(cells=next(_rows(text, separator)).cells)
        if not header.line:
            header = Row(0, [str(at + 1) for at in range(len(header.cells))])
        return Table(file, header, list(_body(file, text, separator, header)), columns)
    except csv.Error as error:
        raise InputError(f"{file} cannot be read as a table ({error}). Save it as CSV.") from error


def _rows(text: str, separator: str) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # a cell may hold a whole mask
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    line = 1
    for raw in reader:
        if any(cells := [repaired(cell).strip(_INVISIBLE) for cell in raw]):
            yield Row(line, cells)
        line = reader.line_num + 1


def _is_image(file: Path, cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES) or bool(cell and locate(file.parent, cell)[1])


def _header(file: Path, text: str, columns: Mapping[str, str]) -> tuple[str, Row]:
    """Find the separator and the header: the row with a path column and most known titles, or the first."""
    given = {column_key(title) for title in columns.values() if title and not title.isdecimal()}
    paths = {*TITLES["path"].split(), *TITLES["id"].split(), *given}
    known = {*paths, *TITLES["label"].split(), *TITLES["split"].split()}
    headers, firsts = [], []
    for separator in _SEPARATORS:
        for at, row in enumerate(islice(_rows(text, separator), _HEADER_WITHIN)):
            firsts += [] if at else [(separator, row)]
            if any(cell and locate(file.parent, cell)[1] for cell in row.cells):
                break  # the images have begun
            if (keys := set(map(column_key, row.cells))) & paths:
                headers.append(((len(keys & known), row.line, len(row.cells)), separator, row))
    if not firsts:
        raise InputError(f"{file} is empty. Give it the header `path,label` and a row for each image.")
    if headers:
        _, separator, header = max(headers, key=lambda candidate: candidate[0])
    else:
        separator, header = max(firsts, key=lambda first: len(first[1].cells))
        words = (*header.cells, header.cells[0].rpartition(" ")[0])
        if columns.get("path", "").isdecimal() or any(_is_image(file, word) for word in words):
            header = header._replace(line=0)
    return separator if header.cells[1:] else _NO_SEPARATOR, header  # a comma in a lone path is no separator


def _body(file: Path, text: str, separator: str, header: Row) -> Iterator[Row]:
    width, titles = len(header.cells), [title.casefold() for title in header.cells]
    for line, cells in _rows(text, separator):
        if line <= header.line or (header.line and [cell.casefold() for cell in cells] == titles):
            continue
        if cells[0].startswith("#") and not any(cells[1:]) and not locate(file.parent, cells[0])[1]:
            continue
        if any(cells[width:]):
            raise InputError(
                f"Line {line} of {file} has {len(cells)} values, but the table has {width} columns. "
                f"Put double quotes around a value that contains {separator!r}."
            )
        # The further lines of a caption or a note name no files.
        further = (part for cell in cells for rest in cell.splitlines()[1:] for part in rest.split(separator))
        if any(locate(file.parent, part.strip(_INVISIBLE + '"'))[1] for part in further):
            raise InputError(f"A quote near line {line} of {file} is never closed. Close or remove it.")
        yield Row(line, cells + [""] * (width - len(cells)))
