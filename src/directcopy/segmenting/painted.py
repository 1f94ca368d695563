"""Marks from a folder of masks that are partly painted."""

import re
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import tifffile
from PIL import Image, ImageOps

from directcopy import progress
from directcopy.analysis.arrays import seeded_rows
from directcopy.data import Collection
from directcopy.data.items import item_at, piece_named
from directcopy.data.limits import MAX_PIXELS
from directcopy.data.sources.table import read_text
from directcopy.errors import InputError
from directcopy.segmenting.marks import (
    MOST_CLASSES,
    NO_DATA,
    Marked,
    Marks,
    marked,
    open_marked,
    require_classes,
)
from directcopy.segmenting.raster import Raster

CLASSES = "classes.txt"
SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".gif")
_COLOUR, _CLEAR = 1 << 24, -1  # added to a colour's code, and the code of a transparent pixel
_MOST_OF_A_CLASS = 600  # marks from one mask


def mask_name(path: str, whole: bool = False) -> str:
    """An image's path, as that of a file below a folder. It loses its suffix, unless it is to be `whole`."""
    file, piece = piece_named(path)
    parts = [
        part for part in file.encode(errors="replace").decode().split("/") if part not in ("", ".", "..")
    ]
    name = PurePosixPath(*parts or ["image"])
    stem = str(name if whole or "#" in name.suffix else name.with_suffix(""))
    return re.sub(r'[<>:"\\|?*\x00-\x1f]', "_", piece.name(stem) if piece else stem)


def masks_in(folder: Path) -> list[Path]:
    files = (file for file in folder.rglob("*") if file.suffix.lower() in SUFFIXES and file.is_file())
    return sorted(file for file in files if not file.name.startswith("."))


def read_masks(folder: Path, data: Collection, unpainted: int | str | None = None) -> Marks:
    """`unpainted` is the value that is no class, or "none". By default the masks' values tell."""
    if not (files := masks_in(folder)):
        raise InputError(f"{folder} holds no masks. Save them as PNG or TIFF, each with its image's name.")
    if unpainted is not None and not re.fullmatch(r"none|\d{1,5}", str(unpainted)):
        raise InputError(f"--unpainted cannot be {unpainted!r}. Give a mask's value such as 0, or none.")
    images = []
    for file, row in zip(files, _images_of(folder, files, data), strict=True):
        raster = open_marked(data.paths[row], item_at(data.items, row), data)
        images.append(_sampled(raster, _codes(file, raster), file))
    codes = sorted({code for each in images for code in each.labels.tolist()})
    listed = [file for file in (folder / CLASSES, folder.absolute().parent / CLASSES) if file.is_file()]
    names = [line.strip() for line in read_text(listed[0]).strip().splitlines()] if listed else []
    blank = _unpainted(codes, names) if unpainted is None else None if unpainted == "none" else int(unpainted)
    blanks = {blank, _COLOUR if blank == 0 else _COLOUR + 0xFFFFFF if blank == NO_DATA else blank}
    first = int(blank == 0 and bool(codes) and len(names) <= max(codes))  # the value of the list's first line
    codes = [code for code in codes if code not in blanks]
    classes = [
        f"#{code - _COLOUR:06x}" if code >= _COLOUR else dict(enumerate(names, first)).get(code) or str(code)
        for code in codes
    ]
    meaning = "no value" if blank is None else f"the value {blank}"
    reading = f"In the masks, {meaning} means unpainted. If that is wrong, give --unpainted VALUE, or none."
    require_classes(classes, folder, f" {reading}")
    if len(set(classes)) < len(classes):
        raise InputError(f"{listed[0]} names a class twice. Give each line a name of its own.")
    progress.note(reading + (f" The classes' names are from {listed[0]}." if listed else ""))
    images = [each.select(np.isin(each.labels, codes)) for each in images]
    images = [each._replace(labels=np.searchsorted(codes, each.labels)) for each in images if len(each.x)]
    return Marks(classes, codes if codes[-1] < NO_DATA else list(range(len(codes))), images)


def _unpainted(codes: list[int], names: list[str]) -> int | None:
    """255 beside two other values; nothing if a list names every value from 0; and otherwise 0."""
    if 0 in codes and NO_DATA in codes and len(codes) > 2 and codes[-2] < MOST_CLASSES:
        return NO_DATA
    if codes and codes[-1] == NO_DATA and (0 not in codes and (len(codes) > 2 or names)):
        return NO_DATA
    return None if codes and len(names) > codes[-1] else 0


def _images_of(folder: Path, files: list[Path], data: Collection) -> list[int]:
    """For each mask, the row of the image whose path ends as its own does."""
    rows: dict[str, set[int]] = {}
    for row, path in enumerate(data.paths):
        for name in (mask_name(path), mask_name(path, whole=True)):
            parts = name.casefold().split("/")
            for start in range(len(parts)):
                rows.setdefault("/" * bool(start) + "/".join(parts[start:]), set()).add(row)
    found = []
    for file in files:
        name = mask_name(file.relative_to(folder).as_posix()).casefold()
        bare = re.sub(r"[-_. ](masks?|labels?|marks)$", "", name)
        own = next((rows[key] for key in (name, f"/{name}", bare, f"/{bare}") if key in rows), set())
        if len(own) != 1:
            such = " and ".join(data.paths[row] for row in sorted(own)[:2])
            fault = f"could be the mask of both {such}" if own else f"has no image in {data.source}"
            example = mask_name(data.paths[min(own, default=0)], whole=bool(own))
            raise InputError(f"{file} {fault}. Give a mask its image's name, as in {example}.png.")
        found.append(min(own))
    return found


def _codes(file: Path, raster: Raster) -> np.ndarray:
    """A number for each pixel: its value, or its colour."""
    if raster.width * raster.height > MAX_PIXELS:
        raise InputError(f"{raster.name} is over {MAX_PIXELS:,} pixels, too large for a mask. Give a table.")
    try:
        if file.suffix.lower() in (".tif", ".tiff"):
            with tifffile.TiffFile(file) as tiff:
                page: Any = tiff.pages.first
                _require_size(file, (page.imagewidth, page.imagelength), raster)
                values = page.asarray()
                values = np.moveaxis(values, 0, -1) if page.axes == "SYX" else values
        else:
            with Image.open(file) as image:
                if sorted(image.size) != sorted(raster.size):  # before it is decoded
                    _require_size(file, image.size, raster)
                upright = ImageOps.exif_transpose(image)
            _require_size(file, upright.size, raster)
            values = np.asarray(upright.convert("L") if upright.mode == "1" else upright)
            if upright.mode == "P" and "transparency" in upright.info:
                values = np.dstack([values, np.asarray(upright.convert("RGBA"))[..., 3]])
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"The mask {file} cannot be read ({error}). Save it again, as PNG.") from error
    if values.ndim == 2:
        return np.nan_to_num(values, nan=_CLEAR).astype(np.int32)
    bands = np.moveaxis(values, 2, 0).astype(np.int32)
    is_grey = len(bands) < 3 or ((bands[0] == bands[1]) & (bands[0] == bands[2])).all()
    codes = bands[0] if is_grey else _COLOUR + (bands[0] << 16) + (bands[1] << 8) + bands[2]
    return np.where(bands[-1] < 128, _CLEAR, codes) if len(bands) in (2, 4) else codes


def _require_size(file: Path, size: tuple[int, int], raster: Raster) -> None:
    if size != raster.size:
        raise InputError(
            f"The mask {file} is {size[0]}×{size[1]}, but {raster.name} is {raster.width}×{raster.height}. "
            "Paint on the upright image, at its full size."
        )


def _sampled(raster: Raster, codes: np.ndarray, file: Path) -> Marked:
    """Some pixels of each code, with the code for a label."""
    present = [code for code in np.unique(codes).tolist() if code >= 0]
    if len(present) > MOST_CLASSES + 1:
        require_classes(list(map(str, present)), file)
    parts = [Marked(raster, *np.empty((4, 0), np.int64))]
    for code in present:
        places = np.flatnonzero(codes == code)
        y, x = np.divmod(places[seeded_rows(len(places), 200_000)], raster.width)
        own = marked(raster, x, y, np.full(len(x), code))
        own = Marks([], [], [own]).thinned(_MOST_OF_A_CLASS)[0]
        parts.append(own._replace(strokes=own.strokes + parts[-1].strokes.max(initial=-1) + 1))
    return Marked(raster, *(np.concatenate(column) for column in list(zip(*parts, strict=True))[1:]))
