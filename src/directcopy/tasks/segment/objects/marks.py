"""The marks that `count` learns from: a click or a box for each object.

Every object of a marked image is taken to be marked. A row with only a path marks an image as empty. A box
labelled `(area)` limits the marks of its image to that rectangle, and a click labelled `(none)` is on
background. In the labelling page's table, only such rectangles are complete.
"""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import user_path
from directcopy.data import Collection, open_collection
from directcopy.data.boxes.objects import Edges, Frame
from directcopy.data.boxes.table import TableBoxes, box_columns, boxes_flag, read_numbers
from directcopy.data.decoding.picture import Box
from directcopy.data.items import iter_items, parse_region
from directcopy.data.raster import Raster
from directcopy.data.tables.columns import advice, columns_for, find_columns, spare_columns
from directcopy.data.tables.parsing import Table, is_table, read_table
from directcopy.data.tables.schema import AREA, NONE, UNNAMED
from directcopy.tasks.segment.clicks import clicks_in, images_in, labels_in
from directcopy.tasks.segment.marks import MOST_CLASSES, open_marked

_WANTED = "Give --marks a table with the columns path, x and y, or boxes."
_SAME_PLACE = 2.5  # pixels, which is less than the narrowest object


class MarkedImage(NamedTuple):
    """The objects that are marked in one image. All is in its own pixels, from its top left."""

    raster: Raster
    x: np.ndarray
    y: np.ndarray
    labels: np.ndarray  # places among the classes, or -1
    # Every object within these is marked. With none, that holds for the whole image, and with None nowhere.
    areas: Sequence[Box] | None = ()
    misses: Sequence[tuple[float, float]] = ()  # places with no object
    sizes: np.ndarray | None = None  # (objects, 2): each box's width and height, or NaN for a click


class ObjectMarks(NamedTuple):
    classes: list[str]
    images: list[MarkedImage]
    have_guesses: bool = False  # they are from one of our tables, which a person may not have checked


class _Mark(NamedTuple):
    raster: Raster
    edges: Edges | None  # a click's have no extent, and an empty image has none
    label: str = ""


def read_object_marks(source: Any, data: Collection, units: str | None = None) -> ObjectMarks:
    """Read a table or DataFrame of clicks, or any source of boxes."""
    path = None if hasattr(source, "to_csv") else user_path(source)
    if path and "*" not in str(path) and not os.path.exists(path):  # noqa: PTH110
        raise InputError(f"{source} does not exist. {_WANTED}")
    is_a_table = not path or (path.is_file() and is_table(path) and path.name != "classes.txt")
    table = read_table(path or source, dict(data.reading.columns)) if is_a_table else None
    if table and "stroke" in table.keys and "left" not in table.keys:
        raise InputError(f"{table.file} holds strokes of the brush, which are for `segment`. {_WANTED}")
    name, boxes = table.file if table else source, box_columns(table) if table else {}
    has_clicks = table and set(columns_for("x", table.header.cells, table.given.get("x"))) - {*boxes.values()}
    if table and (has_clicks or not boxes):
        marks = list(_of_clicks(table, boxes, data, units))
    elif units:
        raise InputError("--units is for a table of clicks, and boxes count pixels. Leave it out.")
    else:
        marks = list(_of_boxes(source, data))
    marks = [m._replace(label=m.label.lower()) if m.label.lower() in (AREA, NONE) else m for m in marks]
    # People name the rare objects and leave the rest blank. Only in our tables of labels is a blank unknown.
    if not (is_ours := bool(table and {"guess", "chosen"} & set(table.keys))):
        marks = [mark._replace(label=mark.label or UNNAMED) for mark in marks]
    objects = [mark for mark in marks if mark.edges and mark.label not in (AREA, NONE)]
    if not objects:
        raise InputError(f"{name} marks no object. Click every object in an image or two.")
    classes = sorted({mark.label for mark in objects} - {""}) or [UNNAMED]
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f"{name} has {len(classes):,} classes, over the limit of {MOST_CLASSES}. Give objects of one "
            "kind the same label, or leave the labels out with --columns label="
        )
    by_image: dict[Raster, list[_Mark]] = {}
    for mark in marks:
        by_image.setdefault(mark.raster, []).append(mark)
    is_of_page = bool(table and "stroke" in table.keys)
    return ObjectMarks(classes, [_image(own, classes, is_of_page) for own in by_image.values()], is_ours)


def _of_clicks(table: Table, boxes: dict[str, int], data: Collection, units: str | None) -> Iterator[_Mark]:
    """Yield the marks of a table with x and y. A row that also has a box counts as that box."""
    if not {"x", "y"} <= {*table.keys, *table.given} and (flag := boxes_flag(table)):
        raise InputError(f"{table.file} has no clicks. If it holds boxes, give {flag}")
    at = find_columns(table, ("path", "x", "y", "label"), required=("path", "x", "y"))
    if "label" not in (*at, *table.given) and spare_columns(table, at | boxes):
        said = f"{table.file.name} has no `label` column, so all objects are of one class."
        progress.note(f"{said} {advice(table, at)}")
    labels, numbers = labels_in(table, at.get("label")), read_numbers(table, boxes)
    rasters = images_in(table, at["path"], [label or UNNAMED for label in labels], data)
    frames = {row: Frame(*r.size) for row, r in enumerate(rasters) if r and numbers[row]}
    for row, edges, label in TableBoxes(table, boxes, table.cells(at["path"]), labels, numbers).objects(
        frames
    ):
        yield _Mark(rasters[row], edges, label)  # type: ignore[arg-type]
    clicked: list[Raster | None] = []
    for row, (raster, (line, cells)) in enumerate(zip(rasters, table.rows, strict=True)):
        if labels[row].lower() == AREA and not numbers[row]:
            raise InputError(
                f"Line {line} of {table.file} has the label {AREA}, but no rectangle. Give that in the "
                "columns left, top, right and bottom."
            )
        is_blank = not labels[row] and {cells[at[axis]].lower() for axis in "xy"} <= {"", "na", "nan"}
        clicked.append(None if numbers[row] or is_blank else raster)
        if raster and is_blank:
            yield _Mark(raster, None)
    for raster, x, y, label in clicks_in(table, at, clicked, labels, units, or_boxes=True):
        yield _Mark(raster, (x + 0.5, y + 0.5, x + 0.5, y + 0.5), label)


def _of_boxes(source: Any, data: Collection) -> Iterator[_Mark]:
    boxes, opened = (
        open_collection(source, beside=data, reading=data.reading.of_all_files()),
        dict[str, Raster](),
    )
    if boxes.empty is None:
        raise InputError(f"{source} holds no boxes. {_WANTED} For numbered masks, write 'masks/*.png'.")
    for part in (boxes, boxes.empty):
        for path, item, label in zip(part.paths, iter_items(part.items), part.label_names(), strict=True):
            if box := item.region and item.region.box:
                plane = item.region._replace(box=None)
                path, item = parse_region(path)[0], item.whole
                if plane.plane is not None or plane.time is not None:
                    path, item = plane.name(path), item.cut(plane)
            opened[path] = opened.get(path) or open_marked(path, item, data)
            yield _Mark(opened[path], box and (*box[:2], box[0] + box[2], box[1] + box[3]), label)


def _image(marks: Sequence[_Mark], classes: list[str], only_areas: bool) -> MarkedImage:
    def middles_and_sizes(some: Sequence[_Mark]) -> tuple[np.ndarray, np.ndarray]:
        edges = np.array([mark.edges for mark in some], float).reshape(-1, 2, 2)
        return edges.mean(1), edges[:, 1] - edges[:, 0]

    placed = [mark for mark in dict.fromkeys(marks) if mark.edges]
    objects = [mark for mark in placed if mark.label not in (AREA, NONE)]
    # Of two clicks on one spot, the later counts. Both together would say that objects are tiny.
    edges = np.array([mark.edges for mark in objects], float).reshape(-1, 4)
    repeated = {earlier for earlier, _ in KDTree(edges).query_pairs(_SAME_PLACE, np.inf)}
    objects = [mark for at, mark in enumerate(objects) if at not in repeated]
    middles, sizes = middles_and_sizes(objects)
    unnamed = 0 if classes == [UNNAMED] else -1
    labels = np.array([classes.index(mark.label) if mark.label else unnamed for mark in objects], np.int64)
    middle, size = middles_and_sizes([mark for mark in placed if mark.label == AREA])
    areas = [tuple(area) for area in np.hstack([middle - size / 2, size]).round().astype(int).tolist()]
    misses = middles_and_sizes([mark for mark in placed if mark.label == NONE])[0]
    return MarkedImage(
        marks[0].raster,
        middles[:, 0],
        middles[:, 1],
        labels,
        None if only_areas and not areas else areas,
        [tuple(place) for place in misses.tolist()],
        np.where(sizes > 0, sizes, np.nan),
    )
