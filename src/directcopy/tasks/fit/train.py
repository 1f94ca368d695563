"""`train`, which learns an encoder by gradient."""

import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from directcopy.core.config.layers import Request, request
from directcopy.core.errors import CollapseError
from directcopy.core.files import PathLike, user_path
from directcopy.core.process_group import join
from directcopy.core.terminal import speaking
from directcopy.data import Collection, Data, read_data
from directcopy.data.reading import pop_reading_flags
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.run_folder import RunFolder
from directcopy.tasks.report.report import write_quick_report
from directcopy.training import resuming
from directcopy.training.run import Outcome, check_request, train_run


def train(
    data: Data,
    out: PathLike | None = None,
    *,
    config: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Encoder:
    """Learn an encoder from images without labels, by default from random weights and with no download.

    Args:
        data: The images. If they have splits, only `train` and `unlabeled` are read.
        out: The run folder to write.
        config: A TOML file of settings.
        resume: Go on from the checkpoint in `out`, if it has one.
        overwrite: Replace a run that is in `out`.
        quiet: Show no progress. Notes and warnings then go to the logger `directcopy`.
        settings: Any setting in docs/settings.md, such as `minutes=5` or `augment="overhead"`, and
            how to read the data, such as `tile=256`.

    Returns:
        The trained `Encoder`.

    Raises:
        InputError: The data or the settings are wrong.
        CollapseError: Training collapsed or diverged.

    Example:
        >>> encoder = directcopy.train("photos/", out="trained", minutes=5, augment="overhead")
    """
    flags = pop_reading_flags(settings)
    asked = request(config, settings)
    with speaking(quiet):
        return train_in(out, data, asked, resume, overwrite, flags).encoder


def train_in(
    out: PathLike | None,
    data: Data,
    asked: Request,
    resume: bool,
    overwrite: bool,
    flags: Mapping[str, Any],
    deadline: float | None = None,
) -> Outcome:
    """Train in `out`, or else in a folder that is then removed. A resumed run remembers its `flags`."""
    group, run = join(check_request(asked)), out is not None and RunFolder(user_path(out))
    reading = group.on_first(
        lambda: resuming.reading(run if resume and run else None, asked.settings.init, flags)
    )
    data = group.on_each(lambda: read_data(data, reading))
    if out is not None:
        outcome = _train_and_report(data, user_path(out), asked, resume, overwrite, deadline)
        outcome.encoder.load_start = RunFolder(user_path(out).absolute()).start
        return outcome
    with tempfile.TemporaryDirectory() as scratch:
        outcome = train_run(data, scratch, asked, deadline=deadline)
        start = group.on_first(RunFolder(Path(scratch)).start)
        outcome.encoder.load_start = partial(Encoder.eval, start)
        return outcome


def _train_and_report(
    collection: Collection, out: Path, asked: Request, resume: bool, overwrite: bool, deadline: float | None
) -> Outcome:
    """Train, and then write the quick report: for a run that collapsed too, since it shows how."""
    try:
        outcome = train_run(collection, out, asked, resume=resume, overwrite=overwrite, deadline=deadline)
    except CollapseError:
        write_quick_report(RunFolder(out), collection)
        raise
    write_quick_report(RunFolder(out), collection)
    return outcome
