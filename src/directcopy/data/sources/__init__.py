"""From what a user names as DATA to a collection."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from directcopy import progress
from directcopy.data import decoding
from directcopy.data.axes import is_one_image
from directcopy.data.collection import Collection, Part, assemble
from directcopy.data.items import Unreadable, whole_file
from directcopy.data.sources import (
    archives,
    arrays,
    containers,
    folders,
    imagenet,
    manifest,
    memory,
    standard,
)
from directcopy.data.sources.naming import split_of, split_of_file
from directcopy.data.sources.walk import walk
from directcopy.errors import InputError, did_you_mean
from directcopy.files import user_path

_WHAT_DATA_IS = (
    "a folder of images, a zip or tar archive, a .npy, .npz, idx or Parquet file, or a CSV manifest"
)


# A path or a data set's name; or, from Python, an array, a list of paths, PIL images or arrays, a torch
# `Dataset` or a `datasets.Dataset`.
Data = Any


def open_collection(data: Data, bands: int | None = None, beside: Collection | None = None) -> Collection:
    """Index DATA without decoding its files. Those that are not images stay in, to be reported when read.

    `bands` is the number that the encoder takes, if there is one: it helps to tell an array's axes apart.
    A manifest's paths are also looked for in `beside`.
    """
    if isinstance(data, Collection):
        return data
    if not isinstance(data, str | os.PathLike):
        if not (part := memory.read_memory(data, bands)).paths:
            raise InputError("The data is empty. Give at least one image.")
        return assemble(memory.SOURCE, [part])
    path = _locate(data)
    try:
        parts = _folder(*walk(path), path) if path.is_dir() else _file(path, bands, beside)
    except Unreadable as error:
        raise InputError(f"{data} {error}. Copy it again, or name {_WHAT_DATA_IS}.") from error
    except PermissionError as error:
        raise InputError(
            f"Cannot read {error.filename or data}: {error.strerror}. Check its permissions."
        ) from error
    if not any(part.paths for part in parts):
        raise InputError(f"There are no images in {data}. Name {_WHAT_DATA_IS}.")
    return assemble(path, parts)


def _locate(data: str | os.PathLike[str]) -> Path:
    """An existing path wins over a data set's name."""
    if data == "":
        raise InputError(f"DATA is empty. Name {_WHAT_DATA_IS}.")
    path = user_path(data)
    if os.path.isdir(path):  # noqa: PTH112  (Path's own raises for a name that is too long)
        return path.resolve()
    if os.path.isfile(path):  # noqa: PTH113
        return path.parent.resolve() / path.name  # a link keeps its name and its neighbours
    if os.path.exists(path):  # noqa: PTH110
        raise InputError(f"{data} is a pipe or a device, which cannot be read twice. Save it as a file.")
    if name := standard.standard_name(str(data)):
        return standard.fetch(name)
    near = [str(other) for other in path.parent.glob("*")] if os.path.isdir(path.parent) else []  # noqa: PTH112
    raise InputError(
        f"{data} does not exist.{did_you_mean(str(data), [*near[:1000], *standard.NAMES])} "
        f"Name {_WHAT_DATA_IS}, or one of {', '.join(standard.NAMES)}."
    )


def _file(file: Path, bands: int | None, beside: Collection | None) -> list[Part]:
    with file.open("rb") as opened:
        image_kind = decoding.kind_of(opened.read(32))
    if image_kind == "NPY" and not _is_one_image(file, bands):
        image_kind = None
    if image_kind:
        return [Part([file.name], whole_file(file), [""], [""])]
    if manifest.is_manifest(file) and containers.kind_of(file) in (None, "parquet"):
        return [manifest.read_manifest(file, partial(open_collection, bands=bands), beside)]
    if containers.kind_of(file):
        partner = ("labels", arrays.role(file.name)[1])
        files = {
            other.name: other for other in sorted(file.parent.iterdir()) if arrays.role(other.name) == partner
        }
        files = {name: other for name, other in files.items() if containers.kind_of(other) in ("npy", "idx")}
        parts, _, failed = containers.read_containers(files | {file.name: file}, alone=file.name)
        for path, reason in failed.items():
            raise InputError(f"{file.with_name(path)} {reason}. Copy or save it again.")
        _warn_of_unsplit([(part.paths, part.splits) for part in parts])
        return parts
    if file.name in (imagenet.TRAIN, imagenet.VAL):
        part = imagenet.read_tar(file.name, file)
        return [part._replace(splits=[""] * len(part.paths))]
    if archives.is_archive(file):
        return _folder(*walk(archives.unpack(file)), file)
    raise Unreadable("is not an image or a data set" if file.stat().st_size else "is empty")


def _is_one_image(file: Path, bands: int | None) -> bool:
    shape = arrays.open_npy(file.name, file).shape
    return len(shape) == 3 and is_one_image(shape, bands)


def _folder(paths: list[str], items: np.ndarray, source: Path, look_in_archives: bool = True) -> list[Part]:
    files = {paths[row]: Path(items["file"][row]) for row in containers.candidates(paths)}
    parts, used, failed = containers.read_containers(files)
    if used:
        left = [path not in used for path in paths]
        paths, items = list(compress(paths, left)), items[left]
    likely = list(map(folders.looks_like_image, paths, items["file"]))
    if not parts and not any(likely):
        for path, reason in failed.items():
            raise InputError(f"In {source}, {path} {reason}. Copy or save it again.")
        return (
            _packed(dict(zip(paths, map(Path, items["file"]), strict=True)), source)
            if look_in_archives
            else []
        )
    loose = folders.image_files(paths, items, likely)
    _warn_of_unsplit(
        [
            *((part.paths, part.splits) for part in parts),
            (compress(paths, likely), list(compress(loose.splits, likely))),
        ]
    )
    if parts and failed:  # among plain images it would be only a stray file
        for path, reason in failed.items():
            progress.warn(f"Left out {path}, which {reason}.")
        # With its split, so that training lists a damaged shard as skipped, and --strict refuses it.
        split = split_of_file if any(any(part.splits) for part in parts) else lambda _: ""
        pairs = zip(paths, loose.splits, strict=True)
        loose = loose._replace(splits=[split(path) if path in failed else own for path, own in pairs])
    return [*parts, loose]


def _warn_of_unsplit(groups: Sequence[tuple[Iterable[str], Sequence[str]]]) -> None:
    """Given images' paths and splits: where some have a split, training leaves out the others."""
    if not any(any(splits) for _, splits in groups) or all(all(splits) for _, splits in groups):
        return
    outside = [path for group in groups for path, split in zip(*group, strict=True) if not split]
    progress.warn(
        f"{len(outside):,} images, such as {outside[0]}, are in no split, so they are not trained on. "
        "To use them, move them into train/ or unlabeled/, or put `train` in their array's or table's name."
    )


def _packed(files: dict[str, Path], source: Path) -> list[Part]:
    """A folder with no images of its own: it may hold one archive, or one for each split."""
    if tars := {path: file for path, file in files.items() if file.name in (imagenet.TRAIN, imagenet.VAL)}:
        return [imagenet.read_tar(path, file) for path, file in tars.items()]
    packed = {path: file for path, file in files.items() if path.lower().endswith(archives.SUFFIXES)}
    if not packed:
        return []
    if len(packed) > 1 and not all(split_of(file.name) for file in packed.values()):
        raise InputError(
            f"{source} holds no images, but {len(packed)} archives, such as {next(iter(packed))}. "
            "Name one of them, or unpack them."
        )
    paths, items = [], []
    for path, file in packed.items():
        try:
            inner, inner_items = walk(archives.unpack(file))
        except Unreadable as error:
            raise InputError(f"{file} {error}. Copy or download it again.") from error
        paths += [f"{path}/{name}" for name in inner]
        items.append(inner_items)
    return _folder(paths, np.concatenate(items), source, look_in_archives=False)
