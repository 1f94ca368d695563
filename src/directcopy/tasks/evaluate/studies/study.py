"""Running a whole study, in a folder that it can be started in again."""

import itertools
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from directcopy.core import progress
from directcopy.core.config.layers import Request, merge
from directcopy.core.errors import CollapseError, InputError
from directcopy.core.process_group import ProcessGroup, join
from directcopy.data import Data, ReadOptions, read_data
from directcopy.data.labels.class_folders import with_record
from directcopy.encoder.lock import locked, require_replaceable
from directcopy.encoder.run_folder import CHECKPOINT, RunFolder
from directcopy.tasks.evaluate.splits import require_labels
from directcopy.tasks.evaluate.studies import published, record, results
from directcopy.tasks.evaluate.studies.definitions import STUDIES
from directcopy.tasks.evaluate.studies.trial import RESULT, Trial, train_and_score
from directcopy.training.budget import Budget
from directcopy.training.plan import DEFAULT_MINUTES
from directcopy.training.run import check_request, train_run
from directcopy.training.start import open_start

_TIMING_MINUTES = 0.05


def run_study(
    study: str,
    data: Data,
    reading: ReadOptions,
    out: Path,
    request: Request,
    seeds: int,
    paper_probe: bool,
    overwrite: bool,
) -> results.Results:
    if study not in STUDIES:
        raise InputError(f"Unknown study {study!r}. Choose from: {', '.join(STUDIES)}.")
    if seeds < 1:
        raise InputError(f"--seeds cannot be {seeds}. Give 1 or more.")
    if fixed := sorted({name for change in STUDIES[study].values() for name in change if name in request}):
        raise InputError(f"The study {study} sets {fixed[0]} itself. Leave that setting out.")
    group = join(check_request(request))
    collection = group.on_each(lambda: with_record(read_data(data, reading)))
    require_labels(collection.labels, data)
    inputs = collection.source, *request.inputs
    defaults = {"recipe": published.recipe_for(collection) or "paper-cifar10", "report": False}
    request = Request(merge(defaults, request.asked))
    trials = _trials(study, out, request, seeds)
    open_start(request.settings)  # refuses a wrong --init while nothing is lost
    group.on_first(lambda: _take_folder(out, [trial.run for trial in trials], overwrite, inputs))
    request = group.on_first(lambda: record.begin_or_go_on(study, request, collection, out))
    trials = group.on_first(lambda: [record.as_begun(trial, trials) for trial in trials])
    figures = published.figures(request, collection)

    def so_far() -> results.Results:
        rows = [row for trial in trials if (row := trial.result(paper_probe))]
        return results.write(out, study, request.settings, list(STUDIES[study]), rows, figures)

    waiting = group.on_first(lambda: [trial for trial in trials if not trial.result(paper_probe)])
    _state_time(waiting, len(trials), collection, len(collection.training()), group)
    for number, trial in enumerate(waiting, 1):
        progress.note(
            f"\nRun {number} of {len(waiting)}: {trial.setting}, seed {trial.request.settings.seed}"
        )
        train_and_score(trial, collection, paper_probe, group)
        if number < len(waiting):
            group.on_first(so_far)
    return group.on_first(so_far)


def _trials(study: str, out: Path, request: Request, seeds: int) -> list[Trial]:
    """List the trials seed by seed, so that a study that is cut short has every setting."""
    return [
        Trial(name, request.but(change, {"seed": seed}), RunFolder(out / f"{name}-seed{seed}"))
        for seed in range(request.settings.seed, request.settings.seed + seeds)
        for name, change in STUDIES[study].items()
    ]


def _take_folder(out: Path, runs: list[RunFolder], overwrite: bool, inputs: Sequence[Any]) -> None:
    """Refuse a folder whose files the study may not replace. With `overwrite`, discard its runs."""
    summaries = [out / name for name in (*results.FILES, record.RECORD)]
    require_replaceable(summaries, record.is_study(out), overwrite, inputs)
    if not overwrite:
        results.claim(out)
    earlier = [RunFolder(path.parent) for path in out.glob(f"*-seed*/{CHECKPOINT}")]
    files = {
        run: [run.path / RESULT, *run.path.glob("encoder-epoch*.safetensors"), *run.files()]
        for run in (*runs, *earlier)
        if run.path.exists() and (overwrite or not run.holds_record())
    }
    for run, paths in files.items():
        require_replaceable(paths, run.holds_record(), overwrite, inputs)
    if overwrite:
        with ExitStack() as held:
            for run in files:
                held.enter_context(locked(run, resume=False, overwrite=True))
            for path in itertools.chain(*files.values(), summaries):
                path.unlink(missing_ok=True)


def _state_time(waiting: list[Trial], total: int, data: Data, images: int, group: ProcessGroup) -> None:
    untrained = group.on_first(lambda: [trial for trial in waiting if not trial.trained])
    seconds = 0.0
    if untrained:
        s = untrained[0].request.settings
        if s.minutes or s.steps == 0:
            seconds = 60 * (s.minutes or 0)
        else:
            progress.note("Timing a few steps.")
            brief = untrained[0].request.but(
                {"minutes": _TIMING_MINUTES, "stop_on_collapse": False, "log_every": 1}
            )
            with tempfile.TemporaryDirectory() as scratch, progress.only_tasks():
                with suppress(CollapseError):
                    train_run(data, scratch, brief)
                ends = group.on_first(lambda: [row["seconds"] for row in RunFolder(Path(scratch)).metrics()])
            step_seconds = float(np.median(np.diff([0, *ends])))  # the first step is slow
            steps = Budget(s, images).steps
            seconds = 60 * DEFAULT_MINUTES if steps is None else steps * step_seconds
    progress.note(
        f"{len(waiting)} of {total} runs are left. Expected time: about "
        f"{progress.duration(seconds * len(untrained))} of training, plus scoring."
    )
