"""The cache folder: where it is, its locks and free space, and what it holds.

An entry is a folder `<kind>/<hex>-<hex>...` with an `about.json`. Whoever changes one holds its lock.
"""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import cache_folder, write_text

_KINDS = ("pixels", "surveys", "parts", "unpacked", "embeddings", "trained")
_ENTRY_NAME = re.compile(r"[0-9a-f]{16}(-[0-9a-f]{16})*")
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
    """Hold an entry's lock, waiting for it if need be. The system releases that of a killed process."""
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


@contextmanager
def stored_answers(kind: str, name: str, source: Path | str) -> Iterator[dict[str, Any]]:
    """Yield the dictionary that an entry holds, and save it if it has grown."""
    with holding(kind, name, source) as folder:
        answers = {}
        with suppress(OSError, ValueError):
            answers = json.loads((folder / "known.json").read_text())
        count = len(answers)
        yield answers
        if len(answers) > count:
            write_text(folder / "known.json", json.dumps(answers))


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
    """List what directcopy wrote in the cache folder, which may also hold other things."""
    listed = []
    for kind in _KINDS:
        for folder in sorted((cache_folder() / kind).glob("*")):
            if _ENTRY_NAME.fullmatch(folder.name) and folder.is_dir():
                listed.append(Entry(kind, folder, _source(folder), _size(folder)))
    for folder in sorted((cache_folder() / "datasets").glob("*")):
        if size := _size(folder):
            listed.append(Entry("datasets", folder, folder.name, size))
    return listed


def clear() -> list[Entry]:
    """Remove what can be rebuilt, and return it. Data sets stay: some were put there by hand."""
    return [entry for entry in entries() if entry.kind in _KINDS and discard(entry.path)]


def _source(folder: Path) -> str:
    try:
        return str(json.loads((folder / "about.json").read_text())["source"])
    except (OSError, ValueError, KeyError):
        return folder.name


def _size(folder: Path) -> int:
    total = 0
    for file in folder.rglob("*"):
        with suppress(OSError):  # another process removed it
            total += file.stat().st_size if file.is_file() else 0
    return total
