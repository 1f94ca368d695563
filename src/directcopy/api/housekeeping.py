"""`check` and `cache`, which need no encoder and no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from directcopy.data import Data, open_collection
from directcopy.data import cache as folder
from directcopy.data.audit import Audit, audit
from directcopy.terminal import speaking


def check(data: Data, *, quiet: bool = False) -> Audit:
    """Decode every image, and say what the data holds and what is wrong with it."""
    with speaking(quiet):
        return audit(open_collection(data))


class CacheEntry(NamedTuple):
    kind: str
    source: str
    bytes: int


@dataclass(frozen=True)
class CacheContents:
    folder: Path
    entries: list[CacheEntry]
    freed: int  # bytes

    @property
    def bytes(self) -> int:
        return sum(entry.bytes for entry in self.entries)


def cache(*, clear: bool = False) -> CacheContents:
    """What the cache folder holds. `clear` first removes all that can be rebuilt."""
    freed = sum(entry.bytes for entry in folder.clear()) if clear else 0
    sizes: dict[tuple[str, str], int] = {}
    for entry in folder.entries():
        sizes[entry.kind, entry.source] = sizes.get((entry.kind, entry.source), 0) + entry.bytes
    return CacheContents(
        folder.cache_folder(), [CacheEntry(*key, size) for key, size in sizes.items()], freed
    )
