"""Marks from a folder of masks that are partly painted.

Each pixel of a mask gets a code: its value, `_COLOUR` plus its colour, or `_CLEAR` if it is transparent.
"""

import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from PIL import Image, ImageOps
from scipy.ndimage import maximum_filter, minimum_filter

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data import Collection
from directcopy.data.decoding.picture import upright
from directcopy.data.items import item_at
from directcopy.data.limits import MAX_PIXELS
from directcopy.data.raster import Raster
from directcopy.data.tables.parsing import read_text
from directcopy.tasks.drawing.mask_files import NO_DATA, mask_name
from directcopy.tasks.segment.folder import CLASSES
from directcopy.tasks.segment.marks import (
    MOST_CLASSES,
    Marked,
    Marks,
    open_marked,
    require_classes,
    with_strokes,
)
from directcopy.vectors.arrays import seeded_rows

SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".gif")
_COLOUR, _CLEAR = 1 << 24, -1
_MOST_OF_A_CLASS = 600  # marks from one mask


class Painting(NamedTuple):
    """What is kept of one mask."""

    marks: Marked  # with codes for labels
    pixels: Counter[int]  # of each code
    palette: dict[int, int]  # the colour of each value in use, if the file has a palette

    def in_colours(self) -> "Painting":
        def colour(code: int) -> int:
            is_value = 0 <= code < _COLOUR
            return self.palette.get(code, _COLOUR + min(code, 255) * 0x010101) if is_value else code

        pixels = Counter[int]()
        for code, count in self.pixels.items():
            pixels[colour(code)] += count
        labels = np.array([colour(code) for code in self.marks.labels.tolist()], np.int64)
        return Painting(self.marks._replace(labels=labels), pixels, {})


def masks_in(folder: Path) -> list[Path]:
    files = (file for file in folder.rglob("*") if file.suffix.lower() in SUFFIXES and file.is_file())
    return sorted(file for file in files if not file.name.startswith("."))


def read_masks(folder: Path, data: Collection, unpainted: int | str | None = None) -> Marks:
    """`unpainted` is the value that is no class, or "none". By default the masks' values tell."""
    if not (files := masks_in(folder)):
        raise InputError(f"{folder} holds no masks. Save them as PNG or TIFF, each with its image's name.")
    if unpainted is not None and not re.fullmatch(r"none|\d{1,5}", str(unpainted)):
        raise InputError(f"--unpainted cannot be {unpainted!r}. Give a mask's value such as 0, or none.")
    paintings = _alike(
        [
            _read(file, open_marked(data.paths[row], item_at(data.items, row), data))
            for file, row in zip(files, _images_of(folder, files, data), strict=True)
        ]
    )
    pixels = sum((each.pixels for each in paintings), Counter[int]())
    codes = sorted(set(pixels) - {_CLEAR})
    lists = [] if max(pixels) >= _COLOUR else [folder / CLASSES, folder.absolute().parent / CLASSES]
    listed = [file for file in lists if file.is_file()]
    names = [line.strip() for line in read_text(listed[0]).rstrip().splitlines()] if listed else []
    blank = (
        _unpainted(pixels, names) if unpainted is None else None if unpainted == "none" else int(unpainted)
    )
    first = int(blank == 0 and any(names[:1]) and len(names) <= max(pixels))  # the value of the first line
    codes = [code for code in codes if blank is None or code not in (blank, _COLOUR + blank * 0x010101)]
    classes = [
        f"#{code - _COLOUR:06x}" if code >= _COLOUR else dict(enumerate(names, first)).get(code) or str(code)
        for code in codes
    ]
    meanings = {None: "only transparency", 0: "0 or black", NO_DATA: "255 or white"}
    reading = (
        f"In the masks, {meanings.get(blank, blank)} means unpainted. If that is wrong, give --unpainted "
        "VALUE, or none."
    )
    require_classes(classes, folder, f" {reading}")
    if len(set(classes)) < len(classes):
        raise InputError(f"{listed[0]} names a class twice. Give each line a name of its own.")
    progress.note(reading + (f" The classes' names are from {listed[0]}." if listed else ""))
    images = [each.marks.select(np.isin(each.marks.labels, codes)) for each in paintings]
    images = [each._replace(labels=np.searchsorted(codes, each.labels)) for each in images if len(each.x)]
    return Marks(classes, codes if codes[-1] < NO_DATA else list(range(len(codes))), images)


def _alike(paintings: list[Painting]) -> list[Painting]:
    """Colours stand for the classes if a mask is in colour, or if the palettes differ in their order."""
    palette = {value: colour for each in paintings for value, colour in each.palette.items()}
    by_value = all(
        max(each.pixels) < _COLOUR and each.palette.items() <= palette.items() for each in paintings
    )
    return paintings if by_value else [each.in_colours() for each in paintings]


def _unpainted(pixels: Counter[int], names: list[str]) -> int | None:
    """255 beside two classes' numbers; no value if a list names all; or else the commonest background."""
    codes = sorted(set(pixels) - {_CLEAR})
    numbers = [code for code in codes if code < MOST_CLASSES]
    if codes == [*numbers, NO_DATA] and (numbers[1:] or (names and 0 not in numbers)):
        return NO_DATA
    if codes and len(names) > codes[-1] and names[0]:
        return None
    backgrounds = {
        0: pixels[0] + pixels[_COLOUR],
        NO_DATA: pixels[NO_DATA] + pixels[_COLOUR + 0xFFFFFF],
        None: pixels[_CLEAR],
    }
    return max(backgrounds, key=backgrounds.__getitem__)


def _images_of(folder: Path, files: list[Path], data: Collection) -> list[int]:
    """For each mask, the row of the image whose path ends as its own does."""
    rows: dict[str, set[int]] = {}
    for row, path in enumerate(data.paths):
        for name in (mask_name(path), mask_name(path, whole=True)):
            parts = name.casefold().split("/")
            for start in range(len(parts)):
                rows.setdefault("/" * bool(start) + "/".join(parts[start:]), set()).add(row)
    chosen = []
    for file in files:
        name = mask_name(file.relative_to(folder).as_posix()).casefold()
        bare = re.sub(r"[-_. ](masks?|labels?|marks)$", "", name)
        own = next((rows[key] for key in (name, f"/{name}", bare, f"/{bare}") if key in rows), set())
        if len(own) != 1:
            such = " and ".join(data.paths[row] for row in sorted(own)[:2])
            fault = f"could be the mask of both {such}" if own else f"has no image in {data.source}"
            example = mask_name(data.paths[min(own, default=0)], whole=bool(own))
            raise InputError(f"{file} {fault}. Give a mask its image's name, as in {example}.png.")
        chosen.append(min(own))
    return chosen


def _read(file: Path, raster: Raster) -> Painting:
    if raster.width * raster.height > MAX_PIXELS:
        raise InputError(f"{raster.name} is over {MAX_PIXELS:,} pixels, too large for a mask. Give a table.")
    try:
        is_tiff = file.suffix.lower() in (".tif", ".tiff")
        values, colours = (_read_tiff if is_tiff else _read_picture)(file, raster)
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"The mask {file} cannot be read ({error}). Save it again, as PNG.") from error
    if values.dtype.kind == "f" and (values != values.round()).any():
        raise InputError(f"The mask {file} holds fractions. Give each class a whole number.")
    codes = _codes(np.atleast_3d(values).astype(np.int32))
    pixels = _counted(codes)
    if len(pixels) > 2 and any(code > MOST_CLASSES for code in pixels):
        # A soft brush blends two colours along its rim. Such a blend is no class.
        on_rims = _counted(codes[_is_between(codes)])
        blends = [code for code in pixels if code > 0 and 2 * on_rims[code] > pixels[code]]
        pixels[_CLEAR] += sum(map(pixels.pop, blends))
    present = sorted(set(pixels) - {_CLEAR})
    if len(present) > MOST_CLASSES + 1:
        require_classes(list(map(str, present)), file)
    palette = {
        code: _COLOUR + int.from_bytes(colours[3 * code : 3 * code + 3]) for code in present if colours
    }
    return Painting(_sampled(raster, codes, present), pixels, palette)


def _read_tiff(file: Path, raster: Raster) -> tuple[np.ndarray, bytes]:
    """The upright values, with `_CLEAR` where there is no data. A TIFF's palette only shows its values."""
    with tifffile.TiffFile(file) as tiff:
        page: Any = tiff.pages.first
        turn, size = page.tags.valueof("Orientation"), (page.imagewidth, page.imagelength)
        _require_size(file, size[::-1] if turn in (5, 6, 7, 8) else size, raster)
        values = page.asarray()
        values = upright(np.moveaxis(values, 0, -1) if page.axes == "SYX" else values, turn)
        if values.ndim == 2 and (values.dtype.kind == "f" or "GDAL_NODATA" in page.tags):
            is_blank = np.isnan(values) | (values == float(page.tags.valueof("GDAL_NODATA", "nan")))
            values = np.where(is_blank, np.int8(_CLEAR), values)
    return values, b""


def _read_picture(file: Path, raster: Raster) -> tuple[np.ndarray, bytes]:
    """The upright values, and the palette's colours if it has one."""
    with Image.open(file) as stored:
        if sorted(stored.size) != sorted(raster.size):  # before it is decoded
            _require_size(file, stored.size, raster)
        image = ImageOps.exif_transpose(stored)
    _require_size(file, image.size, raster)
    values = np.asarray(image.convert("L") if image.mode == "1" else image)
    if "transparency" in image.info:
        values = np.dstack([values, np.asarray(image.convert("RGBA"))[..., 3]])
    return values, bytes(image.getpalette() or b"")


def _codes(values: np.ndarray) -> np.ndarray:
    """From (H, W, bands). A whole layer may be see-through, but its strokes' soft rims are left out."""
    bands = np.moveaxis(values, 2, 0)
    is_grey = len(bands) < 3 or ((bands[0] == bands[1]) & (bands[0] == bands[2])).all()
    codes = bands[0].clip(min=_CLEAR) if is_grey else _COLOUR + (bands[0] << 16) + (bands[1] << 8) + bands[2]
    if len(bands) not in (2, 4):
        return codes
    alpha = bands[-1]
    return np.where((2 * alpha <= alpha.max()) | _is_between(alpha), _CLEAR, codes)


def _is_between(values: np.ndarray) -> np.ndarray:
    """Whether each pixel has both a lower and a higher neighbour."""
    return (minimum_filter(values, 3) < values) & (values < maximum_filter(values, 3))  # type: ignore[no-any-return]


def _counted(codes: np.ndarray) -> Counter[int]:
    return Counter(dict(zip(*(each.tolist() for each in np.unique(codes, return_counts=True)), strict=True)))


def _require_size(file: Path, size: tuple[int, int], raster: Raster) -> None:
    if size != raster.size:
        raise InputError(
            f"The mask {file} is {size[0]}×{size[1]}, but {raster.name} is {raster.width}×{raster.height}. "
            "Paint on the upright image, at its full size."
        )


def _sampled(raster: Raster, codes: np.ndarray, present: list[int]) -> Marked:
    """Some pixels of each code that is `present`, with the code for a label."""
    parts = [Marked(raster, *np.empty((4, 0), np.int64))]
    for code in present:
        places = np.flatnonzero(codes == code)
        y, x = np.divmod(places[seeded_rows(len(places), 200_000)], raster.width)
        own = with_strokes(raster, x, y, np.full(len(x), code))
        own = Marks([], [], [own]).thinned(_MOST_OF_A_CLASS)[0]
        parts.append(own._replace(strokes=own.strokes + parts[-1].strokes.max(initial=-1) + 1))
    return Marked(raster, *(np.concatenate(column) for column in list(zip(*parts, strict=True))[1:]))
