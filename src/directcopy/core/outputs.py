"""The one guard that every output of every command goes through.

An output replaces a file only if directcopy wrote that file and nobody has changed it, or with `--overwrite`.
It never replaces one of the command's inputs. An empty file may be replaced, because that is how scripts
reserve a name.

Our own files are recognised by their checksums. A single file's checksum is kept in the cache folder, so that
nothing is left beside the file. A folder of outputs keeps them in a hidden record, which moves with it.
Either is written before the file appears, so a command that is killed leaves no file unaccounted for.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from directcopy.core.errors import InputError
from directcopy.core.files import (
    PARTIAL,
    PathLike,
    cache_folder,
    naming_a_full_disk,
    replacing,
    require_not_held,
    require_writable,
    user_path,
)

RECORD = ".directcopy.jsonl"


def sha256(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


class Outputs:
    """The files that one command writes.

    A command `claim`s each output before its long work, and later writes it with `writing`, which checks it
    again.

    Args:
        overwrite: Replace files that are not ours, or that someone has changed.
        inputs: What the user named for the command to read. Lists are searched, and only paths count.
    """

    def __init__(self, overwrite: bool = False, *inputs: Any) -> None:
        self.overwrite = overwrite
        self._unread: list[Iterable[PathLike]] = []  # inputs, which are looked up once an output exists
        self._inputs: set[object] = set()
        self.claimed: dict[Path, str] = {}  # with the kind of each
        self._folders: list[OutputFolder] = []
        self.reads(*inputs)

    def reads(self, *inputs: Any) -> None:
        """Protect these files from every output, whether it is claimed before or after."""
        for each in inputs:
            listed = each if isinstance(each, list | tuple) else [each]
            self._unread.append([user_path(path) for path in listed if isinstance(path, str | os.PathLike)])
        for path in filter(Path.exists, self.claimed):
            self._require_no_input(path)

    def claim(self, out: PathLike | None, suffixes: Sequence[str] = (), kind: str = "") -> Path | None:
        """Return `out` as a path, or refuse it if it cannot be written or may not be replaced.

        Args:
            suffixes: The endings that its name may have, if they decide its format.
            kind: For a file that holds much work, such as a classifier. Only the same kind replaces it.
        """
        if out is None:
            return None
        path = user_path(out)
        if suffixes and path.suffix.lower() not in suffixes:
            endings = " or ".join(filter(None, (", ".join(suffixes[:-1]), suffixes[-1])))
            raise InputError(f"Cannot tell the format of {path}. End its name with {endings}.")
        if path in self.claimed:
            raise InputError(f"{path} is named for two outputs. Give each its own name.")
        require_writable(path)
        self.claimed[path] = kind
        self.require_replaceable(path)
        return path

    def folder(self, out: PathLike, record: Path | None = None) -> "OutputFolder":
        """Return the folder `out`, to write many files in. Its `record` lies in it by default."""
        path = user_path(out)
        if path in self.claimed:
            raise InputError(f"{path} is named for two outputs. Give each its own name.")
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file. Name a folder to write in.")
        require_writable(path / RECORD)
        self._folders.append(OutputFolder(self, path, record or path / RECORD))
        return self._folders[-1]

    def reads_data(self, source: Path, files: Iterable[str]) -> set[str]:
        """Protect the `files` of the data in `source`. Return those that are only earlier outputs."""
        self.reads(source)
        existing = list(filter(Path.is_file, self.claimed))
        for path in existing:
            inside = (path.parent.resolve() / path.name).is_relative_to(source.resolve())
            if inside and not self.is_ours(path):  # it may have been read as a table of labels
                raise InputError(f"{path} is part of the data. Name another file to write, or remove it.")
        ours = [*filter(self.is_ours, existing), *(f.path / name for f in self._folders for name in f.names)]
        earlier: set[str] = set()
        if identities := set(map(file_identity, ours)) - {None}:
            files = set(files)
            earlier = {file for file in files if PARTIAL in file or file_identity(file) in identities}
            if earlier == files:
                raise InputError(f"{source} holds nothing but results. Name the images themselves.")
        self._unread.append(file for file in files if file not in earlier)
        self.reads()
        return earlier

    def is_ours(self, path: Path) -> bool:
        """Return whether `path` is an output of directcopy that nobody has changed."""
        return path.is_file() and self._receipt(path, path).exists()

    def require_replaceable(self, path: Path, is_ours: bool | None = None) -> None:
        """Refuse `path` if the rule forbids replacing it. A folder's record gives `is_ours`."""
        if not path.exists():
            return
        self._require_no_input(path)
        if path.is_dir():
            raise InputError(f"{path} is a folder, where a file is to be written. Move or rename it.")
        require_not_held(path)
        if not (self.overwrite or not path.stat().st_size or is_ours or self.is_ours(path)):
            raise InputError(
                f"{path} exists, and is not as directcopy wrote it: perhaps it holds labels or corrections "
                "that someone made. Name another file to write, or add --overwrite to replace it."
            )

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Yield a temporary name, which becomes `path` only if the block succeeds."""
        with replacing(path) as partial:
            yield partial
            self.require_replaceable(path)  # again, since the work may have taken hours
            self.remember(path, partial)

    def write_text(self, path: Path, text: str) -> None:
        with self.writing(path) as partial:
            partial.write_text(text, encoding="utf-8", errors="backslashreplace")

    def remember(self, path: Path, partial: Path) -> None:
        """Record that `partial`, which is about to become `path`, is ours."""
        with suppress(OSError):  # with no cache folder, the file is merely never replaced unasked
            (receipt := self._receipt(path, partial)).parent.mkdir(parents=True, exist_ok=True)
            receipt.touch()

    def _receipt(self, path: Path, content: Path) -> Path:
        return cache_folder() / "tables" / (sha256(content)[:32] + self.claimed.get(path, ""))

    def _require_no_input(self, path: Path) -> None:
        while self._unread:
            self._inputs |= set(map(file_identity, set(self._unread.pop())))
        if (identity := file_identity(path)) and identity in self._inputs:
            raise InputError(
                f"{path} is read by this command, so it cannot be written too. Name another file to write."
            )


class OutputFolder:
    """A folder of outputs, with a record that is only added to.

    Each line of the record is a JSON object. Its `files` give the checksums of some files by their names.
    A line may also hold a `result` under a `key`, which is whatever a command must know of those files later.
    """

    def __init__(self, outputs: Outputs, path: Path, record: Path) -> None:
        self.outputs, self.path, self._record = outputs, path, record
        self._checksums: dict[str, set[str]] = {}
        self._entries: dict[str, dict[str, Any]] = {}
        for entry in read_record(record):
            self._take(entry)

    @property
    def names(self) -> list[str]:
        """The files that directcopy has written here. Some may have been changed or removed since."""
        return list(self._checksums)

    @property
    def results(self) -> dict[str, Any]:
        """The last result that was recorded under each key."""
        return {key: entry["result"] for key, entry in self._entries.items()}

    def is_ours(self, name: str) -> bool:
        file = self.path / name
        return name in self._checksums and file.is_file() and short_checksum(file) in self._checksums[name]

    def claim(self, names: Iterable[str]) -> None:
        """Refuse, before any long work, if one of these files may not be replaced."""
        for name in names:
            self.outputs.require_replaceable(self.path / name, self.is_ours(name))

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a temporary name, which becomes the file `name` only if the block succeeds."""
        require_writable(self.path / name)
        with replacing(self.path / name) as partial:
            yield partial
            self.enter(name, partial)

    def write_text(self, name: str, text: str) -> None:
        with self.writing(name) as partial:
            partial.write_text(text, encoding="utf-8", errors="backslashreplace")

    def enter(self, name: str, partial: Path, **result: Any) -> None:
        """Record that the finished file `partial` is about to become `name`, with any `key` and `result`."""
        self.claim([name])
        self._append({"files": {name: short_checksum(partial)}, **result})

    def adopt(self, names: Iterable[str]) -> None:
        """Take these files for ours if the folder is from a release that kept no record."""
        if not self._record.exists() and (
            existing := [name for name in names if (self.path / name).is_file()]
        ):
            self.finished("adopted", existing, None)

    def remove(self, name: str) -> None:
        """Remove an earlier output, under the same rule as replacing it."""
        self.claim([name])
        (self.path / name).unlink(missing_ok=True)

    def finished(self, key: str, names: Iterable[str], result: Any) -> None:
        """Record a result that holds for as long as these files stay as they are."""
        files = {name: short_checksum(self.path / name) for name in names}
        self._append({"key": key, "files": files, "result": result})

    def earlier(self, key: str, names: Iterable[str]) -> Any:
        """Return the result that was `finished` under this key, or None if its files have changed."""
        entry = self._entries.get(key)
        with suppress(OSError):
            if entry and entry["files"] == {name: short_checksum(self.path / name) for name in names}:
                return entry["result"]
        return None

    def _append(self, entry: dict[str, Any]) -> None:
        with naming_a_full_disk(self._record), self._record.open("a") as file:
            file.write(f"\n{json.dumps(entry)}")
        self._take(entry)

    def _take(self, entry: dict[str, Any]) -> None:
        for name, checksum in entry["files"].items():
            if not (Path(name).anchor or ".." in Path(name).parts):  # so that `remove` stays in the folder
                self._checksums.setdefault(name, set()).add(checksum)
        if "key" in entry:
            self._entries[entry["key"]] = entry


def read_record(record: Path) -> Iterator[dict[str, Any]]:
    """Yield the entries of a folder's record. Half a line, as a killed command may leave, is skipped."""
    for line in record.read_bytes().splitlines() if record.is_file() else ():
        with suppress(ValueError, KeyError, TypeError):
            if isinstance((entry := json.loads(line))["files"], dict):
                yield entry


def short_checksum(file: Path) -> str:
    return sha256(file)[:16]


def file_identity(path: PathLike) -> object:
    """Return what a file has in common with its links and its other spellings, or None if it is missing."""
    try:
        stat = Path(path).stat()
    except (OSError, ValueError):
        return None
    # Some network drives give every file the number 0.
    return (stat.st_dev, stat.st_ino) if stat.st_ino else os.path.realpath(path)
