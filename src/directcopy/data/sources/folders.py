"""A folder of image files."""

from itertools import compress

import numpy as np

from directcopy.data.collection import Part
from directcopy.data.decoding import kind_of
from directcopy.data.sources.naming import read_layout

_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".heic", ".npy")


def looks_like_image(path: str, file: str) -> bool:
    """The usual suffixes are believed here, to save opening every file. Decoding goes by content."""
    if path.lower().endswith(_IMAGE_SUFFIXES):
        return True
    try:
        with open(file, "rb", buffering=0) as opened:  # noqa: PTH123
            return kind_of(opened.read(32)) is not None
    except OSError:
        return False


def image_files(paths: list[str], items: np.ndarray, likely: list[bool]) -> Part:
    """All of the files, so that the others get reported. Only `likely` ones shape splits and classes."""
    parents = [path.rpartition("/")[0] for path in paths]
    folders = {parent: tuple(filter(None, parent.split("/"))) for parent in set(compress(parents, likely))}
    layout = read_layout(set(folders.values()))
    split_in = {parent: layout[folder][0] for parent, folder in folders.items()}
    class_in = {parent: layout[folder][1] for parent, folder in folders.items()}
    splits = [split_in.get(parent, "") for parent in parents]
    names = [class_in[parent] if image else "" for parent, image in zip(parents, likely, strict=True)]
    return Part(paths, items, names, splits)
