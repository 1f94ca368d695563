"""`cache`: listing and clearing the cache folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from directcopy.data import cache as folder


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
