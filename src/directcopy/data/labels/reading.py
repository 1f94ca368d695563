"""From what a user gives as `--labels` to labelled images. No image is decoded here."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data import Collection, ReadOptions, Skipped, read_data
from directcopy.data.collection import SourceRows, assemble, concatenate
from directcopy.data.items import parse_region
from directcopy.data.labels.class_folders import with_record
from directcopy.data.labels.labels import GUESS, note
from directcopy.data.pixels import refuse_skipped
from directcopy.data.sources.labels import checked_names, label_names
from directcopy.data.sources.memory import SOURCE
from directcopy.data.sources.table import is_table

MOST_LONE_CLASSES = 1000


def read_labels(
    labels: Any,
    reading: ReadOptions,
    bands: int | None,
    beside: Collection | None = None,
    strict: bool = False,
) -> Collection:
    """The images that have a label, and those that `pick` offered and a person left blank.

    Args:
        labels: Data with labels, a dictionary or a Series by path, a DataFrame, or a list of such rounds.
        beside: The data in which a dictionary's or a table's paths are looked for.
        strict: Refuse a label whose image is missing.
    """
    rounds = [_round(each, reading, bands, beside) for each in _rounds(labels)]
    for each in rounds:
        _require_same_tiles(each, reading)
        if strict:
            empty = np.flatnonzero(each.items["length"] == 0).tolist()
            refuse_skipped([Skipped(each.paths[row], "is missing or empty") for row in empty])
    labelled = concatenate(
        [each.select((each.labels >= 0) | (note(each, "offered") != "")) for each in rounds]
    )
    _warn_of_spellings(rounds)
    _refuse_ids(labelled)
    return labelled


def require_classes(labelled: Collection) -> None:
    if len(names := set(labelled.label_names()) - {""}) < 2:
        found = f"only the class {names.pop()}" if names else "no labels"
        raise InputError(
            f"{labelled.source} has {found}, and this needs two classes or more. Fill in a manifest's label "
            "column, or put some images in a folder for each class."
        )


def labelled_as(images: Collection, names: Sequence[str], groups: Sequence[str]) -> Collection:
    """The images with these labels, each exactly as it is spelt. "" is no label, and no group."""
    classes = sorted(set(names) - {""})
    number = {name: at for at, name in enumerate(classes)} | {"": -1}
    checked_names(names)
    labels = np.array([number[name] for name in names], np.int64)
    found = replace(images, labels=labels, classes=tuple(classes), groups=np.array(groups), source=Path("y"))
    require_classes(found)
    _refuse_ids(found)
    return found


def _rounds(labels: Any) -> list[Any]:
    """A list holds rounds of labels, unless it is itself data, such as pairs of an image and its label."""

    def is_round(each: Any) -> bool:
        return isinstance(each, str | os.PathLike | Mapping) or hasattr(each, "iloc")

    is_list = isinstance(labels, list | tuple) and len(labels) > 0
    return list(labels) if is_list and all(map(is_round, labels)) else [labels]


def _round(labels: Any, reading: ReadOptions, bands: int | None, beside: Collection | None) -> Collection:
    if hasattr(labels, "iloc") and labels.ndim == 1:  # a pandas Series, whose index names the images
        labels = dict(zip(labels.index, labels.astype(object).where(labels.notna(), None), strict=True))
    if not isinstance(labels, Mapping):
        return _with_origins(with_record(read_data(labels, reading.of_all_files(), bands, beside)))
    if beside is None:
        beside = read_data([str(path) for path in labels], reading.of_all_files(), bands)
    return _from_dictionary(labels, beside)


def _with_origins(labelled: Collection) -> Collection:
    """Note which images were put before a person, and in which folder or archive the others lie."""
    chosen, origins = note(labelled, "chosen"), note(labelled, "found_in")
    offered = ((chosen != "") | (origins != "")) & (chosen != GUESS)
    if labelled.source != SOURCE and (labelled.source.is_dir() or not is_table(labelled.source)):
        origins = np.full(len(labelled), labelled.source.as_posix())
    notes = {"found_in": origins, "offered": np.where(offered, "yes", "")}
    return replace(labelled, notes={**labelled.notes, **notes})


def _from_dictionary(labels: Mapping[Any, Any], data: Collection) -> Collection:
    """A file's label is that of all its tiles or frames. Each image keeps its group and its split."""
    rows: dict[Path, list[int]] = {}
    for row, path in enumerate(data.paths):
        file, piece = parse_region(path) if data.items["piece"][row] else (path, None)
        for name in {path, file, piece._replace(corner=None).name(file) if piece else path}:
            rows.setdefault(Path(name), []).append(row)
    for path, label in labels.items():
        if Path(str(path)) not in rows:
            raise InputError(
                f"The labels name {path}, which is not in the data. Name images as in {data.paths[0]!r}."
            )
        if not (label is None or np.isscalar(label)):
            raise InputError(
                f"The label of {path} is of type {type(label).__name__}. Give a name or a number."
            )
    names = zip(labels, checked_names(label_names(list(labels.values()))), strict=True)
    named = {row: name for path, name in names for row in rows[Path(str(path))]}
    chosen = data.select(list(named))
    groups = [] if chosen.groups is None else chosen.groups.tolist()
    part = SourceRows(chosen.paths, chosen.items, list(named.values()), chosen.splits.tolist(), groups=groups)
    found = assemble(Path("the dictionary of labels"), [part])
    return replace(found, notes={"offered": np.full(len(found), "yes")})


def _require_same_tiles(labelled: Collection, reading: ReadOptions) -> None:
    sides = {side.removesuffix(".0") for side in note(labelled, "tile").tolist()}
    for side in sorted(sides - {"", str(reading.tile)}):
        now = f"cut into tiles of {reading.tile} pixels" if reading.tile else "not cut into tiles"
        raise InputError(
            f"The labels in {labelled.source} were given to tiles of {side} pixels, but the images are now "
            f"{now}. Add --tile {side}, or pick and label again."
        )


def _warn_of_spellings(rounds: list[Collection]) -> None:
    """Of names that differ only in case from one round to another. Each round has been checked by itself."""
    first_use: dict[str, tuple[int, str]] = {}
    for at, each in enumerate(rounds):
        for name in sorted(set(each.label_names())):
            earlier, other = first_use.setdefault(name.casefold(), (at, name))
            if len(name) > 1 and earlier != at and other != name:
                first, second = sorted((name, other))
                progress.warn(f"The labels {first} and {second} count as two classes.")
                first_use[name.casefold()] = (at, name)


def _refuse_ids(labelled: Collection) -> None:
    sizes = np.bincount(labelled.labels[labelled.labels >= 0])
    if (lone := int((sizes == 1).sum())) > MOST_LONE_CLASSES:
        example = labelled.classes[int(np.argmax(sizes == 1))]
        raise InputError(
            f"In {labelled.source}, {lone:,} labels occur only once, such as {example:.40}, and the limit is "
            f"{MOST_LONE_CLASSES:,}. They look like ids, not classes: give the column that holds the classes."
        )
