"""The folder that `segment` or `outliers --masks` fills: masks, overlays, `classes.txt` and `areas.csv`.

A later run replaces the results of its own images, and keeps those of other images, with their rows. So a
value must stand for the same class in every mask. The folder's record holds each image's result, and both
lists are written from it, so a run that is killed leaves no row that disagrees with its mask.
"""

import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike, locked_folder, user_path
from directcopy.core.outputs import OutputFolder, Outputs
from directcopy.data.checksums import checksum
from directcopy.data.raster import Raster, Rasters
from directcopy.data.tables.frames import Columns
from directcopy.data.tables.writing import write_table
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
from directcopy.tasks.segment.matching import is_unlike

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


@contextmanager
def open_folder(outputs: Outputs, out: PathLike) -> Iterator[OutputFolder]:
    """Yield the folder `out`, which no other command can fill meanwhile."""
    busy = f"Another command is writing masks in {out}. Wait for it, or name another folder."
    with locked_folder(user_path(out), ".directcopy.lock", busy):
        yield outputs.folder(out)


class MaskFolder:
    """The results that `images` are to get. `names` gives each value's class.

    Making one changes nothing, but refuses a folder in which something would be lost.
    """

    def __init__(
        self, folder: OutputFolder, images: Rasters, names: Mapping[int, str], heat: bool = False
    ) -> None:
        self.folder, self._images, self._names = folder, images, names
        stems = unique_names([raster.name for raster in images.readable])
        self.files = {r: _files(r, stem, heat) for r, stem in zip(images.readable, stems, strict=True)}
        by_mask = {files[0]: raster for raster, files in self.files.items()}
        planned = {name for files in self.files.values() for name in files}
        locations = set(map(_location, self.files))
        recorded = [ImageResult(**result) for result in folder.results.values() if isinstance(result, dict)]
        self._results = {r.files[0]: r for r in recorded if (folder.path / r.files[0]).exists()}
        self._replaced: list[ImageResult] = []
        for mask, result in self._results.items():
            is_ours_again = result.location in locations or (
                mask in by_mask and result.checksum == checksum(by_mask[mask].item)
            )
            if heat != (result.score is not None):
                self._require_overwrite(mask, "from another command")
            elif not is_ours_again and planned.intersection(result.files):
                self._require_overwrite(mask, "of another image with the same name")
            elif not is_ours_again:
                if _agree(names, dict(zip(result.values, result.classes, strict=True))):
                    continue
                self._require_overwrite(mask, f"with other classes: {', '.join(result.classes):.200}")
            self._replaced.append(result)
        listed = {name for result in self._results.values() for name in result.files}
        written = {name for name in folder.names if name.startswith(("masks/", "overlays/", "heat/"))}
        self._unlisted = {name for name in written - listed if (folder.path / name).exists()}
        for name in sorted(self._unlisted - planned):
            if name.startswith("masks/") and not name.endswith(".xml"):
                self._require_overwrite(name, "whose classes are not on record")
        folder.claim([AREAS, CLASSES, *sorted(planned), *(n for r in self._replaced for n in r.files)])

    def fill(
        self,
        fingerprint: str,
        palette: Mapping[int, Colour],
        draw: Callable[[Raster], tuple[Blocks, Overlay, float | None]],
        table: Path | None = None,
    ) -> list[ImageResult]:
        """Write each image's files, unless an earlier run with the same `fingerprint` finished them.

        `draw` gives an image's mask, its empty overlay and its score. `table` is another list of results.
        """
        keys = {raster: f"{fingerprint} {raster.item.key}" for raster in self.files}
        self._clear({(key, *self.files[raster]) for raster, key in keys.items()}, table)

        def result_of(raster: Raster) -> ImageResult:
            if (mask := self.files[raster][0]) not in self._results:
                self._results[mask] = self._write(raster, keys[raster], palette, *draw(raster), task)
                if time.monotonic() > self._table_due:
                    self._write_areas()
            else:
                task.advance(raster.width * raster.height)
            if (result := self._results[mask]).unlike != is_unlike(raster):
                self._results[mask] = result._replace(unlike=is_unlike(raster))
                self.folder.finished(mask, result.files, self._results[mask]._asdict())
            return self._results[mask]

        try:
            with progress.task("Writing masks", sum(r.width * r.height for r in self.files)) as task:
                return [result for _, result in self._images.each(result_of)]
        finally:
            self._write_areas()

    def _require_overwrite(self, mask: str, reason: str) -> None:
        if not self.folder.outputs.overwrite:
            raise InputError(
                f"{self.folder.path / mask} is a mask {reason}. Name another folder, or add --overwrite to "
                "remove such masks, with their overlays and their areas."
            )

    def _clear(self, current: set[tuple[str, ...]], table: Path | None) -> None:
        """Remove the results that are to be replaced, their rows first, and then list the classes."""
        folder = self.folder
        stale = [
            self._results.pop(r.files[0])
            for r in self._replaced
            if (r.key, *r.files) not in current or not folder.earlier(r.files[0], r.files)
        ]
        self._write_areas()
        if table and (stale or self._unlisted):
            folder.outputs.require_replaceable(table)
            table.unlink(missing_ok=True)
        for name in [*(name for result in stale for name in result.files), *self._unlisted]:
            if name not in self._unlisted or name.startswith("masks/") or folder.is_ours(name):
                folder.remove(name)
        for result in stale:
            folder.finished(result.files[0], [], None)
        names = {v: name for r in self._results.values() for v, name in zip(r.values, r.classes, strict=True)}
        names |= self._names
        lines = (progress.legible(names.get(value, ""), "") for value in range(max(names) + 1))
        folder.write_text(CLASSES, "".join(f"{line}\n" for line in lines))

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
        values, identity = list(self._names), (raster.name, _location(raster), checksum(raster.item), key)
        measures = sums[0, values].astype(int).tolist(), rounded(sums[1, values]).tolist()
        classes = list(self._names.values())
        unit, unlike = raster.placement.unit, is_unlike(raster)
        result = ImageResult(*identity, files, classes, values, *measures, unit, score, unlike)
        folder.finished(files[0], files, result._asdict())
        return result

    def _write_areas(self) -> None:
        """Write the table anew. A long one is not due again at once, so it takes a small part of the time."""
        began = time.monotonic()
        if self._results:
            with self.folder.writing(AREAS) as partial:
                write_table(partial, area_columns(list(self._results.values())))
        else:
            self.folder.remove(AREAS)
        self._table_due = began + 20 * (time.monotonic() - began) * (len(self._results) > 100)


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


def _location(raster: Raster) -> str:
    """Return where an image was read, down to its member of an archive and its plane."""
    return f"{raster.item.file} {raster.item.offset} {raster.name.rpartition('/')[2]}"


def _agree(names: Mapping[int, str], others: Mapping[int, str]) -> bool:
    """Return whether two lists of classes can be joined, with one name to a value and one value to a name."""
    pairs = {*names.items(), *others.items()}
    return len(pairs) == len({*names, *others}) == len({*names.values(), *others.values()})
