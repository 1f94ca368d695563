"""Segmenting a collection: a mask and an overlay for each image, and the table of areas."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from directcopy.core import progress
from directcopy.data.raster import Raster, Rasters
from directcopy.data.tables.frames import Columns, frame
from directcopy.data.tables.writing import write_table
from directcopy.tasks.drawing.mask_files import (
    Colour,
    ResultFolder,
    class_colours,
    mask_file,
    mask_suffix,
    measured,
    name_classes,
    rounded,
    unique_names,
)
from directcopy.tasks.drawing.overlays import Overlay
from directcopy.tasks.segment.grid import Grid
from directcopy.tasks.segment.painted import CLASSES
from directcopy.tasks.segment.patches import Patches
from directcopy.tasks.segment.segmenter import Segmenter

if TYPE_CHECKING:
    import pandas

AREAS = "areas.csv"


@dataclass(frozen=True)
class Segmentation:
    """What `segment` found.

    Attributes:
        out: The folder that was written.
        classes, values: The names of the classes, and the number that stands for each in a mask.
        patch: The side of a patch, in the images' pixels.
        paths, masks: Each image's path, and the path of its mask within `out`.
        pixels, areas: Arrays (images, classes). An area is NaN where the file gives no scale.
        units: The unit of each image's areas.

    Example:
        >>> result = directcopy.segment("facebook/dinov2-small", "slides/", marks="clicks.csv", out="masks")
        >>> pixels_by_class = result.to_frame().groupby("label")["pixels"].sum()
    """

    out: Path
    classes: list[str]
    values: list[int]
    patch: float
    paths: list[str] = field(repr=False)
    masks: list[str] = field(repr=False)
    pixels: np.ndarray = field(repr=False)
    areas: np.ndarray = field(repr=False)
    units: list[str] = field(repr=False)

    def columns(self) -> Columns:
        def for_each_class(cells: Sequence[str]) -> list[str]:
            return [cell for cell in cells for _ in self.classes]

        shares = 100 * self.pixels / self.pixels.sum(1, keepdims=True).clip(min=1)
        scaled: Columns = {"area": self.areas.ravel(), "unit": for_each_class(self.units)}
        return {
            "path": for_each_class(self.paths),
            "label": self.classes * len(self.paths),
            "value": np.tile(self.values, len(self.paths)),
            "pixels": self.pixels.ravel(),
            "share": shares.ravel().round(4),
            "mask": for_each_class(self.masks),
            **(scaled if any(self.units) else {}),
        }

    def to_frame(self) -> "pandas.DataFrame":
        """Return the table `areas.csv` as a pandas DataFrame."""
        return frame(self.columns())


def files_for(images: Rasters, folder: ResultFolder) -> dict[Raster, list[str]]:
    """Each image's mask and overlay. Refuses to go on if someone's own file is in the way."""
    names = zip(images.readable, unique_names([raster.name for raster in images.readable]), strict=True)
    files = {raster: [f"masks/{name}{mask_suffix(raster)}", f"overlays/{name}.jpg"] for raster, name in names}
    folder.require_ours([AREAS, CLASSES, *(name for own in files.values() for name in own)])
    return files


def palette_of(segmenter: Segmenter) -> dict[int, Colour]:
    """A class that is named by a colour, as in masks that were painted in colours, keeps it."""
    named = [
        name[0] == "#" and len(name) == 7 and set(name[1:]) <= set("0123456789abcdef")
        for name in segmenter.classes
    ]
    own = [tuple(bytes.fromhex(name[1:])) for name in segmenter.classes] if all(named) else None
    return dict(zip(segmenter.values, own or class_colours(len(named)), strict=True))


def write_masks(
    segmenter: Segmenter,
    patches: Patches,
    images: Rasters,
    folder: ResultFolder,
    files: dict[Raster, list[str]],
    legend: Image.Image | None = None,
) -> Segmentation:
    """Images that an earlier run finished with the same segmenter are left as they are."""
    fingerprint, palette = segmenter.fingerprint(patches.encoder), palette_of(segmenter)
    names = dict(zip(segmenter.values, segmenter.classes, strict=True))

    def segmented(raster: Raster) -> np.ndarray:
        key, (mask, picture) = f"{fingerprint} {raster.item.key}", files[raster]
        if (earlier := folder.earlier(key, files[raster])) is not None:
            task.advance(raster.width * raster.height)
            return np.array(earlier)
        sums, overlay = np.zeros((2, 256)), Overlay(raster, palette)
        with folder.writing(mask) as partial, mask_file(partial, raster, palette) as write:
            for box, pixels, values in segmenter.blocks(patches, Grid(raster, segmenter.patch)):
                write(box, values)
                overlay.add(box, pixels, values)
                sums += measured(raster, box, values)
                task.advance(values.size)
        if mask.endswith(".tif"):
            name_classes(folder.path / mask, names, palette)
        with folder.writing(picture) as partial:
            overlay.save(partial, legend)
        folder.finished(key, files[raster], sums[:, segmenter.values].tolist())
        return sums[:, segmenter.values]

    with progress.task("Segmenting", sum(raster.width * raster.height for raster in images.readable)) as task:
        done = dict(images.each(segmented))
    pixels, areas = np.stack(list(done.values()), 1)
    result = Segmentation(
        folder.path,
        segmenter.classes,
        segmenter.values,
        segmenter.patch,
        [raster.name for raster in done],
        [files[raster][0] for raster in done],
        pixels.astype(np.int64),
        rounded(areas),
        [raster.placement.unit for raster in done],
    )
    with folder.writing(CLASSES) as partial:
        lines = (progress.legible(names.get(value, ""), "") for value in range(max(names) + 1))
        partial.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    with folder.writing(AREAS) as partial:
        write_table(partial, result.columns())
    return result
