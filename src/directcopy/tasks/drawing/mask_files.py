"""Masks and heat maps as files: written block by block, whole or not at all, and never over someone's own."""

import colorsys
import hashlib
import json
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
from PIL import Image, ImageColor
from rasterio.errors import NotGeoreferencedWarning, RasterioIOError
from rasterio.windows import Window

from directcopy.core.errors import InputError, RunError
from directcopy.core.files import PARTIAL, naming_a_full_disk, replacing, require_writable, write_text
from directcopy.core.progress import legible
from directcopy.data import Collection
from directcopy.data.decoding.picture import Box
from directcopy.data.items import parse_region
from directcopy.data.limits import MAX_PIXELS
from directcopy.data.raster import Raster

Colour = tuple[int, ...]
Write = Callable[[Box, np.ndarray], None]
MARK = "directcopy"
_JOURNAL = ".directcopy.jsonl"
# The attribute table's columns, with GDAL's numbers for their type and their use.
_ATTRIBUTES = (("Value", 0, 5), ("Class", 2, 2), ("Red", 0, 6), ("Green", 0, 7), ("Blue", 0, 8))
# Okabe and Ito's colours, which stay apart for colour-blind eyes, and then some of Tol's.
_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#d55e00", "#56b4e9"),
    *("#882255", "#999933", "#332288", "#bbbbbb", "#44ddbb"),
)


def class_colours(count: int) -> list[Colour]:
    """A class keeps its colour when others are added after it."""
    further = (
        colorsys.hsv_to_rgb(at * 0.618 % 1, 0.5 + at % 2 * 0.4, 0.6 + at % 3 * 0.2) for at in range(count)
    )
    named: list[Colour] = [ImageColor.getrgb(colour) for colour in _COLOURS]
    return [*named, *(tuple(round(255 * part) for part in colour) for colour in further)][:count]


def unique_names(paths: Sequence[str]) -> list[str]:
    """Each image's path without its suffix or, where two would then be one, with it."""
    uses, taken, names = Counter(mask_name(path).casefold() for path in paths), set[str](), []
    for path in paths:
        name = wanted = mask_name(path, whole=uses[mask_name(path).casefold()] > 1)
        while name.casefold() in taken:
            uses[wanted] += 1
            name = f"{wanted}-{uses[wanted]}"
        taken.add(name.casefold())
        names.append(name)
    return names


def mask_suffix(raster: Raster) -> str:
    return ".tif" if raster.placement.profile or raster.width * raster.height > MAX_PIXELS else ".png"


class ResultFolder:
    """A folder of results. Its journal says which files are ours, and what each image's result was."""

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file. Name a folder to write in.")
        require_writable(path / _JOURNAL)
        self.path, self._ours, self._results = path, set[tuple[str, str]](), dict[str, Any]()
        with suppress(FileNotFoundError):
            for line in (path / _JOURNAL).read_bytes().splitlines():
                with suppress(ValueError, KeyError, TypeError):  # a killed run may leave half a line
                    self._take(json.loads(line))

    def without_results(self, data: Collection) -> Collection:
        """The data, less the results that lie in it."""
        ours = {str((self.path / name).resolve()) for name, _ in self._ours}
        kept = [file not in ours and PARTIAL not in file for file in data.items["file"]]
        if not any(kept):
            raise InputError(f"{data.source} holds nothing but results. Name the images themselves.")
        return data if all(kept) else data.select(np.array(kept))

    def require_ours(self, names: Sequence[str]) -> None:
        for name in names:
            if (file := self.path / name).exists() and not self._is_ours(name):
                raise InputError(
                    f"{file} exists, and is not as directcopy wrote it: perhaps someone painted or corrected "
                    "it. Name another folder to write in, or move that file."
                )

    def earlier(self, key: str, names: Sequence[str]) -> Any:
        """What was `finished` under this key, if its files are still just so."""
        entry = self._results.get(key)
        with suppress(OSError):
            if entry and entry["files"] == {name: _digest(self.path / name) for name in names}:
                return entry["result"]
        return None

    def finished(self, key: str, names: Sequence[str], result: Any) -> None:
        self._note(
            {"key": key, "files": {name: _digest(self.path / name) for name in names}, "result": result}
        )

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """`replacing`, for a file that is noted as ours before it appears."""
        require_writable(self.path / name)
        with replacing(self.path / name) as partial:
            yield partial
            self.require_ours([name])
            self._note({"files": {name: _digest(partial)}})

    def _is_ours(self, name: str) -> bool:
        return (self.path / name).is_file() and (name, _digest(self.path / name)) in self._ours

    def _note(self, entry: dict[str, Any]) -> None:
        with naming_a_full_disk(self.path / _JOURNAL), (self.path / _JOURNAL).open("a") as file:
            file.write(f"\n{json.dumps(entry)}")
        self._take(entry)

    def _take(self, entry: dict[str, Any]) -> None:
        self._ours |= set(entry["files"].items())
        if "key" in entry:
            self._results[entry["key"]] = entry


@contextmanager
def mask_file(path: Path, raster: Raster, palette: Mapping[int, Colour]) -> Iterator[Write]:
    """A palette PNG or, if its name says so, a TIFF with a colour table."""
    if path.suffix != ".png":
        with tiff_file(path, raster, "uint8", NO_DATA, palette) as write:
            yield write
        return
    picture = Image.new("P", raster.size)
    yield lambda box, mask: picture.paste(Image.fromarray(mask), box[:2])
    picture.putpalette([part for value in range(256) for part in palette.get(value, (0, 0, 0))])
    picture.save(path, transparency=NO_DATA, compress_level=3)


@contextmanager
def tiff_file(
    path: Path, raster: Raster, dtype: str, no_data: float, palette: Mapping[int, Colour] | None = None
) -> Iterator[Write]:
    """One band of the image's size, in the image's place."""
    layout = {"tiled": True, "compress": "deflate", "zlevel": 1, "bigtiff": "if_safer", "nodata": no_data}
    profile = {"driver": "GTiff", "dtype": dtype, **layout, **raster.placement.profile}
    try:
        with (
            warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
            rasterio.Env(GDAL_CACHEMAX=128_000_000, GDAL_PAM_ENABLED=False),
        ):
            with rasterio.open(
                path, "w", width=raster.width, height=raster.height, count=1, **profile
            ) as out:
                out.update_tags(TIFFTAG_SOFTWARE=MARK)
                if palette:
                    out.write_colormap(1, palette)
                yield lambda box, values: out.write(values, 1, window=Window(*box))
            # GDAL tells nobody of a fault while it closes the file, so the last tile is read back.
            with rasterio.open(path) as written:
                written.read(1, window=Window(raster.width - 1, raster.height - 1, 1, 1))
    except RasterioIOError as error:
        raise RunError(f"Cannot write in {path.parent} ({error}). Check that its disk has room.") from error


def name_classes(tiff: Path, names: Mapping[int, str], palette: Mapping[int, Colour]) -> None:
    write_text(tiff.with_name(f"{tiff.name}.aux.xml"), legend_xml(names, palette))


def legend_xml(names: Mapping[int, str], palette: Mapping[int, Colour]) -> str:
    """Return the text of the `.aux.xml` file beside a TIFF, from which GDAL, and so a GIS, takes a legend.

    Without the attribute table, QGIS lists all 256 entries of the colour table. Older programs know only
    the categories.
    """
    root = ElementTree.Element("PAMDataset")
    band = ElementTree.SubElement(root, "PAMRasterBand", band="1")
    categories = ElementTree.SubElement(band, "CategoryNames")
    for value in range(max(names) + 1):
        ElementTree.SubElement(categories, "Category").text = legible(names.get(value, ""), "")
    table = ElementTree.SubElement(band, "GDALRasterAttributeTable", tableType="thematic")
    for index, described in enumerate(_ATTRIBUTES):
        field = ElementTree.SubElement(table, "FieldDefn", index=str(index))
        for tag, text in zip(("Name", "Type", "Usage"), described, strict=True):
            ElementTree.SubElement(field, tag).text = str(text)
    for index, (value, name) in enumerate(names.items()):
        row = ElementTree.SubElement(table, "Row", index=str(index))
        for cell in (value, legible(name, ""), *palette[value]):
            ElementTree.SubElement(row, "F").text = str(cell)
    return ElementTree.tostring(root, "unicode")


def measured(raster: Raster, box: Box, mask: np.ndarray) -> np.ndarray:
    """(2, 256): each value's pixels, and their area. The area is NaN where the file gives no scale."""
    counts = np.array(Image.fromarray(mask).histogram(), float)
    if not raster.placement.distorted:
        return np.stack([counts, counts * raster.placement.pixel_area])
    weights = raster.placement.areas(box).repeat(box[2])
    return np.stack([counts, np.bincount(mask.ravel(), weights, 256)])


def rounded(areas: Any) -> np.ndarray:
    """To ten digits. The rest is the noise of a file's floating-point scale."""
    return np.vectorize(lambda area: float(f"{area:.10g}"))(areas)  # type: ignore[no-any-return]


def _digest(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()[:16]


def mask_name(path: str, whole: bool = False) -> str:
    """An image's path, as that of a file below a folder. It loses its suffix, unless it is to be `whole`."""
    file, piece = parse_region(path)
    parts = [
        part for part in file.encode(errors="replace").decode().split("/") if part not in ("", ".", "..")
    ]
    name = PurePosixPath(*parts or ["image"])
    stem = str(name if whole or "#" in name.suffix else name.with_suffix(""))
    return re.sub(r'[<>:"\\|?*\x00-\x1f]', "_", piece.name(stem) if piece else stem)


NO_DATA = 255  # in a mask, so the classes' values lie below it
