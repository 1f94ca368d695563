"""Two encoders' vectors, scored in the same way, and the verdict on them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from directcopy.core import progress
from directcopy.tasks.evaluate.scores import STAGES, Scores, percent, score
from directcopy.tasks.evaluate.splits import Split
from directcopy.vectors.arrays import Rows
from directcopy.vectors.paired_test import Verdict, compare

MOST_VALUES = 2**27  # images × features, on either side of the split: half a gigabyte
_FEWEST_SAMPLED = 10_000
FEWEST_TO_SCORE = 5  # test images of a class


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`: two encoders' accuracies, in percent, and a verdict.

    Attributes:
        trained, start: The `Scores` of the encoder that was asked about, and of the one it is compared with.
        verdict: "better", "same" or "worse", by McNemar's exact test on the two linear probes. Copies, the
            tiles of a file and the images of a group count as one observation.
        gain, margin: The change of linear accuracy, and its 95% margin, in points.
        p_value: That of the test. Any verdict but "same" needs less than 0.05.
        train_images, test_images: How many images the probes learned from, and were scored on.
        test_split: "given" if the data has a test split, and otherwise "drawn".
        skipped: The number of unreadable files.
        sampled: Whether the probes used a seeded sample, in which each class keeps its share. To bound
            memory, they learn from at most 2²⁷ numbers or 10,000 images, whichever is more, and are scored on
            as many.
        against: The name of the model that took the place of the start, or None.
        adapted: Whether the encoder has an adapter.
        folds: 5 if the labelled images took turns as the test images, and otherwise 1.
        majority: The accuracy of always naming the commonest class.
        too_small: The classes with fewer than five test images, which are too small to score.
        test_groups: How many independent observations the test images are.

    Example:
        >>> result = directcopy.evaluate("run", "labelled/")
        >>> line = f"{result.verdict}: {result.gain:+.1f} ± {result.margin:.1f} points"
    """

    trained: Scores
    start: Scores
    verdict: Verdict
    gain: float
    margin: float
    p_value: float
    train_images: int
    test_images: int
    test_split: str
    skipped: int = 0
    sampled: bool = False
    against: str | None = None
    adapted: bool = False
    folds: int = 1
    majority: float | None = None
    too_small: list[str] = field(default_factory=list)
    test_groups: int | None = None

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
    folds: Sequence[Split],
    device: torch.device,
    block_starts: tuple[Sequence[int], Sequence[int]] = ((), ()),
) -> Evaluation:
    """Score and compare two encoders' vectors. `start` is None if it is the same encoder."""
    most = max(_FEWEST_SAMPLED, MOST_VALUES // max(trained.shape[1], 0 if start is None else start.shape[1]))
    used = [split.at_most(most, labels) for split in folds]
    (known, tested), (all_known, all_tested) = (
        (max(len(split.known) for split in each), sum(len(split.test) for split in each))
        for each in (used, folds)
    )
    if sampled := known + tested < all_known + all_tested:
        progress.note(
            f"To bound memory, the probes use a seeded sample: {known:,} of {all_known:,} "
            f"images to learn from, and {tested:,} of {all_tested:,} to be scored on."
        )
    test = np.concatenate([split.test for split in used])
    truth, groups = labels[test], test if used[0].groups is None else used[0].groups[test]
    counts = np.bincount(truth, minlength=len(classes))
    # Not fold by fold: a fold's commonest class is the one that its test images lack.
    commonest = np.bincount(labels[np.unique(np.concatenate([split.known for split in used]))]).argmax()
    with progress.task("Fitting probes", STAGES * len(used) * (1 if start is None else 2)) as task:
        after, right_after = score(trained, labels, classes, used, device, task, block_starts[0])
        before, right_before = (
            (after, right_after)
            if start is None
            else score(start, labels, classes, used, device, task, block_starts[1])
        )
    return Evaluation(
        after,
        before,
        *compare(right_after, right_before, groups),
        train_images=known,
        test_images=tested,
        test_split="drawn" if used[0].drawn else "given",
        sampled=sampled,
        folds=len(used),
        majority=percent(truth == commonest),
        too_small=[classes[at] for at in np.unique(labels[labels >= 0]) if counts[at] < FEWEST_TO_SCORE],
        test_groups=len(np.unique(groups)),
    )


def caveats(result: Evaluation) -> list[str]:
    """Say what a reader should know before trusting the figures."""
    notes = []
    if result.folds > 1:
        notes.append(
            f"The data has no test split and few labels, so it was cross-validated in {result.folds} folds."
        )
    elif result.test_split == "drawn":
        notes.append("The data has no test split, so a fifth of each class was held out from the probes.")
    if result.test_groups and result.test_groups < 0.9 * result.test_images:
        notes.append(
            f"The verdict counts the test images as {progress.counted(result.test_groups, 'observation')}: "
            "copies, and the images of one file or group, count as one. It takes six to show a difference."
        )
    if result.majority is not None:
        beaten = result.trained.linear > result.majority
        notes.append(
            f"Always naming the commonest class scores {result.majority:.1f}%"
            + ("." if beaten else ", and this encoder does no better.")
        )
    if names := [progress.legible(name, "") for name in result.too_small]:
        more = f" and {len(names) - 5:,} more" if names[5:] else ""
        notes.append(
            f"Too small to score, with fewer than {FEWEST_TO_SCORE} test images: "
            f"{', '.join(names[:5])}{more}."
        )
    return notes


def sentence(result: Evaluation) -> str:
    """Put the verdict in a sentence."""
    before, after = result.start.linear, result.trained.linear
    images = f"{result.test_images:,} {'cross-validated' if result.folds > 1 else 'test'} images"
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
