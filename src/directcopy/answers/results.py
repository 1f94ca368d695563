"""What `pick` and `classify` return. Both can be pickled."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from directcopy.analysis.estimates import Confusion, Interval
from directcopy.answers.answers import Gain
from directcopy.answers.frames import Columns, frame
from directcopy.answers.session import Session

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Picks:
    """The images to label next.

    Attributes:
        paths: The most telling first. An audit's are in a random order.
        images: How many images they were picked from.
    """

    paths: list[str]
    images: int
    _columns: Columns = field(default_factory=dict, repr=False, compare=False)

    def to_frame(self) -> "pandas.DataFrame":
        """The table that `pick` writes. Fill in its `label` column, and give it back as `labels`."""
        return frame(self._columns)


class Suspect(NamedTuple):
    """A given label that the others speak against."""

    path: str
    label: str
    looks_like: str
    confidence: float  # in `label`


@dataclass(frozen=True)
class Classification:
    """A class for every image, and how far to trust the classes. Accuracies and shares are in percent.

    Attributes:
        paths, labels: An entry for each image. One that was given a label keeps it.
        confidence: The chance that each label is right, from 0 to 1.
        runner_up: Each image's next most likely class.
        unknown: Whether each image is none of these: unlike the images that the classifier knows.
        classes: The names of the classes.
        probabilities: (images, classes), if they were asked for.
        labelled: The number of labels that were given.
        suspects: The given labels that look wrong, the most doubtful first.
        expected_accuracy, margin: The accuracy on images without a label, and its 95% margin. None if the
            labels cannot tell, and then `no_estimate` says why.
        estimate_from: The labels that those rest on: "audit", "first picks" or "given labels".
        confusions: Which classes those labels were mistaken for, the commonest mistake first.
        shares, recall, baseline: After an audit: each class's share of the images, how much of each class is
            found, and what always answering the commonest class scores. Each has `value`, `low` and `high`.
        gain: For an adapted encoder, what adapting gained on these labels.
    """

    paths: list[str] = field(repr=False)
    labels: list[str] = field(repr=False)
    confidence: np.ndarray = field(repr=False)
    labelled: int
    expected_accuracy: float | None
    margin: float | None
    suspects: list[Suspect]
    runner_up: list[str] = field(default_factory=list, repr=False)
    unknown: np.ndarray = field(default_factory=lambda: np.zeros(0, bool), repr=False)
    classes: list[str] = field(default_factory=list, repr=False)
    probabilities: np.ndarray | None = field(default=None, repr=False)
    estimate_from: str | None = None
    no_estimate: str = field(default="", repr=False)
    confusions: list[Confusion] = field(default_factory=list, repr=False)
    shares: dict[str, Interval] | None = field(default=None, repr=False)
    recall: dict[str, Interval] | None = field(default=None, repr=False)
    baseline: Interval | None = field(default=None, repr=False)
    gain: Gain | None = field(default=None, repr=False)
    _columns: Columns = field(default_factory=dict, repr=False, compare=False)

    def to_frame(self) -> "pandas.DataFrame":
        """The table that `classify` writes."""
        return frame(self._columns)


def classification(session: Session, columns: Columns) -> Classification:
    """`columns` is the session's `classes_table`."""
    answers = session.answers()
    assert answers
    estimate, names = answers.estimate, answers.classes
    chances = [columns[title] for name in names if (title := f"p({name})") in columns]
    suspects = [
        Suspect(session.images.paths[image], answers.labels[image].name, names[looks_like], confidence)
        for image, looks_like, confidence in answers.suspects
    ]
    return Classification(
        paths=list(columns["path"]),
        labels=list(columns["label"]),
        confidence=np.asarray(columns["confidence"]),
        labelled=len(answers.examples.rows),
        expected_accuracy=estimate.accuracy.value if estimate else None,
        margin=estimate.accuracy.margin if estimate else None,
        suspects=suspects,
        runner_up=list(columns["runner_up"]),
        unknown=np.asarray(columns["unknown"]),
        classes=names,
        probabilities=np.stack(chances, 1) if chances else None,
        estimate_from=estimate.source if estimate else None,
        no_estimate=answers.no_estimate,
        confusions=estimate.confusions if estimate else [],
        shares=estimate.shares if estimate else None,
        recall=estimate.recall if estimate else None,
        baseline=estimate.baseline if estimate else None,
        gain=answers.gain,
        _columns=columns,
    )
