"""Taking a folder for a run: one run at a time, and no earlier one lost unless the user says so."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from directcopy.core.errors import InputError
from directcopy.core.files import PARTIAL, require_writable
from directcopy.encoder.run_folder import CHECKPOINT, CONFIG, ENCODER, RunFolder


@contextmanager
def locked(run: RunFolder, resume: bool, overwrite: bool) -> Iterator[None]:
    if resume and overwrite:
        raise InputError("--resume keeps a run and --overwrite replaces it. Give one of them.")
    is_new = not run.path.exists()
    require_writable(run.path / CONFIG)
    lock = FileLock(run.path / ".lock")  # the system lets go of it when its process dies
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"A run is training in {run.path} now. Stop it, or choose another --out.") from None
    try:
        found = run.existing()
        if found and not (resume or overwrite):
            raise InputError(
                f"{run.path} already holds a run ({found[0]}). "
                f"Add {'--resume to go on with it or ' * (CHECKPOINT in found)}--overwrite to replace it, "
                "or choose another --out."
            )
        if resume and CHECKPOINT not in found and (ENCODER in found or found == [CONFIG]):
            raise InputError(
                f"{run.path} has no {CHECKPOINT} to resume from. Use --overwrite, or another --out."
            )
        for leftover in run.path.glob(f"{PARTIAL}*"):
            leftover.unlink()
        yield
    finally:
        with suppress(OSError):
            (run.path / ".lock").unlink()
        lock.release()
        if is_new:
            with suppress(OSError):  # goes only if it is still empty
                run.path.rmdir()
