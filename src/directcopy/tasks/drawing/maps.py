"""`--map`: a result for tiles, drawn over their whole images or written as data."""

import glob
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike
from directcopy.core.outputs import Outputs
from directcopy.data import Collection
from directcopy.data.items import are_boxes
from directcopy.data.tables.frames import Columns
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.tasks.context import Context
from directcopy.tasks.drawing.sheet import PICTURE_SUFFIXES

_AS_DATA = (".tif", ".tiff")


def claim_map(outputs: Outputs, map: PathLike | None) -> Path | None:
    """Claim the file of `--map`, and any earlier maps of that name, so that they are not read as data."""
    path = outputs.claim(map, (*PICTURE_SUFFIXES, *_AS_DATA))
    if path and path.suffix.lower() in _AS_DATA:
        for file in filter(outputs.is_ours, path.parent.glob(f"{glob.escape(path.stem)}-*{path.suffix}")):
            outputs.claim(file)
    return path


def claim_tile_maps(outputs: Outputs, path: Path | None, collection: Collection) -> None:
    """Refuse `--map` unless the `collection` has tiles, and claim the TIFF of each of its images."""
    if path and not _has_tiles(collection):
        if are_boxes(collection.items).any():
            raise InputError("--map draws tiles, and these are boxes. The table says where each lies.")
        raise InputError(
            "--map draws tiles over their whole images, and these are not cut. Add --tile PIXELS."
        )
    if path and path.suffix.lower() in _AS_DATA:
        from directcopy.tasks.drawing import tiles  # rasterio is slow to import

        for file in tiles.map_files(path, collection):
            for name in {file, tiles.legend_file(file)} - outputs.claimed.keys():
                outputs.claim(name)


def tile_columns(paths: Sequence[str], collection: Collection) -> Columns:
    """Return the columns that say where each of `paths` lies in its image, if they are tiles or boxes."""
    if not _has_tiles(collection):
        if not are_boxes(collection.items).any():
            return {}
        rows = {path: row for row, path in enumerate(collection.paths)}
        return dict(collection.select([rows[path] for path in paths]).box_columns())
    from directcopy.tasks.drawing import tiles

    return tiles.tile_columns(paths, collection)


def _has_tiles(collection: Collection) -> bool:
    return any(region and region.corner for region in collection.items["region"])


def draw_map(
    context: Context, path: Path | None, embedded: Embeddings, values: np.ndarray, legend: Sequence[str] | str
) -> None:
    """Write the map of each tile's value. `legend` names the classes, or says what the values measure."""
    if not (path and context.group.first):
        return
    if path.suffix.lower() in _AS_DATA:
        from directcopy.tasks.drawing import tiles

        files = tiles.map_files(path, embedded.collection)
        for file, tiling in zip(files, tiles.tilings(embedded.collection), strict=False):
            tiles.write_map(
                context.outputs, file, tiling, values, None if isinstance(legend, str) else legend
            )
        progress.note(
            f"Wrote {progress.counted(len(files), 'map')}: {files[0]}{' and so on' * bool(files[1:])}."
        )
        return
    from directcopy.tasks.drawing.tile_map import draw_tile_maps  # matplotlib is slow to import

    picture, drawn, total = draw_tile_maps(embedded, context.spec.format, values, legend)
    with context.outputs.writing(path) as partial:
        picture.save(partial, quality=92)
    some = f", for the first {drawn} of {total:,} images (--include chooses others)" if drawn < total else ""
    progress.note(f"Drew the map in {path}{some}.")
