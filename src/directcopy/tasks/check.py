"""`check` and `cache`, which need no encoder and no torch."""

from dataclasses import replace
from typing import Any, Unpack

from directcopy.core import progress
from directcopy.core.config.choices import Resize
from directcopy.core.errors import InputError
from directcopy.core.sizes import as_size, shown, sides
from directcopy.core.terminal import speaking
from directcopy.data import Data, PixelFormat, ReadFlags, ReadOptions, read_data
from directcopy.data.decoding import regions
from directcopy.data.inspection import Audit, audit


def check(
    data: Data,
    *,
    size: Any = 224,
    resize: Resize | None = None,
    quiet: bool = False,
    **reading: Unpack[ReadFlags],
) -> Audit:
    """Decode every image, and say what the data holds and what is wrong with it. No encoder is needed.

    Args:
        data: The images. See `help(directcopy)`.
        size, resize: How a model will see the images, to warn of detail that it would lose.
        quiet, reading: See `help(directcopy)`.

    Returns:
        An `Audit`, with counts, unreadable files, exact copies and warnings.

    Example:
        >>> directcopy.check("photos/").unreadable
        []
    """
    size, format = as_size(size or 224), PixelFormat(3, True, resize=resize or "squash")
    if min(sides(size)) < 1:
        raise InputError(f"--size cannot be {shown(size)}. Give a number of pixels.")
    with speaking(quiet), regions.releasing():
        with progress.overhearing() as doubts:
            collection = read_data(data, ReadOptions().but(reading))
        result = audit(collection, size, format.resize)
        return replace(result, warnings=[*doubts, *result.warnings], said=len(doubts))
