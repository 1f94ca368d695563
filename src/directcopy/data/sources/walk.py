"""The files under a folder, without the litter."""

import os
from pathlib import Path

import numpy as np

from directcopy import progress
from directcopy.data.cache import cache_folder
from directcopy.data.items import ITEM, WHOLE_FILE, file_key
from directcopy.errors import InputError

_LITTER = frozenset(
    {"__macosx", "__pycache__", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "@eadir", "lost+found"}
    | {"$recycle.bin", "system volume information"}
)
_RUN_FILES = frozenset({"metrics.jsonl", "checkpoint.pt", "encoder.safetensors"})
_STUDY_FILES = frozenset({"results.csv", "results.md", "results.png"})


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def walk(root: Path) -> tuple[list[str], np.ndarray]:
    """Sorted paths relative to `root`, and their items. Links are followed, but no folder is read twice."""
    found: dict[str, tuple[str, int, int, None, int]] = {}
    seen = {str(cache_folder()), *map(str, root.parents)} - {str(root)}
    folders, links = [(str(root), "")], list[tuple[str, str]]()
    while folders or links:
        # Real folders go first, so that a link to one of them is what gets left out.
        folder, prefix = folders.pop() if folders else links.pop(links.index(min(links)))
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        for entry in _listing(folder, top=not prefix):
            path = prefix + entry.name
            try:
                if entry.is_file():
                    stat = entry.stat()
                    found[path] = (entry.path, WHOLE_FILE, stat.st_size, None, file_key(entry.path, stat))
                elif entry.is_dir():
                    (links if entry.is_symlink() else folders).append((entry.path, f"{path}/"))
                elif entry.is_symlink() and not Path(entry.path).exists():  # to be reported as missing
                    key = file_key(entry.path, entry.stat(follow_symlinks=False))
                    found[path] = (entry.path, WHOLE_FILE, 0, None, key)
            except OSError:  # a link to itself, or removed just now
                continue
    paths = sorted(found)
    return paths, np.array([found[path] for path in paths], ITEM)


def _listing(folder: str, top: bool) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as scan:
            entries = [entry for entry in scan if not is_litter(entry.name)]
    except OSError as error:
        if top:
            raise InputError(f"Cannot read {folder}: {error.strerror}. Check its permissions.") from error
        progress.warn(f"Left out the folder {folder}: {error.strerror}.")
        return []
    names = {entry.name for entry in entries}
    if "config.toml" in names and names & _RUN_FILES:
        if top:
            raise InputError(f"{folder} is a run folder. Name the folder that holds the images.")
        return []
    if {"results.csv", "results.md"} <= names:
        return [entry for entry in entries if entry.name not in _STUDY_FILES]
    return entries
