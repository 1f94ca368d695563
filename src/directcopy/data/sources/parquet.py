"""Parquet and Arrow files with a column of images, as Hugging Face's hub and `save_to_disk` store them."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data.collection import SourceRows, source_rows
from directcopy.data.items import Unreadable, file_item, ranges
from directcopy.data.sources.naming import split_named
from directcopy.data.sources.unpacking import SizeLimit, unpacked
from directcopy.data.tables.class_names import label_names, plain_names
from directcopy.data.tables.columns import column_among, column_key

_SIMPLE_TYPES = ("string", "large_string", "int", "uint", "bool", "date", "dictionary<values=string")


class _Table:
    """Reads a Parquet or an Arrow file, a few rows at a time."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._parquet = file, None
        if file.read(4) == b"PAR1":
            self._parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        self.schema: pa.Schema = self._parquet.schema_arrow if self._parquet else self._stream().schema
        self.features: dict[str, Any] = {}
        with suppress(KeyError, TypeError, ValueError):
            self.features = dict(json.loads(self.schema.metadata[b"huggingface"])["info"]["features"])

    def _stream(self) -> Any:
        self._file.seek(0)
        return pa.ipc.open_stream(self._file)

    def cells(self, column: str) -> Iterator[Any]:
        batches = self._parquet and self._parquet.iter_batches(64, columns=[column], use_threads=False)
        for batch in batches or self._stream():
            yield from batch.column(column).to_pylist()

    def texts(self, titles: list[str]) -> dict[str, list[str]]:
        """Read several columns in one pass, as text."""
        batches = self._parquet.iter_batches(columns=titles) if self._parquet else self._stream()
        columns: dict[str, list[str]] = {title: [] for title in titles}
        for batch in batches if titles else ():
            for title, cells in columns.items():
                cells += batch.column(title).cast(pa.string()).fill_null("").to_pylist()
        return columns

    def class_names(self, column: str | None) -> list[str]:
        feature = self.features.get(column or "") or {}
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        return [str(name) for name in feature.get("names") or ()]


def read_images(name: str, file: Path, split: str, given: Mapping[str, str]) -> SourceRows:
    """Read a file's images and labels. In `given`, the titles that the user named, `path` is the images'."""
    try:
        with file.open("rb") as opened:
            return _read(name, file, _Table(opened), split, given)
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        kind = "Arrow" if file.suffix == ".arrow" else "Parquet"
        raise Unreadable(f"is a damaged or incomplete {kind} file") from error


def _read(name: str, file: Path, table: _Table, split: str, given: Mapping[str, str]) -> SourceRows:
    if not (images := [field.name for field in table.schema if _holds_images(field.type)]):
        raise Unreadable(f"has no column of encoded images: its columns are {', '.join(table.schema.names)}")
    if not (image := column_among(images, "image", given.get("path"), images)):
        flag = f"--columns path={images[0]}"
        raise InputError(f"{name} has several image columns: {', '.join(images)}. Name one, as in {flag}")
    items = _items(file, unpacked(file, partial(_extract, name, table, image), image * (len(images) > 1)))
    plain = [field.name for field in table.schema if not pa.types.is_struct(field.type)]
    others = ("split", "group", "groupid")
    marked = [column for column in plain if table.class_names(column) and column_key(column) not in others]
    label = column_among(plain, "label", given.get("label"), marked)
    if marked and not label and "label" not in given:
        flag = f"--columns label={marked[0]}"
        progress.warn(f"In {name}, {' and '.join(marked)} could each be the label. Name one, as in {flag}")
    known = table.class_names(label)
    names = label_names(list(table.cells(label)), known) if label else None
    part = source_rows(name, items, names, split, known if names and any(names) else ())
    called_split = [title for title in plain if "split" in given or column_key(title) == "split"]
    if column := column_among(called_split, "split", given.get("split")):
        words = label_names(list(table.cells(column)), table.class_names(column))
        splits = {word: split_named(word, name) for word in set(words)}
        part = part._replace(splits=[splits[word] for word in words])
    simple = (field.name for field in table.schema if str(field.type).startswith(_SIMPLE_TYPES))
    further = [title for title in simple if title != label and column_key(title) not in ("split", "group")]
    part = part._replace(columns=table.texts(further))
    column = column_among(plain, "group", given.get("group"))
    return part._replace(groups=plain_names(list(table.cells(column)))) if column else part


def _holds_images(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return any(field.name == "bytes" for field in kind)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind))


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
    """Return the unpacked images. A row may hold a path: absolute, or from the table's folder or above."""
    lengths = np.load(folder / "lengths.npy")
    items = ranges(folder / "images", np.cumsum(lengths) - lengths, lengths)
    for row, path in json.loads((folder / "paths.json").read_text()):
        places = [place / path for place in (file.parent, file.parent.parent)]
        items[row] = file_item(next(filter(os.path.isfile, places), places[0]))
    return items
