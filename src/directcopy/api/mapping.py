"""`--sheet`, and `--map`: a result for tiles, drawn over their whole images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from directcopy import progress
from directcopy.api.work import PathLike, Work
from directcopy.data import Collection
from directcopy.embedding.embeddings import Embeddings
from directcopy.embedding.overwriting import without_output
from directcopy.errors import InputError
from directcopy.files import user_path
from directcopy.reporting import sheet


def for_sheet(collection: Collection, file: PathLike | None) -> tuple[Collection, Path | None]:
    """Refuses a picture that cannot be written. The collection comes back without an earlier one."""
    if file is None:
        return collection, None
    sheet.require_usable(path := user_path(file))
    return without_output(collection, path, sheet.is_sheet), path


def for_map(collection: Collection, map: PathLike | None) -> tuple[Collection, Path | None]:
    """`for_sheet`, for a picture that needs tiles."""
    collection, path = for_sheet(collection, map)
    if path and not any(piece and piece.corner for piece in collection.items["piece"]):
        raise InputError(
            "--map draws tiles over their whole images, and these are not cut. Add --tile PIXELS."
        )
    return collection, path


def draw_map(
    work: Work, path: Path | None, embedded: Embeddings, values: np.ndarray, legend: Sequence[str] | str
) -> None:
    """`legend` names the classes that `values` count, or says what they measure."""
    if path and work.group.first:
        from directcopy.reporting.tile_map import write_map  # matplotlib is slow to import

        drawn, total = write_map(path, embedded, work.encoder.format, values, legend)
        some = (
            f", for the first {drawn} of {total:,} images (--include chooses others)" if drawn < total else ""
        )
        progress.note(f"Drew the map in {path}{some}.")
