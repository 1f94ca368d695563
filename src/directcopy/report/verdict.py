"""The sentence at the top of the page, and the evidence that it rests on."""

from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from directcopy import progress
from directcopy.artifacts.run_folder import EVALUATION, RunFolder
from directcopy.errors import InputError
from directcopy.evaluate.evaluation import judge
from directcopy.evaluate.splits import make_split
from directcopy.evaluate.verdict import sentence
from directcopy.report.curves import Metrics, few_label_chart
from directcopy.report.gallery import Gallery


class Evidence(NamedTuple):
    result: dict[str, Any] | None  # as `eval` gives it
    origin: Literal["images", "eval", "too few labels", "no labels", "no images"]
    copies: int = 0  # test images that the probes also learned from


class Verdict(NamedTuple):
    tone: Literal["good", "bad", "neutral"]
    sentence: str


def find_evidence(run: RunFolder, gallery: Gallery | None, named: bool, device: torch.device) -> Evidence:
    """Labelled images that the user has `named` come first, then an earlier `eval`, then any labels."""
    stored = _stored(run)
    if stored and not named:
        return stored
    measured = _measured(gallery, device) if gallery else Evidence(None, "no images")
    return measured if measured.result else stored or measured


def _stored(run: RunFolder) -> Evidence | None:
    if EVALUATION not in run.existing():
        return None
    try:
        result = run.read_json(EVALUATION)
        sentence(result), few_label_chart(result)
    except (InputError, KeyError, TypeError):
        progress.warn(f"{run.path / EVALUATION} is damaged, so the report leaves it out. Run `eval` again.")
        return None
    return Evidence(result, "eval")


def _measured(gallery: Gallery, device: torch.device) -> Evidence:
    pixels = gallery.pixels
    if len(np.unique(pixels.labels[pixels.labels >= 0])) < 2:
        return Evidence(None, "too few labels" if len(pixels.classes) > 1 else "no labels")
    try:
        split = make_split(pixels.labels, pixels.splits, pixels.digests)
    except InputError:
        return Evidence(None, "too few labels")
    copies = int(np.isin(pixels.digests[split.test], pixels.digests[split.known]).sum())
    return Evidence(judge(gallery.trained, gallery.start, pixels, split, device), "images", copies)


def give_verdict(about: dict[str, Any], metrics: Metrics, untouched: bool, evidence: Evidence) -> Verdict:
    status, result = about.get("status"), evidence.result
    if status in ("collapsed", "diverged"):
        kept = "the weights that it started from" if untouched else "the last healthy checkpoint"
        return Verdict("bad", f"Training {status}, so this page shows {kept}.")
    if untouched:
        score = f", and its linear accuracy is {result['trained']['linear']:.1f}%" if result else ""
        return Verdict("neutral", f"The saved encoder is the one that the run started from{score}.")
    if result:
        tone = result["verdict"]
        return Verdict(
            "good" if tone == "better" else "bad" if tone == "worse" else "neutral", sentence(result)
        )
    lacking = {"no images": "the images", "too few labels": "more labels"}.get(evidence.origin, "labels")
    unknown = f"without {lacking} this page cannot tell whether it helped"
    health = metrics[-1].get("health") if metrics else None
    if health == "healthy":
        return Verdict("neutral", f"Training looked healthy at its last reading, but {unknown}.")
    if health:
        return Verdict("bad", f"The run looked {health} at its last reading, and {unknown}.")
    return Verdict("neutral", f"Training left no readings of its health, and {unknown}.")
