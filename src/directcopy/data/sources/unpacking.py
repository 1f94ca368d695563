"""Compressed sources are unpacked once, into the cache, so that any image can be read on its own."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import IO

from directcopy.core.errors import InputError
from directcopy.data import cache, limits
from directcopy.data.items import file_item, hash64

_VERSION = 1  # raise it when the same file would unpack to something else
_RESERVED_AT_ONCE = 16_000_000


class SizeLimit:
    """Counts the bytes as they are written, since the sizes that a file declares may be false."""

    def __init__(self, file: Path) -> None:
        most = max(limits.ALWAYS_UNPACKED_BYTES, limits.MAX_EXPANSION * file.stat().st_size)
        self._file, self._most = file, min(limits.MAX_UNPACKED_BYTES, most)
        self._written = self._reserved = 0

    def expect(self, count: int) -> None:
        """Refuse now if `count` more bytes would pass the limit or fill the disk."""
        if self._written + count > self._most:
            raise InputError(
                f"{self._file} unpacks to more than {cache.human_bytes(self._most)}, the limit for a file "
                "of its size. If you trust it, unpack it yourself and name the result."
            )
        if self._written + count > self._reserved:
            cache.require_space(count, f"Unpacking {self._file}")
            self._reserved = self._written + max(count, _RESERVED_AT_ONCE)

    def write(self, data: bytes, target: IO[bytes]) -> None:
        self.expect(len(data))
        self._written += target.write(data)

    def copy(self, source: IO[bytes], target: IO[bytes]) -> None:
        while data := source.read(1 << 20):
            self.write(data, target)


def unpacked(file: Path, unpack: Callable[[Path, SizeLimit], None], part: str = "") -> Path:
    """Return the folder that `unpack` filled from this version of `file`, and remove earlier versions'."""
    place = f"{hash64(os.fsencode(f'{file}{part}')):016x}"
    with cache.holding("unpacked", f"{place}-{file_item(file).key ^ _VERSION:016x}", file) as entry:
        content, done = entry / "content", entry / "done"
        if not (done.exists() and content.is_dir() and done.read_text() == _inventory(content)):
            for earlier in set(entry.parent.glob(f"{place}-*")) - {entry}:
                cache.discard(earlier)
            done.unlink(missing_ok=True)
            shutil.rmtree(content, ignore_errors=True)
            content.mkdir(exist_ok=True)  # Windows keeps the files that are open
            try:
                unpack(content, SizeLimit(file))
            except BaseException:
                shutil.rmtree(content, ignore_errors=True)
                raise
            done.write_text(_inventory(content))
        return content


def _inventory(folder: Path) -> str:
    """Count a folder's files and bytes, which change if a cleaner of temporary files has been there."""
    sizes = [os.stat(f"{root}/{name}").st_size for root, _, names in os.walk(folder) for name in names]  # noqa: PTH116
    return f"{len(sizes)} files, {sum(sizes)} bytes"
