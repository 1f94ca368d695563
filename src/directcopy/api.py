"""`directcopy.train` and `directcopy.load`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

from directcopy import progress
from directcopy.artifacts.encoder import Encoder, load_encoder
from directcopy.artifacts.run_folder import RunFolder
from directcopy.config.layers import request
from directcopy.errors import CollapseError, InputError
from directcopy.files import user_path
from directcopy.runtime.launch import is_first_process
from directcopy.terminal import Terminal
from directcopy.training.run import Outcome, train_run


def train(
    data: str | Path,
    out: str | Path,
    *,
    config: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Encoder:
    """Learn an encoder from `data` without labels, as `directcopy train` does, and write the run to `out`.

    Args:
        config: A TOML file of settings.
        quiet: Show no progress. Notes and warnings then go to the logger `directcopy`.
        settings: Any setting in docs/settings.md, such as `minutes=5` or `augment="overhead"`.

    Raises:
        InputError: The data or the settings are wrong.
        CollapseError: Training collapsed or diverged.
    """
    with nullcontext() if quiet or not is_first_process() else progress.listening(Terminal()):
        return train_and_report(data, out, request(config, settings), resume, overwrite).encoder


def train_and_report(
    data: str | Path, out: str | Path, asked: dict[str, Any], resume: bool, overwrite: bool
) -> Outcome:
    """Train, and then write the quick report: for a run that collapsed too, since it shows how."""
    try:
        outcome = train_run(data, out, asked, resume=resume, overwrite=overwrite)
    except CollapseError:
        _report(out)
        raise
    _report(out)
    return outcome


def _report(out: str | Path) -> None:
    if is_first_process() and (settings := (run := RunFolder.open(out)).settings()).report:
        from directcopy.report import write_report  # slow, and not needed by `load`

        try:
            write_report(run, quick=True, device=settings.device)
        except (InputError, OSError) as error:  # the run itself is safe
            progress.warn(f"The run is saved, but its report is not: {error}")


def load(run: str | Path) -> Encoder:
    """The encoder of a run folder, or of an `encoder.safetensors` file: on the CPU, in evaluation mode."""
    path = user_path(run)
    return load_encoder(path) if path.is_file() else RunFolder.open(path).encoder()
