"""What `pick` and `classify` return. Both can be pickled."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from directcopy.data.tables.frames import Columns, frame
from directcopy.tasks.classify.estimates import Confusion, Interval
from directcopy.tasks.classify.predictions import Gain
from directcopy.tasks.classify.session import Session

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Picks:
    """The images that `pick` chose for labelling.

    Attributes:
        paths: Their paths, the most useful first. An audit's are in a random order.
        images: How many images they were picked from.

    Example:
        >>> table = directcopy.pick("run", "photos/", 20).to_frame()
        >>> table["label"] = [path.split("_")[0] for path in table["path"]]  # here, names tell the class
        >>> directcopy.classify("run", "photos/", labels=table).labelled
        20
    """

    paths: list[str]
    images: int
    _columns: Columns = field(default_factory=dict, repr=False, compare=False)

    def to_frame(self) -> "pandas.DataFrame":
        """Return the table as a pandas DataFrame. Fill in its `label` column, and give it as `labels`."""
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
        paths, labels: Each image's path and class. An image that was given a label keeps it.
        confidence: The chance that each class is right, from 0 to 1.
        runner_up: Each image's next most likely class.
        unknown: Whether each image is unlike all the images that the classifier knows.
        classes: The names of the classes.
        probabilities: An array (images, classes), if it was asked for.
        labelled: The number of labels that were given.
        suspects: The given labels that look wrong, the most doubtful first. Each has `path`, `label`,
            `looks_like` and `confidence`.
        expected_accuracy, margin: The accuracy on images without a label, and its 95% margin. They are None
            if the labels cannot tell, and then `no_estimate` says why.
        estimate_from: The labels that the accuracy rests on: "audit", "first picks" or "given labels".
        confusions: The mistakes on those labels, the commonest first. Each has `label`, `guess` and `count`.
        shares, recall: After an audit, for each class: its true share of the images, and how much of the
            class the classifier finds. Each has a `value`, and the `low` and `high` end of its 95% interval.
        baseline: After an audit, what always answering the commonest class scores, in the same form.
        gain: For an adapted encoder, what adapting gained. Of a number of `labels`, `better` are right only
            with the adapter, and `worse` only without. It also has a `verdict`, and the `blend`: the share
            that the classifier gives to the adapter's features.

    Example:
        >>> result = directcopy.classify("run", "photos/", labels="labelled/")
        >>> table = result.to_frame()
        >>> doubtful = table[table["confidence"] < 0.5]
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
        """Return the table that `classify` writes, as a pandas DataFrame."""
        return frame(self._columns)


def classification(session: Session, columns: Columns) -> Classification:
    """`columns` is the session's `classes_table`."""
    predictions = session.predictions()
    assert predictions
    estimate, names = predictions.estimate, predictions.classes
    chances = [columns[title] for name in names if (title := f"p({name})") in columns]
    suspects = [
        Suspect(session.images.paths[image], predictions.labels[image].name, names[looks_like], confidence)
        for image, looks_like, confidence in predictions.suspects
    ]
    return Classification(
        paths=list(columns["path"]),
        labels=list(columns["label"]),
        confidence=np.asarray(columns["confidence"]),
        labelled=len(predictions.examples.rows),
        expected_accuracy=estimate.accuracy.value if estimate else None,
        margin=estimate.accuracy.margin if estimate else None,
        suspects=suspects,
        runner_up=list(columns["runner_up"]),
        unknown=np.asarray(columns["unknown"]),
        classes=names,
        probabilities=np.stack(chances, 1) if chances else None,
        estimate_from=estimate.source if estimate else None,
        no_estimate=predictions.no_estimate,
        confusions=estimate.confusions if estimate else [],
        shares=estimate.shares if estimate else None,
        recall=estimate.recall if estimate else None,
        baseline=estimate.baseline if estimate else None,
        gain=predictions.gain,
        _columns=columns,
    )
