"""Marks from a folder of masks that are partly painted. `mask_classes` says what their values mean."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data import Collection
from directcopy.data.items import item_at
from directcopy.data.raster import Raster
from directcopy.tasks.drawing.mask_files import NO_DATA, mask_name
from directcopy.tasks.segment.marks import Marked, Marks, open_marked, require_classes, thinned, with_strokes
from directcopy.tasks.segment.mask_classes import (
    COLOUR,
    MaskContents,
    Names,
    names_of,
    parse_classes,
    read_list,
    spelt,
)
from directcopy.tasks.segment.mask_reading import SUFFIXES, MaskSurvey, read_codes, survey
from directcopy.vectors.arrays import seeded_rows

_MOST_OF_A_CLASS = 600  # marks from one mask
_MANY_OBJECTS = 5  # values that are one piece each


def masks_in(folder: Path) -> list[Path]:
    return [file for file in _files_in(folder) if file.suffix.lower() in SUFFIXES]


def read_masks(
    folder: Path,
    data: Collection,
    unpainted: int | str | None = None,
    classes: str | Mapping[Any, str] | None = None,
    known: Sequence[str] = (),
) -> Marks:
    """Read the marks in a folder of masks. `known` are the classes of a segmenter that they are to add to."""
    if classes is not None and unpainted is not None:
        raise InputError("With --classes, whatever it does not name is unpainted. Leave --unpainted out.")
    rasters = _images_of(folder, data)
    listed = read_list(folder) if classes is None else parse_classes(classes)
    surveys = [survey(file, raster, drop_rims=classes is None) for file, raster in rasters.items()]
    meanings = _meanings(surveys, isinstance(listed, dict) and max(listed, default=0) >= COLOUR)
    pixels, thin = Counter[int](), set[int]()
    for mask, meaning in zip(surveys, meanings, strict=True):
        thin |= {meaning[code] for code in mask.thin}
        for code, count in mask.pixels.items():
            pixels[meaning[code]] += count
    abutting = 10 * sum(mask.abutting for mask in surveys) > sum(mask.borders for mask in surveys)
    contents = MaskContents(folder, pixels, thin, abutting, all(mask.has_no_data_value for mask in surveys))
    if classes is None:
        names = names_of(contents, listed, unpainted)
    else:
        names = {code: name for code, name in dict(listed).items() if code in pixels}  # type: ignore[arg-type]
    in_order = list(dict.fromkeys(names.values()))
    every = {code: names.get(code, "NAME") for code in contents.codes}
    if len(in_order) < (1 if known else 2):
        advice = "Mark the background too, or add --unpainted none if all values are classes. "
        raise contents.refusal("fewer than two classes are painted", every, advice=advice)
    if not listed and any(not re.fullmatch(r"\d+|#\w{6}", name) for name in known):
        raise contents.refusal(f"nothing says which values are {', '.join(known):.200}", names)
    require_classes(in_order, folder, known)
    images = []
    for (file, raster), meaning in zip(rasters.items(), meanings, strict=True):
        labels = {code: in_order.index(names[meant]) for code, meant in meaning.items() if meant in names}
        images += [_sampled(raster, read_codes(file, raster)[0], labels)] if labels else []
    regions, uses = (sum(len(set(getattr(i, column))) for i in images) for column in ("strokes", "labels"))
    if not listed and len(in_order) >= _MANY_OBJECTS and regions < 1.25 * uses:
        raise contents.as_objects()
    if classes is None:
        progress.note(_describe(contents, names))
    elif unnamed := [spelt(code) for code in contents.codes if code not in names]:
        progress.note(f"In the masks, {', '.join(unnamed):.100} is unpainted, as --classes does not name it.")
    values = list(names) if len(names) == len(in_order) and max(names) < NO_DATA else range(len(in_order))
    return Marks(in_order, list(values), images)


def _files_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("*") if file.is_file() and not file.name.startswith("."))


def _images_of(folder: Path, data: Collection) -> dict[Path, Raster]:
    """Return each mask's image, which is the one whose path ends as the mask's does."""

    def key(path: str, whole: bool = False) -> str:
        return unicodedata.normalize("NFC", mask_name(path, whole)).casefold()

    rows: dict[str, set[int]] = {}
    for row, path in enumerate(data.paths):
        for parts in (key(path).split("/"), key(path, whole=True).split("/")):
            for start in range(len(parts)):
                rows.setdefault("/" * bool(start) + "/".join(parts[start:]), set()).add(row)
    masks, others = dict[Path, int](), dict[int, Path]()
    for file in _files_in(folder):
        name = key(file.relative_to(folder).as_posix())
        bare = re.sub(r"[-_. ]((cp_)?masks?|labels?|marks|seg)$", "", name)
        matches = sorted(next((rows[k] for k in (name, f"/{name}", bare, f"/{bare}") if k in rows), ()))
        if file.suffix.lower() not in SUFFIXES:
            same_name = rows.get(bare, set()).union(matches)
            others |= {row: file for row in same_name if Path(data.items["file"][row]) != file.resolve()}
            continue
        if len(matches) != 1:
            both = " and ".join(data.paths[row] for row in matches[:2])
            fault = f"could be the mask of both {both}" if matches else f"has no image in {data.source}"
            example = mask_name(data.paths[min(matches, default=0)], whole=bool(matches))
            raise InputError(f"{file} {fault}. Give a mask its image's name, as in {example}.png.")
        masks[file] = matches[0]
    for row in others.keys() - masks.values():
        if not re.fullmatch(r"\.(txt|xml|prj|wld|\w\ww)", others[row].suffix.lower()):  # side files
            raise InputError(
                f"{others[row]} is named as the mask of {data.paths[row]}, but masks are only read from PNG, "
                "TIFF, BMP and GIF, which keep every value. Save it so from where it was painted, or move it."
            )
    if not masks:
        raise InputError(f"{folder} holds no masks. Save them as PNG or TIFF, each with its image's name.")
    return {file: open_marked(data.paths[row], item_at(data.items, row), data) for file, row in masks.items()}


def _meanings(surveys: Sequence[MaskSurvey], in_colours: bool) -> list[dict[int, int]]:
    """Return each mask's codes as codes that all masks share: colours, if any has them or palettes differ."""
    palette = {value: colour for mask in surveys for value, colour in mask.palette.items()}
    in_colours |= any(max(m.pixels) >= COLOUR or not m.palette.items() <= palette.items() for m in surveys)

    def shared(code: int, mask: MaskSurvey) -> int:
        is_value = in_colours and 0 <= code < COLOUR
        return mask.palette.get(code, COLOUR + min(code, 255) * 0x010101) if is_value else code

    return [{code: shared(code, mask) for code in mask.pixels} for mask in surveys]


def _sampled(raster: Raster, codes: np.ndarray, labels: Mapping[int, int]) -> Marked:
    """Return some of the pixels of each class. `labels` gives the class of each code that is painted."""
    parts = []
    for label in set(labels.values()):
        places = np.flatnonzero(np.isin(codes, [code for code in labels if labels[code] == label]))
        y, x = np.divmod(places[seeded_rows(len(places), 200_000)], raster.width)
        parts += thinned([with_strokes(raster, x, y, np.full(len(x), label))], _MOST_OF_A_CLASS)
    parts = thinned(parts, _MOST_OF_A_CLASS * len(parts))  # which numbers the strokes across the classes
    return Marked(raster, *(np.concatenate(column) for column in list(zip(*parts, strict=True))[1:]))


def _describe(contents: MaskContents, names: Names) -> str:
    meanings = [name if name == spelt(code) else f"{spelt(code)}={name}" for code, name in names.items()]
    blank = ", ".join(spelt(code) for code in contents.codes if code not in names) or "only transparency"
    return (
        f"In the masks, the classes are {', '.join(meanings):.300}, and {blank:.100} is unpainted. If that "
        "is wrong, give --classes, or --unpainted VALUE, or none."
    )
