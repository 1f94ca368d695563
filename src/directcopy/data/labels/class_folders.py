"""Folders of copied images, which people sort by dragging: writing them, and reading them back as labels.

A file's place says only its class. So a hidden record keeps the rest, by the file's name: how the image was
chosen, its group, and the class that the classifier guessed. The record lies in a folder of classes, and so
moves with it. It lies beside a folder of picks, in which programs expect nothing but images.
"""

import json
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import naming_a_full_disk, partial_name, require_writable, write_text
from directcopy.data import Collection, decoding
from directcopy.data.buckets import as_path
from directcopy.data.collection import SourceRows, assemble
from directcopy.data.items import WHOLE_FILE, Item, each
from directcopy.data.labels.labels import CORRECTED, GUESS
from directcopy.data.sources.walk import is_litter

RECORD = ".directcopy.json"
_NOTES = ("chosen", "drawn_from", "tile")
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)  # by Windows
_LONGEST_NAME = 200  # bytes

# What the record holds for one file: `_NOTES` and `group`. A file that was put in a class's folder also has
# `folder` and `label`.
Entry = dict[str, str]


def require_place(folder: Path, data: Collection, empty: bool = False) -> None:
    """Refuse, before any long work, a folder that the copies should not go into."""
    if folder.resolve().is_relative_to(data.source):
        raise InputError(
            f"{folder} lies in the data, where the copies would count as more images. Choose another "
            "--copy-to."
        )
    require_writable(folder / "image")
    if empty and any(not is_litter(path.name) for path in folder.iterdir()):
        raise InputError(
            f"{folder} holds files already, which would mix with the new classes. Choose another --copy-to, "
            "or empty it."
        )


def folder_names(classes: Iterable[str]) -> list[str]:
    """For each class, a folder's name that every system takes and that no other class has."""
    taken: set[str] = set()
    return [_free(_safe(name), "", taken) for name in classes]


def copy_images(images: Collection, folder: Path, entries: Sequence[Entry]) -> None:
    """Copy each image whole or not at all, under a name that no file anywhere in `folder` has."""
    file = folder / RECORD if "folder" in entries[0] else _record_of(folder)
    taken, record = {path.name.casefold() for path in folder.rglob("*")}, _read_record(file)
    partial = folder / partial_name(folder)
    try:
        with progress.task("Copying", len(images)) as task, naming_a_full_disk(folder):
            for path, item, entry in zip(images.paths, each(images.items), entries, strict=True):
                stem, suffix = os.path.splitext(_safe(path))  # noqa: PTH122
                if new_suffix := _write(item, partial):
                    stem, suffix = stem + suffix, new_suffix
                target = folder / entry.get("folder", "") / _free(stem, suffix, taken)
                target.parent.mkdir(exist_ok=True)
                partial.replace(target)
                record[target.name] = {key: value for key, value in entry.items() if value}
                task.advance()
    finally:
        partial.unlink(missing_ok=True)
        write_text(file, json.dumps(record))


def with_record(labelled: Collection) -> Collection:
    """A folder of copies, with what its record says. A guess that nobody has moved is no label."""
    if not labelled.source.is_dir() or not (record := _read_record(_record_of(labelled.source))):
        return labelled
    class_in = {entry["folder"]: entry.get("label", "") for entry in record.values() if "folder" in entry}
    entries, names = [], []
    for path, name in zip(labelled.paths, labelled.label_names(), strict=True):
        place, _, file = path.rpartition("/")
        entry = dict(record.get(file) or record.get(file.partition("#")[0], {}))
        if entry.get("chosen") == GUESS and place != entry.get("folder"):
            entry["chosen"] = CORRECTED
        names.append("" if entry.get("chosen") == GUESS else class_in.get(place, name))
        entries.append(entry)
    if guesses := sum(entry.get("chosen") == GUESS for entry in entries):
        progress.note(
            f"{progress.counted(guesses, 'image')} in {labelled.source} still lie where the classifier put "
            "them. Those are guesses, so they do not count as labels."
        )
    groups = [entry.get("group", "") for entry in entries]
    part = SourceRows(labelled.paths, labelled.items, names, labelled.splits.tolist(), groups=groups)
    notes = {key: np.array([entry.get(key, "") for entry in entries]) for key in _NOTES}
    return replace(assemble(labelled.source, [part]), notes=notes, reading=labelled.reading)


def _record_of(folder: Path) -> Path:
    folder = folder.resolve()
    return folder / RECORD if (folder / RECORD).exists() else folder.parent / f".{folder.name[:50]}{RECORD}"


def _read_record(file: Path) -> dict[str, Entry]:
    if not file.is_file():
        return {}
    try:
        stored = json.loads(file.read_bytes())
        return {name: {key: str(value) for key, value in entry.items()} for name, entry in stored.items()}
    except (ValueError, AttributeError) as error:
        raise InputError(
            f"{file} is damaged. It tells the classifier's guesses from your own labels. Remove it if a "
            "person sorted every image."
        ) from error


def _write(item: Item, file: Path) -> str:
    """Return the suffix of the format, or "" if the image is a file of its own and was copied as it is."""
    if item.offset == WHOLE_FILE and not item.piece:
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


def _safe(text: str) -> str:
    name = re.sub(r'[\x00-\x1f<>:"/\\|?*#]', "_", text)[-100:]
    while len(name.encode(errors="replace")) > _LONGEST_NAME:
        name = name[1:]
    name = name.lstrip("._").rstrip(". ") or "unnamed"
    return f"x-{name}" if _RESERVED.fullmatch(name) or is_litter(name) else name


def _free(stem: str, suffix: str, taken: set[str]) -> str:
    """The first of `stem`, `stem-2` and so on that is not `taken`, which it then is."""
    names = (f"{stem}{f'-{number}' * (number > 1)}{suffix}" for number in range(1, len(taken) + 2))
    taken.add((name := next(name for name in names if name.casefold() not in taken)).casefold())
    return name
