"""STL-10's binary files: bare 96×96 images, one colour plane after another, each column by column."""

from pathlib import Path

import numpy as np

from directcopy.data.collection import SourceRows, source_rows
from directcopy.data.items import Raw, Unreadable, ranges
from directcopy.data.tables.class_names import label_names

IMAGE_FILES = ("train_X.bin", "test_X.bin", "unlabeled_X.bin")
EXTRAS = ("train_y.bin", "test_y.bin", "class_names.txt", "fold_indices.txt")
_IMAGE = Raw("u1", (3, 96, 96), (2, 1, 0))
_IMAGE_BYTES = 3 * 96 * 96


def read_split(name: str, file: Path) -> SourceRows:
    count, rest = divmod(file.stat().st_size, _IMAGE_BYTES)
    if rest:
        raise Unreadable("is truncated: it is no whole number of 96×96 images")
    split = file.name.removesuffix("_X.bin")
    class_file, label_file = file.with_name("class_names.txt"), file.with_name(f"{split}_y.bin")
    known = class_file.read_text(encoding="utf-8", errors="replace").split() if class_file.is_file() else []
    names = None
    if label_file.is_file():
        names = label_names([label - 1 for label in label_file.read_bytes()], known)  # they count from 1
    return source_rows(
        name, ranges(file, _IMAGE_BYTES * np.arange(count), _IMAGE_BYTES, _IMAGE), names, split, known
    )
