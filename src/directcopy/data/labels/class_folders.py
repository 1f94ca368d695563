"""Folders of copied images, which people sort by dragging: writing them, and reading them back as labels.

A file's place says only its class. So a hidden record keeps the rest, by the file's name: how the image was
chosen, its group, and the class that the classifier guessed. The record lies in a folder of classes, and so
moves with it, and each class's folder has its own part again, in case it is copied alone. The record lies
beside a folder of picks, in which programs expect nothing but images. Each file is entered in the record
before it appears, so a guess is known for one even if the copying was killed.
"""

import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike, naming_a_full_disk, partial_name, put_in_place, user_path
from directcopy.core.outputs import RECORD, OutputFolder, Outputs, read_record, short_checksum
from directcopy.data import Collection, decoding
from directcopy.data.buckets import as_path, is_url, listing
from directcopy.data.collection import assemble
from directcopy.data.decoding import regions
from directcopy.data.items import WHOLE_FILE, Item, iter_items, listing_key
from directcopy.data.labels.labels import AUDIT, CORRECTED, GUESS
from directcopy.data.sources.walk import is_litter
from directcopy.data.tables.schema import NOTES

_EARLIER_RECORD = ".directcopy.json"  # of folders that earlier releases wrote
_CLASS_RECORD = ".directcopy-class.jsonl"
_LISTING = "/listing"  # the record's key for the images that were copied, which no file can be called
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)  # by Windows
_LONGEST_NAME = 200  # bytes

# What the record holds for one file: `NOTES` and `group`. A file that was put in a class's folder also has
# `folder` and `label`.
Entry = dict[str, str]


def claim_picks_folder(outputs: Outputs, out: PathLike, data: Collection) -> OutputFolder:
    """Return a folder that picked images are added to, beside any that it holds."""
    return outputs.folder(path := _outside(out, data), _record_of(path, RECORD))


def claim_classes_folder(outputs: Outputs, out: PathLike, data: Collection) -> OutputFolder:
    """Return a folder for classified images. It may hold only unchanged copies of the same `data`."""
    folder = outputs.folder(_outside(out, data))
    is_same_data = folder.results.get(_LISTING) == listing_key(data.items)
    tables = {path.resolve() for path in outputs.claimed}  # which the guard has passed already
    for name in _files_in(folder.path):
        if (folder.path / name).resolve() in tables:
            continue
        if not (outputs.overwrite or (is_same_data and folder.is_ours(name))):
            raise InputError(
                f"{folder.path} holds files already, such as {name}, which may be someone's work. Choose "
                "another --copy-to, or add --overwrite to replace the copies that are in it."
            )
        outputs.require_replaceable(folder.path / name, True)
    return folder


def start_classes_folder(folder: OutputFolder, data: Collection) -> None:
    """Remove the earlier copies, wherever they were dragged to. Other files stay."""
    copied = _read_entries(folder.path)
    files = [folder.path / name for name in _files_in(folder.path) if _file_name(name) in copied]
    for file in files:
        folder.remove(file.relative_to(folder.path).as_posix())
    for record in (records := list(folder.path.glob(f"*/{_CLASS_RECORD}"))):
        record.unlink()
    for parent in {file.parent for file in [*files, *records]}:
        with suppress(OSError):
            parent.rmdir()  # if it is empty
    folder.finished(_LISTING, [], listing_key(data.items))


def _outside(out: PathLike, data: Collection) -> Path:
    if (folder := user_path(out)).resolve().is_relative_to(data.source):
        raise InputError(
            f"{folder} lies in the data, where the copies would count as more images. Choose another "
            "--copy-to."
        )
    return folder


def _files_in(folder: Path) -> list[str]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and not is_litter(path.name))
    return [file.relative_to(folder).as_posix() for file in files]


def folder_names(classes: Iterable[str]) -> list[str]:
    """Return for each class a folder's name that every system takes and that no other class has."""
    taken: set[str] = set()
    return [_free(_safe(name), "", taken) for name in classes]


def copy_images(images: Collection, folder: OutputFolder, entries: Sequence[Entry]) -> None:
    """Copy each image whole or not at all, under a name that no file anywhere in `folder` has."""
    taken = {path.name.casefold() for path in folder.path.rglob("*")}
    partial = folder.path / partial_name(folder.path)
    of_classes = {
        name: OutputFolder(folder.outputs, folder.path, folder.path / name / _CLASS_RECORD)
        for name in {entry["folder"] for entry in entries if "folder" in entry}
    }
    try:
        with progress.task("Copying", len(images)) as task, naming_a_full_disk(folder.path):
            for path, item, entry in zip(images.paths, iter_items(images.items), entries, strict=True):
                stem, suffix = os.path.splitext(_safe(path))  # noqa: PTH122
                if new_suffix := _write(item, partial):
                    stem, suffix = stem + suffix, new_suffix
                name = PurePosixPath(entry.get("folder", ""), _free(stem, suffix, taken))
                notes = {key: value for key, value in entry.items() if value}
                folder.enter(str(name), partial, key=name.name, result=notes)
                (folder.path / name).parent.mkdir(exist_ok=True)
                if of_class := of_classes.get(entry.get("folder", "")):
                    of_class.enter(str(name), partial, key=name.name, result=notes)
                put_in_place(partial, folder.path / name)
                task.advance()
    finally:
        partial.unlink(missing_ok=True)


def with_record(labelled: Collection) -> Collection:
    """Return labelled images with what the records of their folders say. An unmoved guess is no label."""
    if not labelled.source.is_dir():
        return labelled
    places = [PurePosixPath(path) for path in labelled.paths]
    folders = {above for parent in {place.parent for place in places} for above in (parent, *parent.parents)}
    below = listing(str(labelled.source)) if is_url(labelled.source) else [RECORD]
    if not any(name.endswith((RECORD, _CLASS_RECORD, _EARLIER_RECORD)) for name in below):
        folders = {PurePosixPath()}  # which saves a bucket many requests
    records = {place: read for place in folders if (read := _read_entries(labelled.source / place))}
    for place in sorted(folders):
        if lines := list(read_record(labelled.source / place / _CLASS_RECORD)):
            records[place.parent] = _entries_of(lines) | records.get(place.parent, {})
    if not records and not is_url(labelled.source):
        records = _records_under_another_name(labelled)
    if not records:
        return labelled
    class_in = {
        folder / entry["folder"]: entry.get("label", "")
        for folder, record in records.items()
        for entry in record.values()
        if "folder" in entry
    }
    entries, put_in = [], []
    for place in places:
        folder = next((above for above in place.parents if above in records), place)
        record = records.get(folder, {})
        entries.append(entry := dict(record.get(place.name) or record.get(place.name.partition("#")[0], {})))
        put_in.append(folder / entry["folder"] if "folder" in entry else place.parent)
    renamed, names = _renamed_folders(labelled.source, places, put_in, class_in), []
    for place, name, entry, first in zip(places, labelled.label_names(), entries, put_in, strict=True):
        if place.parent != renamed.get(first, first) and entry.get("chosen") in (GUESS, AUDIT):
            entry["chosen"] = CORRECTED
        names.append("" if entry.get("chosen") == GUESS else class_in.get(place.parent, name))
    if guesses := sum(entry.get("chosen") == GUESS for entry in entries):
        progress.note(
            f"{progress.counted(guesses, 'image')} in {labelled.source} still lie where the classifier put "
            "them. Those are guesses, so they do not count as labels."
        )
    groups = [entry.get("group", "") for entry in entries]
    notes = {key: [entry.get(key, "") for entry in entries] for key in NOTES}
    part = labelled.rows()._replace(names=names, groups=groups, notes=notes)
    return replace(assemble(labelled.source, [part]), reading=labelled.reading)


def _renamed_folders(
    source: Path,
    places: Sequence[PurePosixPath],
    put_in: Sequence[PurePosixPath],
    class_in: Mapping[PurePosixPath, str],
) -> dict[PurePosixPath, PurePosixPath]:
    """Return the new name of each class's folder that is gone, and whose files are in just one new folder.

    Renaming moves every guess, but nobody has looked at them. Dragging them all leaves an empty folder.
    """
    new_folders: dict[PurePosixPath, set[PurePosixPath]] = {}
    for place, first in zip(places, put_in, strict=True):
        if class_in.get(first) and place.parent not in class_in:
            new_folders.setdefault(first, set()).add(place.parent)
    renamed = {
        old: min(new) for old, new in new_folders.items() if len(new) == 1 and not (source / old).is_dir()
    }
    for old, new in list(renamed.items())[:1]:
        progress.note(
            f"In {source}, the folder {old} seems to be renamed {new}, so its guesses are still guesses. If "
            f"you have checked them all, make an empty folder {old} again."
        )
    return renamed


def _records_under_another_name(labelled: Collection) -> dict[PurePosixPath, dict[str, Entry]]:
    """Find the record of a folder of picks that was renamed: one beside it that lists all of its files."""
    files = {Path(file) for file in labelled.items["file"]}
    for record in sorted(labelled.source.resolve().parent.glob(f".*{RECORD}")):
        with suppress(OSError, KeyError):  # a file that is not listed ends the search of this record
            listed = {copy: line for line in read_record(record) for copy in line["files"].items()}
            if {file.name for file in files} <= {name for name, _ in listed}:
                lines = (listed[file.name, short_checksum(file)] for file in files)
                return {PurePosixPath(): {line["key"]: line["result"] for line in lines}}
    return {}


def _record_of(folder: Path, name: str) -> Path:
    folder = folder.resolve()
    return folder / name if (folder / name).exists() else folder.parent / f".{folder.name[:50]}{name}"


def _read_entries(folder: Path) -> dict[str, Entry]:
    """Return what is recorded of each copy in `folder`, by the copy's file name."""
    earlier = _record_of(folder, _EARLIER_RECORD)
    try:
        stored = json.loads(earlier.read_bytes()) if earlier.is_file() else {}
        stored = {name: {key: str(value) for key, value in entry.items()} for name, entry in stored.items()}
        return stored | _entries_of(read_record(_record_of(folder, RECORD)))
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(
            f"{earlier} is damaged. It tells the classifier's guesses from your own labels. Remove it if a "
            "person sorted every image."
        ) from error


def _entries_of(lines: Iterable[dict[str, Any]]) -> dict[str, Entry]:
    return {
        line["key"]: {key: str(value) for key, value in line["result"].items()}
        for line in lines
        if list(map(_file_name, line["files"])) == [line.get("key")] and isinstance(line.get("result"), dict)
    }


def _file_name(name: str) -> str:
    return name.rpartition("/")[2]


def _write(item: Item, file: Path) -> str:
    """Return the suffix of the format, or "" if the image is a file of its own and was copied as it is."""
    is_part = item.region and (item.region.box or item.region[:3] != (None, None, None))
    if item.offset == WHOLE_FILE and not is_part and not _is_spread(item):
        with as_path(item.file).open("rb") as source, file.open("wb") as target:
            shutil.copyfileobj(source, target)
        return ""
    pixels = decoding.decode(item).pixels
    bands = pixels.shape[2]
    if pixels.dtype == np.uint8 and bands in (1, 3):
        Image.fromarray(np.ascontiguousarray(pixels[..., 0] if bands == 1 else pixels)).save(file, "png")
        return ".png"
    tifffile.imwrite(file, pixels, photometric="minisblack", planarconfig="contig" if bands > 1 else None)
    return ".tif"


def _is_spread(item: Item) -> bool:
    """Whether an image has further files, without which a copy of its first would be another image."""
    return item.file.lower().endswith((".tif", ".tiff")) and bool(regions.count_planes(item)[1])


def _safe(text: str) -> str:
    name = re.sub(r'[\x00-\x1f<>:"/\\|?*#]', "_", text)[-100:]
    while len(name.encode(errors="replace")) > _LONGEST_NAME:
        name = name[1:]
    name = name.lstrip("._").rstrip(". ") or "unnamed"
    return f"x-{name}" if _RESERVED.fullmatch(name) or is_litter(name) else name


def _free(stem: str, suffix: str, taken: set[str]) -> str:
    """Take and return the first of `stem`, `stem-2` and so on that is not yet `taken`."""
    names = (f"{stem}{f'-{number}' * (number > 1)}{suffix}" for number in range(1, len(taken) + 2))
    taken.add((name := next(name for name in names if name.casefold() not in taken)).casefold())
    return name
