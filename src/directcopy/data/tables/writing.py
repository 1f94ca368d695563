"""Writing results: vectors as .npz, .parquet or .csv, block by block, and tables of answers."""

import codecs
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy_format
from pyarrow import csv, parquet

from directcopy.data.tables.schema import defused

# By column ("path", "label", "split", "image"): a text for each row, "" where there is none.
# Parquet also takes arrays of numbers ("x", "y").
Texts = dict[str, Any]

TABLE_SUFFIXES = (".csv", ".parquet")

_TEXTS_AT_ONCE = 4096


def _write_npz(file: IO[bytes], texts: Texts, dim: int, blocks: Iterable[np.ndarray]) -> None:
    count = len(texts["path"])
    with zipfile.ZipFile(file, "w") as archive:
        _write_npy(archive, "embeddings", "<f4", (count, dim), blocks)
        for name, column in texts.items():
            parts = (column[at : at + _TEXTS_AT_ONCE] for at in range(0, count, _TEXTS_AT_ONCE))
            _write_npy(archive, f"{name}s", f"<U{max(map(len, column))}", (count,), parts)


def _write_npy(
    archive: zipfile.ZipFile,
    name: str,
    dtype: str,
    shape: tuple[int, ...],
    parts: Iterable[np.ndarray | Sequence[str]],
) -> None:
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        npy_format.write_array_header_1_0(member, {"descr": dtype, "fortran_order": False, "shape": shape})
        for part in parts:
            member.write(np.asarray(part, dtype).tobytes())


def _write_parquet(file: IO[bytes], texts: Texts, dim: int, blocks: Iterable[np.ndarray]) -> None:
    kinds = {
        name: pa.float32() if isinstance(column, np.ndarray) else pa.string()
        for name, column in texts.items()
    }
    schema = pa.schema([*kinds.items(), ("embedding", pa.list_(pa.float32(), dim))])
    with parquet.ParquetWriter(
        file, schema, use_dictionary=["label", "split"], write_statistics=False
    ) as writer:
        for rows, vectors in _with_rows(blocks):
            columns = [
                column[rows] if isinstance(column, np.ndarray) else _strings(column[rows])
                for column in texts.values()
            ]
            columns.append(pa.FixedSizeListArray.from_arrays(vectors.ravel(), dim))
            writer.write_batch(pa.record_batch(columns, schema=schema))


def _write_csv(file: IO[bytes], texts: Texts, dim: int, blocks: Iterable[np.ndarray]) -> None:
    fields = [*((name, pa.string()) for name in texts), *((f"e{at}", pa.float32()) for at in range(dim))]
    schema = pa.schema(fields)
    with csv.CSVWriter(file, schema) as writer:
        for rows, vectors in _with_rows(blocks):
            columns = [_defused(name, column[rows]) for name, column in texts.items()]
            writer.write_batch(pa.record_batch([*columns, *np.ascontiguousarray(vectors.T)], schema=schema))


def write_table(file: Path, columns: dict[str, Sequence[str] | np.ndarray]) -> None:
    """Write a CSV or Parquet table. Lists are text, and arrays are numbers, in which NaN is an empty cell."""
    as_csv = file.suffix.lower() == ".csv"
    table = pa.table(
        {
            name: pa.array(column, from_pandas=True)
            if isinstance(column, np.ndarray)
            else (_defused(name, column) if as_csv else _strings(column))
            for name, column in columns.items()
        }
    )
    texts = (text for column in columns.values() if not isinstance(column, np.ndarray) for text in column)
    with file.open("wb") as opened:
        if as_csv and not all(map(str.isascii, texts)):
            opened.write(codecs.BOM_UTF8)  # without it, Excel reads the file in a local code page
        (csv.write_csv if as_csv else parquet.write_table)(table, opened)


def _defused(column: str, texts: Iterable[str]) -> pa.Array:
    return _strings(map(cache(partial(defused, column)), texts))  # most columns have few different cells


def _strings(texts: Iterable[str]) -> pa.Array:
    """Make an Arrow column, in which the bytes of a file name that are not Unicode come out escaped."""
    return pa.array([text.encode(errors="backslashreplace") or None for text in texts], pa.string())


def _with_rows(blocks: Iterable[np.ndarray]) -> Iterator[tuple[slice, np.ndarray]]:
    at = 0
    for vectors in blocks:
        yield slice(at, at + len(vectors)), vectors
        at += len(vectors)


class Writer(NamedTuple):
    write: Callable[[IO[bytes], Texts, int, Iterable[np.ndarray]], None]
    bytes_per_value: int


WRITERS = {
    ".npz": Writer(_write_npz, 4),
    ".parquet": Writer(_write_parquet, 4),
    ".csv": Writer(_write_csv, 11),
}
