"""`check` and `cache`, which need no encoder and no torch."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from directcopy.core import progress
from directcopy.core.config.choices import Resize
from directcopy.core.errors import InputError
from directcopy.core.sizes import as_size, shown, sides
from directcopy.core.terminal import speaking
from directcopy.data import Data, PixelFormat, Reading, ReadingFlags, read_data
from directcopy.data import cache as folder
from directcopy.data.decoding import pieces
from directcopy.data.inspection import Audit, audit


def check(
    data: Data,
    *,
    size: Any = 224,
    resize: Resize | None = None,
    quiet: bool = False,
    **reading: Unpack[ReadingFlags],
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
    with speaking(quiet), pieces.releasing():
        with progress.overhearing() as doubts:
            collection = read_data(data, Reading().but(reading))
        found = audit(collection, size, format.resize)
        return replace(found, warnings=[*doubts, *found.warnings], said=len(doubts))


class CacheEntry(NamedTuple):
    kind: str
    source: str
    bytes: int


@dataclass(frozen=True)
class CacheContents:
    """What the cache folder holds.

    Attributes:
        folder: Where it is. The environment variable DIRECTCOPY_CACHE moves it.
        entries: Each has a `kind`, such as "embeddings", the `source` that it was made from, and its `bytes`.
        freed: How many bytes `clear` removed.

    Example:
        >>> gigabytes = directcopy.cache().bytes / 1e9
    """

    folder: Path
    entries: list[CacheEntry]
    freed: int  # bytes

    @property
    def bytes(self) -> int:
        """The size of all entries together."""
        return sum(entry.bytes for entry in self.entries)


def cache(*, clear: bool = False) -> CacheContents:
    """List the cache of vectors, decoded pixels and unpacked archives.

    Args:
        clear: First remove all that can be rebuilt. Downloaded data sets and models stay.

    Returns:
        The `CacheContents`.

    Example:
        >>> directcopy.cache().freed
        0
    """
    freed = sum(entry.bytes for entry in folder.clear()) if clear else 0
    sizes: dict[tuple[str, str], int] = {}
    for entry in folder.entries():
        sizes[entry.kind, entry.source] = sizes.get((entry.kind, entry.source), 0) + entry.bytes
    return CacheContents(
        folder.cache_folder(), [CacheEntry(*key, size) for key, size in sizes.items()], freed
    )
