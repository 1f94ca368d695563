"""A run's encoder against its start, on labelled data."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from directcopy import progress
from directcopy.artifacts.encoder import Encoder, same_weights
from directcopy.artifacts.run_folder import EVALUATION, RunFolder
from directcopy.data import Pixels, load_pixels, open_collection
from directcopy.evaluate.features import features
from directcopy.evaluate.scores import Scores, score
from directcopy.evaluate.splits import Split, make_split, require_labels
from directcopy.evaluate.verdict import compare
from directcopy.runtime.device import pick_device, tune_process


def labelled_pixels(data: str | Path, encoder: Encoder, strict: bool = False) -> tuple[Pixels, Split]:
    """The labelled images of `data`, as `encoder` takes them."""
    collection = open_collection(data)
    require_labels(collection.labels, data)
    pixels = load_pixels(
        collection.select(collection.labels >= 0), encoder.size, encoder.format, strict=strict
    )
    split = make_split(pixels.labels, pixels.splits, pixels.digests)
    if unseen := sorted(set(pixels.labels[split.test].tolist()) - set(pixels.labels[split.known].tolist())):
        names = ", ".join(pixels.classes[label] for label in unseen[:5])
        progress.warn(
            f"{len(unseen)} class(es) have test images only, so no probe can get them right: {names}."
        )
    if copies := int(np.isin(pixels.digests[split.test], pixels.digests[split.known]).sum()):
        progress.warn(
            f"{copies:,} test images are also among the training images, which flatters the scores."
        )
    return pixels, split


def judge(
    trained: np.ndarray, start: np.ndarray, pixels: Pixels, split: Split, device: torch.device
) -> dict[str, Any]:
    """The result of `eval`, from both encoders' features for `pixels`."""
    with progress.task("Fitting probes", 2) as task:
        after = score(trained, pixels.labels, pixels.classes, split, device)
        task.advance()
        before = (
            after
            if np.array_equal(trained, start)
            else score(start, pixels.labels, pixels.classes, split, device)
        )
    return _result(after, before, pixels, split)


def _result(after: Scores, before: Scores, pixels: Pixels, split: Split) -> dict[str, Any]:
    return {
        "trained": after.summary,
        "start": before.summary,
        **compare(after.correct, before.correct),
        "train_images": len(split.known),
        "test_images": len(split.test),
        "test_split": "drawn" if split.drawn else "given",
        "skipped": len(pixels.skipped),
    }


def evaluate(
    run: RunFolder, data: str | Path, device_name: str = "auto", strict: bool = False
) -> dict[str, Any]:
    """Score a run, and leave the result in its folder for the report, if the folder can be written."""
    device = pick_device(device_name)
    tune_process(device)
    trained, start = run.encoder().to(device), run.start().to(device)
    pixels, split = labelled_pixels(data, trained, strict)
    if (about := run.about()).get("status") != "finished":
        why = about.get("diagnosis") or "This run has not finished."
        progress.warn(f"{why} What is scored here is its last kept checkpoint.")

    def scored(encoder: Encoder, name: str) -> Scores:  # one at a time, to hold half as many features
        found = features(encoder, pixels.images, f"Embedding, {name}", fast=True)
        with progress.task(f"Fitting probes, {name}", 1):
            return score(found, pixels.labels, pixels.classes, split, device)

    after = scored(trained, "trained")
    result = _result(after, after if same_weights(trained, start) else scored(start, "start"), pixels, split)
    with suppress(OSError):
        run.write_json(EVALUATION, result)
    return result
