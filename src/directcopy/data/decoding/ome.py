"""What an OME-TIFF's XML says: which files make up an image, and which series are only about a slide."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import tifffile

_FILE_NAME = re.compile(r"""FileName=["']([^"']*)""")
_ASIDE = re.compile(r"(?i)(.*[-#:] *|slide *)?(label|macro|overview|thumbnail|preview)( *image)?")
_SMALLEST_TISSUE = 4  # times the area of a label or an overview that has no name


class SpreadImage(NamedTuple):
    """An image whose planes lie in several files of one folder."""

    files: list[str]  # their names, with that of the first plane first
    xml: str  # of this image alone


def spread_image(tiff: Any, file: Path) -> SpreadImage | None:
    """Return the image of several files that `file` belongs to, if there is one."""
    xml = tiff.ome_metadata if tiff.is_ome else ""
    try:
        if "BinaryOnly" in xml:
            xml = _companion_xml(ElementTree.fromstring(xml), file) or ""
        if len(set(_FILE_NAME.findall(xml))) < 2:
            return None
        root = ElementTree.fromstring(xml)
    except (ElementTree.ParseError, OSError, ValueError):  # each file still has its own planes
        return None
    images = root.findall("{*}Image")
    for image in images:
        ids = {uuid.get("FileName", ""): uuid.text or "" for uuid in image.iterfind(".//{*}TiffData/{*}UUID")}
        if file.name in ids and len(ids) > 1 and all(map(_is_plain_name, ids)):
            root[:] = [child for child in root if child is image or child not in images]
            root.set("UUID", ids[file.name])
            return SpreadImage(list(ids), ElementTree.tostring(root, encoding="unicode"))
    return None


def without_asides(series: Sequence[Any]) -> list[Any]:
    """Drop the series that are a slide's label, overview or thumbnail, unless there is nothing else."""
    kept = [one for one in series if not _ASIDE.fullmatch(one.name or "")] or list(series)
    largest = max((one.keyframe for one in kept), key=_area)
    if not (largest.is_tiled or largest.subifds):
        return kept

    def is_snapshot(one: Any) -> bool:
        page = one.keyframe
        is_photo = len(one) == 1 and page.photometric in (
            tifffile.PHOTOMETRIC.RGB,
            tifffile.PHOTOMETRIC.YCBCR,
        )
        return (
            is_photo
            and not (page.is_tiled or page.subifds)
            and _SMALLEST_TISSUE * _area(page) <= _area(largest)
        )

    return [one for one in kept if not is_snapshot(one)]


def pixels_of(tiff: Any, size: tuple[int, int]) -> list[ElementTree.Element]:
    """Return the `Pixels` element of each of a file's images that has this width and height."""
    every = ElementTree.fromstring(tiff.ome_metadata).iterfind(".//{*}Pixels")
    return [pixels for pixels in every if (int(pixels.attrib["SizeX"]), int(pixels.attrib["SizeY"])) == size]


def _companion_xml(root: ElementTree.Element, file: Path) -> str | None:
    """Read the XML that a file leaves to a `.companion.ome` file, or to the first TIFF of its set."""
    stub = root.find("{*}BinaryOnly")
    if stub is None or not _is_plain_name(name := stub.get("MetadataFile", "")):
        return None
    if not name.lower().endswith((".tif", ".tiff", ".btf", ".tf2", ".tf8")):
        return file.with_name(name).read_text(encoding="utf-8")
    with tifffile.TiffFile(file.with_name(name), _multifile=False) as first:
        return first.ome_metadata


def _is_plain_name(name: str) -> bool:
    """Whether a name stays in its folder. A file must not make us read from anywhere else."""
    return bool(name.strip(".")) and not set(name) & set("/\\:")


def _area(page: Any) -> int:
    return int(page.imagewidth * page.imagelength)
