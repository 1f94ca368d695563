"""Taking a folder for a run: one run at a time, and no file lost unless the user says so."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from directcopy.core.errors import InputError
from directcopy.core.files import locked_folder, require_not_held, user_path
from directcopy.core.outputs import Outputs
from directcopy.encoder.run_folder import CHECKPOINT, ENCODER, RunFolder


@contextmanager
def locked(run: RunFolder, resume: bool, overwrite: bool, *inputs: Any) -> Iterator[None]:
    """Keep the folder for this run, or refuse it. `inputs` are what the command reads."""
    if resume and overwrite:
        raise InputError("--resume keeps a run and --overwrite replaces it. Give one of them.")
    busy = f"A run is training in {run.path} now. Stop it, or choose another --out."
    with locked_folder(run.path, ".directcopy.lock", busy):
        names, is_run = run.existing(), run.holds_record()
        if not (resume and is_run):
            require_replaceable(run.files(), is_run, overwrite, inputs)
        if is_run and not (resume or overwrite):
            fix = "--resume to go on with it or " * (CHECKPOINT in names) + "--overwrite to replace it"
            raise InputError(f"{run.path} already holds a run. Add {fix}, or choose another --out.")
        if resume and ENCODER in names and CHECKPOINT not in names:
            raise InputError(
                f"{run.path} has no {CHECKPOINT} to resume from. Use --overwrite, or another --out."
            )
        yield


def require_replaceable(files: list[Path], are_ours: bool, overwrite: bool, inputs: Iterable[Any]) -> None:
    """Refuse to replace any of the `inputs`, or, without `overwrite`, files that directcopy did not write."""
    paths = [user_path(path).resolve() for path in inputs if isinstance(path, str | os.PathLike)]
    outputs = Outputs(True, paths, [path / ENCODER for path in paths])
    for file in filter(Path.exists, files):
        if not are_ours and any(map(file.resolve().is_relative_to, paths)):
            outputs.reads(file)  # among the data, it may be a table of labels
        outputs.require_replaceable(file)
        require_not_held(file)
        if not (are_ours or overwrite):
            raise InputError(f"{file} is not from a run. Choose another --out, or add --overwrite.")
