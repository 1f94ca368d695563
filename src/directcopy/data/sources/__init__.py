"""Opening what a user names as DATA: a folder, an archive, an array, a table or Python objects."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress, islice
from pathlib import Path
from stat import S_ISDIR
from typing import Any

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError, did_you_mean
from directcopy.data import decoding
from directcopy.data.axes import is_one_image
from directcopy.data.boxes.cutting_out import cut_out
from directcopy.data.buckets import as_path, forget, is_url
from directcopy.data.collection import Collection, SourceRows, assemble, summary
from directcopy.data.cutting import cut
from directcopy.data.decoding.files import VIDEO_SUFFIXES
from directcopy.data.decoding.other_formats import reason_for
from directcopy.data.items import Unreadable, as_items, file_item, first_bytes, refusing
from directcopy.data.reading import WHOLE, ReadOptions
from directcopy.data.sampling import sampled
from directcopy.data.sources import archives, arrays, containers, folders, imagenet, memory, shards, standard
from directcopy.data.sources.layout import read_layout
from directcopy.data.sources.naming import split_of, split_of_file
from directcopy.data.sources.path_filter import PathFilter
from directcopy.data.sources.walk import walk
from directcopy.data.tables.class_names import checked_names, label_names, reading_as
from directcopy.data.tables.manifest import read_manifest
from directcopy.data.tables.parsing import is_table, read_table

_WHAT_DATA_IS = (
    "a folder of images, a zip or tar archive, a .npy, .npz, idx or Parquet file, or a CSV manifest"
)
_MOST_EXPLAINED = 200  # files of a folder with no images, among which a known format is looked for
_BUCKET_ADVICE = (
    "Check the address, and the credentials that your other tools use, such as AWS_PROFILE. For a public "
    "bucket on S3, set FSSPEC_S3_ANON=true."
)

# A path or a data set's name; or, from Python, an array, a list of paths, PIL images or arrays, a torch
# `Dataset` or a `datasets.Dataset`.
Data = Any


def read_data(
    data: Data, reading: ReadOptions, bands: int | None = None, beside: Collection | None = None
) -> Collection:
    """Open a collection, and print the line that tells the user how it was read."""
    collection = open_collection(data, bands, beside, reading)
    if collection is not data:
        progress.note(summary(collection))
    return sampled(collection, reading.sample)


def open_collection(
    data: Data, bands: int | None = None, beside: Collection | None = None, reading: ReadOptions = WHOLE
) -> Collection:
    """Index DATA. Files that are neither images nor side files stay in, to be reported when read.

    `bands` is the number that the encoder takes, if there is one: it helps to tell an array's axes apart.
    A manifest's paths are also looked for in `beside`. Only `read_data` takes a sample.
    """
    reading = reading if beside is None else reading.matching(beside.reading)
    if isinstance(data, Collection):
        return data
    chosen = PathFilter(reading)
    with reading_as(reading.task):
        source, parts = _parts(data, bands, beside, chosen)
        if read_objects := parts[0].objects:
            files = _checked(cut_out(assemble(source, parts), read_objects, reading))
            if not any(region and region.corner for region in files.items["region"]):
                reading = replace(reading, tile=0, overlap=0)  # whatever the run remembers
        else:
            files = chosen.of(_checked(assemble(source, parts)))
    return cut(files, replace(reading, sample=0))


def _parts(
    data: Data, bands: int | None, beside: Collection | None, chosen: PathFilter
) -> tuple[Path, list[SourceRows]]:
    if not isinstance(data, str | os.PathLike):
        if hasattr(data, "to_csv") and hasattr(data, "columns"):  # a DataFrame
            part = read_manifest(read_table(data, chosen.columns), partial(_origin, bands, chosen), beside)
        elif not (part := memory.read_memory(data, bands, chosen.reading)).paths:
            raise InputError("The data is empty. Give at least one image.")
        return memory.SOURCE, [part]
    try:
        if "*" in str(data) and not is_url(path := as_path(data)) and not os.path.lexists(path):
            from directcopy.data.boxes.masks import read_masks  # SciPy is slow to import

            path, part = read_masks(path)
            return path, [part]
        path = _locate(data)
        is_folder = S_ISDIR(path.stat().st_mode)
        parts = _folder(*walk(path), path, chosen) if is_folder else _file(path, bands, beside, chosen)
        if is_folder and not parts and "labels" in path.parts[-2:] and any(path.rglob("*.txt")):
            parts = [_yolo(path)]
    except Unreadable as error:
        raise InputError(f"{data} {error}. Copy it again, or name {_WHAT_DATA_IS}.") from error
    except OSError as error:
        if not (isinstance(error, PermissionError) or is_url(error.filename)):
            raise
        fix = _BUCKET_ADVICE if is_url(error.filename) else "Check its permissions."
        raise InputError(f"Cannot read {error.filename or data}: {error.strerror}. {fix}") from error
    if not any(part.paths for part in parts):
        chosen.require_some(path)
        raise InputError(f"There are no images in {data}. Name {_WHAT_DATA_IS}.")
    return path, parts


def _checked(collection: Collection) -> Collection:
    if (names := checked_names(given := collection.label_names())) == given:
        return collection
    dropped = set(given) - set(names)
    return collection.with_labels(names, [name for name in collection.classes if name not in dropped])


def _locate(data: str | os.PathLike[str]) -> Path:
    """Return the path of DATA. An existing path wins over the name of a standard data set."""
    if data == "":
        raise InputError(f"DATA is empty. Name {_WHAT_DATA_IS}.")
    if is_url(path := as_path(data)):
        forget()
        return path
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


def _file(file: Path, bands: int | None, beside: Collection | None, chosen: PathFilter) -> list[SourceRows]:
    if (image_kind := decoding.kind_of(first_bytes(file, decoding.SIGNATURE_BYTES))) == "NPY":
        shape = arrays.open_npy(file.name, file).shape
        image_kind = image_kind if len(shape) == 3 and is_one_image(shape, bands) else None
    if image_kind or file.name.lower().endswith(VIDEO_SUFFIXES):
        return [SourceRows([file.name], as_items([file_item(file)]), [""], [""])]
    if file.suffix.lower() == ".json":
        from directcopy.data.boxes.coco import read_coco

        return [read_coco(file)]
    if file.suffix.lower() in (".yaml", ".yml", ".names") or _lists_classes(file):
        return [_yolo(file)]
    if is_table(file) and containers.kind_of(file) in (None, "parquet"):
        return [read_manifest(read_table(file, chosen.columns), partial(_origin, bands, chosen), beside)]
    if containers.kind_of(file):
        partner = ("labels", arrays.role(file.name)[1])
        named = (other for other in sorted(file.parent.iterdir()) if arrays.role(other.name) == partner)
        files = {other.name: other for other in named if containers.kind_of(other) in ("npy", "idx")}
        parts, _, failed, _ = containers.read_containers(files | {file.name: file}, chosen.columns, file.name)
        for path, reason in failed.items():
            raise InputError(f"{file.with_name(path)} {reason}. Copy or save it again.")
        _warn_of_unsplit([(part.paths, part.splits) for part in parts])
        return parts
    if file.name in (imagenet.TRAIN, imagenet.VAL):
        part = imagenet.read_tar(file.name, file)
        return [part._replace(splits=[""] * len(part.paths))]
    if shards.has_labels(file):
        return [_shards({"": file})]
    if archives.is_archive(file):
        return _folder(*walk(archives.unpack(file)), file, chosen)
    _refuse_other_format(file, str(file))
    raise Unreadable("is not an image or a data set" if file.stat().st_size else "is empty")


def _lists_classes(file: Path) -> bool:
    """Whether a file is YOLO's `classes.txt`. A table of that name has several columns, or names images."""
    if file.name != "classes.txt":
        return False
    lines = first_bytes(file, 1 << 16).decode(errors="replace").lower().splitlines()
    return not any(re.search(r"[,;\t|/\\\0]|\.[a-z]", line) for line in lines) and (
        (file.parent / "labels").is_dir() or any(other != file for other in file.parent.glob("*.txt"))
    )


def _yolo(source: Path) -> SourceRows:
    from directcopy.data.boxes.yolo import read_yolo

    return read_yolo(source)


def _refuse_other_format(file: Path, subject: str) -> None:
    head = b""
    with suppress(OSError):
        head = b"" if is_url(file) else first_bytes(file, decoding.SIGNATURE_BYTES)
    if reason := reason_for(str(file), head):
        raise InputError(f"{subject} {reason}.")


def _origin(bands: int | None, chosen: PathFilter, source: str) -> Collection:
    """Open the files that a manifest's rows lie within, with no remarks on their layout."""
    with progress.only_tasks():
        try:
            return assemble(*_parts(source, bands, None, PathFilter(WHOLE)))
        except InputError:
            if not chosen.columns:
                raise
        return assemble(*_parts(source, bands, None, PathFilter(ReadOptions(columns=chosen.reading.columns))))


def _folder(
    paths: list[str], items: np.ndarray, source: Path, chosen: PathFilter, look_in_archives: bool = True
) -> list[SourceRows]:
    paths, items = chosen.files(paths, items)
    files = {paths[row]: as_path(items["file"][row]) for row in containers.candidates(paths, is_url(source))}
    parts, used, failed, pictures = containers.read_containers(files, chosen.columns)
    parts = _in_class_folders(parts)
    if used:
        left = [path not in used for path in paths]
        paths, items = list(compress(paths, left)), items[left]
    pairs = zip(paths, items["file"], strict=True)
    likely = [path in pictures or folders.looks_like_image(path, file) for path, file in pairs]
    if not parts and not any(likely):
        for path, reason in failed.items():
            raise InputError(f"In {source}, {path} {reason}. Copy or save it again.")
        files = dict(zip(paths, map(as_path, items["file"]), strict=True))
        if look_in_archives and (parts := _packed(files, source, chosen)):
            return parts
        for path, file in islice(files.items(), _MOST_EXPLAINED):
            _refuse_other_format(file, f"There are no images that can be read in {source}. {path}")
        return []
    loose, images = folders.image_files(paths, items, likely, chosen.columns), set(compress(paths, likely))
    paths, likely = list(loose.paths), [path in images for path in loose.paths]
    loose_images = compress(paths, likely), list(compress(loose.splits, likely))
    _warn_of_unsplit([*((part.paths, part.splits) for part in parts), loose_images])
    if parts and failed:  # among plain images it would be only a stray file
        for path, reason in failed.items():
            progress.warn(f"Left out {path}, which {reason}.")
        # With its split, so that training lists a damaged shard as skipped, and --strict refuses it.
        split = split_of_file if any(any(part.splits) for part in parts) else lambda _: ""
        rows = zip(paths, loose.splits, strict=True)
        loose = loose._replace(splits=[split(path) if path in failed else old for path, old in rows])
    return [*parts, loose]


def _in_class_folders(parts: list[SourceRows]) -> list[SourceRows]:
    """Give stacks that have no labels their folder's class, as images get it."""
    if not parts or any(any(part.names) or not part.paths or ".np" not in part.paths[0] for part in parts):
        return parts
    places = [tuple(part.paths[0].partition(".np")[0].split("/")[:-1]) for part in parts]
    layout = read_layout(set(places))
    if len({name for _, name in layout.values()}) < 2:
        return parts
    names = (layout[place][1] for place in places)
    return [part._replace(names=[name] * len(part.paths)) for part, name in zip(parts, names, strict=True)]


def _warn_of_unsplit(groups: Sequence[tuple[Iterable[str], Sequence[str]]]) -> None:
    """Warn of images with no split beside others that have one, since training leaves them out."""
    if not any(any(splits) for _, splits in groups) or all(all(splits) for _, splits in groups):
        return
    outside = [path for group in groups for path, split in zip(*group, strict=True) if not split]
    progress.warn(
        f"In no split, and so not trained on: {progress.counted(len(outside), 'image')}, "
        f"such as {outside[0]}. "
        "To use them, move them into train/ or unlabeled/, or put `train` in their array's or table's name."
    )


def _packed(files: dict[str, Path], source: Path, chosen: PathFilter) -> list[SourceRows]:
    """Read a folder that has no images of its own, but one archive, one for each split, or shards."""
    if tars := {path: file for path, file in files.items() if file.name in (imagenet.TRAIN, imagenet.VAL)}:
        return [imagenet.read_tar(path, file) for path, file in tars.items()]
    packed = {path: file for path, file in files.items() if path.lower().endswith(archives.SUFFIXES)}
    if not packed:
        return []
    numbered = len(packed) > 1 and all(map(shards.NUMBERED.search, packed))
    if numbered or shards.has_labels(next(iter(packed.values()))):
        return [_shards(packed)]
    if len(packed) > 1 and not all(split_of(file.name) for file in packed.values()):
        raise InputError(
            f"{source} holds no images, but {len(packed)} archives, such as {next(iter(packed))}. "
            "Name one of them, or unpack them."
        )
    paths, items = [], []
    for path, file in packed.items():
        with refusing(file, "Copy or download it again."):
            inner, inner_items = walk(archives.unpack(file))
        paths += [f"{path}/{name}" for name in inner]
        items.append(inner_items)
    return _folder(paths, np.concatenate(items), source, chosen, look_in_archives=False)


def _shards(files: dict[str, Path]) -> SourceRows:
    """Read shards as one folder. A shard's own name can give a split, but never a class."""
    paths, inner, items, labels, splits = [], [], [], [], []
    for name, file in files.items():
        with refusing(file, "Copy or download it again, or --exclude it."):
            shard = shards.read_shard(file)
        paths += [f"{name}/{path}".lstrip("/") for path in shard.paths]
        inner += shard.paths
        items.append(shard.items)
        labels += shard.labels
        splits += [split_of_file(name)] * len(shard.paths)
    part = folders.image_files(inner, np.concatenate(items), [True] * len(inner), {})
    names = label_names(labels) if any(label is not None for label in labels) else part.names
    splits = [of_shard or of_folder for of_shard, of_folder in zip(splits, part.splits, strict=True)]
    _warn_of_unsplit([(paths, splits)])
    return part._replace(paths=paths, names=names, splits=splits)
