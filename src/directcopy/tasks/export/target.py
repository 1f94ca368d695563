"""Where an export goes, and putting it there without harm to anything else."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from directcopy.core.errors import InputError
from directcopy.core.files import naming_a_full_disk, partial_name, put_in_place, user_path
from directcopy.core.outputs import Outputs
from directcopy.encoder import run_folder


class Target(NamedTuple):
    weights: Path
    is_folder: bool  # whether the user named the folder, and left the names in it to us

    @property
    def folder(self) -> Path:
        return self.weights.parent

    @property
    def record(self) -> Path:
        """The file that describes the preprocessing."""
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
    if path.name in run_folder.FILES and (path.parent / run_folder.ABOUT).exists():
        raise InputError(f"{path} is one of a run's own files. Choose another --out.")
    return Target(path, is_folder=False)


@contextmanager
def staging(outputs: Outputs, target: Target, names: Iterable[str]) -> Iterator[Target]:
    """Yield a place to write `names`. What is written moves to `target` only if the block succeeds."""
    folders = (target.folder, *target.folder.parents)
    created = [folder for folder in folders if not os.path.lexists(folder)]
    try:
        for name in names:
            outputs.claim(target.folder / name, kind="export")
        with (
            naming_a_full_disk(target.weights),
            tempfile.TemporaryDirectory(prefix=partial_name(target.folder), dir=target.folder) as stage,
        ):
            yield target._replace(weights=Path(stage, target.weights.name))
            written = sorted(Path(stage).iterdir(), key=lambda path: path.name == target.record.name)
            for path in written:
                if (final := target.folder / path.name) not in outputs.claimed:
                    outputs.claim(final, kind="export")  # a very large ONNX model has a further file
                outputs.require_replaceable(final)
                outputs.remember(final, path)
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
            for path in written:
                put_in_place(path, target.folder / path.name)
    except BaseException:
        for folder in created:
            with suppress(OSError):
                folder.rmdir()
        raise
