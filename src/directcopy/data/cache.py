"""The cache folder: where it is, its locks and free space, and what it holds.

An entry is a folder `<kind>/<hex>-<hex>...` with an `about.json`. Whoever changes one holds its lock.
"""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import PARTIAL, cache_folder

_KINDS = ("pixels", "surveys", "parts", "unpacked", "embeddings", "trained")
_ENTRY_NAME = re.compile(r"[0-9a-f]{16}(-[0-9a-f]{16})*")
_LOOSE_VECTORS = re.compile(rf"({PARTIAL}\d+-)?[0-9a-f]{{16}}-[0-9a-f]{{16}}\.vectors")  # of format 1
_SPARE_BYTES = 50_000_000


class Entry(NamedTuple):
    kind: str
    path: Path
    source: str
    bytes: int


def human_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def require_space(needed: int, purpose: str) -> None:
    free = shutil.disk_usage(cache_folder()).free
    if needed + _SPARE_BYTES > free:
        raise InputError(
            f"{purpose} needs {human_bytes(needed + _SPARE_BYTES)} in {cache_folder()}, which has "
            f"{human_bytes(free)} free. Run `directcopy cache --clear`, or set DIRECTCOPY_CACHE to a "
            "folder on a larger disk."
        )


def _lock(kind: str, name: str) -> FileLock:
    return FileLock(cache_folder() / "locks" / f"{kind}-{name}.lock")


@contextmanager
def locked(kind: str, name: str, source: Path | str) -> Iterator[None]:
    """One process at a time. The system releases the lock of one that is killed."""
    try:
        (cache_folder() / "locks").mkdir(parents=True, exist_ok=True)
        lock = _lock(kind, name)
        try:
            lock.acquire(timeout=2)
        except Timeout:
            progress.note(f"Waiting for another process that is reading {source}.")
            lock.acquire()
    except OSError as error:
        raise InputError(
            f"Cannot write to the cache folder {cache_folder()}: {error.strerror}. "
            "Set DIRECTCOPY_CACHE to a folder that you can write to."
        ) from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def holding(kind: str, name: str, source: Path | str) -> Iterator[Path]:
    """Yield an entry's folder, which no other process changes meanwhile."""
    folder = cache_folder() / kind / name
    with locked(kind, name, source):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "about.json").write_text(json.dumps({"source": str(source)}))  # its time is the last use
        try:
            yield folder
        finally:
            if {path.name for path in folder.glob("*")} == {"about.json"}:
                shutil.rmtree(folder, ignore_errors=True)


def discard(folder: Path) -> bool:
    """Remove an entry unless it is being built. A process that has it mapped keeps its pixels."""
    with suppress(Timeout, OSError), _lock(folder.parent.name, folder.name).acquire(timeout=0):
        # Its records go first, so that an interrupted removal leaves nothing that looks whole.
        for path in sorted(folder.iterdir(), key=Path.is_dir):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        folder.rmdir()
        return True
    return False


def entries() -> list[Entry]:
    """Only what we wrote, since DIRECTCOPY_CACHE may name a folder that holds other things."""
    found = []
    for kind in _KINDS:
        for folder in sorted((cache_folder() / kind).glob("*")):
            if _ENTRY_NAME.fullmatch(folder.name) and folder.is_dir():
                found.append(Entry(kind, folder, _source(folder), _size(folder)))
    for file in sorted((cache_folder() / "embeddings").glob("*")):
        if _LOOSE_VECTORS.fullmatch(file.name) and file.is_file():
            found.append(Entry("embeddings", file, file.name, _size(file)))
    for folder in sorted((cache_folder() / "datasets").glob("*")):
        if size := _size(folder):
            found.append(Entry("datasets", folder, folder.name, size))
    return found


def clear() -> list[Entry]:
    """Remove what can be rebuilt, and return it. Data sets stay: some were put there by hand."""
    removed = []
    for entry in entries():
        if loose := entry.kind == "embeddings" and entry.path.is_file():
            entry.path.unlink(missing_ok=True)
        if loose or (entry.kind in _KINDS and discard(entry.path)):
            removed.append(entry)
    return removed


def _source(folder: Path) -> str:
    try:
        return str(json.loads((folder / "about.json").read_text())["source"])
    except (OSError, ValueError, KeyError):
        return folder.name


def _size(path: Path) -> int:
    total = 0
    for file in path.rglob("*") if path.is_dir() else [path]:
        with suppress(OSError):  # another process removed it
            total += file.stat().st_size if file.is_file() else 0
    return total
