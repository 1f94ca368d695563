"""`pick` and `classify`: from a few labels to a class for every image."""

import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
import tifffile

from directcopy import progress
from directcopy.analysis import classifier
from directcopy.api.mapping import draw_map, for_map
from directcopy.api.splitting import groupings
from directcopy.api.work import (
    Flags,
    PathLike,
    Work,
    require_classes,
    table_path,
    whole_number,
    working,
)
from directcopy.data import Collection, Data, decoding
from directcopy.data.items import WHOLE_FILE, Piece, each
from directcopy.data.sources.memory import SOURCE
from directcopy.embedding.embeddings import Embeddings, StoredRows
from directcopy.encoder.model import ModelLike
from directcopy.errors import InputError
from directcopy.files import require_writable, user_path
from directcopy.reporting.thumbnails import as_picture

_SUSPECT_BELOW = 0.25  # the probability that the other labels give to a label's class


@dataclass(frozen=True)
class Picks:
    paths: list[str]  # those that stand for most images first
    images: int  # that they were picked from


def pick(
    model: ModelLike,
    data: Data,
    count: int,
    out: PathLike | None = None,
    *,
    labels: Any = None,
    copy_to: PathLike | None = None,
    seed: int = 0,
    device: str = "auto",
    strict: bool = False,
    quiet: bool = False,
    **flags: Unpack[Flags],
) -> Picks:
    """The `count` images most worth labelling.

    Args:
        out: A manifest to write, .csv or .parquet, with a blank `label` column.
        labels: The labels so far, as for `classify`. The picks are then the next round.
        copy_to: A folder to copy the images into, to be sorted into a folder for each class.
    """
    count, seed, path = whole_number("count", count, 1), whole_number("seed", seed, 0), table_path(out)
    with working(model, device, strict, quiet, flags) as work:
        collection = work.open(data, path)
        _require_enough(count, len(collection), "images")
        folder = None if copy_to is None else _copy_folder(user_path(copy_to), collection)
        labelled = None if labels is None else work.open_labelled(labels, collection)
        known = _embed_with_labels(work, collection, work.embed(labelled) if labelled else None)
        found = known.data
        # Copies of an image count once, and not at all if it has a label.
        offered = np.sort(np.unique(found.digests, return_index=True)[1])
        offered = np.setdiff1d(offered, np.flatnonzero(known.of_image >= 0))
        _require_enough(count, len(offered), "different images without a label")
        rows = classifier.pick(known.vectors, count, offered, known.rows, known.labels, seed)
        picked = found.collection.select(rows)
        if path:
            work.write(path, {"path": _paths_for(picked), "label": [""] * count, **_origin(picked)})
        if folder and work.group.first:
            _copy(picked, folder)
        return Picks(list(picked.paths), len(found))


def _require_enough(count: int, there: int, what: str) -> None:
    if count > there:
        raise InputError(f"Cannot pick {count:,} of {there:,} {what}. Give a smaller --count.")


def _origin(images: Collection) -> dict[str, list[str]]:
    """So that the table, given as labels, is never taken to mean other images of the same names."""
    return {} if images.source == SOURCE else {"found_in": [images.source.as_posix()] * len(images)}


def _paths_for(picked: Collection) -> list[str]:
    """A list of paths lies within no data, so those have to hold wherever the manifest is."""
    if picked.source != SOURCE:
        return list(picked.paths)
    files = zip(picked.paths, each(picked.items), strict=True)
    return [(item.piece or Piece()).name(item.file) if item.file else path for path, item in files]


def _copy_folder(folder: Path, collection: Collection) -> Path:
    if folder.resolve().is_relative_to(collection.source):
        raise InputError(
            f"{folder} lies in the data, where the copies would count as more images. Choose another "
            "--copy-to."
        )
    require_writable(folder / "image")
    return folder


def _copy(picked: Collection, folder: Path) -> None:
    """Under names that no file in `folder` has, whichever class it has been moved to."""
    taken = {path.name.casefold() for path in folder.rglob("*")}
    for path, item in zip(picked.paths, each(picked.items), strict=True):
        stem, suffix = os.path.splitext(re.sub(r'[\x00-\x1f<>:"/\\|?*#]', "_", path)[-100:].lstrip("._"))  # noqa: PTH122
        if not (is_file := item.offset == WHOLE_FILE and not item.piece):  # a tile or an array's row, say
            pixels = decoding.decode(item).pixels
            plain = pixels.dtype == np.uint8 and pixels.shape[2] in (1, 3)
            stem, suffix = stem + suffix, ".png" if plain else ".tif"
        names = (f"{stem}{f'-{number}' * (number > 1)}{suffix}" for number in range(1, len(taken) + 2))
        taken.add((name := next(name for name in names if name.casefold() not in taken)).casefold())
        if is_file:
            shutil.copyfile(item.file, folder / name)
        elif plain:
            as_picture(pixels).save(folder / name)
        else:
            tifffile.imwrite(
                folder / name,
                pixels,
                photometric="minisblack",
                planarconfig="contig" if pixels.shape[2] > 1 else None,
            )


class Suspect(NamedTuple):
    """A given label that the others speak against."""

    path: str
    label: str
    looks_like: str
    confidence: float  # in `label`


@dataclass(frozen=True)
class Classification:
    """`paths`, `labels` and `confidence` have an entry for each image. One with a given label keeps it."""

    paths: list[str] = field(repr=False)
    labels: list[str] = field(repr=False)
    confidence: np.ndarray = field(repr=False)  # 0 to 1
    labelled: int  # the labels that were given
    expected_accuracy: float | None  # in percent; None if too few classes have a second label
    margin: float | None
    suspects: list[Suspect]  # the most doubtful first


def classify(
    model: ModelLike,
    data: Data,
    labels: Any,
    out: PathLike | None = None,
    *,
    map: PathLike | None = None,
    device: str = "auto",
    strict: bool = False,
    quiet: bool = False,
    **flags: Unpack[Flags],
) -> Classification:
    """A class and a confidence for every image of `data`.

    Args:
        labels: Any data with labels, a list of paths of such data, or a dictionary from paths in `data`.
        out: A table to write, .csv or .parquet.
        map: A .png or .jpg file, in which to draw the classes of tiles over their whole images.
    """
    path = table_path(out)
    with working(model, device, strict, quiet, flags) as work:
        collection, drawing = for_map(work.open(data, path), map)
        require_classes(labelled := work.open_labelled(labels, collection))
        require_classes((given := work.embed(labelled)).collection)
        known = _embed_with_labels(work, collection, given)
        with progress.task("Classifying", 1):
            found = classifier.classify(
                known.vectors, known.rows, known.labels, groupings(known.given or given)
            )

        count, has_label = len(known.data), known.of_image >= 0
        numbers, confidence = found.labels[:count], found.confidence[:count].astype(float)
        at = known.of_image[has_label]
        numbers[has_label], confidence[has_label] = known.labels[at], np.nan_to_num(found.support[at], nan=1)
        doubted = (found.held_out != known.labels) & (found.support < _SUSPECT_BELOW)
        suspects = [
            Suspect(
                known.paths[at],
                known.classes[known.labels[at]],
                known.classes[found.held_out[at]],
                round(float(found.support[at]), 4),
            )
            for at in np.argsort(found.support, kind="stable")
            if doubted[at]
        ]
        names, paths = [known.classes[number] for number in numbers.tolist()], list(known.data.paths)
        looks_like = [
            known.classes[found.held_out[at]] if at >= 0 and doubted[at] else ""
            for at in known.of_image.tolist()
        ]
        work.write(
            path,
            {
                "path": paths,
                "label": names,
                "confidence": confidence.round(4),
                "given": has_label,
                "looks_like": looks_like,
                **_origin(known.data.collection),
            },
        )
        draw_map(work, drawing, known.data, numbers, known.classes)
        return Classification(
            paths, names, confidence, len(known.rows), found.accuracy, found.margin, suspects
        )


class _Known(NamedTuple):
    data: Embeddings
    vectors: StoredRows  # the data's, and then those of labelled images from elsewhere
    of_image: np.ndarray  # for each of the data's images, the place of its label below, or -1
    rows: np.ndarray
    labels: np.ndarray
    paths: list[str]
    classes: list[str]
    given: Embeddings | None = None


def _embed_with_labels(work: Work, collection: Collection, given: Embeddings | None) -> _Known:
    """Labelled images are found in the data by their pixels, so copies sorted into folders count."""
    data = work.embed(collection)
    if given is None:
        return _Known(data, data.stored, np.full(len(data), -1), np.arange(0), np.arange(0), [], [])
    last = {digest: row for row, digest in enumerate(given.digests.tolist())}
    names = given.labels
    if differing := [
        row for row, digest in enumerate(given.digests.tolist()) if names[row] != names[last[digest]]
    ]:
        progress.warn(
            f"{progress.counted(len(differing), 'image')} with two labels, such as "
            f"{given.paths[differing[0]]}: "
            "the later label counts."
        )
    given = given.select(np.array(list(last.values())))
    place = {digest: at for at, digest in enumerate(given.digests.tolist())}
    of_image = np.array([place.get(digest, -1) for digest in data.digests.tolist()])
    rows = np.full(len(given), -1)
    rows[of_image[of_image >= 0]] = np.flatnonzero(of_image >= 0)
    elsewhere = np.flatnonzero(rows < 0)
    rows[elsewhere] = len(data) + np.arange(len(elsewhere))
    classes, labels = np.unique(given.labels, return_inverse=True)
    vectors = data.stored.followed_by(given.stored.select(elsewhere))
    return _Known(data, vectors, of_image, rows, labels, list(given.paths), classes.tolist(), given)
