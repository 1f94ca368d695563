"""Parquet with a column of encoded images, as the Hugging Face hub stores them."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from directcopy import progress
from directcopy.data.collection import Part, rows_part
from directcopy.data.items import Unreadable, ranges
from directcopy.data.sources.labels import LABEL_COLUMNS, SPLIT_COLUMNS, column_key, label_names
from directcopy.data.sources.naming import split_named
from directcopy.data.sources.unpacking import SizeLimit, unpacked
from directcopy.errors import InputError


def read_parquet(name: str, file: Path, split: str) -> Part:
    try:
        with file.open("rb") as opened:
            table = pq.ParquetFile(opened, buffer_size=1 << 20, pre_buffer=False)
            column = _image_column(name, table.schema_arrow)
            folder = unpacked(file, partial(_extract, name, table, column))
            lengths = np.load(folder / "lengths.npy")
            items = ranges(folder / "images", np.cumsum(lengths) - lengths, lengths)
            label = _scalar_column(table.schema_arrow, LABEL_COLUMNS)
            known = _class_names(table.schema_arrow, label)
            names = label_names(_values(table, label), known) if label else None
            part = rows_part(name, items, names, split, known)
            if split_column := _scalar_column(table.schema_arrow, SPLIT_COLUMNS[:1]):
                words = label_names(_values(table, split_column))
                splits = {word: split_named(word, name) for word in set(words)}
                part = part._replace(splits=[splits[word] for word in words])
            return part
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise Unreadable("is a damaged or incomplete Parquet file") from error


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return any(field.name == "bytes" and _holds_bytes(field.type) for field in kind)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind))


def _image_column(name: str, schema: pa.Schema) -> str:
    found = [field.name for field in schema if _holds_bytes(field.type)]
    if not found:
        raise Unreadable(f"has no column of encoded images: its columns are {', '.join(schema.names)}")
    found = [column for column in found if column_key(column) in ("image", "img")] or found
    if len(found) > 1:
        raise InputError(f"{name} has several image columns: {', '.join(found)}. Name one of them `image`.")
    return found[0]


def _scalar_column(schema: pa.Schema, titles: list[str]) -> str | None:
    columns = {column_key(field.name): field.name for field in schema if not pa.types.is_nested(field.type)}
    return next((columns[title] for title in titles if title in columns), None)


def _values(table: pq.ParquetFile, column: str) -> list[object]:
    return table.read([column], use_threads=False).column(0).to_pylist()


def _class_names(schema: pa.Schema, column: str | None) -> list[str]:
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return [str(name) for name in features[column]["names"]]
    except (KeyError, TypeError, ValueError):
        return []


def _extract(name: str, table: pq.ParquetFile, column: str, folder: Path, limit: SizeLimit) -> None:
    groups = map(table.metadata.row_group, range(table.num_row_groups))
    limit.expect(sum(group.total_byte_size for group in groups))
    lengths = []
    with (
        (folder / "images").open("wb") as target,
        progress.task(f"Unpacking {name}", table.metadata.num_rows) as task,
    ):
        for batch in table.iter_batches(batch_size=64, columns=[column], use_threads=False):
            for cell in batch.column(0).to_pylist():
                data = (cell["bytes"] if isinstance(cell, dict) else cell) or b""
                limit.write(data, target)
                lengths.append(len(data))
            task.advance(len(batch))
    np.save(folder / "lengths.npy", np.array(lengths, np.int64))
