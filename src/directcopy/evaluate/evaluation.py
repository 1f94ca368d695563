"""A run's encoder against its start, on labelled data."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from directcopy import progress
from directcopy.artifacts.encoder import Encoder
from directcopy.artifacts.run_folder import EVALUATION, RunFolder
from directcopy.data import Pixels, load_pixels, open_collection
from directcopy.evaluate.features import features
from directcopy.evaluate.scores import score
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
    after = features(trained, pixels.images, "Embedding, trained", fast=True)
    before = features(start, pixels.images, "Embedding, start", fast=True)
    result = judge(after, before, pixels, split, device)
    with suppress(OSError):
        run.write_json(EVALUATION, result)
    return result
