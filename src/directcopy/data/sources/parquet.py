"""Parquet and Arrow files with a column of images, as Hugging Face's hub and `save_to_disk` store them."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from directcopy import progress
from directcopy.data.collection import Part, rows_part
from directcopy.data.items import Unreadable, file_item, ranges
from directcopy.data.sources.labels import (
    GROUP_COLUMNS,
    LABEL_COLUMNS,
    SPLIT_COLUMNS,
    column_key,
    label_names,
    plain_names,
)
from directcopy.data.sources.naming import split_named
from directcopy.data.sources.unpacking import SizeLimit, unpacked
from directcopy.errors import InputError


class _Table:
    """Either format, a few rows at a time."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, magic = file, file.read(6)
        self._parquet = (
            pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) if magic[:4] == b"PAR1" else None
        )
        self.schema: pa.Schema = self._parquet.schema_arrow if self._parquet else self._stream().schema
        self.features: dict[str, Any] = {}
        with suppress(KeyError, TypeError, ValueError):
            self.features = dict(json.loads(self.schema.metadata[b"huggingface"])["info"]["features"])

    def _stream(self) -> Any:
        self._file.seek(0)
        return pa.ipc.open_stream(self._file)

    def cells(self, column: str) -> Iterator[Any]:
        parquet = self._parquet
        for batch in (
            parquet.iter_batches(64, columns=[column], use_threads=False) if parquet else self._stream()
        ):
            yield from batch.column(column).to_pylist()

    def column(self, titles: list[str]) -> str | None:
        plain = [field.name for field in self.schema if not pa.types.is_struct(field.type)]
        columns = {column_key(name): name for name in plain}
        return next((columns[title] for title in titles if title in columns), None)

    def class_names(self, column: str | None) -> list[str]:
        feature = self.features.get(column or "") or {}
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        return [str(name) for name in feature.get("names") or ()]


def read_table(name: str, file: Path, split: str) -> Part:
    try:
        with file.open("rb") as opened:
            table = _Table(opened)
            items = _items(
                file, unpacked(file, partial(_extract, name, table, _image_column(name, table.schema)))
            )
            label = _label_column(name, table)
            known = table.class_names(label)
            names = label_names(list(table.cells(label)), known) if label else None
            part = rows_part(name, items, names, split, known if names and any(names) else ())
            if split_column := table.column(SPLIT_COLUMNS[:1]):
                words = label_names(list(table.cells(split_column)), table.class_names(split_column))
                splits = {word: split_named(word, name) for word in set(words)}
                part = part._replace(splits=[splits[word] for word in words])
            if group_column := table.column(GROUP_COLUMNS):
                part = part._replace(groups=plain_names(list(table.cells(group_column))))
            return part
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise Unreadable(
            f"is a damaged or incomplete {'Arrow' if file.suffix == '.arrow' else 'Parquet'} file"
        ) from error


def _label_column(name: str, table: _Table) -> str | None:
    """By its name, or else the one that the hub marks as a `ClassLabel`."""
    if named := table.column(LABEL_COLUMNS):
        return named
    marked = [
        column
        for column in table.schema.names
        if table.class_names(column) and column_key(column) not in ("split", *GROUP_COLUMNS)
    ]
    if len(marked) > 1:
        progress.warn(
            f"In {name}, {' and '.join(marked)} could each be the label, so none is. Call one `label`."
        )
    return marked[0] if len(marked) == 1 else None


def _holds_images(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return any(field.name == "bytes" for field in kind)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind))


def _image_column(name: str, schema: pa.Schema) -> str:
    found = [field.name for field in schema if _holds_images(field.type)]
    if not found:
        raise Unreadable(f"has no column of encoded images: its columns are {', '.join(schema.names)}")
    found = [column for column in found if column_key(column) in ("image", "img")] or found
    if len(found) > 1:
        raise InputError(f"{name} has several image columns: {', '.join(found)}. Name one of them `image`.")
    return found[0]


def _extract(name: str, table: _Table, column: str, folder: Path, limit: SizeLimit) -> None:
    lengths, paths = [], {}
    with (folder / "images").open("wb") as target, progress.task(f"Unpacking {name}", 1):
        for row, cell in enumerate(table.cells(column)):
            data = (cell["bytes"] if isinstance(cell, dict) else cell) or b""
            if not data and isinstance(cell, dict) and cell.get("path"):
                paths[row] = cell["path"]
            limit.write(data, target)
            lengths.append(len(data))
    np.save(folder / "lengths.npy", np.array(lengths, np.int64))
    (folder / "paths.json").write_text(json.dumps(list(paths.items())))


def _items(file: Path, folder: Path) -> np.ndarray:
    """A row may hold a path in place of bytes: absolute, or from the table's folder or the one above."""
    lengths = np.load(folder / "lengths.npy")
    items = ranges(folder / "images", np.cumsum(lengths) - lengths, lengths)
    for row, path in json.loads((folder / "paths.json").read_text()):
        places = [place / path for place in (file.parent, file.parent.parent)]
        items[row] = file_item(next(filter(os.path.isfile, places), places[0]))
    return items
