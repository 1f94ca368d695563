"""Writing files so that they are either whole or absent."""

import errno
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from directcopy.core.errors import InputError

PARTIAL = ".partial-"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_WINDOWS = sys.platform == "win32"  # where a file that a program holds open cannot be replaced
_HELD_OPEN = "Another program, such as Excel, has it open, or it is read-only"
_WAITS = (0.01, 0.05, 0.2, 0.5)  # seconds. A virus scanner or a syncing program soon lets go of a file.


class NoRoom(OSError):
    def __str__(self) -> str:
        return (
            f"Cannot write {self.filename}: {self.strerror}. Make room on its disk, or choose another place."
        )


def user_path(path: str | os.PathLike[str]) -> Path:
    """Return a path as a user gave it, with `~` as their home. Other names that start with `~` are kept."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{path!r:.60} is of type {type(path).__name__}. Give a path.")
    return Path(os.path.expanduser(path))  # noqa: PTH111


def require_not_held(path: Path) -> None:
    """Refuse, before any long work, a file that Windows would not let us replace."""
    try:
        if _WINDOWS and path.is_file():
            path.open("rb+").close()
    except PermissionError as error:
        raise InputError(f"Cannot write {path}. {_HELD_OPEN}. Close it, or name another file.") from error


def require_writable(path: Path) -> None:
    """Refuse, before any long work, an output file that could not be written. Creates its folder."""
    require_not_held(path)
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file to write.")
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        reason = "part of its path is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"Cannot write {path}: {reason}. Choose another place.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name, with the same suffix, that becomes `path` only if the block succeeds."""
    partial = path.with_name(partial_name(path.parent) + path.name[-100:])
    try:
        with naming_a_full_disk(path):
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        put_in_place(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def put_in_place(partial: Path, path: Path) -> None:
    """Rename a finished file to `path`. On Windows, wait a moment for a program that holds either."""
    for wait in (*_WAITS, None):
        try:
            partial.replace(path)
            return
        except PermissionError as error:
            if not _WINDOWS:
                raise
            if wait is None:
                raise PermissionError(f"Cannot replace {path}. {_HELD_OPEN}.") from error
            time.sleep(wait)


def partial_name(folder: Path) -> str:
    """Return how this process's unfinished files' names begin, and remove those of killed processes."""
    for leftover in folder.glob(f"{PARTIAL}*"):
        if (owner := re.match(rf"{PARTIAL}(\d{{1,9}})-", leftover.name)) and int(owner[1]) != os.getpid():
            import psutil

            with suppress(OSError):
                # On a shared disk the process may be another machine's. Then its file goes on changing.
                if not psutil.pid_exists(int(owner[1])) and _is_still(leftover):
                    shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
    return f"{PARTIAL}{os.getpid()}-"


def _is_still(path: Path) -> bool:
    before = path.stat().st_mtime_ns
    time.sleep(0 if time.time() - before / 1e9 > 60 else 0.5)
    return path.stat().st_mtime_ns == before


@contextmanager
def naming_a_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM or isinstance(error, NoRoom):
            raise
        raise NoRoom(error.errno, error.strerror, str(path)) from error


def write_text(path: Path, text: str) -> None:
    """Replace `path` with UTF-8 text. Bytes of a file name that are not Unicode come out escaped."""
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def cache_folder() -> Path:
    chosen = os.environ.get("DIRECTCOPY_CACHE")
    return (user_path(chosen) if chosen else platformdirs.user_cache_path("directcopy")).resolve()


PathLike = str | os.PathLike[str]


@contextmanager
def locked_folder(folder: Path, lock_name: str, busy: str) -> Iterator[None]:
    """Keep `folder` for this process alone, or refuse with the message `busy` if another has it.

    The system releases the lock of a process that dies. A new folder that stays empty is removed again.
    """
    from filelock import FileLock, Timeout

    is_new = not folder.exists()
    require_writable(folder / lock_name)
    lock = FileLock(folder / lock_name)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(busy) from None
    try:
        yield
    finally:
        with suppress(OSError):
            (folder / lock_name).unlink()
        lock.release()
        if is_new:
            with suppress(OSError):
                folder.rmdir()
