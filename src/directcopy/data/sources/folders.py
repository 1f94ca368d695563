"""A folder of image files, and of the files that people keep beside them."""

import tempfile
from itertools import compress
from pathlib import Path

import numpy as np

from directcopy import progress
from directcopy.data.collection import Part
from directcopy.data.decoding import SIGNATURE_BYTES, kind_of
from directcopy.data.decoding.files import IMAGE_SUFFIXES
from directcopy.data.sources import manifest
from directcopy.data.sources.layout import doubts, read_layout
from directcopy.errors import InputError

_SIDE_SUFFIXES = (
    *(
        ".txt",
        ".xml",
        ".json",
        ".jsonl",
        ".geojson",
        ".csv",
        ".tsv",
        ".yaml",
        ".yml",
        ".toml",
        ".ini",
        ".cfg",
    ),
    *(".cls", ".names", ".cache", ".xmp", ".aae", ".tfw", ".jgw", ".pgw", ".prj", ".ovr", ".srt", ".log"),
    *(
        ".md",
        ".rst",
        ".html",
        ".pdf",
        ".xls",
        ".xlsx",
        ".py",
        ".ipynb",
        ".sh",
        "readme",
        "license",
        "licence",
    ),
)
HUB_TABLES = ("metadata.csv", "metadata.jsonl")
_TABLE_BYTES = 1 << 16


def looks_like_image(path: str, file: str) -> bool:
    """The usual suffixes are believed here, to save opening every file. Decoding goes by content."""
    if path.lower().endswith(IMAGE_SUFFIXES):
        return True
    try:
        with open(file, "rb", buffering=0) as opened:  # noqa: PTH123
            return kind_of(opened.read(SIGNATURE_BYTES)) not in (None, "RAW")
    except OSError:
        return False


def image_files(paths: list[str], items: np.ndarray, likely: list[bool]) -> Part:
    """All files but the side files, so that the rest get reported. Only `likely` ones shape the layout."""
    kept = [
        image or not path.lower().endswith(_SIDE_SUFFIXES) for path, image in zip(paths, likely, strict=True)
    ]
    side = {paths[row]: Path(items["file"][row]) for row in np.flatnonzero(np.logical_not(kept))}
    if side:
        paths, items, likely = list(compress(paths, kept)), items[kept], list(compress(likely, kept))
    parents = [path.rpartition("/")[0] for path in paths]
    folders = {parent: tuple(filter(None, parent.split("/"))) for parent in set(compress(parents, likely))}
    layout = read_layout(set(folders.values()))
    for doubt in doubts(layout, list(compress(paths, likely))) if layout else ():
        progress.warn(doubt)
    split_in = {parent: layout[folder][0] for parent, folder in folders.items()}
    class_in = {parent: layout[folder][1] for parent, folder in folders.items()}
    splits = [split_in.get(parent, "") for parent in parents]
    names = [class_in[parent] if image else "" for parent, image in zip(parents, likely, strict=True)]
    part = Part(paths, items, names, splits, side_files=len(side))
    return _with_tables(part, side) if any(likely) else part


def _with_tables(part: Part, side: dict[str, Path]) -> Part:
    """A hub folder's `metadata` says what its images are. Any other table with labels is pointed to."""
    listed: dict[str, tuple[str, str, str]] = {}
    labelled: dict[str, bool] = {}
    tables = {path: file for path, file in side.items() if path.lower().endswith((".csv", ".tsv", ".jsonl"))}
    for path, file in list(tables.items()):
        if file.name in HUB_TABLES:
            del tables[path]
            try:
                own = manifest.read_manifest(file, {})
            except (InputError, OSError) as error:
                progress.warn(f"{path} is not used: {error}")
                continue
            labelled[path.removesuffix(file.name)] = any(own.names)
            facts = zip(own.names, own.splits, own.groups or [""] * len(own.paths), strict=True)
            listed |= zip((path.removesuffix(file.name) + name for name in own.paths), facts, strict=True)
    for path, file in list(tables.items())[:20]:
        if _begins_with_labels(file):
            progress.warn(
                f"{path} holds labels, which are not read from a folder. To use them, name that file."
            )
            break
    if not listed:
        return part
    names, splits, groups = zip(*(listed.get(path, ("", "", "")) for path in part.paths), strict=True)
    # A table with labels speaks for its whole folder. Elsewhere the folders' names stand.
    spoken_for = tuple({table for table, own in labelled.items() if own})
    return part._replace(
        names=[
            name if path.startswith(spoken_for) else old
            for path, name, old in zip(part.paths, names, part.names, strict=True)
        ],
        splits=[own or found for own, found in zip(splits, part.splits, strict=True)],
        groups=groups,
    )


def _begins_with_labels(file: Path) -> bool:
    """A table that lies in the data may be large, and about something else."""
    try:
        with file.open("rb") as whole, tempfile.TemporaryDirectory() as scratch:
            if file.stat().st_size <= _TABLE_BYTES:
                return manifest.has_labels(file)
            (start := Path(scratch, file.name)).write_bytes(whole.read(_TABLE_BYTES).rpartition(b"\n")[0])
            return manifest.has_labels(start)
    except OSError:
        return False
