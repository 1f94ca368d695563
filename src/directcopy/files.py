"""Writing files so that they are either whole or absent."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from directcopy.errors import InputError

PARTIAL = ".partial-"


def user_path(path: str | os.PathLike[str]) -> Path:
    """A path as a user gave it, with `~` for their home. Any other name that starts with `~` is kept."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{path!r:.60} is of type {type(path).__name__}. Give a path.")
    return Path(os.path.expanduser(path))  # noqa: PTH111


def require_writable(path: Path) -> None:
    """Refuse, before any long work, an output file that could not be written. Creates its folder."""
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
    partial = path.with_name(f"{PARTIAL}{os.getpid()}-{path.name[-100:]}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace `path` with UTF-8 text. Bytes of a file name that are not Unicode come out escaped."""
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")
