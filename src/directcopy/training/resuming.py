"""Going on with a run: with the settings and the images that it began with."""

from collections.abc import Mapping
from typing import Any

from directcopy.core.config.choices import MAY_CHANGE
from directcopy.core.config.layers import Request, dotted, to_toml
from directcopy.core.config.schema import Settings, flat
from directcopy.core.errors import InputError
from directcopy.core.files import write_text
from directcopy.data import ReadOptions
from directcopy.encoder import run_folder
from directcopy.encoder.file import stored_reading
from directcopy.encoder.model import reading_of
from directcopy.encoder.run_folder import CHECKPOINT, CONFIG, START, RunFolder


def reopen(run: RunFolder, settings: Settings, request: Request) -> None:
    """Mark a run as training, and remove its scores and its report, which are about to be out of date."""
    for name in (run_folder.EVALUATION, run_folder.REPORT):
        (run.path / name).unlink(missing_ok=True)
    # With what a resume has changed.
    write_text(run.path / CONFIG, to_toml(settings, run.planned() & request.planned))
    run.record(status="training", diagnosis=None)


def reading(run: RunFolder | None, init: str, flags: Mapping[str, Any]) -> ReadOptions:
    """Return how to read the data: by the `flags`, over what the resumed `run` or else `init` remembers."""
    if run and START in run.existing() and run.holds_record():
        return stored_reading(run.path / START).but(flags)
    return (ReadOptions() if init in ("random", "pretrained") else reading_of(init)).but(flags)


def request_to_resume(run: RunFolder, request: Request) -> Request:
    """Return the request, or the stored settings if the run was killed before its first checkpoint."""
    names = run.existing()
    if CONFIG in names and CHECKPOINT not in names:
        values = resumed_settings(run, request).model_dump(exclude_none=True)
        return Request(values, run.planned() & request.planned)
    return request


def resumed_settings(run: RunFolder, request: Request) -> Settings:
    """Return the stored settings, provided that nothing asked for now contradicts them."""
    stored, names = run.settings(), dotted(request.asked)
    before, now = flat(stored), flat(request.settings)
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
            f"({about['data']}) and any --sample that it had, or {_carry_on(run)}"
        )
