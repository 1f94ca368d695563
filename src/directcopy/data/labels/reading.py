"""Reading what a user gives as `--labels` into a collection of labelled images, without decoding any."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from directcopy.core.errors import InputError
from directcopy.data import Collection, ReadOptions, Skipped, read_data
from directcopy.data.collection import assemble, concatenate
from directcopy.data.items import parse_region
from directcopy.data.labels.class_folders import with_record
from directcopy.data.labels.labels import GUESS, note
from directcopy.data.pixels import refuse_skipped
from directcopy.data.sources.memory import SOURCE
from directcopy.data.tables.class_names import (
    TASK,
    UNSAID,
    checked_names,
    label_names,
    merged_rounds,
    names_for,
    reading_as,
    split_tags,
)
from directcopy.data.tables.number_labels import unit_of
from directcopy.data.tables.parsing import is_table

MOST_LONE_CLASSES = 1000
_NEEDED = {
    "class": (
        "class",
        "two classes or more. Fill in the table's label column, or put some images in a folder for each "
        "class.",
    ),
    "tags": (
        "label",
        "images whose tags differ. In the table's label column, join an image's tags with ;, and write none "
        "if it has no tag.",
    ),
    "number": ("number", "two different numbers or more. Fill in the table's label column."),
}


def read_labels(
    labels: Any,
    reading: ReadOptions,
    bands: int | None,
    beside: Collection | None = None,
    strict: bool = False,
) -> Collection:
    """Return the images that have a label, and those that `pick` offered and a person left blank.

    Args:
        labels: Data with labels, a dictionary or a Series by path, a DataFrame, or a list of such rounds.
        beside: The data in which a dictionary's or a table's paths are looked for.
        strict: Refuse a label whose image is missing.
    """
    beside = beside and (beside.unsampled or beside)
    with reading_as(reading.task):
        rounds = [_spelt(_round(batch, reading, bands, beside), reading.task) for batch in _rounds(labels)]
    for batch in rounds:
        _require_same_tiles(batch, reading)
        if strict:
            empty = np.flatnonzero(batch.items["length"] == 0).tolist()
            refuse_skipped([Skipped(batch.paths[row], "is missing or empty") for row in empty])
    labelled = concatenate(
        [batch.select((batch.labels >= 0) | (note(batch, "offered") != "")) for batch in rounds]
    )
    if reading.task == "number":
        unit_of(labelled.classes)  # refuses rounds in different units
        return labelled
    if reading.task == "tags":
        _refuse_ids(labelled, [tag for name in labelled.label_names() for tag in split_tags(name)])
        return _spelt(labelled, "tags") if rounds[1:] else labelled
    if rounds[1:]:
        spelling = merged_rounds([set(batch.label_names()) for batch in rounds])
        names = [spelling.get(name, name) for name in labelled.label_names()]
        labelled = labelled.with_labels(names, [*dict.fromkeys(spelling.get(c, c) for c in labelled.classes)])
    _refuse_ids(labelled, labelled.label_names())
    return labelled


def require_classes(labelled: Collection, task: str = "class") -> None:
    """Refuse labels that are all the same, since nothing can be learned from them."""
    if len(names := set(labelled.label_names()) - {""}) < 2:
        noun, needed = _NEEDED.get(task, _NEEDED["class"])
        present = f"only the {noun} {names.pop()}" if names else "no labels"
        raise InputError(f"{labelled.source} has {present}, and this needs {needed}")


def labelled_as(images: Collection, names: Sequence[str], groups: Sequence[str], task: str) -> Collection:
    """Give images these labels and groups, each exactly as it is spelt. "" is no label, and no group."""
    labelled = images.with_labels(names, sorted(set(names) - {""}))
    labelled = replace(labelled, groups=np.array(groups), source=Path("y"))
    if task == "class":
        checked_names(names)
        _refuse_ids(labelled, names)
    return labelled


def _spelt(labelled: Collection, task: str) -> Collection:
    """Return the labels as their task spells them. Folders are classes, whatever their names."""
    if task == UNSAID and labelled.source.is_dir():
        return labelled
    given = labelled.label_names()
    if (names := names_for(task, given)) == given:
        return labelled
    return labelled.with_labels(names, sorted(set(names) - {""}))


def _rounds(labels: Any) -> list[Any]:
    """Split labels into rounds. A list holds rounds, unless it is data, such as (image, label) pairs."""
    listed = list(labels) if isinstance(labels, list | tuple) else []
    are_rounds = all(isinstance(one, str | os.PathLike | Mapping) or hasattr(one, "iloc") for one in listed)
    return listed if listed and are_rounds else [labels]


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
    notes = {"found_in": origins, "offered": np.where(offered, "yes", "")}
    if labelled.source != SOURCE and (labelled.source.is_dir() or not is_table(labelled.source)):
        notes["found_in"] = notes["sorted_in"] = np.full(len(labelled), labelled.source.as_posix())
    return replace(labelled, notes={**labelled.notes, **notes})


def _from_dictionary(labels: Mapping[Any, Any], data: Collection) -> Collection:
    """Label the data's images by their paths. A file's label is that of all its parts."""
    rows: dict[Path, list[int]] = {}
    for row, path in enumerate(data.paths):
        file, region = parse_region(path) if data.items["region"][row] else (path, None)
        for name in {path, file, region._replace(corner=None, box=None).name(file) if region else path}:
            rows.setdefault(Path(name), []).append(row)
    labels = {path: [*label] if isinstance(label, set | tuple) else label for path, label in labels.items()}
    takes_lists = TASK.get() in ("tags", UNSAID)
    for path, label in labels.items():
        if Path(str(path)) not in rows:
            raise InputError(
                f"The labels name {path}, which is not in the data. Name images as in {data.paths[0]!r}."
            )
        if not (label is None or np.isscalar(label) or (takes_lists and isinstance(label, list))):
            raise InputError(
                f"The label of {path} is of type {type(label).__name__}. Give a name or a number."
            )
    names = zip(labels, checked_names(label_names(list(labels.values()))), strict=True)
    named = {row: name for path, name in names for row in rows[Path(str(path))]}
    part = data.select(list(named)).rows()
    part = part._replace(names=list(named.values()), notes={"offered": ["yes"] * len(named)})
    return assemble(Path("the dictionary of labels"), [part])


def _require_same_tiles(labelled: Collection, reading: ReadOptions) -> None:
    sides = {
        stated.removesuffix(".0")
        for stated, region in zip(note(labelled, "tile").tolist(), labelled.items["region"], strict=True)
        if stated.removesuffix(".0") != str(region.side if region and region.corner else reading.tile)
    }
    for side in sorted(filter(str.isdecimal, sides)):  # a user's own column has words
        now = f"cut into tiles of {reading.tile} pixels" if reading.tile else "not cut into tiles"
        raise InputError(
            f"The labels in {labelled.source} were given to tiles of {side} pixels, but the images are now "
            f"{now}. Add --tile {side}, or pick and label again."
        )


def _refuse_ids(labelled: Collection, names: Sequence[str]) -> None:
    lone = sorted(name for name, count in Counter(filter(None, names)).items() if count == 1)
    if len(lone) > MOST_LONE_CLASSES:
        raise InputError(
            f"In {labelled.source}, {len(lone):,} labels occur only once, such as {lone[0]:.40}, and the "
            f"limit is {MOST_LONE_CLASSES:,}. They look like ids, not classes: give the column that holds "
            "the classes."
        )
