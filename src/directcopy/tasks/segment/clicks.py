"""Marks from a table of clicks. They are taken only if their unit and their plane can be read in one way."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rasterio.transform import rowcol

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data import Collection, open_collection
from directcopy.data.decoding import regions
from directcopy.data.items import Item, Region, file_item, parse_region
from directcopy.data.raster import Raster
from directcopy.data.tables.class_names import checked_names, label_names
from directcopy.data.tables.columns import find_columns
from directcopy.data.tables.locating import locate_rows
from directcopy.data.tables.parsing import Table, read_table
from directcopy.data.tables.schema import undefused
from directcopy.tasks.drawing.mask_files import NO_DATA
from directcopy.tasks.segment.marks import Click, Marks, marks_need, marks_of, open_marked, require_classes

UNITS = {
    "pixels": "pixels",
    "fraction": "fractions of the width and the height",
    "percent": "percent of the width and the height",
    "calibrated": "the unit of the image's file, such as µm or a map's coordinates",
}
_ROLES = ("path", "x", "y", "label")
_LIKE_PLANES = ("slice", "plane", "z", "frame", "t", "time", "page", "axis0")


class _Row(NamedTuple):
    where: str
    raster: Raster
    x: float
    y: float
    label: str


def read_clicks(source: Any, data: Collection, units: str | None = None, known: Sequence[str] = ()) -> Marks:
    """Read marks from a file or a DataFrame. `known` are the classes that they are to add to."""
    table = read_table(source, dict(data.reading.columns))
    at = find_columns(table, _ROLES, required=_ROLES)
    if "guess" in table.keys:
        raise InputError(
            f"{table.file} holds a model's guesses, which are no marks. Give a table of your own clicks. To "
            "learn from these rows all the same, delete the column `guess`."
        )
    labels = labels_in(table, at["label"])
    table = table._replace(rows=[row for row, label in zip(table.rows, labels, strict=True) if label])
    labels = [label for label in labels if label]
    rasters = images_in(table, at["path"], labels, data) if labels else []
    clicks = clicks_in(table, at, rasters, labels, units)
    require_classes(sorted(classes := {click.label for click in clicks}), table.file, known)
    return marks_of(clicks, _values(table, labels, classes))


def labels_in(table: Table, column: int | None) -> list[str]:
    return checked_names(label_names([undefused(cell) for cell in table.cells(column)]))


def clicks_in(
    table: Table,
    at: Mapping[str, int],
    rasters: Sequence[Raster | None],
    labels: Sequence[str],
    units: str | None,
    or_boxes: bool = False,
) -> list[Click]:
    """Return the pixel that each row marks in its image. Rows with no image are passed over.

    `or_boxes` is for a command that would take boxes too.
    """
    if units not in (None, *UNITS):
        raise InputError(f"--units cannot be {units!r}. Choose from: {', '.join(UNITS)}.")
    rows = []
    for (line, cells), label, raster in zip(table.rows, labels, rasters, strict=True):
        if raster:
            where = f"Line {line} of {table.file}"
            x, y = (_number(cells[at[axis]], axis, where) for axis in "xy")
            rows.append(_Row(where, raster, x, y, label))
    if not rows:
        return []
    _require_points(table, rows, or_boxes)
    units = units or ("pixels" if "stroke" in table.keys else _only_unit(table.file, rows))
    clicks = []
    for row in rows:
        if not (pixel := _pixel(row, units)):
            others = [f"--units {other}" for other in UNITS if all(_pixel(row, other) for row in rows)]
            raise InputError(
                f"{row.where} marks x={row.x:.10g}, y={row.y:.10g}, outside {row.raster.name}, which is "
                f"{row.raster.width}×{row.raster.height}. Count pixels from 0 at the top left of the upright "
                "image: x across, and y down."
                + (f" The marks would fit with {' or '.join(others)}." if others else "")
            )
        clicks.append(Click(row.raster, *pixel, row.label))
    return clicks


def _number(cell: str, column: str, where: str) -> float:
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{where} has {cell!r:.40} for {column}. Give a number.")
    return value


def images_in(table: Table, column: int, labels: list[str], data: Collection) -> list[Raster | None]:
    """Return each row's image. One that has a checksum may have gone, as the brush keeps such rows."""

    def open_origin(origin: str) -> Collection:
        is_data = Path(origin).resolve() == data.source and not (data.reading.include or data.reading.exclude)
        return data if is_data else open_collection(origin, reading=data.reading.of_all_files())

    located, _ = locate_rows(table, column, labels, open_origin, data)
    columns = {key: table.cells(key) for key in _LIKE_PLANES if key in table.keys}
    if "plane" in dict(data.reading.columns):
        columns = {"given": table.cells(find_columns(table, ("plane",), required=("plane",))["plane"])}
    items, opened, rasters = dict[Any, tuple[str, Item]](), dict[str, Raster](), list[Raster | None]()
    for at, ((path, image), checksum) in enumerate(zip(located, table.cells("checksum"), strict=True)):
        where, planes = f"Line {table.rows[at].line} of {table.file}", {k: c[at] for k, c in columns.items()}
        if not (image or checksum):
            raise InputError(
                f"{where} marks {path}, which was not found. Give paths that are relative to the table, or "
                f"as in the data, such as {data.paths[0]}."
            )
        if (key := (path, *planes.values())) not in items and image:
            item = image if isinstance(image, Item) else file_item(table.file.parent / parse_region(path)[0])
            items[key] = name, item = _on_plane(path, item, planes, data, where)
            opened[name] = opened.get(name) or open_marked(name, item, data)
        rasters.append(opened[items[key][0]] if image else None)
    if lost := [path for path, image in located if not image]:
        progress.warn(
            f"Left out {progress.counted(len(lost), 'mark')} for want of the image, such as {lost[0]}."
        )
    return rasters


def _on_plane(path: str, item: Item, cells: dict[str, str], data: Collection, where: str) -> tuple[str, Item]:
    """Return the plane of a stack that a row marks. `cells` are those of its columns that could name one."""
    if item.region or data.reading.planes in ("max", "bands") or not (cells or data.reading.planes == "each"):
        return path, item
    with marks_need(path):
        count = len(regions.outline(True, 1, item)[0])
    if count == 1:
        return path, item
    first = int("given" not in cells)  # Fiji counts its slices from 1
    others = [cell for key, cell in cells.items() if key not in ("given", "slice") and cell not in ("", "1")]
    if (cell := cells.get("given") or cells.get("slice")) and not others:
        if not 0 <= (plane := int(_number(cell, "the plane", where)) - first) < count:
            raise InputError(f"{where} marks plane {cell}, but {path} has {count}, which count from {first}.")
        return Region(plane).name(path), item.cut(Region(plane))
    raise InputError(
        f"{where} marks {path}, which has {count} planes. Say which: in the path, as in {path}#plane=0; in a "
        "column that counts from 0, with --columns plane=TITLE; or in a column Slice that counts from 1. Or "
        "add --planes max."
    )


def _require_points(table: Table, rows: Sequence[_Row], or_boxes: bool) -> None:
    """Refuse rows that seem to be boxes, of which x and y may be a corner, outside the thing itself."""
    for across, down in (("width", "height"), ("w", "h")) if "x" not in table.given else ():
        sizes = set(zip(table.cells(across), table.cells(down), strict=True))
        if {size for size in sizes if all(size) and size != ("0", "0")} - {
            tuple(map(str, r.raster.size)) for r in rows
        }:
            raise InputError(
                f"{table.file} has the columns {across} and {down}, so x and y may be the corners of boxes. "
                "Give points that lie within the things. If they do, add --columns x=x,y=y"
                + f". For boxes, add --columns left=x,top=y,width={across},height={down}"
                * or_boxes
            )


def _pixel(row: _Row, units: str) -> tuple[int, int] | None:
    """Return the pixel that a row marks in these units, or None if it lies outside the image."""
    raster, (x, y) = row.raster, (row.x, row.y)
    if units in ("fraction", "percent"):
        whole = 1 if units == "fraction" else 100
        x, y = (
            side - 1 if at == whole else at * side / whole
            for at, side in zip((x, y), raster.size, strict=True)
        )
    elif units == "calibrated" and (transform := raster.placement.profile.get("transform")):
        x, y = rowcol(transform, x, y, op=float)[::-1]
    elif units == "calibrated":
        across, down = raster.metadata.pixel_size or (math.nan, math.nan)
        x, y = x / across, y / down
    return (int(x), int(y)) if 0 <= x < raster.width and 0 <= y < raster.height else None


def _only_unit(file: Path, rows: Sequence[_Row]) -> str:
    """Return "pixels", unless the marks also fit their images in a unit that spreads them further.

    Other units have decimals. So whole numbers are only doubted if, as pixels, they all lie in one corner.
    """

    def reach(units: str) -> np.ndarray:
        pixels = [_pixel(row, units) or (math.nan, math.nan) for row in rows]
        return (np.add(pixels, 1) / [row.raster.size for row in rows]).max(0)  # type: ignore[no-any-return]

    as_pixels, are_whole = reach("pixels"), all(row.x.is_integer() and row.y.is_integer() for row in rows)
    in_corner = (as_pixels <= 0.5).all()
    others = [
        units
        for units in UNITS
        if (reach(units) > (as_pixels if not are_whole else 0.5 if in_corner else 1)).all()
    ]
    if others:
        x, y, first = [row.x for row in rows], [row.y for row in rows], rows[0].raster
        raise InputError(
            f"In {file}, x runs from {min(x):g} to {max(x):g} and y from {min(y):g} to {max(y):g}, and "
            f"{first.name} is {first.width}×{first.height}. Say what they are: "
            + "; ".join(f"--units {units} for {UNITS[units]}" for units in [*others, "pixels"])
            + "."
        )
    if in_corner and len(rows) >= 6:
        progress.warn(
            f"All marks of {file} lie in the top left quarter of their images. If they were made on smaller "
            "copies, scale them up."
        )
    return "pixels"


def _values(table: Table, labels: Sequence[str], classes: set[str]) -> dict[str, int] | None:
    """Return the values of `classes` in the brush's table, which older ones give by their order."""
    if "stroke" not in table.keys:
        return None
    values: dict[str, int] = {}
    for label, cell in zip(labels, table.cells("value"), strict=True):
        # Where a person has changed a label, the value beside it is still that of the earlier class.
        value = int(cell) if cell.isdecimal() and len(cell) < 4 else NO_DATA
        if value < NO_DATA and label not in values and value not in values.values():
            values[label] = value
    for label in labels:
        values.setdefault(label, min(set(range(NO_DATA)) - set(values.values())))
    return {label: values[label] for label in sorted(classes, key=values.__getitem__)}
