"""From what a user names as DATA to a collection."""

from pathlib import Path

import numpy as np

from directcopy.data.collection import Collection, Part, assemble
from directcopy.data.items import ITEM, WHOLE_FILE, file_key
from directcopy.data.sources import folders
from directcopy.data.sources.walk import walk
from directcopy.errors import InputError


def open_collection(data: str | Path) -> Collection:
    path = Path(data).expanduser().resolve()
    if not path.exists():
        raise InputError(f"{data} does not exist. Name a folder of images.")
    if path.is_file():
        item = np.array([(str(path), WHOLE_FILE, path.stat().st_size, None, file_key(path))], ITEM)
        return assemble(path, [Part([path.name], item, [""], [""])])
    paths, items = walk(path)
    if not paths:
        raise InputError(f"There are no images in {data}. Name a folder of images.")
    likely = list(map(folders.looks_like_image, paths, items["file"]))
    return assemble(path, [folders.image_files(paths, items, likely)])
