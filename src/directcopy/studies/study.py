"""Running a whole study, in a folder that it can be started in again."""

import hashlib
import itertools
import json
import statistics
import tempfile
from contextlib import suppress
from pathlib import Path

from directcopy import progress
from directcopy.artifacts.run_folder import CHECKPOINT, RunFolder
from directcopy.config.choices import MAY_CHANGE
from directcopy.config.layers import Layer, merge, resolve
from directcopy.config.schema import flat
from directcopy.data import Collection, open_collection
from directcopy.errors import CollapseError, InputError
from directcopy.evaluate.splits import require_labels
from directcopy.files import require_writable
from directcopy.runtime.group import Group, joined
from directcopy.studies import published, results
from directcopy.studies.definitions import STUDIES
from directcopy.studies.trial import RESULT, Trial, carry_out
from directcopy.training import claim
from directcopy.training.budget import Budget
from directcopy.training.plan import DEFAULT_MINUTES
from directcopy.training.run import check_request, train_run
from directcopy.training.start import given_encoder

RECORD = "study.json"
_TIMING_MINUTES = 0.05


def reproduce(
    study: str, data: str, out: Path, asked: Layer, seeds: int, paper_probe: bool, overwrite: bool
) -> results.Results:
    if seeds < 1:
        raise InputError(f"--seeds cannot be {seeds}. Give 1 or more.")
    if fixed := sorted({name for change in STUDIES[study].values() for name in change} & asked.keys()):
        raise InputError(f"The study {study} sets {fixed[0]} itself. Leave that setting out.")
    with joined(check_request(asked)) as group:
        collection = group.on_each(lambda: open_collection(data))
        require_labels(collection.labels, data)
        asked = merge({"recipe": published.recipe_for(collection) or "paper-cifar10", "report": False}, asked)
        asked, network = (asked, {}) if overwrite else group.on_first(lambda: _as_begun(asked, out))
        trials = _trials(study, out, network | asked, seeds)
        given_encoder(resolve(asked))  # refuses a wrong --init while nothing is lost
        if overwrite:
            group.on_first(lambda: _discard_runs(out))
        group.on_first(lambda: _require_same_study(study, asked, collection, out))
        figures = published.figures(asked, collection)

        def so_far() -> results.Results:
            rows = [row for trial in trials if (row := trial.result(paper_probe))]
            return results.write(out, study, resolve(asked), list(STUDIES[study]), rows, figures)

        waiting = group.on_first(lambda: [trial for trial in trials if not trial.result(paper_probe)])
        _state_time(waiting, len(trials), data, len(collection.training()), group)
        for number, trial in enumerate(waiting, 1):
            progress.note(f"\nRun {number} of {len(waiting)}: {trial.setting}, seed {trial.asked['seed']}")
            carry_out(trial, data, paper_probe, group)
            if number < len(waiting):
                group.on_first(so_far)
        return group.on_first(so_far)


def _as_begun(asked: Layer, out: Path) -> tuple[Layer, Layer]:
    """The request and network that a study began with, since `auto` may choose others in a later release."""
    checkpoint = min(out.glob(f"*-seed*/{CHECKPOINT}"), default=None)
    if asked["recipe"] != "auto" or not checkpoint:
        return asked, {}
    begun = RunFolder(checkpoint.parent).settings()
    kept = {"optimizer": "muon"} if begun.optimizer == "muon" else {}
    return kept | asked, {"backbone": begun.backbone, "size": begun.size}


def _trials(study: str, out: Path, asked: Layer, seeds: int) -> list[Trial]:
    """Seed by seed, so that a study that is cut short has every setting."""
    first = resolve(asked).seed
    trials = [
        Trial(name, merge(asked, change, {"seed": seed}), RunFolder(out / f"{name}-seed{seed}"))
        for seed in range(first, first + seeds)
        for name, change in STUDIES[study].items()
    ]
    for trial in trials:
        resolve(trial.asked)
    return trials


def _discard_runs(out: Path) -> None:
    for suffix in ("csv", "md", "png"):
        (out / f"results.{suffix}").unlink(missing_ok=True)
    for checkpoint in out.glob(f"*-seed*/{CHECKPOINT}"):
        run = RunFolder(checkpoint.parent)
        with claim.claimed(run, resume=False, overwrite=True):
            claim.clear(run)
            for file in (run.path / RESULT, *run.path.glob("encoder-epoch*.safetensors")):
                file.unlink(missing_ok=True)


def _require_same_study(study: str, asked: Layer, collection: Collection, out: Path) -> None:
    """Runs that are already in the folder count only if they had these settings and this data."""
    require_writable(out / RECORD)
    now = {name: value for name, value in flat(resolve(asked)).items() if name not in (*MAY_CHANGE, "seed")}
    now = json.loads(json.dumps({"study": study, **now}))
    now["data"] = hashlib.sha256(
        json.dumps([*collection.paths, *collection.labels.tolist()]).encode()
    ).hexdigest()[:8]
    before = (
        RunFolder(out).read_json(RECORD)
        if any(out.glob(f"*/{CHECKPOINT}")) and (out / RECORD).exists()
        else {}
    )
    if changes := [
        f"{name} was {before[name]} and is now {now[name]}"
        for name in now
        if before.get(name, now[name]) != now[name]
    ]:
        raise InputError(
            f"{out} holds another study: {'; '.join(changes)}. Choose another --out, or add --overwrite."
        )
    RunFolder(out).write_json(RECORD, now)


def _state_time(waiting: list[Trial], total: int, data: str, images: int, group: Group) -> None:
    untrained = group.on_first(lambda: [trial for trial in waiting if not trial.trained])
    seconds = 0.0
    if untrained:
        s = resolve(untrained[0].asked)
        if s.minutes or s.steps == 0:
            seconds = 60 * (s.minutes or 0)
        else:
            progress.note("Timing a few steps.")
            brief = merge(
                untrained[0].asked, {"minutes": _TIMING_MINUTES, "stop_on_collapse": False, "log_every": 1}
            )
            with tempfile.TemporaryDirectory() as scratch, progress.only_tasks():
                with suppress(CollapseError):
                    train_run(data, scratch, brief)
                ends = group.on_first(lambda: [row["seconds"] for row in RunFolder(Path(scratch)).metrics()])
            each = statistics.median(
                b - a for a, b in itertools.pairwise([0, *ends])
            )  # the first step is slow
            steps = Budget(s, images).steps
            seconds = 60 * DEFAULT_MINUTES if steps is None else steps * each
    progress.note(
        f"{len(waiting)} of {total} runs are left. Expected time: about "
        f"{progress.duration(seconds * len(untrained))} of training, plus scoring."
    )
