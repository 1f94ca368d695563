"""The folder that `count` fills: `objects.csv`, `counts.csv` and overlays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from directcopy.core import progress
from directcopy.core.outputs import OutputFolder
from directcopy.data.checksums import checksum
from directcopy.data.raster import Raster, Rasters
from directcopy.data.sources.memory import SOURCE
from directcopy.data.tables.frames import Columns
from directcopy.data.tables.schema import EDGES
from directcopy.tasks.drawing.legend import draw_legend
from directcopy.tasks.drawing.mask_files import unique_names
from directcopy.tasks.segment.marked_pictures import plain_overlay
from directcopy.tasks.segment.objects.counter import Counter
from directcopy.tasks.segment.patches import Patches
from directcopy.tasks.segment.result_folder import ResultFolder, fingerprint, location

OBJECTS, COUNTS = "objects.csv", "counts.csv"


class ImageObjects(NamedTuple):
    """What the record holds of one image."""

    path: str
    location: str
    checksum: str
    key: str
    files: list[str]  # the overlay
    classes: list[str]
    found_in: str
    objects: list[list[float]]  # x, y, the four edges, the class's place, and the confidence
    unlike: bool = False

    @property
    def counts(self) -> list[int]:
        return np.bincount([int(row[6]) for row in self.objects], minlength=len(self.classes)).tolist()  # type: ignore[no-any-return]


class CountFolder(ResultFolder[ImageObjects]):
    result_type, noun, tables = ImageObjects, "result", (OBJECTS, COUNTS)

    def __init__(self, folder: OutputFolder, images: Rasters, classes: Sequence[str]) -> None:
        self._classes, source = list(classes), images.collection.source
        self._source = "" if source == SOURCE else source.as_posix()
        stems = unique_names([raster.name for raster in images.readable])
        super().__init__(folder, images, [[f"overlays/{stem}.jpg"] for stem in stems])

    def fill(self, counter: Counter, patches: Patches) -> list[ImageObjects]:
        colours = list(counter.palette.values())
        legend = draw_legend(counter.classes, colours)

        def write(raster: Raster, key: str, task: progress.Task) -> ImageObjects:
            files, of_file = self.files[raster], checksum(raster.item)
            found = counter.corrected(counter.find(patches, raster), raster, of_file)
            overlay = plain_overlay(raster, patches, legend)
            overlay.add_boxes(found.edges, [colours[label] for label in found.labels])
            with self.folder.writing(files[0]) as partial:
                overlay.save(partial)
            task.advance(raster.width * raster.height)
            whole, shares = np.column_stack(found[:4]).tolist(), found.confidence.tolist()
            rows = [[*row, round(share, 3)] for row, share in zip(whole, shares, strict=True)]
            identity = raster.name, location(raster), of_file, key
            return ImageObjects(*identity, files, self._classes, self._source, rows)

        # The rows say where their images lie, so they are written anew if those are given by another way.
        return self._fill(f"{fingerprint(patches.encoder, counter)} {self._source}", "Counting", write)

    def _joins(self, result: ImageObjects) -> bool:
        return set(result.classes) == set(self._classes)

    def _columns(self, results: Sequence[ImageObjects]) -> list[Columns]:
        return [object_columns(results), count_columns(results)]


def object_columns(results: Sequence[ImageObjects]) -> Columns:
    """Return `objects.csv`. An image with no object has a row with no box, so that it still counts as 0.

    As in the table of `classify`, a label is only a guess until a person changes it or sets `given`.
    """
    rows = [(result, row) for result in results for row in result.objects or [[np.nan] * 8]]
    numbers = np.array([row for _, row in rows], float)
    labels = [result.classes[int(row[6])] if result.objects else "" for result, row in rows]
    columns: Columns = {"path": [result.path for result, _ in rows]}
    columns |= dict(zip(("x", "y", *EDGES), numbers.T, strict=False))
    columns |= {
        "label": labels,
        "confidence": numbers[:, 7],
        "given": np.zeros(len(rows), bool),
        "guess": labels,
    }
    return columns | {"found_in": [result.found_in for result, _ in rows]}


def count_columns(results: Sequence[ImageObjects]) -> Columns:
    """Return `counts.csv`, with a row for each image and class."""
    rows = [(r, name, count) for r in results for name, count in zip(r.classes, r.counts, strict=True)]
    columns: Columns = {
        "path": [result.path for result, _, _ in rows],
        "label": [name for _, name, _ in rows],
        "count": np.array([count for _, _, count in rows]),
    }
    if any(result.unlike for result in results):
        columns["unlike"] = np.array([result.unlike for result, _, _ in rows])
    return columns
