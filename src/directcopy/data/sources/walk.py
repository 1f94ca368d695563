"""Listing the files under a folder, without hidden files, system files, run folders and counts."""

import os
import re
from array import array
from pathlib import Path

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import cache_folder
from directcopy.data.buckets import is_url, listing
from directcopy.data.items import MISSING, stamp, whole_files

_LITTER = frozenset(
    {"__macosx", "__pycache__", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "@eadir", "lost+found"}
    | {"$recycle.bin", "system volume information"}
)
_PLACEHOLDER = re.compile(r"\.(.+)\.icloud|(.+)\.(?:nextcloud|owncloud|cloudf?)")
_PLACEHOLDER_SUFFIXES = ("cloud", "cloudf")
_RUN_FILES = frozenset({"metrics.jsonl", "checkpoint.pt", "encoder.safetensors"})
_COUNTED = frozenset({"objects.csv", "counts.csv", "overlays"})
_STUDY_FILES = frozenset({"results.csv", "results.md", "results.png"})


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def walk(root: Path) -> tuple[list[str], np.ndarray]:
    """Return the sorted paths below `root`, and their items. Links are followed, but no folder twice."""
    if is_url(root):
        return _objects(root)
    paths, in_cloud = list[str](), list[str]()
    stamps = array("q")
    seen = {str(cache_folder()), *map(str, root.parents)} - {str(root)}
    folders, links = [(str(root), "")], list[tuple[str, str]]()
    while folders or links:
        # Real folders go first, so that a link to one of them is what gets left out.
        folder, prefix = folders.pop() if folders else links.pop(links.index(min(links)))
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        entries, absent = _listing(folder, top=not prefix)
        in_cloud += [prefix + name for name in absent]
        while entries:
            entry = entries.pop()  # let go of each, since it keeps its status
            try:
                if entry.is_file():
                    stamps.extend(stamp(entry.stat()))
                    paths.append(prefix + entry.name)
                elif entry.is_dir():
                    (links if entry.is_symlink() else folders).append((entry.path, f"{prefix}{entry.name}/"))
                elif entry.is_symlink() and not Path(entry.path).exists():  # to be reported as missing
                    stamps.extend(MISSING)
                    paths.append(prefix + entry.name)
            except OSError:  # a link to itself, or removed just now
                continue
    base = str(root).rstrip(os.sep) + os.sep
    items = whole_files([base + path.replace("/", os.sep) for path in paths], stamps)
    if in_cloud:
        progress.warn(
            f"Left out {progress.counted(len(in_cloud), 'file')} of which iCloud, Nextcloud or the like has "
            f"put only a placeholder here, such as {min(in_cloud)}. Download the folder, as with "
            "Download Now in the Finder."
        )
    order = sorted(range(len(paths)), key=paths.__getitem__)
    return [paths[row] for row in order], items[order]


def _objects(root: Path) -> tuple[list[str], np.ndarray]:
    objects = listing(str(root))
    runs = tuple(path.removesuffix("run.json") for path in objects if path.endswith("/run.json"))
    paths = sorted(p for p in objects if not (any(map(is_litter, p.split("/"))) or p.startswith(runs)))
    stamps = array("q", (number for path in paths for number in stamp(objects[path])))
    return paths, whole_files([f"{str(root).rstrip('/')}/{path}" for path in paths], stamps)


def _listing(folder: str, top: bool) -> tuple[list[os.DirEntry[str]], list[str]]:
    """Return a folder's entries that may be data, and the names of the files that are still in a cloud."""
    try:
        with os.scandir(folder) as scan:
            entries = list(scan)
    except OSError as error:
        if top:
            raise InputError(f"Cannot read {folder}: {error.strerror}. Check its permissions.") from error
        progress.warn(f"Left out the folder {folder}: {error.strerror}.")
        return [], []
    names = {entry.name for entry in entries}
    if names & {"config.toml", "run.json"} and names & _RUN_FILES:
        if top:
            raise InputError(f"{folder} is a run folder. Name the folder that holds the images.")
        return [], []
    if names >= _COUNTED and not top:  # its overlays would have every object counted again
        return [], []
    matches = (_PLACEHOLDER.fullmatch(name) for name in names if name.endswith(_PLACEHOLDER_SUFFIXES))
    placeholders = {match[0]: match[1] or match[2] for match in matches if match}
    ignored = {*placeholders, *(_STUDY_FILES if {"results.csv", "results.md"} <= names else ())}
    entries = [entry for entry in entries if not (is_litter(entry.name) or entry.name in ignored)]
    return entries, [name for name in placeholders.values() if name not in names and not is_litter(name)]
