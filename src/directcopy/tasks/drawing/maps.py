"""`--sheet`, and `--map`: a result for tiles, drawn over their whole images or written as data."""

import glob
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike, require_writable, user_path
from directcopy.data import Collection
from directcopy.data.overwriting import without_output
from directcopy.data.tables.frames import Columns
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.tasks.context import Context
from directcopy.tasks.drawing import sheet

_AS_DATA = (".tif", ".tiff")


def for_sheet(collection: Collection, file: PathLike | None) -> tuple[Collection, Path | None]:
    """Refuses a picture that cannot be written. The collection comes back without an earlier one."""
    if file is None:
        return collection, None
    sheet.require_usable(path := user_path(file))
    return without_output(collection, path, sheet.is_sheet), path


def for_map(collection: Collection, map: PathLike | None) -> tuple[Collection, Path | None]:
    """`for_sheet`, for a picture or a TIFF that needs tiles."""
    if map is None:
        return collection, None
    path = user_path(map)
    if path.suffix.lower() not in (*_AS_DATA, ".png", ".jpg", ".jpeg"):
        raise InputError(f"Cannot tell the format of {path}. End its name with .png or .jpg, or with .tif.")
    collection = without_map(collection, path)
    if not _has_tiles(collection):
        raise InputError(
            "--map draws tiles over their whole images, and these are not cut. Add --tile PIXELS."
        )
    if path.suffix.lower() in _AS_DATA:
        from directcopy.tasks.drawing import tiles

        for file in tiles.map_files(path, collection):
            require_writable(file)
            if file.exists() and file.stat().st_size and not tiles.is_our_map(file):
                raise InputError(
                    f"{file} exists, and directcopy did not write it. Name another file to write."
                )
    return collection, path


def without_map(collection: Collection, path: Path | None) -> Collection:
    """The collection, less the earlier maps of that name that lie in it."""
    if not path or path.suffix.lower() not in _AS_DATA:
        return for_sheet(collection, path)[0]
    from directcopy.tasks.drawing import tiles  # rasterio is slow to import

    for file in filter(tiles.is_our_map, path.parent.glob(f"{glob.escape(path.stem)}*{path.suffix}")):
        collection = without_output(collection, file, tiles.is_our_map)
    return collection


def tile_columns(paths: Sequence[str], collection: Collection) -> Columns:
    """The columns that say where each of `paths` lies in its image. There are none unless some are tiles."""
    if not _has_tiles(collection):
        return {}
    from directcopy.tasks.drawing import tiles

    return tiles.tile_columns(paths, collection)


def _has_tiles(collection: Collection) -> bool:
    return any(piece and piece.corner for piece in collection.items["piece"])


def draw_map(
    context: Context, path: Path | None, embedded: Embeddings, values: np.ndarray, legend: Sequence[str] | str
) -> None:
    """`legend` names the classes that `values` count, or says what they measure."""
    if not (path and context.group.first):
        return
    if path.suffix.lower() in _AS_DATA:
        from directcopy.tasks.drawing import tiles

        files = tiles.map_files(path, embedded.collection)
        for file, tiling in zip(files, tiles.tilings(embedded.collection), strict=False):
            tiles.write_map(file, tiling, values, None if isinstance(legend, str) else legend)
        progress.note(
            f"Wrote {progress.counted(len(files), 'map')}: {files[0]}{' and so on' * bool(files[1:])}."
        )
        return
    from directcopy.tasks.drawing.tile_map import write_map  # matplotlib is slow to import

    drawn, total = write_map(path, embedded, context.spec.format, values, legend)
    some = f", for the first {drawn} of {total:,} images (--include chooses others)" if drawn < total else ""
    progress.note(f"Drew the map in {path}{some}.")
