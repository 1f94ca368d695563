"""Data that is given from Python: an array, a list, a torch `Dataset` or a `datasets.Dataset`.

Each image is read once here, for its label and a hash of its content, and again when it is needed. Nothing
is copied, so a data set may be larger than memory.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data import decoding
from directcopy.data.axes import arranged, as_images
from directcopy.data.collection import Collection, SourceRows
from directcopy.data.decoding.picture import Picture, picture
from directcopy.data.items import ITEM, InMemory, Unreadable, file_item, hash64
from directcopy.data.mapped import read_rows
from directcopy.data.pixels import Pixels
from directcopy.data.reading import WHOLE, ReadOptions
from directcopy.data.tables.class_names import class_list, label_names
from directcopy.data.tables.columns import column_among

SOURCE = Path("the data in memory")
_WHAT_DATA_IS = (
    "Give a path, a list of paths, PIL images or arrays, an array of images, a torch Dataset or a "
    "datasets.Dataset."
)


def images_in(data: Any, bands: int | None = None, axes: str | None = None) -> Iterable[Any]:
    """Return the images that Python objects hold. One image becomes a list of one."""
    if isinstance(data, str | os.PathLike | Image.Image):
        return [data]
    if hasattr(data, "shape") and hasattr(data, "__array__") and not hasattr(data, "column_names"):
        data = _as_array(data)
        if data.dtype.kind in "buif":
            if len(data.shape) not in (2, 3, 4):
                raise InputError(f"An array of shape {data.shape} holds no images. {_WHAT_DATA_IS}")
            return arranged(data, axes.upper()) if axes else as_images(data, bands)
    if axes:
        raise InputError(f"`axes` describes an array of numbers, but the data is a {type(data).__name__}.")
    if isinstance(data, Mapping):
        raise InputError(f"The data has the parts {', '.join(map(str, data))}. Give one: data[NAME].")
    if isinstance(data, bytes) or not (isinstance(data, Iterable) or _is_indexed(data)):
        raise InputError(f"The data is of type {type(data).__name__}, which holds no images. {_WHAT_DATA_IS}")
    return data


def read_memory(data: Any, bands: int | None, reading: ReadOptions = WHOLE) -> SourceRows:
    images = images_in(data, bands, reading.axes)
    rows = _Rows(images if _is_indexed(images) else list(images), bands, dict(reading.columns))
    paths, labels, items = [], [], np.empty(len(rows), ITEM)
    with progress.task("Reading images", len(rows)) as task:
        for index, (image, label) in enumerate(rows):
            if isinstance(image, str | os.PathLike):
                paths.append(os.fspath(image))
                items[index] = file_item(image)
            else:
                paths.append(str(index))
                items[index] = _held_item(InMemory(rows, index))
            labels.append(label)
            task.advance()
    known = class_list(rows.classes)
    return SourceRows(paths, items, label_names(labels, known), [""] * len(paths), known)


def of_pixels(pixels: Pixels, rows: np.ndarray, source: Path) -> Collection:
    """Make a collection of some rows of the pixel cache."""
    pictures = [picture(image, rgb=None) for image in read_rows(pixels.images, rows)]
    shapes = zip(pictures, pixels.aspects[rows].tolist(), strict=True)
    pictures = [stored._replace(width=max(1, round(stored.height * aspect))) for stored, aspect in shapes]
    items = np.array([_held_item(InMemory(pictures, at)) for at in range(len(rows))], ITEM)
    paths = [pixels.paths[row] for row in rows]
    labels, splits = pixels.labels[rows], pixels.splits[rows]
    return Collection(source, paths, labels, pixels.classes, splits, items, items["key"])


def _held_item(held: InMemory) -> tuple[Any, ...]:
    try:
        pixels = held.picture().pixels
    except Unreadable:  # it is skipped, or refused, when it is next read
        return "", 0, 0, held, 0, None
    form = hash64(f"{pixels.shape}{pixels.dtype}".encode())
    return "", 0, pixels.nbytes, held, form ^ hash64(np.ascontiguousarray(pixels).data), None


def _is_indexed(data: object) -> bool:
    streamed = any(kind.__name__ == "IterableDataset" for kind in type(data).__mro__)
    return hasattr(data, "__getitem__") and hasattr(data, "__len__") and not streamed


def _as_array(value: Any) -> np.ndarray:
    if hasattr(value, "cpu"):  # a tensor, on any device
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    return np.asarray(value)


class _Rows:
    """A data set's images and labels, whether its rows are images, pairs or dictionaries."""

    def __init__(self, data: Any, bands: int | None, given: Mapping[str, str]) -> None:
        self.bands, self.given, self.classes = bands, given, list(getattr(data, "classes", ()))
        self.image_key = self.label_key = None
        if features := getattr(data, "features", None) if hasattr(data, "column_names") else None:
            self._choose_columns(features)
            if (kind := type(features[self.image_key])).__name__ == "Image":  # our decoders keep 16 bits
                data = data.with_format(None).cast_column(self.image_key, kind(decode=False))
            self.classes = list(getattr(features.get(self.label_key), "names", ()))
        elif hasattr(data, "samples") and getattr(data, "transforms", True) is None:
            data = data.samples  # torchvision's ImageFolder, with nothing to apply: read its files
        self.data: Sequence[Any] = data

    def _choose_columns(self, columns: Mapping[str, Any]) -> None:
        kinds = {key: type(feature).__name__ for key, feature in columns.items()}
        images, classes = ([key for key in kinds if kinds[key] == kind] for kind in ("Image", "ClassLabel"))
        self.image_key = column_among(images or columns, "image", self.given.get("path"), images)
        label = self.given.get("label")
        marked = None if label is not None else column_among(classes, "label", typed=classes)
        self.label_key = marked or column_among(columns, "label", label)
        if self.image_key is None:
            raise InputError(
                f"The data has the columns {', '.join(map(str, columns))}. Call that of the images `image`, "
                'or name it, as in columns="path=photo".'
            )

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return map(self._row, range(len(self)))

    def _row(self, index: int) -> tuple[Any, Any]:
        image, label = self.data[index], None
        if isinstance(image, Mapping):
            if self.image_key is None:
                self._choose_columns(image)
            image, label = image[self.image_key], image.get(self.label_key)
        elif isinstance(image, tuple) and image:
            image, label = (*image, None)[:2]
        if isinstance(image, Mapping) and "bytes" in image:
            image = BytesIO(image["bytes"]) if image["bytes"] else image["path"]
        elif isinstance(image, list) and self.image_key:  # how `datasets` gives an array
            image = np.asarray(image)
        if not (isinstance(image, str | os.PathLike | Image.Image | BytesIO) or hasattr(image, "__array__")):
            raise InputError(f"Item {index} of the data is of type {type(image).__name__}. {_WHAT_DATA_IS}")
        if label is not None and hasattr(label, "shape"):
            label = label.item() if not any(side != 1 for side in label.shape) else None
        listed = isinstance(label, list) and all(isinstance(value, str | int) for value in label)
        return image, label if listed or isinstance(label, str | int | float) else None

    def __getitem__(self, index: int) -> Picture:
        image = self._row(index)[0]
        return decoding.from_memory(_as_array(image) if hasattr(image, "cpu") else image, self.bands)
