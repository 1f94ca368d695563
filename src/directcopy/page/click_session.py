"""The counter that a project's clicks give, and the objects that it finds."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from directcopy.core import progress
from directcopy.data.decoding.picture import Box
from directcopy.data.items import Region, parse_region
from directcopy.data.raster import Raster
from directcopy.data.tables.parsing import read_table
from directcopy.data.tables.schema import AREA, EDGES, NONE, undefused
from directcopy.data.tables.writing import write_table
from directcopy.page.brush_session import BrushSession, fault_of
from directcopy.page.catalog import Place
from directcopy.page.edits import Refused
from directcopy.page.folder import BOXES, COUNTED
from directcopy.page.project import Project, Stroke
from directcopy.tasks.segment.objects.corrections import claimed, middles_of, widths_of
from directcopy.tasks.segment.objects.count import write_counts
from directcopy.tasks.segment.objects.counter import Counter
from directcopy.tasks.segment.objects.marks import MarkedImage, ObjectMarks
from directcopy.tasks.segment.objects.session import CountSession

_STEADY = 1.3  # a new guess of the width must differ by this factor, since each width needs its own features


class ClickSession:
    """It shares the brush's views and its thread. `counting` has the same images."""

    def __init__(self, project: Project, painting: BrushSession, counting: CountSession) -> None:
        self._project, self._painting, self.counting = project, painting, counting
        self._ids = dict(zip((raster.name for raster in painting.rasters), painting.ids, strict=True))
        self._by_name = {raster.name: raster for raster in counting.rasters}
        self._by_id = {self._ids[r.name]: r for r in reversed(counting.rasters) if r.name in self._ids}
        self._fitted: tuple[int, Counter | None] = -1, None
        self._marks, self._guessed_width = ObjectMarks([], []), 0.0

    def counter(self) -> Counter | None:
        """Fit to the clicks, or return None if no object is clicked."""
        revision, _, clicks = self._project.painting("clicks")
        if self._fitted[0] != revision:
            self._marks, counter = self._marks_of(clicks), None
            if self._marks.classes:
                stated = self._project.records["clicks"].sections["settings"].get("width")
                width = stated or self._steady_guess()
                counter = self.counting.fit(self._marks, width, bool(stated), self._is_draft)
            self._fitted = revision, counter
        return self._fitted[1]

    @property
    def _is_draft(self) -> bool:
        """Nothing is confirmed yet. The guess of the width then still jumps from one click to the next."""
        return not any(image.areas for image in self._marks.images)

    def required_counter(self) -> Counter:
        self._project.sync_tables()
        if not (counter := self.counter()) or self._is_draft:
            raise Refused("Click some objects first, and confirm an image or a rectangle.")
        return counter.remembering(self._marks)

    def found(self, view: int) -> dict[str, Any]:
        """Return a view's `objects`, each as x, y, its class and its width, and their usual `width`."""
        if not (counter := self.counter()):
            return {"objects": [], "width": 0}
        found = counter.find(self.counting.patches, *self._place_of(view))
        names = [counter.classes[label] for label in found.labels]
        columns = found.x.tolist(), found.y.tolist(), names, widths_of(found.edges).tolist()
        return {"objects": list(zip(*columns, strict=True)), "width": counter.width}

    def prepare(self, view: int) -> None:
        """Do now what the first click in a view would have to wait for."""
        if counter := self._fitted[1]:
            raster, box = self._place_of(view)
            self.counting.prepare(raster, counter.width, box, self._is_draft)
        else:
            self.counting.prepare_drafts()

    def write_boxes(self, folder: Path, labelled: Sequence[Place], is_audited: bool) -> dict[str, str]:
        """Count all images, and write the table of boxes in `folder`. Return the clicked ones' classes.

        A box that is `labelled` already stays exactly as it is, whatever is found now, since its label
        belongs to those pixels, unless it was clicked away. If the table `is_audited`, every object that is
        found again keeps its box, since the audit is a sample of those very boxes. An image with no object
        has a row with no box.
        """
        project, counter, catalog = self._project, self.required_counter(), self._project.catalog("marks")
        counts = write_counts(self.counting, counter, project.outputs, project.folder / COUNTED)._columns
        places = np.column_stack([counts[title] for title in ("x", "y", *EDGES)])
        found: dict[str, list[int]] = {}
        for row in np.flatnonzero(~np.isnan(places[:, 0])).tolist():
            found.setdefault(counts["path"][row], []).append(row)
        kept: dict[str | None, list[list[int]]] = {}
        for image, box in self._boxes_of(labelled):
            kept.setdefault(image, []).append(box)
        marked = {self._ids[image.raster.name]: image for image in self._marks.images}
        earlier = _boxes_in(folder / BOXES) if is_audited and (folder / BOXES).exists() else {}
        table, classes = list[tuple[Any, ...]](), dict[str, str]()
        for number, (image, name) in enumerate(zip(catalog.ids, catalog.collection.paths, strict=True)):
            path, own = catalog.copy(number)[0], places[found.get(name, [])].astype(int)
            before = earlier.get(path, np.empty((0, 4), int))
            again = claimed(own[:, 2:], middles_of(before))
            own[again[again >= 0], 2:] = before[again >= 0]
            boxes = _with_kept(own, kept.get(image, []), marked.get(image), counter.classes)
            table += [(path, *middles_of(box)[0], *box) for box in boxes] or [(path, *[np.nan] * 6)]
            classes |= {_name(path, box): label for box, label in boxes.items() if label}
        columns = dict(zip(("path", "x", "y", *EDGES), map(np.array, zip(*table, strict=True)), strict=True))
        with project.outputs.folder(folder).writing(BOXES) as partial:
            write_table(partial, columns | {"found_in": [catalog.source] * len(table)})
        return classes if counter.classes[1:] else {}

    def _boxes_of(self, places: Sequence[Place]) -> Iterator[tuple[str | None, list[int]]]:
        """Yield the id of the image in which each box lies now, and its edges."""
        rows, boxes = [], []
        for place in places:
            file, region = parse_region(place["copies"][0][0])
            if region and (box := region.box):
                rows.append({"path": region._replace(box=None).name(file), "checksum": place["checksum"]})
                boxes.append([box[0], box[1], box[0] + box[2], box[1] + box[3]])
        return zip(self._project.catalog("marks").find(rows, self._project.folder), boxes, strict=True)

    def _place_of(self, view: int) -> tuple[Raster, Box]:
        image, box = self._painting.views[view]
        return self._by_name[self._painting.rasters[image].name], box

    def _steady_guess(self) -> float:
        guess = self.counting.guess_width(self._marks)
        if not guess / _STEADY < self._guessed_width < guess * _STEADY:
            self._guessed_width = guess
        return self._guessed_width

    def _marks_of(self, clicks: list[Stroke]) -> ObjectMarks:
        """Those on an image that is missing or cannot be read now are left out."""
        by_image: dict[Raster, list[Stroke]] = {}
        for click in clicks:
            if (raster := self._by_id.get(click.image)) and np.less(click.points[0], raster.size).all():
                by_image.setdefault(raster, []).append(click)
        for raster in list(by_image):
            if fault := fault_of(raster):
                progress.warn(
                    f"{raster.name} {fault}. Its clicks are kept, but are not used until it is back."
                )
                del by_image[raster]
        classes = sorted({click.label for own in by_image.values() for click in own} - {""})

        def marked(raster: Raster, own: list[Stroke]) -> MarkedImage:
            objects = dict.fromkeys(
                (*click.points[0], classes.index(click.label)) for click in own if click.label
            )
            x, y, labels = np.array(list(objects), np.int64).reshape(-1, 3).T
            corners = (np.minimum(click.points, raster.size) for click in own if click.mark == AREA)
            areas = [(*start.tolist(), *(end - start).tolist()) for start, end in corners]
            misses = [(x + 0.5, y + 0.5) for click in own if click.mark == NONE for x, y in click.points]
            return MarkedImage(raster, x + 0.5, y + 0.5, labels, areas or None, misses)

        return ObjectMarks(classes, [marked(raster, own) for raster, own in by_image.items()])


def _boxes_in(file: Path) -> dict[str, np.ndarray]:
    """Return the edges in a table that `write_boxes` wrote, by the image's path."""
    table, boxes = read_table(file), dict[str, list[list[float]]]()
    for path, *edges in zip(*map(table.cells, ("path", *EDGES)), strict=True):
        if all(edges):
            boxes.setdefault(undefused(path), []).append([*map(float, edges)])
    return {path: np.array(own, int) for path, own in boxes.items()}


def _with_kept(
    found: np.ndarray, kept: list[list[int]], marks: MarkedImage | None, classes: list[str]
) -> dict[tuple[int, ...], str]:
    """Return an image's boxes, with the class of each clicked one. Those `kept` replace their like.

    Each row of `found` is x, y and the edges.
    """
    clicked = {}
    if marks:
        points = np.column_stack([marks.x, marks.y])
        clicked = {
            (int(x), int(y)): classes[label] for (x, y), label in zip(points, marks.labels, strict=True)
        }
        gone = claimed(kept, [*points, *marks.misses])[len(points) :]
        kept = [box for place, box in enumerate(kept) if place not in gone]
    replacing = dict(zip(claimed(found[:, 2:], middles_of(kept)).tolist(), kept, strict=True))
    return dict.fromkeys(map(tuple, kept), "") | {
        tuple(replacing.get(place, box)): clicked.get((x, y), "")
        for place, (x, y, *box) in enumerate(found.tolist())
    }


def _name(path: str, edges: Sequence[int]) -> str:
    file, region = parse_region(path)
    left, top, right, bottom = edges
    return (region or Region())._replace(box=(left, top, right - left, bottom - top)).name(file)
