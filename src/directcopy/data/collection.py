"""The index of a data set: names, labels, splits and where the bytes are. No pixels."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from directcopy.core.errors import InputError
from directcopy.core.progress import counted, legible
from directcopy.data.boxes.objects import ObjectReader
from directcopy.data.items import are_boxes, are_regions, parse_region
from directcopy.data.reading import ReadOptions
from directcopy.data.tables.class_names import split_tags
from directcopy.data.tables.columns import columns_for
from directcopy.data.tables.schema import EDGES

_NOUNS = {"tags": ("tag", "tags"), "number": ("value", "different values")}  # by the task


@dataclass(frozen=True, eq=False)
class Collection:
    source: Path
    paths: Sequence[str] = field(repr=False)
    labels: np.ndarray = field(repr=False)  # int64, -1 for none
    classes: tuple[str, ...]
    splits: np.ndarray = field(repr=False)  # "train", "val", "test", "unlabeled" or ""
    items: np.ndarray = field(repr=False)
    # Of all that `source` holds, whatever was selected: it tells which cache entries are out of date.
    source_keys: np.ndarray = field(repr=False)
    groups: np.ndarray | None = field(default=None, repr=False)  # a manifest's, with "" for none
    reading: ReadOptions = field(default_factory=ReadOptions)
    left_out: tuple[str, ...] = ()  # such as "3 side files"
    damaged: Sequence[tuple[str, str]] = ()  # videos of which some frames are lost, and why
    uncut: "Collection | None" = field(default=None, repr=False)  # the files, if these are their parts
    unsampled: "Collection | None" = field(default=None, repr=False)  # all, if these are a --sample
    empty: "Collection | None" = field(default=None, repr=False)  # beside boxes, the images with no object
    # From our own tables, `found_in` and the columns of `schema.NOTES`. "" is a blank cell.
    notes: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)
    columns: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)  # the user's own, by title

    def __len__(self) -> int:
        return len(self.paths)

    def select(self, indices: Sequence[int] | np.ndarray | slice) -> "Collection":
        """Return the rows named by integers, a boolean mask or a slice. `classes` stays whole."""
        rows = np.arange(len(self))[list(indices) if isinstance(indices, tuple) else indices]
        return replace(
            self,
            paths=[self.paths[row] for row in rows.tolist()],
            labels=self.labels[rows],
            splits=self.splits[rows],
            items=self.items[rows],
            groups=None if self.groups is None else self.groups[rows],
            notes={name: cells[rows] for name, cells in self.notes.items()},
            columns={title: cells[rows] for title, cells in self.columns.items()},
        )

    def titles(self) -> list[str]:
        """List the columns that say something of some image: label, group, split, and the user's own."""
        filled = {"label": self.labels >= 0, "group": self.groups, "split": self.splits, **self.columns}
        return [title for title, cells in filled.items() if cells is not None and any(cells.tolist())]

    def column(self, title: str) -> list[str]:
        """Return each image's cell in one of the `titles`, or else its `file` or its `folder`."""
        titles = [*self.titles(), "file", "folder"]
        if not (places := columns_for("", titles, title)):
            raise InputError(f"{self.source} has no column `{title}`. Name one of {', '.join(titles):.400}.")
        if (title := titles[places[0]]) == "label":
            return self.label_names()
        if (cells := {"group": self.groups, "split": self.splits, **self.columns}.get(title)) is not None:
            return cells.tolist()  # type: ignore[no-any-return]
        parts = zip(self.paths, are_regions(self.items).tolist(), strict=True)
        files = (parse_region(path)[0] if is_part else path for path, is_part in parts)
        files = (re.sub(r"#\d+$", "", file) for file in files)  # a row of an array
        return [file if title == "file" else Path(file).parent.as_posix() for file in files]

    def empty_groups(self, title: str) -> list[str]:
        """Return the cells of a `column` for the images that have no object."""
        cells = concatenate([self, self.empty]).column(title)[len(self) :] if self.empty else []
        return list(filter(None, cells))

    def box_columns(self) -> dict[str, np.ndarray]:
        """Return the edges of each image's box, which are NaN if it is none. With no boxes, return none."""
        if not (is_box := are_boxes(self.items)).any():
            return {}
        edges = np.full((4, len(self)), np.nan)
        edges[:, is_box] = np.transpose([region.box for region in self.items["region"][is_box]])
        edges[2:] += edges[:2]
        return dict(zip(EDGES, edges.astype(np.int64) if is_box.all() else edges, strict=True))

    def groupings(self) -> list[np.ndarray]:
        """Return arrays in which images of one group, or parts of one file, share a number."""
        groupings, alone = [], -1 - np.arange(len(self))
        if self.groups is not None:
            groupings.append(
                np.where(self.groups == "", alone, np.unique(self.groups, return_inverse=True)[1])
            )
        if are_regions(self.items).any():
            pairs = self.items[["key", "region"]].tolist()
            keys = [region.file_key if region else int(key) for key, region in pairs]
            groupings.append(np.array(keys, np.uint64))
        return groupings

    def label_names(self) -> list[str]:
        """Return each image's class name, or "" if it has no label."""
        names = (*self.classes, "")
        return [names[label] for label in self.labels.tolist()]

    def with_labels(self, names: Sequence[str], classes: Sequence[str]) -> "Collection":
        """Return the images with these labels. A name that is not among `classes` is no label."""
        numbers = {name: number for number, name in enumerate(classes)}
        labels = np.array([numbers.get(name, -1) for name in names], np.int64)
        return replace(self, classes=tuple(classes), labels=labels)

    def rows(self) -> "SourceRows":
        """Return the images in the form that `assemble` takes."""
        groups = [] if self.groups is None else self.groups.tolist()
        notes, columns = ({t: cells.tolist() for t, cells in by.items()} for by in (self.notes, self.columns))
        names, splits = self.label_names(), self.splits.tolist()
        return SourceRows(self.paths, self.items, names, splits, groups=groups, notes=notes, columns=columns)

    def split_counts(self) -> dict[str, int]:
        names = ("train", "unlabeled", "val", "test", "")
        return {name: count for name in names if (count := int((self.splits == name).sum()))}

    def labelled(self) -> "Collection":
        return self.select(self.labels >= 0)

    def training(self) -> "Collection":
        """Return the images that may be trained on, which are never validation or test images."""
        if len(self) and not (self.splits != "").any():
            return self
        chosen = np.isin(self.splits, ("train", "unlabeled"))
        if not chosen.any():
            present = " and ".join(sorted(set(self.splits.tolist()) - {""})) or "no"
            raise InputError(
                f"{self.source} has {present} images, but no train split. "
                "Add one, or name the folder or file that holds the images to train on."
            )
        return self.select(chosen)


class SourceRows(NamedTuple):
    """The images of one source, before `assemble` numbers their classes. The name "" is no label."""

    paths: Sequence[str]
    items: np.ndarray
    names: Sequence[str]
    splits: Sequence[str]
    classes: Sequence[str] = ()  # in the source's own order, if it has one
    groups: Sequence[str] = ()
    side_files: int = 0  # that were left out
    notes: Mapping[str, Sequence[str]] = {}
    columns: Mapping[str, Sequence[str]] = {}
    objects: ObjectReader | None = None  # if the images stand for the boxes that are marked in them


def concatenate(collections: Sequence[Collection]) -> Collection:
    """Join collections, with the source of the first. Classes are matched by name."""
    first, *others = collections
    return assemble(first.source, [part.rows() for part in collections]) if others else first


def source_rows(
    name: str, items: np.ndarray, names: Sequence[str] | None, split: str, classes: Sequence[str] = ()
) -> SourceRows:
    """Return the rows of a file of many images, which are called `name#0`, `name#1` and so on."""
    count = len(items)
    if names is not None and len(names) != count:
        raise InputError(f"{name} has {count:,} images but {len(names):,} labels. Give one label per image.")
    paths = [f"{name}#{row}" for row in range(count)]
    return SourceRows(paths, items, [""] * count if names is None else names, [split] * count, classes)


def assemble(source: Path, parts: Sequence[SourceRows]) -> Collection:
    names = [name.strip() for part in parts for name in part.names]
    splits = list(chain.from_iterable(part.splits for part in parts))
    spelling = _one_spelling(set(zip(names, splits, strict=True)))
    declared = dict.fromkeys(spelling.get(name, name) for part in parts for name in part.classes if name)
    classes = (*declared, *_ordered(set(spelling.values()) - set(declared)))
    index = {name: label for label, name in enumerate(classes)}
    label_of = {"": -1} | {name: index[chosen] for name, chosen in spelling.items()}
    items = np.concatenate([part.items for part in parts])
    groups = chain.from_iterable(part.groups or [""] * len(part.paths) for part in parts)
    side_files = sum(part.side_files for part in parts)
    return Collection(
        source=source,
        paths=list(chain.from_iterable(part.paths for part in parts)),
        labels=np.fromiter(map(label_of.__getitem__, names), np.int64, len(names)),
        classes=classes,
        splits=np.array(splits, dtype="U9"),
        items=items,
        source_keys=items["key"].copy(),
        groups=np.array(list(groups)) if any(any(part.groups) for part in parts) else None,
        left_out=(counted(side_files, "side file"),) if side_files else (),
        notes=_joined_columns([(part.notes, len(part.paths)) for part in parts], str),
        columns=_joined_columns([(part.columns, len(part.paths)) for part in parts], object),
    )


def _joined_columns(
    parts: list[tuple[Mapping[str, Sequence[str]], int]], kind: type
) -> dict[str, np.ndarray]:
    """Join the columns of sources with so many rows each. A source that lacks a column has it blank."""
    return {
        title: np.array(
            [*chain.from_iterable(cells.get(title, [""] * count) for cells, count in parts)], kind
        )
        for title in dict.fromkeys(title for cells, _ in parts for title in cells)
    }


def _one_spelling(uses: set[tuple[str, str]]) -> dict[str, str]:
    """Map each name to its class: `Cat` in train and `cat` in test are one, but in one split they are two."""
    groups: dict[str, list[tuple[str, str]]] = {}
    for name, split in sorted(uses, key=lambda use: (use[1] != "train", use)):
        if name:
            groups.setdefault(unicodedata.normalize("NFC", name).casefold(), []).append((name, split))
    spelling = {}
    for group in groups.values():
        forms = {(unicodedata.normalize("NFC", name), split) for name, split in group}
        case_matters = len(forms) > len({split for _, split in forms})
        for name, _ in group:
            spelling[name] = unicodedata.normalize("NFC", name if case_matters else group[0][0])
    return spelling


def _ordered(names: Iterable[str]) -> list[str]:
    names = sorted(names)
    return sorted(names, key=int) if all(name.isdecimal() for name in names) else names


def summary(collection: Collection) -> str:
    """Return the line in which a command says how it read its data."""
    files = collection.uncut
    cut_from = f" from {len(files):,}" if files and len(files) != len(collection) else ""
    amount, counts = counted(len(collection), "image") + cut_from, collection.split_counts()
    if collection.empty is not None and (boxes := collection.select(are_boxes(collection.items))):
        scenes = len({region.file_key for region in boxes.items["region"]})
        amount = f"{len(boxes):,} box{'es' * (len(boxes) > 1)} in {counted(scenes, 'file')}"
        amount += f", and {counted(len(collection.empty), 'image')} with no object" * bool(collection.empty)
    splits = ", ".join(f"{count:,} {name or 'in no split'}" for name, count in counts.items())
    names = [collection.classes[label] for label in np.unique(collection.labels) if label >= 0]
    nouns = _NOUNS.get(collection.reading.task, ("class", "classes"))
    if collection.reading.task == "tags":
        names = sorted({tag for name in names for tag in split_tags(name)}) or names
    shown = ", ".join(names[:4]) + (", ..." if names[4:] else "")
    unlabelled = int((collection.labels < 0).sum())
    clauses = [
        amount + (f" ({collection.reading.flags()})" if collection.reading.flags() else ""),
        "no splits" if counts.get("", 0) == len(collection) else splits,
        f"{len(names):,} {nouns[len(names) > 1]} ({shown})" if names else "no labels",
        f"{unlabelled:,} without a label" if names and unlabelled else "",
        f"left out: {', '.join(collection.left_out)}" if collection.left_out else "",
    ]
    return legible(f"Read {collection.source.name}: {'; '.join(filter(None, clauses))}.", "")
