"""Two encoders' vectors, scored in the same way, and the verdict on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from directcopy import progress
from directcopy.analysis.arrays import Rows
from directcopy.analysis.scores import Scores, score
from directcopy.analysis.splits import Split
from directcopy.analysis.verdict import Verdict, compare

MOST_VALUES = 2**27  # images × features, on either side of the split: half a gigabyte
_FEWEST_SAMPLED = 10_000


@dataclass(frozen=True)
class Evaluation:
    """`trained` is the encoder that was asked about, and `start` the one that it is compared with."""

    trained: Scores
    start: Scores
    verdict: Verdict
    gain: float  # of linear accuracy, in points
    margin: float
    p_value: float
    train_images: int
    test_images: int
    test_split: str  # "given" or "drawn"
    skipped: int = 0
    sampled: bool = False  # whether the probes left images out, to bound their memory
    against: str | None = None  # the model that stands in for the start
    adapted: bool = False  # whether the encoder has an adapter

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Evaluation":
        known = {name: stored[name] for name in cls.__dataclass_fields__ if name in stored}
        known |= {side: Scores(**stored[side]) for side in ("trained", "start")}
        return cls(**known)


def evaluate_vectors(
    trained: Rows,
    start: Rows | None,
    labels: np.ndarray,
    classes: Sequence[str],
    split: Split,
    device: torch.device,
) -> Evaluation:
    """`start` is None if it is the same encoder."""
    most = max(_FEWEST_SAMPLED, MOST_VALUES // max(trained.shape[1], 0 if start is None else start.shape[1]))
    used = split.at_most(most, labels)
    if sampled := len(used.known) + len(used.test) < len(split.known) + len(split.test):
        progress.note(
            f"To bound memory, the probes use a seeded sample: {len(used.known):,} of {len(split.known):,} "
            f"images to learn from, and {len(used.test):,} of {len(split.test):,} to be scored on."
        )
    with progress.task("Fitting probes", 2) as task:
        after, right_after = score(trained, labels, classes, used, device)
        task.advance()
        before, right_before = (
            (after, right_after) if start is None else score(start, labels, classes, used, device)
        )
    return Evaluation(
        after,
        before,
        **compare(right_after, right_before),
        train_images=len(used.known),
        test_images=len(used.test),
        test_split="drawn" if split.drawn else "given",
        sampled=sampled,
    )


def sentence(result: Evaluation) -> str:
    """The verdict, for people."""
    before, after, images = result.start.linear, result.trained.linear, f"{result.test_images:,} test images"
    luck = "which could be chance" if result.verdict == "same" else "which is more than chance explains"
    if result.against:
        how = {"better": "beats", "worse": "loses to", "same": "cannot be told from"}[result.verdict]
        return (
            f"This encoder {how} {result.against}: linear accuracy is {after:.1f}% against {before:.1f}% "
            f"on {images}, {luck}."
        )
    effects = {"better": "helped", "worse": "did harm", "same": "made no difference that this test can show"}
    change = f"{effects[result.verdict]}: linear accuracy went from {before:.1f}% to {after:.1f}% on {images}"
    if not result.adapted:
        return f"Training {change}, {luck}."
    few = [side.few_labels["5"]["mean"] for side in (result.start, result.trained) if "5" in side.few_labels]
    # An adapter is for few labels, which the verdict itself does not look at.
    more = " From 5 labels per class, accuracy went from {:.1f}% to {:.1f}%.".format(*few) if few else ""
    return f"With all labels, adapting {change}, {luck}.{more}"
