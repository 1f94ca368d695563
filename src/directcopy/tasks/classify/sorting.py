"""`--copy-to`: picked images in one folder, or classified images in a folder for each class."""

import numpy as np

from directcopy.core.outputs import OutputFolder
from directcopy.data import Collection
from directcopy.data.items import parse_region
from directcopy.data.labels.class_folders import Entry, copy_images, folder_names
from directcopy.data.tables.frames import Columns
from directcopy.data.tables.schema import NOTES

UNKNOWN = "unknown"


def copy_picks(images: Collection, table: Columns, folder: OutputFolder) -> None:
    """Copy the `images`, and record what their rows of `table` say of them."""
    copy_images(images, folder, _entries(images, table))


def copy_by_class(images: Collection, table: Columns, folder: OutputFolder) -> None:
    """Copy each image into its class's folder. Images that are none of these get a folder of their own."""
    classes = sorted(set(table["label"]))
    *names, unknown = folder_names([*classes, UNKNOWN])
    place, entries = dict(zip(classes, names, strict=True)), _entries(images, table)
    for entry, label, is_unknown in zip(entries, table["label"], np.asarray(table["unknown"]), strict=True):
        entry |= {"folder": unknown} if is_unknown else {"folder": place[label], "label": label}
    copy_images(images, folder, entries)


def _entries(images: Collection, table: Columns) -> list[Entry]:
    """Return what to record of each copy. The group of a tile or frame is the file that it came from."""
    kept = {name: table[name] for name in (*NOTES, "group") if name in table}
    entries: list[Entry] = [
        {name: str(cells[row]) for name, cells in kept.items()} for row in range(len(images))
    ]
    for entry, path, region in zip(entries, images.paths, images.items["region"], strict=True):
        if region and not entry.get("group"):
            entry["group"] = parse_region(path)[0]
    return entries
