"""The command `duplicates`, and its result."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Unpack

import numpy as np

from directcopy.core.files import PathLike
from directcopy.core.outputs import Outputs
from directcopy.data import Data, PixelFormat
from directcopy.data.tables.frames import Columns, frame
from directcopy.data.tables.writing import TABLE_SUFFIXES
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.encoder.model import ModelLike
from directcopy.tasks.context import Flags, open_context
from directcopy.tasks.explore.duplicates.groups import copy_groups

if TYPE_CHECKING:
    import pandas


class Copy(NamedTuple):
    path: str
    keep: bool
    width: int
    height: int
    bytes: int
    cropped: bool  # whether it shows only part of the one to keep


@dataclass(frozen=True)
class Duplicates:
    """The copies that `duplicates` found.

    Attributes:
        groups: A list for each group of copies, the largest first. Each copy has `path`, `keep`, `width`,
            `height`, `bytes` and `cropped`, and the one to keep comes first.
        images: How many images were searched.

    Example:
        >>> table = directcopy.duplicates("run", "photos/").to_frame()
        >>> spare = table.loc[~table["keep"], "path"]
    """

    groups: list[list[Copy]]
    images: int

    def columns(self) -> Columns:
        listed = [each for group in self.groups for each in group]
        numbers = np.array([number for number, group in enumerate(self.groups) for _ in group], int)
        facts = {
            name: np.array([getattr(each, name) for each in listed], kind)
            for name, kind in Copy.__annotations__.items()
            if name != "path"
        }
        return {"path": [each.path for each in listed], "group": numbers, **facts}

    def to_frame(self) -> "pandas.DataFrame":
        """Return the table that `duplicates` writes, as a pandas DataFrame."""
        return frame(self.columns())


def duplicates(
    model: ModelLike,
    data: Data,
    out: PathLike | None = None,
    *,
    overwrite: bool = False,
    device: str = "auto",
    strict: bool = False,
    quiet: bool = False,
    **flags: Unpack[Flags],
) -> Duplicates:
    """Find copies of images, also resized, recompressed, cropped or mirrored ones. No image is changed.

    In each group of copies, the one to keep shows all that the others do. Where several would serve, it has
    the most pixels, is no link, and has the largest file.

    Args:
        model, data: An encoder, and the images. See `help(directcopy)`.
        out: A table to write, .csv or .parquet.
        overwrite, device, strict, quiet, flags: See `help(directcopy)`.

    Returns:
        `Duplicates`, with the groups of copies.

    Example:
        >>> copies = directcopy.duplicates("run", "photos/")
        >>> spare = [copy.path for group in copies.groups for copy in group if not copy.keep]
    """
    outputs = Outputs(overwrite)
    path = outputs.claim(out, TABLE_SUFFIXES)
    with open_context(model, device, strict, quiet, flags, outputs) as context:
        result = find_duplicates(context.embed(context.open(data)), context.spec.format)
        context.write(path, result.columns())
        return result


def find_duplicates(embedded: Embeddings, format: PixelFormat) -> Duplicates:
    def copy(row: int, keep: bool, cropped: bool) -> Copy:
        width, height = embedded.sizes[row].tolist()
        length = int(embedded.collection.items["length"][row])
        return Copy(embedded.paths[row], keep, width, height, length, cropped)

    groups = copy_groups(embedded, format)
    return Duplicates(
        [[copy(row, not at, group[row]) for at, row in enumerate(group)] for group in groups], len(embedded)
    )
