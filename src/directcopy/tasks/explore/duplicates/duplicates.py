"""The command `duplicates`."""

from typing import Unpack

from directcopy.core.files import PathLike
from directcopy.core.outputs import Outputs
from directcopy.data import Data
from directcopy.data.tables.writing import TABLE_SUFFIXES
from directcopy.encoder.model import ModelLike
from directcopy.tasks.context import Flags, open_context
from directcopy.tasks.explore.duplicates import groups as copies
from directcopy.tasks.explore.duplicates.groups import Duplicates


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
        result = copies.find_duplicates(context.embed(context.open(data)), context.spec.format)
        context.write(path, result.columns())
        return result
