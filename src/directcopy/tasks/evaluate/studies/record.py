"""Going on with a study as it began, though a later release may have other recipes and another plan.

What was asked for must be asked for again. What was planned is taken from the runs that are there.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from directcopy.core import progress
from directcopy.core.config.choices import MAY_CHANGE
from directcopy.core.config.layers import Layer, Request
from directcopy.core.config.schema import Settings, flat
from directcopy.core.errors import InputError
from directcopy.core.files import require_writable
from directcopy.data import Collection
from directcopy.encoder.run_folder import CHECKPOINT, RunFolder
from directcopy.tasks.evaluate.studies.trial import Trial

RECORD = "study.json"


def is_study(out: Path) -> bool:
    return RunFolder(out).holds_record(RECORD, "study")


def begin_or_go_on(study: str, request: Request, collection: Collection, out: Path) -> Request:
    """Record a new study. For one that has runs, return the request with the defaults that it began with."""
    require_writable(out / RECORD)
    folder, now = RunFolder(out), _learning(request.settings)
    images = json.dumps([*collection.paths, *collection.labels.tolist()]).encode()
    facts = {"study": study, "data": hashlib.sha256(images).hexdigest()[:8]}
    asked = now.keys() - request.planned
    if not (any(out.glob(f"*/{CHECKPOINT}")) and (out / RECORD).exists()):
        folder.write_json(RECORD, facts | now | {"asked": sorted(asked)})
        return request

    # A setting that the record lacks is newer than the study, so it had the schema's default.
    before = _learning(Settings()) | folder.read_json(RECORD)
    binding = {*facts, *asked, *before.get("asked", ())}
    if changes := [
        f"{name} was {before[name]} and is now {value}"
        for name, value in (facts | now).items()
        if name in binding and before[name] != value
    ]:
        raise InputError(
            f"{out} holds another study: {'; '.join(changes)}. Choose another --out, or add --overwrite."
        )
    if earlier := _differing(before, now):
        kept = ", ".join(f"{name} = {value}" for name, value in earlier.items())
        progress.warn(
            f"This study keeps the defaults that it began with: {kept}. For today's, add --overwrite."
        )
    return request.inheriting(earlier)


def as_begun(trial: Trial, trials: list[Trial]) -> Trial:
    """Give a trial the plan of the run most like it: its own, another seed's, or another setting's.

    Another setting passes on only what differs from today's recipe, so a method keeps its own variant.
    """
    if not (begun := [other for other in trials if CHECKPOINT in other.run.existing()]):
        return trial
    model = min(begun, key=lambda other: (other.run != trial.run, other.setting != trial.setting))
    stored = model.run.settings()
    planned = _differing(_learning(stored), _learning(model.request.settings))
    if planned.get("sum_views") is False:  # formats 1 and 2, in which no method had a rate of its own
        planned["lr"] = stored.lr
    return trial._replace(request=trial.request.inheriting(_learning(trial.request.settings) | planned))


def _learning(s: Settings) -> Layer:
    """Return the settings that all of a study's seeds share, as JSON holds them."""
    shared = {name: value for name, value in flat(s).items() if name not in (*MAY_CHANGE, "seed")}
    return json.loads(json.dumps(shared))  # type: ignore[no-any-return]


def _differing(before: Mapping[str, Any], now: Mapping[str, Any]) -> Layer:
    return {name: before[name] for name in now if before[name] != now[name]}
