"""One setting with one seed: train it, or go on with it, and score it."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from directcopy.core.config.layers import Request
from directcopy.core.device import pick_device
from directcopy.core.errors import CollapseError
from directcopy.core.process_group import ProcessGroup
from directcopy.data import Data, open_collection
from directcopy.encoder.embedding.loop import embed
from directcopy.encoder.encoder import Encoder, content_key
from directcopy.encoder.file import load_encoder, save_encoder
from directcopy.encoder.run_folder import CHECKPOINT, RunFolder
from directcopy.tasks.evaluate.paper_probe import best_test_accuracy
from directcopy.tasks.evaluate.scores import knn_test, linear_test, percent, probe_inputs
from directcopy.tasks.evaluate.splits import make_splits
from directcopy.tasks.evaluate.studies.definitions import PAPER_EPOCHS
from directcopy.training.loop import Watcher
from directcopy.training.run import train_run
from directcopy.vectors.grouping import merge_groups

RESULT = "result.json"
PEEKING = "paper_probe_peeks_at_test"


class Trial(NamedTuple):
    setting: str
    request: Request
    run: RunFolder

    @property
    def trained(self) -> bool:
        return CHECKPOINT in self.run.existing() and self.run.about()["status"] != "training"

    def result(self, paper_probe: bool) -> dict[str, Any] | None:
        """Return the row of `results.csv`, or None if this trial is not finished."""
        if not (self.trained and (self.run.path / RESULT).exists()):
            return None
        row: dict[str, Any] = self.run.read_json(RESULT)
        return None if paper_probe and row["status"] == "finished" and PEEKING not in row else row

    def snapshot(self, epoch: int) -> Path:
        return self.run.path / f"encoder-epoch{epoch}.safetensors"


def train_and_score(
    trial: Trial, data: Data, paper_probe: bool, group: ProcessGroup, watcher: Watcher | None = None
) -> None:
    def keep_paper_epochs(epoch_before: float, epoch: float, encoder: Encoder) -> None:
        for milestone in PAPER_EPOCHS:
            if epoch_before < milestone <= epoch:
                save_encoder(encoder, trial.snapshot(milestone))
        if watcher:
            watcher(epoch_before, epoch, encoder)

    if not group.on_first(lambda: trial.trained):
        with suppress(CollapseError):  # a result like any other: the run folder records it
            train_run(data, trial.run.path, trial.request, resume=True, watcher=keep_paper_epochs)
    group.on_first(lambda: trial.run.write_json(RESULT, _score_run(trial, data, paper_probe)))


def _score_run(trial: Trial, data: Data, paper_probe: bool) -> dict[str, Any]:
    last = (trial.run.metrics() or [{}])[-1]
    row = {
        "setting": trial.setting,
        "seed": trial.request.settings.seed,
        "status": trial.run.about()["status"],
        "steps": last.get("step", 0),
        "epochs": last.get("epoch", 0),
        "effective_rank": last.get("effective_rank") and round(last["effective_rank"], 2),
    }
    known: dict[str, dict[str, float]] = {}  # a run may end at one of the paper's epochs

    def scored(encoder: Encoder) -> dict[str, float]:
        if (key := content_key(encoder)) not in known:
            known[key] = accuracies(encoder, trial, data, paper_probe)
        return known[key]

    if row["status"] == "finished":
        row |= scored(trial.run.encoder())
    for epoch in PAPER_EPOCHS:
        if epoch <= row["epochs"] and trial.snapshot(epoch).exists():
            scores = scored(load_encoder(trial.snapshot(epoch)))
            row |= {f"{name}_epoch{epoch}": value for name, value in scores.items()}
    return row


def accuracies(encoder: Encoder, trial: Trial, data: Data, paper_probe: bool) -> dict[str, float]:
    device = pick_device(trial.request.settings.device)
    embedded = embed(encoder.to(device), open_collection(data).labelled(), judging=True)
    labels, splits = embedded.collection.labels, embedded.collection.splits
    folds = make_splits(labels, splits, merge_groups(embedded.digests, *embedded.collection.groupings()))
    x, y, split = probe_inputs(embedded.stored, labels, folds[0], device)
    scores = {
        "linear": percent(linear_test(x, y, split)[0] == y[split.test]),
        "knn": percent(knn_test(x, y, split)[0] == y[split.test]),
    }
    return scores | ({PEEKING: best_test_accuracy(x, y, split)} if paper_probe else {})
