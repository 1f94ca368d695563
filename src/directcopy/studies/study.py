"""Running a whole study, in a folder that it can be started in again."""

import hashlib
import itertools
import json
import statistics
import tempfile
from contextlib import suppress
from pathlib import Path

from directcopy import progress
from directcopy.analysis.splits import require_labels
from directcopy.config.choices import MAY_CHANGE
from directcopy.config.layers import Layer, Request, merge, resolve
from directcopy.config.schema import flat
from directcopy.data import Collection, Data, Reading, read_data
from directcopy.encoder.lock import locked
from directcopy.encoder.run_folder import CHECKPOINT, RunFolder
from directcopy.errors import CollapseError, InputError
from directcopy.files import require_writable
from directcopy.runtime.group import ProcessGroup, join
from directcopy.studies import published, results
from directcopy.studies.definitions import STUDIES
from directcopy.studies.trial import RESULT, Trial, train_and_score
from directcopy.training.budget import Budget
from directcopy.training.plan import DEFAULT_MINUTES
from directcopy.training.run import check_request, train_run
from directcopy.training.start import open_start

RECORD = "study.json"
_TIMING_MINUTES = 0.05


def run_study(
    study: str,
    data: Data,
    reading: Reading,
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
    collection = group.on_each(lambda: read_data(data, reading))
    require_labels(collection.labels, data)
    asked = merge(
        {"recipe": published.recipe_for(collection) or "paper-cifar10", "report": False}, request.asked
    )
    asked, network = (asked, {}) if overwrite else group.on_first(lambda: _as_begun(asked, out))
    request = Request(asked)
    trials = _trials(study, out, Request(network | asked), seeds)
    open_start(request.settings)  # refuses a wrong --init while nothing is lost
    if overwrite:
        group.on_first(lambda: _discard_runs(out))
    group.on_first(lambda: _require_same_study(study, request, collection, out))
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


def _as_begun(asked: Layer, out: Path) -> tuple[Layer, Layer]:
    """The request and network that a study began with, since a later release may have other recipes."""
    checkpoint = min(out.glob(f"*-seed*/{CHECKPOINT}"), default=None)
    if not checkpoint:
        return asked, {}
    begun = RunFolder(checkpoint.parent).settings()
    if asked["recipe"] == "auto":
        kept: Layer = {"optimizer": "muon"} if begun.optimizer == "muon" else {}
        kept |= {"loss": "unigrad"} if begun.loss == "unigrad" else {}
        return kept | asked, {
            "backbone": begun.backbone,
            "size": begun.size,
            "stored_size": begun.stored_size,
        }
    if begun.sum_views or "sum_views" in asked or begun.recipe != asked["recipe"]:
        return asked, {}
    progress.warn(
        "This study began with a recipe that averaged the two view orders, and goes on with it. For the "
        "paper's own, add --overwrite."
    )
    kept = {name: getattr(begun, name) for name in ("sum_views", "own_target", "zero_init_last")}
    kept["lr"] = resolve({"recipe": begun.recipe}).lr  # every method had the recipe's
    if begun.recipe == "paper-stl10":
        kept |= {"mean": begun.mean, "std": begun.std, "augment": {"blur": begun.augment.blur}}
    return merge(kept, asked), {}


def _trials(study: str, out: Path, request: Request, seeds: int) -> list[Trial]:
    """Seed by seed, so that a study that is cut short has every setting."""
    return [
        Trial(name, request.but(change, {"seed": seed}), RunFolder(out / f"{name}-seed{seed}"))
        for seed in range(request.settings.seed, request.settings.seed + seeds)
        for name, change in STUDIES[study].items()
    ]


def _discard_runs(out: Path) -> None:
    for suffix in ("csv", "md", "png"):
        (out / f"results.{suffix}").unlink(missing_ok=True)
    for checkpoint in out.glob(f"*-seed*/{CHECKPOINT}"):
        run = RunFolder(checkpoint.parent)
        with locked(run, resume=False, overwrite=True):
            run.clear()
            for file in (run.path / RESULT, *run.path.glob("encoder-epoch*.safetensors")):
                file.unlink(missing_ok=True)


def _require_same_study(study: str, request: Request, collection: Collection, out: Path) -> None:
    """Runs that are already in the folder count only if they had these settings and this data."""
    require_writable(out / RECORD)
    now = {name: value for name, value in flat(request.settings).items() if name not in (*MAY_CHANGE, "seed")}
    now = json.loads(json.dumps({"study": study, **now}))
    now["data"] = hashlib.sha256(
        json.dumps([*collection.paths, *collection.labels.tolist()]).encode()
    ).hexdigest()[:8]
    before = (
        RunFolder(out).read_json(RECORD)
        if any(out.glob(f"*/{CHECKPOINT}")) and (out / RECORD).exists()
        else {}
    )
    if before.get("recipe") == "paper-stl10" and before["mean"] is None:  # measured once, and carried over
        now["mean"] = now["std"] = None
    if (before.get("loss"), now["loss"]) == ("unigrad", "euclidean") and "loss" not in request:
        now |= {name: before[name] for name in ("loss", "norm", "eps")}  # defaults, which every run replaces
    if changes := [
        f"{name} was {before[name]} and is now {now[name]}"
        for name in now
        if before.get(name, now[name]) != now[name]
    ]:
        raise InputError(
            f"{out} holds another study: {'; '.join(changes)}. Choose another --out, or add --overwrite."
        )
    RunFolder(out).write_json(RECORD, now)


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
            each = statistics.median(
                b - a for a, b in itertools.pairwise([0, *ends])
            )  # the first step is slow
            steps = Budget(s, images).steps
            seconds = 60 * DEFAULT_MINUTES if steps is None else steps * each
    progress.note(
        f"{len(waiting)} of {total} runs are left. Expected time: about "
        f"{progress.duration(seconds * len(untrained))} of training, plus scoring."
    )
