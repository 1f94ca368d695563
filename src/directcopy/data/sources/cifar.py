"""CIFAR-10 and CIFAR-100 as their authors publish them for Python: pickled dictionaries."""

import codecs
import json
import pickle
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from directcopy.data.collection import SourceRows, source_rows
from directcopy.data.items import Raw, Unreadable, ranges
from directcopy.data.sources.unpacking import SizeLimit, unpacked
from directcopy.data.tables.class_names import label_names

_BATCH = re.compile(r"data_batch_\d+|test_batch|train|test")
_META_FILES = ("batches.meta", "meta")
EXTRAS = (*_META_FILES, "readme.html", "file.txt~")
_IMAGE = Raw("u1", (3, 32, 32), (1, 2, 0))
_IMAGE_BYTES = 3 * 32 * 32


class _PickledArray:
    """Stands in for an array and its dtype, so that no NumPy code runs on what the file says."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _from_buffer(data: bytes, dtype: _PickledArray, shape: tuple[int, ...], order: str) -> _PickledArray:
    array = _PickledArray()
    array.state = (1, shape, dtype, order == "F", data)
    return array


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        full = f"{module.replace('._core', '.core')}.{name}"
        if full in ("numpy.core.multiarray._reconstruct", "numpy.ndarray", "numpy.dtype"):
            return _PickledArray
        if full == "numpy.core.numeric._frombuffer":  # protocol 5
            return _from_buffer
        if full == "_codecs.encode":  # how Python 3 writes bytes in the old protocols
            return lambda text, _: codecs.latin_1_encode(text)[0]
        raise Unreadable(f"is a pickle that asks for {module}.{name}, which no CIFAR file does")


def is_batch(file: Path) -> bool:
    return bool(_BATCH.fullmatch(file.name)) and any((file.parent / meta).is_file() for meta in _META_FILES)


def read_batch(name: str, file: Path) -> SourceRows:
    meta = _load(next(path for meta in _META_FILES if (path := file.parent / meta).is_file()))
    known = label_names(meta.get("label_names") or meta.get("fine_label_names") or [])
    folder = unpacked(file, partial(_extract, file))
    count = (folder / "images").stat().st_size // _IMAGE_BYTES
    items = ranges(folder / "images", _IMAGE_BYTES * np.arange(count), _IMAGE_BYTES, _IMAGE)
    names = label_names(json.loads((folder / "labels.json").read_text()), known)
    return source_rows(name, items, names, "test" if file.name.startswith("test") else "train", known)


def _load(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as opened:
            stored = _Unpickler(opened, encoding="latin1").load()
        return {key.decode() if isinstance(key, bytes) else key: value for key, value in stored.items()}
    except Unreadable:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise Unreadable(f"is a damaged CIFAR file (in {file.name}: {error})") from error


def _extract(file: Path, folder: Path, limit: SizeLimit) -> None:
    batch = _load(file)
    try:
        _, shape, dtype, fortran, data = batch["data"].state
        data = data.encode("latin1") if isinstance(data, str) else data
        if dtype.arguments[0] != "u1" or shape[1:] != (_IMAGE_BYTES,):
            raise ValueError(shape)
        images = np.frombuffer(data, np.uint8).reshape(shape, order="F" if fortran else "C")
        labels = [int(label) for label in batch["labels" if "labels" in batch else "fine_labels"]]
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise Unreadable("is not a CIFAR batch of 32×32 images with a list of labels") from error
    with (folder / "images").open("wb") as target:
        limit.write(images.tobytes(), target)
    (folder / "labels.json").write_text(json.dumps(labels))
