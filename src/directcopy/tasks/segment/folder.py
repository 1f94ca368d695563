"""The folder that `segment` or `outliers --masks` fills: masks, overlays, `classes.txt` and `areas.csv`.

A value must stand for the same class in every mask, also in those of other images that an earlier run left.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from directcopy.core import progress
from directcopy.core.outputs import OutputFolder
from directcopy.data.checksums import checksum
from directcopy.data.raster import Raster, Rasters
from directcopy.data.tables.frames import Columns
from directcopy.tasks.drawing.mask_files import (
    Colour,
    MaskBlock,
    legend_xml,
    mask_file,
    mask_suffix,
    pixels_and_areas,
    rounded,
    unique_names,
)
from directcopy.tasks.drawing.overlays import Overlay
from directcopy.tasks.segment.result_folder import ResultFolder, location

AREAS, CLASSES = "areas.csv", "classes.txt"
Blocks = Generator[MaskBlock, None, None]


class ImageResult(NamedTuple):
    """What the record holds of one image. `pixels` and `areas` have a number for each of `classes`."""

    path: str
    location: str
    checksum: str
    key: str  # changes with the model, and with the image's file
    files: list[str]  # the mask, the overlay, any heat map, and any legend
    classes: list[str]
    values: list[int]
    pixels: list[int]
    areas: list[float]  # NaN where the file gives no scale
    unit: str
    score: float | None  # of `outliers`
    unlike: bool = False  # the images that were learned from


class MaskFolder(ResultFolder[ImageResult]):
    """The masks that `images` are to get. `names` gives each value's class."""

    result_type, noun, tables = ImageResult, "mask", (AREAS,)

    def __init__(
        self, folder: OutputFolder, images: Rasters, names: Mapping[int, str], heat: bool = False
    ) -> None:
        self._names, self._heat = names, heat
        stems = zip(images.readable, unique_names([raster.name for raster in images.readable]), strict=True)
        super().__init__(folder, images, [_files(raster, stem, heat) for raster, stem in stems])
        folder.claim([CLASSES])

    def fill(
        self,
        fingerprint: str,
        palette: Mapping[int, Colour],
        draw: Callable[[Raster], tuple[Blocks, Overlay, float | None]],
        table: Path | None = None,
    ) -> list[ImageResult]:
        """Write the masks that are not there yet. `draw` gives an image's mask, empty overlay and score."""

        def write(raster: Raster, key: str, task: progress.Task) -> ImageResult:
            return self._write(raster, key, palette, *draw(raster), task)

        return self._fill(fingerprint, "Writing masks", write, table)

    def _is_foreign(self, result: ImageResult) -> bool:
        return self._heat != (result.score is not None)

    def _joins(self, result: ImageResult) -> bool:
        return _agree(self._names, dict(zip(result.values, result.classes, strict=True)))

    def _columns(self, results: Sequence[ImageResult]) -> list[Columns]:
        return [area_columns(results)]

    def _clear(self, current: set[tuple[str, ...]], table: Path | None) -> None:
        super()._clear(current, table)
        names = {v: name for r in self._results.values() for v, name in zip(r.values, r.classes, strict=True)}
        names |= self._names
        lines = (progress.legible(names.get(value, ""), "") for value in range(max(names) + 1))
        self.folder.write_text(CLASSES, "".join(f"{line}\n" for line in lines))

    def _write(
        self,
        raster: Raster,
        key: str,
        palette: Mapping[int, Colour],
        blocks: Blocks,
        overlay: Overlay,
        score: float | None,
        task: progress.Task,
    ) -> ImageResult:
        folder, files, sums = self.folder, self.files[raster], np.zeros((2, 256))
        with (
            folder.writing(files[0]) as partial,
            mask_file(partial, raster, palette) as write,
            closing(blocks),
        ):
            for box, pixels, mask in blocks:
                write(box, mask)
                overlay.add(box, pixels, mask)
                sums += pixels_and_areas(raster, box, mask)
                task.advance(mask.size)
            with folder.writing(files[1]) as picture:
                overlay.save(picture)
            if files[-1].endswith(".xml"):
                folder.write_text(files[-1], legend_xml(self._names, palette))
        values, identity = list(self._names), (raster.name, location(raster), checksum(raster.item), key)
        measures = sums[0, values].astype(int).tolist(), rounded(sums[1, values]).tolist()
        return ImageResult(
            *identity, files, list(self._names.values()), values, *measures, raster.placement.unit, score
        )


def area_columns(results: Sequence[ImageResult]) -> Columns:
    """Return the table `areas.csv`, with a row for each image and class."""
    rows = [(result, at) for result in results for at in range(len(result.classes))]
    columns: Columns = {
        "path": [result.path for result, _ in rows],
        "label": [result.classes[at] for result, at in rows],
        "value": np.array([result.values[at] for result, at in rows]),
        "pixels": np.array([result.pixels[at] for result, at in rows]),
        "share": np.round([100 * result.pixels[at] / max(1, sum(result.pixels)) for result, at in rows], 4),
        "mask": [result.files[0] for result, _ in rows],
    }
    if any(result.unit for result in results):
        columns["area"] = np.array([result.areas[at] for result, at in rows])
        columns["unit"] = [result.unit for result, _ in rows]
    if any(result.unlike for result in results):
        columns["unlike"] = np.array([result.unlike for result, _ in rows])
    return columns


def _files(raster: Raster, stem: str, heat: bool) -> list[str]:
    mask = f"masks/{stem}{mask_suffix(raster)}"
    legend = [f"{mask}.aux.xml"] if mask.endswith(".tif") else []
    return [mask, f"overlays/{stem}.jpg", *([f"heat/{stem}.tif"] if heat else []), *legend]


def _agree(names: Mapping[int, str], others: Mapping[int, str]) -> bool:
    """Return whether two lists of classes can be joined, with one name to a value and one value to a name."""
    pairs = {*names.items(), *others.items()}
    return len(pairs) == len({*names, *others}) == len({*names.values(), *others.values()})
