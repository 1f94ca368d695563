"""YOLO's text files, one for each image, with a line for each object. An image with no file has no object.

A line holds a class's number, and the box's middle, width and height as fractions of the upright image. It
may go on with a confidence or with keypoints, or hold an outline instead. An image's file lies beside it, or
at the same place under `labels` as the image has under `images`.
"""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data.boxes.cutting_out import image_rows
from directcopy.data.boxes.objects import Edges, Frame, Object, require_on_disk
from directcopy.data.collection import SourceRows
from directcopy.data.decoding.files import IMAGE_SUFFIXES
from directcopy.data.items import as_items, file_item
from directcopy.data.sources.naming import split_of_file
from directcopy.data.sources.walk import walk

_CLASS_LISTS = ("classes.txt", "obj.names")
_SLACK = 0.01  # of an image's side, for numbers that were written with two decimals


def read_yolo(source: Path) -> SourceRows:
    """Read a data set by its `data.yaml`, by its list of classes, or by its folder of labels."""
    require_on_disk(source)
    root = source if source.is_dir() else source.parent
    if source.suffix.lower() in (".yaml", ".yml"):
        settings = _settings(source)
        splits = _listed_images(source, settings)
    else:
        folder = _swapped(root, "labels", "images")
        folder = folder if folder.is_dir() else root
        splits = {image: split_of_file(image.parent.relative_to(folder).as_posix()) for image in _in(folder)}
        settings = _settings_near(source)
    images = list(splits)
    texts = [_text_of(image) for image in images]
    if not any(texts):
        raise InputError(
            f"No image of {source} has a text file of YOLO's. That of images/a.jpg is labels/a.txt, or lies "
            "beside the image."
        )
    if len(present := [text for text in texts if text]) > len(set(present)):
        twice = next(text for text in present if present.count(text) > 1)
        raise InputError(f"{twice} could belong to several images of that name. Keep one of them.")
    paths = [Path(os.path.relpath(image, root)).as_posix() for image in images]
    items = as_items([*map(file_item, images)])
    return image_rows(paths, items, list(splits.values()), partial(_objects, texts, settings))


def _settings(file: Path) -> dict[str, Any]:
    with suppress(yaml.YAMLError):
        settings = yaml.load(file.read_bytes(), yaml.BaseLoader)  # all is text, so a class may be called `no`
        if isinstance(settings, dict) and {"train", "val", "test"} & settings.keys():
            return settings
    raise InputError(f"{file} is not a data.yaml of YOLO's, which has `train`, `val` and `names`. Name that.")


def _settings_near(source: Path) -> dict[str, Any]:
    """Return the classes that go with a list of them, or with a folder of labels."""
    folders = [source, *source.parents[:2]] if source.is_dir() else []
    for file in [source, *(folder / name for folder in folders for name in (*_CLASS_LISTS, "data.yaml"))]:
        if file.is_file():
            return _settings(file) if file.suffix == ".yaml" else {"names": _lines(file)}
    return {}


def _listed_images(file: Path, settings: dict[str, Any]) -> dict[Path, str]:
    """Return the images of each split's folders or lists. One that is in two splits has the first."""
    stated, images = str(settings.get("path", "")), dict[Path, str]()
    roots = file.parent / stated, file.parent, file.parent.parent / stated
    for split in ("train", "val", "test"):
        entries = settings.get(split, "")
        for entry in map(str, entries if isinstance(entries, list) else [entries]):
            if entry in ("", "null", "~"):
                continue
            # Roboflow writes ../train/images for the folder beside the file.
            places = [root / form for form in (entry.removeprefix("../"), entry) for root in roots]
            if not (place := next((Path(os.path.normpath(p)) for p in places if p.exists()), None)):
                progress.warn(f"The {split} images of {file.name} are not there: {entry}.")
                continue
            for image in _in(place) if place.is_dir() else _in_list(place):
                images.setdefault(image, split)
    return images


def _in(folder: Path) -> list[Path]:
    return [folder / path for path in walk(folder)[0] if path.lower().endswith(IMAGE_SUFFIXES)]


def _in_list(file: Path) -> list[Path]:
    return [Path(os.path.normpath(file.parent / line)) for line in _lines(file) if line]


def _lines(file: Path) -> list[str]:
    return [line.strip() for line in file.read_text("utf-8-sig", "replace").splitlines()]


def _swapped(path: Path, old: str, new: str) -> Path:
    """Return `path` with its last folder of one name replaced by another."""
    above = next((folder for folder in (path, *path.parents) if folder.name == old), None)
    return above.with_name(new) / path.relative_to(above) if above else path


def _text_of(image: Path) -> Path | None:
    beside = image.with_suffix(".txt")
    return next(filter(Path.is_file, (_swapped(beside, "images", "labels"), beside)), None)


def _objects(
    texts: list[Path | None], settings: dict[str, Any], frames: Mapping[int, Frame]
) -> Iterator[Object]:
    names = settings.get("names") or {}
    names = names if isinstance(names, dict) else dict(enumerate(names if isinstance(names, list) else []))
    names = {str(number): str(name) for number, name in names.items()}
    for row, frame in frames.items():
        text = texts[row]
        for line, words in enumerate(map(str.split, _lines(text) if text else []), 1):
            if not words:
                continue
            where, label = f"Line {line} of {text}", words[0].removesuffix(".0")
            if not (label.isdecimal() and (fractions := _fractions(words[1:], settings))):
                raise InputError(
                    f"{where} is not a class's number and four numbers for a box. Correct it or, if it holds "
                    "an outline or keypoints, name the data.yaml as DATA."
                )
            if names and label not in names:
                raise InputError(
                    f"{where} has the class {label}, but the {len(names)} names count from 0. Add its name."
                )
            left, top, right, bottom = fractions
            edges = left * frame.width, top * frame.height, right * frame.width, bottom * frame.height
            if not frame.holds(edges, max(1, _SLACK * max(frame[:2]))):
                raise InputError(
                    f"{where} is no box within its image. YOLO's is the middle's x and y, the width and the "
                    "height, as fractions from 0 to 1. Correct it, or leave that image out with --exclude."
                )
            yield Object(row, edges, names.get(label, label))


def _fractions(words: list[str], settings: dict[str, Any]) -> Edges | None:
    """Return the edges that a line's numbers give. Only a data.yaml tells an outline from keypoints."""
    try:
        numbers = [float(word) for word in words]
    except ValueError:
        return None
    if len(numbers) < 4 or not all(map(math.isfinite, numbers)):
        return None
    if len(numbers) < 6 or "kpt_shape" in settings:
        x, y, width, height = numbers[:4]
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    if len(numbers) % 2 or not settings.keys() - {"names"}:
        return None
    return min(numbers[::2]), min(numbers[1::2]), max(numbers[::2]), max(numbers[1::2])
