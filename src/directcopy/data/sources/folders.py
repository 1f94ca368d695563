"""A folder of image files, and of the files that people keep beside them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import compress
from pathlib import Path

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data.buckets import as_path, is_url
from directcopy.data.collection import SourceRows
from directcopy.data.decoding import SIGNATURE_BYTES, kind_of
from directcopy.data.decoding.files import IMAGE_SUFFIXES
from directcopy.data.reading import typed_glob
from directcopy.data.sources import archives, containers
from directcopy.data.sources.layout import doubts, read_layout
from directcopy.data.tables import manifest, parsing

_SIDE_SUFFIXES = (
    *(".xml", ".json", ".geojson", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".cls", ".names", ".cache"),
    *(".xmp", ".aae", ".tfw", ".jgw", ".pgw", ".j2w", ".prj", ".ovr", ".msk", ".srt", ".log", ".dat"),
    *(".wld", ".tifw", ".tiffw", ".jpgw", ".pngw", ".bpw", ".gfw", ".tab", ".aux", ".ome"),
    *(".md", ".rst", ".html", ".pdf", ".py", ".ipynb", ".sh", "readme", "license", "licence"),
    *parsing.SUFFIXES,
)
_SIDE_IMAGES = (".ovr", ".msk")  # GDAL's overviews and masks are TIFF files
HUB_TABLES = ("metadata.csv", "metadata.jsonl", "_classes.csv")
_OTHER_LABELS = re.compile(r"(?i)(label|annotation)s?([^/]*\.json|\.xml)$|annotations/[^/]*\.json$")
_YOLO = re.compile(r"(^|/)(data\.yaml|labels/.+\.txt)$")
_TABLES_LOOKED_AT = 20


def looks_like_image(path: str, file: str) -> bool:
    """Whether a file seems to be an image. The usual suffixes are believed, to save opening every file."""
    if (name := path.lower()).endswith((*IMAGE_SUFFIXES, *_SIDE_IMAGES)):
        return not name.endswith(_SIDE_IMAGES)
    if is_url(file):  # a request for each would take too long
        return not name.endswith((*_SIDE_SUFFIXES, *archives.SUFFIXES, *containers.SUFFIXES))
    with suppress(OSError), open(file, "rb", buffering=0) as opened:  # noqa: PTH123
        return kind_of(opened.read(SIGNATURE_BYTES)) not in (None, "RAW")
    return False


def image_files(
    paths: list[str], items: np.ndarray, likely: list[bool], columns: Mapping[str, str]
) -> SourceRows:
    """Return a folder's rows, less its side files. Only the `likely` images shape its layout."""
    kept = [
        image or not (path.lower().endswith(_SIDE_SUFFIXES) or parsing.is_table(as_path(file)))
        for path, file, image in zip(paths, items["file"], likely, strict=True)
    ]
    side = {paths[row]: as_path(items["file"][row]) for row in np.flatnonzero(np.logical_not(kept))}
    if side:
        paths, items, likely = list(compress(paths, kept)), items[kept], list(compress(likely, kept))
    parents = [path.rpartition("/")[0] for path in paths]
    folders = {parent: tuple(filter(None, parent.split("/"))) for parent in set(compress(parents, likely))}
    layout = read_layout(set(folders.values()))
    for doubt in doubts(layout, list(compress(paths, likely))) if layout else ():
        progress.warn(doubt)
    for mask in (path for path in paths if "_cp_masks" in path):
        pattern = typed_glob(f"FOLDER/*{mask[mask.rindex('_cp_masks') :]}")
        progress.warn(f"{mask} is read as an image. To read each object that it marks, name {pattern}.")
        break
    split_in = {parent: layout[folder][0] for parent, folder in folders.items()}
    class_in = {parent: layout[folder][1] for parent, folder in folders.items()}
    splits = [split_in.get(parent, "") for parent in parents]
    names = [class_in[parent] if image else "" for parent, image in zip(parents, likely, strict=True)]
    part = SourceRows(paths, items, names, splits, side_files=len(side))
    return _with_tables(part, side, columns) if any(likely) else part


def _with_tables(part: SourceRows, side: dict[str, Path], columns: Mapping[str, str]) -> SourceRows:
    """Apply the tables of Hugging Face and Roboflow to their folders, and warn of any other table."""
    listed: dict[str, tuple[str, str, str]] = {}
    labelled: dict[str, bool] = {}
    further: dict[str, dict[str, str]] = {}  # the cells of the other columns, by title and path
    for path, file in side.items():
        if file.name in HUB_TABLES:
            try:
                table = manifest.read_manifest(parsing.read_table(file, columns))
            except (InputError, OSError) as error:
                progress.warn(f"{path} is not used: {error}")
                continue
            if table.objects:
                progress.warn(f"{path} holds boxes, which are not read from a folder. Name that file.")
                if len(set(table.paths)) < len(set(zip(table.paths, table.names, strict=True))):
                    continue  # an image with objects of several classes has no class
            labelled[path.removesuffix(file.name)] = any(table.names)
            facts = zip(table.names, table.splits, table.groups or [""] * len(table.paths), strict=True)
            paths = [path.removesuffix(file.name) + name for name in table.paths]
            listed |= zip(paths, facts, strict=True)
            for title, cells in table.columns.items():
                further.setdefault(title, {}).update(zip(paths, cells, strict=True))
    _point_to_labels({path: file for path, file in side.items() if file.name not in HUB_TABLES}, columns)
    if not listed:
        return part
    names, splits, groups = zip(*(listed.get(path, ("", "", "")) for path in part.paths), strict=True)
    # A table with labels speaks for its whole folder. Elsewhere the folders' names stand.
    spoken_for = tuple({folder for folder, has_labels in labelled.items() if has_labels})
    rows = zip(part.paths, names, part.names, strict=True)
    return part._replace(
        names=[name if path.startswith(spoken_for) else old for path, name, old in rows],
        splits=[of_table or of_folder for of_table, of_folder in zip(splits, part.splits, strict=True)],
        groups=groups,
        columns={title: [cells.get(path, "") for path in part.paths] for title, cells in further.items()},
    )


def _point_to_labels(side: dict[str, Path], columns: Mapping[str, str]) -> None:
    tables = [path for path in side if path.lower().endswith((*parsing.SUFFIXES, ".parquet"))]
    for path in sorted(tables, key=lambda path: path.count("/"))[:_TABLES_LOOKED_AT]:
        with suppress(InputError, OSError):
            if offer := manifest.offer(side[path], columns):
                progress.warn(f"{path} {offer}")
                break
    for path in filter(_OTHER_LABELS.search, side):
        progress.warn(
            f"{path} seems to hold labels, which are not read from a folder. If it is COCO's, name that "
            "file. Otherwise save them as a `path,label` table."
        )
        break
    for path in filter(_YOLO.search, sorted(side, key=lambda path: not path.endswith(".yaml"))):
        place = path if path.endswith(".yaml") else path.rpartition("/")[0]
        progress.note(f"The images are read whole. If {place} holds YOLO's boxes, name it to use them.")
        break
