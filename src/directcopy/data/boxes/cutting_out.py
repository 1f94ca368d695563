"""Replacing images by their boxes."""

import re
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data.boxes.objects import Edges, Frame, ObjectReader
from directcopy.data.buckets import is_url
from directcopy.data.collection import Collection, SourceRows, assemble
from directcopy.data.decoding import regions
from directcopy.data.decoding.files import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from directcopy.data.decoding.picture import Box
from directcopy.data.items import Item, Region, as_items, iter_items, parse_region
from directcopy.data.reading import ReadOptions
from directcopy.data.workers import remembered

_MADE_FROM_AN_IMAGE = re.compile(r"^\.|_cp_|_(masks?|flows|seg|outlines)\.")


def cut_out(images: Collection, read: ObjectReader, reading: ReadOptions) -> Collection:
    """Return the boxes, in their source's order. An image that cannot be read stays, to be reported."""
    if reading.tile and "tile" in reading.asked:
        raise InputError(f"{images.source} holds boxes, which are not cut into tiles. Leave out --tile.")
    items, wanted = list(iter_items(images.items)), np.flatnonzero(reading.counts(images.paths)).tolist()
    frames = _frames(images, items, wanted, reading)
    boxes: dict[str, tuple[int, Item]] = {}
    labels: dict[str, set[str]] = {}
    with_objects, cut = set[str](), set[int]()
    for row, edges, label in read(frames):
        path, item = images.paths[row], items[row]
        with_objects.add(path)
        if edges:
            plane, time = (item.region or Region())[:2]
            region = Region(plane, time, box=_box(edges, frames[row]))
            path = region.name(parse_region(path)[0] if item.region else path)
            item = item.whole._replace(region=region)
            cut.add(row)
        boxes.setdefault(path if edges else f"{row}\0{path}", (row, item))
        labels.setdefault(path if edges else f"{row}\0{path}", set()).update(filter(None, [label]))
    if not boxes and frames:
        raise InputError(f"{images.source} marks no object in any image. Name a file that has boxes.")
    for path, row in {images.paths[row]: row for row in wanted if row not in frames}.items():
        boxes[f"{row}\0{path}"], labels[f"{row}\0{path}"] = (row, items[row]), set()
    _remark(images, {row: frames[row] for row in sorted(cut)}, labels, reading)

    part = images.select([row for row, _ in boxes.values()]).rows()
    part = part._replace(
        paths=[key.rpartition("\0")[2] for key in boxes],
        items=as_items([item for _, item in boxes.values()]),
        names=[min(names) if len(names) == 1 else "" for names in labels.values()],
        classes=images.classes,
    )
    empty = {path: row for row in frames if (path := images.paths[row]) not in with_objects}
    excluded = len(set(images.paths) - {images.paths[row] for row in wanted})
    return replace(
        assemble(images.source, [part]),
        empty=images.select(list(empty.values())),
        left_out=(f"{excluded:,} by --include or --exclude",) * bool(excluded),
    )


def image_rows(paths: list[str], items: np.ndarray, splits: list[str], read: ObjectReader) -> SourceRows:
    return SourceRows(paths, items, [""] * len(paths), splits, objects=read)


def warn_of_unlisted(boxes: Collection) -> None:
    """Warn of images that lie beside those of the boxes, and of which the source says nothing."""
    if boxes.empty is None or boxes.unsampled or boxes.reading.include or boxes.reading.exclude:
        return
    listed = {Path(file) for file in {*(boxes.uncut or boxes).items["file"], *boxes.empty.items["file"]}}
    suffixes = {file.suffix.lower() for file in listed}.intersection(IMAGE_SUFFIXES)
    folders = {file.parent for file in listed if not is_url(file)}
    beside = (file for folder in folders for file in folder.glob("*") if file.suffix.lower() in suffixes)
    if others := sorted(file for file in set(beside) - listed if not _MADE_FROM_AN_IMAGE.search(file.name)):
        progress.warn(
            f"The summary lacks {progress.counted(len(others), 'image')} that the boxes do not mention, such "
            f"as {others[0]}. To count one as 0, give it a row with only its path, or an empty mask."
        )


def _frames(images: Collection, items: list[Item], rows: list[int], reading: ReadOptions) -> dict[int, Frame]:
    """Return the frame of each row's image, unless that cannot be read. No pixel is decoded."""
    if not rows:
        raise InputError(
            f"{ReadOptions(include=reading.include, exclude=reading.exclude).flags()} leaves no image of "
            f"{images.source}, whose paths are like {images.paths[0]}. Give other patterns."
        )
    pictures: dict[tuple[int, object], Item] = {}
    keys = [(items[row].whole.key, (items[row].region or Region())[:2]) for row in rows]
    for row, key in zip(rows, keys, strict=True):
        if key not in pictures:
            if key[1][1] is None and images.paths[row].lower().endswith(VIDEO_SUFFIXES):
                raise InputError(
                    f"{images.source} has boxes in the video {images.paths[row]}. Name each one's frame by "
                    f"its second, as in {images.paths[row]}#t=12.5."
                )
            pictures[key] = items[row].whole.cut(Region(*key[1]))
    answers = remembered("Reading image sizes", regions.frame, as_items([*pictures.values()]), images.source)
    frames = {key: Frame(*answer) for key, answer in zip(pictures, answers, strict=True) if answer}
    return {row: frames[key] for row, key in zip(rows, keys, strict=True) if key in frames}


def _box(edges: Edges, frame: Frame) -> Box:
    """Round a box to the nearest pixels within its image. It keeps at least one."""
    left, top = (min(max(0, round(edges[axis])), frame[axis] - 1) for axis in (0, 1))
    right, bottom = (min(round(edges[axis + 2]), frame[axis]) for axis in (0, 1))
    return left, top, max(1, right - left), max(1, bottom - top)


def _remark(
    images: Collection, frames: dict[int, Frame], labels: dict[str, set[str]], reading: ReadOptions
) -> None:
    if disputed := [path for path, names in labels.items() if len(names) > 1]:
        progress.warn(
            f"Boxes that {images.source.name} gives twice with different labels have none: "
            f"{len(disputed):,}, such as {disputed[0]}."
        )
    paths = [images.paths[row] for row in frames]
    if turned := sorted(set(compress(paths, (frame.orientation != 1 for frame in frames.values())))):
        progress.note(
            f"Boxes are placed after turning an image upright as its EXIF asks: {len(turned):,} turned, such "
            f"as {turned[0]}."
        )
    stacks = list(compress(paths, (frame.planes > 1 for frame in frames.values())))
    if stacks and reading.planes in (None, "each"):
        progress.warn(
            f"Boxes in a stack such as {stacks[0]} are read from its first plane. Name another, as in "
            f"{stacks[0]}#plane=1, or give --planes max, bands or first."
        )
