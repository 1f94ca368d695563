"""Where an export goes, and putting it there without harm to anything else."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from directcopy.core.errors import InputError
from directcopy.core.files import naming_a_full_disk, partial_name, require_writable, user_path
from directcopy.encoder import run_folder


class Target(NamedTuple):
    weights: Path
    is_folder: bool  # whether the user named the folder, and left the names in it to us

    @property
    def folder(self) -> Path:
        return self.weights.parent

    @property
    def record(self) -> Path:
        """The preprocessing, with the hashes by which a later export knows the files that it may replace."""
        return self.weights.with_name(f"{self.weights.name}.preprocessing.json")


def choose_target(out: str, format: str, suffixes: Sequence[str]) -> Target:
    path = user_path(out)
    if out and (not path.suffix or out.endswith(("/", os.sep)) or os.path.isdir(path)):  # noqa: PTH112
        return Target(path / f"model{suffixes[0]}", is_folder=True)
    if path.suffix not in suffixes:
        raise InputError(
            f"Cannot write {format} weights to {out!r}. End the name with {' or '.join(suffixes)}, "
            "or with / for a folder."
        )
    return Target(path, is_folder=False)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require_free(target: Target, names: Iterable[str]) -> None:
    """Refuse to replace anything but an empty file, or what an earlier export wrote and nobody changed."""
    try:
        earlier = dict(json.loads(target.record.read_bytes())["sha256"])
    except (OSError, ValueError, KeyError, TypeError):
        earlier = {}
    for path in (target.folder / name for name in names):
        require_writable(path)
        if path.name in run_folder.FILES and (target.folder / run_folder.ABOUT).exists():
            raise InputError(f"{path} is one of a run's own files. Choose another --out.")
        if not path.exists() or not path.stat().st_size or (earlier and path == target.record):
            continue
        if path.name not in earlier or earlier[path.name] != sha256(path):
            raise InputError(
                f"{path} exists, and is not as an earlier export left it. Remove it, or choose another --out."
            )


@contextmanager
def staging(target: Target, names: Iterable[str]) -> Iterator[Target]:
    """Yield a place to write `names`. What is written moves to `target` only if the block succeeds."""
    folders = (target.folder, *target.folder.parents)
    created = [folder for folder in folders if not os.path.lexists(folder)]
    try:
        require_free(target, names)
        with (
            naming_a_full_disk(target.weights),
            tempfile.TemporaryDirectory(prefix=partial_name(target.folder), dir=target.folder) as stage,
        ):
            yield target._replace(weights=Path(stage, target.weights.name))
            written = sorted(Path(stage).iterdir(), key=lambda path: path.name == target.record.name)
            require_free(
                target, [path.name for path in written]
            )  # a very large ONNX model has a further file
            for path in written:
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
            for path in written:
                path.replace(target.folder / path.name)
    except BaseException:
        for folder in created:
            with suppress(OSError):
                folder.rmdir()
        raise
