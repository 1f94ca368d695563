"""Taking a folder for a run: one run at a time, and no earlier one lost unless the user says so."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from filelock import FileLock, Timeout

from directcopy.artifacts import run_folder
from directcopy.artifacts.run_folder import CHECKPOINT, CONFIG, ENCODER, RunFolder
from directcopy.config.choices import MAY_CHANGE
from directcopy.config.layers import Layer, resolve, to_toml
from directcopy.config.schema import Settings, flat
from directcopy.errors import InputError
from directcopy.files import PARTIAL, require_writable, write_text


@contextmanager
def claimed(run: RunFolder, resume: bool, overwrite: bool) -> Iterator[None]:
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
                f"{run.path} already holds a run ({found[0]}). Add --resume to go on with it or "
                "--overwrite to replace it, or choose another --out."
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


def clear(run: RunFolder) -> None:
    """Remove an earlier run's files, and nothing else."""
    for name in run_folder.FILES:
        (run.path / name).unlink(missing_ok=True)
    for events in (run.path / run_folder.TENSORBOARD).glob("events.out.tfevents.*"):
        events.unlink()


def reopen(run: RunFolder, settings: Settings) -> None:
    """The weights are about to change, so what was said of them no longer holds."""
    for name in (run_folder.EVALUATION, run_folder.REPORT):
        (run.path / name).unlink(missing_ok=True)
    write_text(run.path / CONFIG, to_toml(settings))  # with what a resume has changed
    run.record(status="training", diagnosis=None)


def request_to_resume(run: RunFolder, asked: Layer) -> Layer:
    """A run that was killed before its first checkpoint starts again, with the settings that it had."""
    found = run.existing()
    if CONFIG in found and CHECKPOINT not in found:
        return resumed_settings(run, asked).model_dump(exclude_none=True)
    return asked


def resumed_settings(run: RunFolder, asked: Layer) -> Settings:
    """The stored settings, provided that nothing asked for now contradicts them."""
    stored = run.settings()
    before, now = flat(stored), flat(resolve(asked))
    names = [name for name in asked if name != "augment"] + [
        f"augment.{name}" for name in asked.get("augment", {})
    ]
    changes = [
        f"{name} was {_shown(before[name])} and is now {_shown(now[name])}"
        for name in names
        if name not in MAY_CHANGE and before[name] != now[name]
    ]
    if changes:
        raise InputError(
            f"Cannot resume {run.path} with other settings: {'; '.join(changes)}. Leave that as it was, "
            f"or {_carry_on(run)}"
        )
    return stored.model_copy(update={name: now[name] for name in names if name in MAY_CHANGE})


def _carry_on(run: RunFolder) -> str:
    return f"start anew from it with --init {run.path} --config {run.path / CONFIG} and another --out."


def _shown(value: Any) -> str:
    return "not set" if value is None else repr(value)


def require_same_data(run: RunFolder, images: int, fingerprint: str) -> None:
    about = run.about()
    if about["fingerprint"] != fingerprint:
        difference = (
            f"it had {about['images']:,} images and there are now {images:,}"
            if about["images"] != images
            else f"there are still {images:,} images, but some have other pixels"
        )
        raise InputError(
            f"Cannot resume {run.path} on other data: {difference}. Give the images that it began with "
            f"({about['data']}), or {_carry_on(run)}"
        )
