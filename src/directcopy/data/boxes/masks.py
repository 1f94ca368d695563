"""Masks in which 0 is the background and each object has a number of its own, as Cellpose writes them.

DATA is a pattern for the masks, such as `cells/*_cp_masks.png`. A mask's image has its name without that
ending, and lies beside it, in the folder above, or in an `images` beside the masks' folder.
"""

import fnmatch
import os
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from directcopy.core.errors import InputError
from directcopy.data import decoding
from directcopy.data.boxes.cutting_out import image_rows
from directcopy.data.boxes.objects import Frame, Object
from directcopy.data.collection import SourceRows
from directcopy.data.decoding import regions
from directcopy.data.decoding.files import IMAGE_SUFFIXES
from directcopy.data.decoding.picture import upright
from directcopy.data.items import Item, as_items, file_item
from directcopy.data.sources.naming import split_of_file
from directcopy.data.sources.walk import walk
from directcopy.data.workers import remembered

_ENDING = re.compile(r"_cp_masks.*|_masks?$")
_MOST_PIECES = 1.5  # for each number, on average. An object is seldom in pieces, and a class nearly always.


def read_masks(pattern: Path) -> tuple[Path, SourceRows]:
    """Return the folder that the masks' images lie within, and their rows."""
    root = next(folder for folder in pattern.parents if "*" not in str(folder))
    glob, root = pattern.relative_to(root).as_posix().replace("**/", "*"), root.resolve()
    names = fnmatch.filter(walk(root)[0], glob.replace("[", "[[]")) if root.is_dir() else []
    if not (masks := [root / name for name in names]):
        raise InputError(f"No file matches {pattern}. Give a pattern for masks, as in cells/*_cp_masks.png.")
    if masks[0].name.endswith("_seg.npy"):
        raise InputError(
            f"{masks[0]} is a pickle, which is not safe to open. Let Cellpose save its masks with "
            "--save_png or --save_tif, and name those."
        )
    images = _images_of(masks, Path(glob).stem.rpartition("*")[2] if "*" in Path(glob).stem else "")
    source = Path(os.path.commonpath([root, *images]))
    paths = [image.relative_to(source).as_posix() for image in images]
    splits = [split_of_file(path.rpartition("/")[0]) for path in paths]
    items = as_items([*map(file_item, images)])
    return source, image_rows(paths, items, splits, partial(_objects, masks, source))


def _images_of(masks: list[Path], ending: str) -> list[Path]:
    by_stem: dict[Path, dict[str, list[Path]]] = {}
    mask_of, all_masks = dict[Path, Path](), set(masks)

    def named(folder: Path, stem: str) -> list[Path]:
        if folder not in by_stem:
            by_stem[folder] = {}
            for file in sorted(set(folder.glob("*")) - all_masks):
                if file.name.lower().endswith(IMAGE_SUFFIXES):
                    by_stem[folder].setdefault(file.stem, []).append(file)
        return by_stem[folder].get(stem, [])

    for mask in masks:
        stem, above = _ENDING.sub("", mask.stem.removesuffix(ending)), mask.parent.parent
        places = (named(folder, stem) for folder in (mask.parent, above, above / "images"))
        if not (images := next(filter(None, places), [])):
            raise InputError(
                f"A pattern as DATA names masks of objects, but {mask} has no image called {stem} beside it "
                "or in the folder above. Put it there or, to choose among images, name their folder and give "
                "--include."
            )
        if images[1:]:
            raise InputError(f"{mask} could belong to {images[0].name} or to {images[1].name}. Keep one.")
        if (other := mask_of.setdefault(images[0], mask)) != mask:
            raise InputError(f"{images[0]} has two masks, {other.name} and {mask.name}. Match only one.")
    return list(mask_of)


def _objects(masks: list[Path], source: Path, frames: Mapping[int, Frame]) -> Iterator[Object]:
    items = as_items([file_item(masks[row]) for row in frames])
    answers = dict(zip(frames, remembered("Reading masks", _outline, items, source, whole=True), strict=True))
    for row in (row for row, answer in answers.items() if not answer):
        raise InputError(
            f"{masks[row]} cannot be read as a mask, which has one band and one plane. Save it as a grey PNG "
            "or TIFF, with a number for each object."
        )
    surplus = {row: count - _MOST_PIECES * len(boxes) for row, (_, boxes, count) in answers.items()}
    if sum(surplus.values()) > 0:
        worst = max(surplus, key=surplus.__getitem__)
        raise InputError(
            f"In {masks[worst]}, separate objects share a number, as in a mask of classes. Give each its "
            "own, as Cellpose or `skimage.measure.label` does."
        )
    for row, (size, boxes, _) in answers.items():
        frame = frames[row]
        is_sideways = frame.orientation > 4 and frame.width != frame.height
        if is_sideways and tuple(size) == (frame.height, frame.width):  # it was made from the stored pixels
            boxes = [_turned(edges, size, frame.orientation) for edges in boxes]
        elif tuple(size) != frame[:2]:
            raise InputError(
                f"{masks[row]} is {size[0]}×{size[1]}, but its image is {frame.described()}. Make the mask "
                "from that image, at its full size."
            )
        elif frame.orientation != 1 and not is_sideways:
            raise InputError(
                f"The image of {masks[row]} is turned by its EXIF, and nothing tells whether the mask is. "
                "Save the image upright, and make the mask again."
            )
        yield from (Object(row, tuple(edges)) for edges in boxes)


def _outline(mask: Item) -> Any:
    """Return a mask's size, each number's edges, and how many separate pieces they make. Or else None."""
    pixels, _, width, height = decoding.decode(mask)
    if pixels.shape[2] > 1 or regions.count_planes(mask)[0] > 1:
        return None
    plane = np.nan_to_num(pixels[..., 0]).clip(min=0)
    numbers = np.searchsorted(np.union1d(plane, [0]), plane)  # from 1 without gaps, however large they were
    places = ndimage.find_objects(numbers)
    count = sum(ndimage.label(numbers[at] == n, np.ones((3, 3)))[1] for n, at in enumerate(places, 1))
    return (width, height), [(x.start, y.start, x.stop, y.stop) for y, x in places], count


def _turned(edges: list[int], size: list[int], orientation: int) -> tuple[int, ...]:
    """Return where a box of the stored pixels lies in the upright image."""
    grids = (np.broadcast_to(axis, size[::-1]) for axis in np.ogrid[: size[1], : size[0]][::-1])
    columns, lines = (upright(grid, orientation) for grid in grids)  # on its side, so x runs down
    x = np.flatnonzero((edges[1] <= lines[0]) & (lines[0] < edges[3])).tolist()
    y = np.flatnonzero((edges[0] <= columns[:, 0]) & (columns[:, 0] < edges[2])).tolist()
    return x[0], y[0], x[-1] + 1, y[-1] + 1
