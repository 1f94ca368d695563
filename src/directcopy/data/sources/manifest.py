"""A table that lists images: a path column, and optionally a label and a split.

Paths are relative to the table. One that `pick` or `classify` wrote also says which data they lie within, so
it can name an archive's member or an array's row, and can be kept anywhere.
"""

import ast
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from directcopy import progress
from directcopy.data.collection import Collection, Part
from directcopy.data.decoding.files import IMAGE_SUFFIXES
from directcopy.data.items import MISSING, Item, as_items, piece_named, stamp, whole_files
from directcopy.data.items import each as each_item
from directcopy.data.sources.labels import (
    GROUP_COLUMNS,
    LABEL_COLUMNS,
    SPLIT_COLUMNS,
    column_key,
    label_names,
)
from directcopy.data.sources.naming import split_named, split_of, split_of_file
from directcopy.data.sources.table import (
    ID_COLUMNS,
    PATH_COLUMNS,
    body,
    column,
    find_header,
    locate,
    read_text,
)
from directcopy.data.sources.walk import walk
from directcopy.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl")
_LIKE_GROUPS = re.compile(r"(patient|subject|slide|video|case|lesion|scene)(id)?")
_ORIGIN = "foundin"
_DEFUSED = re.compile(r"^'(?=[=+\-@])")  # what we put before a label that a spreadsheet would run


def is_manifest(file: Path) -> bool:
    """A Parquet file is one if it has paths and no column of bytes, where images would be."""
    if file.suffix.lower() != ".parquet":
        return file.suffix.lower() in SUFFIXES
    try:
        with file.open("rb") as opened:
            schema = parquet.read_schema(opened)
    except pa.ArrowException:
        return False
    has_images = any("binary" in str(kind) for kind in schema.types)
    return "path" in schema.names and not has_images


def has_labels(file: Path) -> bool:
    """Whether a manifest has anything filled in beside its paths. If it cannot be read through, perhaps."""
    try:
        with progress.listening(progress.Silence()):
            text = read_text(file) if is_manifest(file) else ""
        separator, header = find_header(file, text)
    except InputError:
        return False
    keys = list(map(column_key, header.cells))
    # In a table that `pick` wrote, the label column may have been given any name.
    titles = set(keys) - {*PATH_COLUMNS, _ORIGIN} if _ORIGIN in keys else LABEL_COLUMNS
    columns = [at for at, key in enumerate(keys) if key in titles]
    try:
        return any(row.cells[at] for row in body(file, text, separator, header) for at in columns)
    except InputError:
        return True


def read_manifest(
    file: Path, open_data: Callable[[Path], Collection] | None = None, beside: Collection | None = None
) -> Part:
    """`beside` is the data in which to look for the paths that name no file next to the manifest."""
    text = read_text(file)
    separator, header = find_header(file, text)
    rows = list(body(file, text, separator, header))
    path_at = column(file, header, PATH_COLUMNS, rows)
    path_at = column(file, header, ID_COLUMNS) if path_at is None else path_at
    has_x = "x" in map(column_key, header.cells)  # then `y` is a coordinate
    label_at = column(file, header, [title for title in LABEL_COLUMNS if not (has_x and title == "y")])
    split_at, group_at, origin_at = (
        column(file, header, t) for t in (SPLIT_COLUMNS, GROUP_COLUMNS, [_ORIGIN])
    )

    def cells(at: int | None) -> list[str]:
        return ["" if at is None else row.cells[at] for row in rows]

    _note_unused(
        file,
        [t for at, t in enumerate(header.cells) if t and at not in (path_at, split_at)],
        label_at,
        group_at,
    )
    labels = [_DEFUSED.sub("", cell) for cell in cells(label_at)]
    names, words, groups = _labels(file, labels), label_names(cells(split_at)), label_names(cells(group_at))
    split_for = {"": ""}
    finder = _Finder(file, cells(path_at), open_data, beside)
    listed: dict[str, tuple[int, str, str, str]] = {}
    items, lost = [], []
    for row, written, name, word, group, origin in zip(
        rows, cells(path_at), names, words, groups, cells(origin_at), strict=True
    ):
        if not written:
            progress.warn(f"Left out line {row.line} of {file.name}, which has no path.")
            continue
        path, item = finder.find(written, origin)
        if name and item is None:
            lost.append((path, name))
        if word not in split_for:
            split_for[word] = split_named(word, f"Line {row.line} of {file}")
        facts = ("" if item is None else name, split_for[word], group)  # a missing file makes no class
        if path not in listed:
            listed[path] = (row.line, *facts)
            items.append(item)
        elif listed[path][1:3] != facts[:2]:
            raise InputError(
                f"Lines {listed[path][0]} and {row.line} of {file} give {path} different labels or splits. "
                "Keep one row per image."
            )
    if not listed:
        raise InputError(f"{file} lists no images. Add a row for each image below the header.")
    if not any(items):
        raise InputError(
            f"None of the files that {file} lists was found, such as {file.parent / next(iter(listed))}. "
            "Give paths that are absolute, or relative to the manifest's folder."
        )
    _, names, splits, groups = map(list, zip(*listed.values(), strict=True))
    _warn_of_slips(file, names, splits)
    _warn_of_lost(file, lost, set(names))
    if finder.guessed and beside:
        progress.warn(
            f"{progress.counted(finder.guessed, 'path')} in {file.name} name no file beside it, so they are "
            f"taken for the images of those names in {beside.source}."
        )
    return Part(list(listed), _items(file, list(listed), items), names, splits, groups=groups)


def _note_unused(file: Path, titles: list[str], label_at: int | None, group_at: int | None) -> None:
    if label_at is None and titles:
        progress.note(f"{file.name} has no `label` column. Not used: {', '.join(titles)}.")
    elif group_at is None and (like := [t for t in titles if _LIKE_GROUPS.fullmatch(column_key(t))]):
        progress.note(
            f"To keep each {like[0]} of {file.name} on one side of a drawn split, call that column `group`."
        )


def _labels(file: Path, cells: list[str]) -> list[str]:
    values: list[object] = list(cells)
    for at, cell in enumerate(cells):
        if cell.startswith("[") and cell.endswith("]"):  # as JSON and pandas write a list
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                values[at] = [str(each) for each in ast.literal_eval(cell)]
    names = label_names(values)
    if dropped := [cell for cell, name in zip(cells, names, strict=True) if cell == "NA" and not name]:
        progress.note(f"In {file.name}, NA is read as no label: {progress.counted(len(dropped), 'row')}.")
    return names


# Where a row's image is: an item of other data, or a file's status.
_Found = Item | os.stat_result | None


def _items(file: Path, paths: list[str], found: list[_Found]) -> np.ndarray:
    stamps = [each for own in found for each in (stamp(own) if isinstance(own, os.stat_result) else MISSING)]
    items = whole_files([str(file.parent / path) for path in paths], stamps)
    borrowed = [at for at, own in enumerate(found) if isinstance(own, Item)]
    items[borrowed] = as_items([found[at] for at in borrowed])  # type: ignore[misc]
    return items


class _Finder:
    """The images that a manifest's rows name."""

    def __init__(
        self,
        file: Path,
        written: list[str],
        open_data: Callable[[Path], Collection] | None,
        beside: Collection | None,
    ) -> None:
        self._file, self._written, self._open_data = file, written, open_data
        self._beside = _by_path(beside and beside.uncut) | _by_path(beside)
        self._within: dict[str, dict[str, Item]] = {"": {}}
        self.guessed = 0  # rows that were taken for images of `beside`

    def find(self, written: str, origin: str) -> tuple[str, _Found]:
        """The path as results show it, and where the image is, if anywhere."""
        path, found = self._whole(written, origin)
        if found is None and (named := piece_named(written))[1]:
            name, file = self._whole(named[0], origin)
            if isinstance(file, os.stat_result):
                file = Item._make(whole_files([str(self._file.parent / name)], stamp(file))[0].tolist())
            if file:
                return named[1].name(name), file._replace(piece=named[1])
        return path, found

    def _whole(self, written: str, origin: str) -> tuple[str, _Found]:
        if origin not in self._within:
            self._within[origin] = _origin(self._file, origin, self._open_data)
        plain = written.replace("\\", "/").removeprefix("./")
        if plain in self._within[origin]:
            return plain, self._within[origin][plain]
        path, found = locate(self._file.parent, written)
        if found or self._within[origin]:
            return path, found
        if plain in self._beside:
            self.guessed += 1
            return plain, self._beside[plain]
        matches = self._by_name.get(plain, [])
        own = [each for each in matches if split_of_file(each) == split_of(self._file.stem)] or matches
        if len(own) > 1:
            raise InputError(
                f"{written} in {self._file} could be {own[0]} or {own[1]}. Give its path instead."
            )
        return locate(self._file.parent, own[0]) if own else (path, None)

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """For a table of bare names or ids: the images below it, by name and by name less the suffix."""
        found: dict[str, list[str]] = {}
        some = [each for each in self._written[:: 1 + len(self._written) // 50] if each]
        if not any(
            "/" in each or locate(self._file.parent, each)[1] or each in self._beside for each in some
        ):
            with suppress(InputError):
                for path in walk(self._file.parent)[0]:
                    if path.lower().endswith(IMAGE_SUFFIXES):
                        name = path.rpartition("/")[2]
                        for key in (name, name.rpartition(".")[0]):
                            found.setdefault(key, []).append(path)
        return found


def _origin(file: Path, written: str, open_data: Callable[[Path], Collection] | None) -> dict[str, Item]:
    """The items of the data that a `found_in` cell names."""
    if not open_data:
        return {}
    source = file.parent / written.replace("\\", "/")
    source = source if source.exists() else file.parent / source.name  # moved, along with the table
    if not source.exists() or source.samefile(file):
        raise InputError(
            f"{file} lists images in {written}, which is not there now. Put their new place in its "
            "found_in column."
        )
    return _by_path(open_data(source))


def _by_path(collection: Collection | None) -> dict[str, Item]:
    return dict(zip(collection.paths, each_item(collection.items), strict=True)) if collection else {}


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
