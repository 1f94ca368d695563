"""What `pick` and `classify` return. Both can be pickled."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from directcopy.data.tables.frames import Columns, frame
from directcopy.tasks.classify.acceptance import Acceptance
from directcopy.tasks.classify.assessment import MoreLabels
from directcopy.tasks.classify.estimates import Confusion, Estimate, Interval
from directcopy.tasks.classify.mean_errors import Amount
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
    """A class, tags or a number for every image, and how far to trust them. Rates are in percent.

    Attributes:
        task: What a label is: "class", "tags" or "number".
        paths, labels: Each image's path, and its class, its tags joined by ";", or its number. An image that
            was given a label keeps it.
        confidence: The chance that each class is right, or all of an image's tags, from 0 to 1.
        runner_up: Each image's next most likely class.
        unknown: Whether each image is unlike all the images that the classifier knows.
        classes: The names of the classes or the tags.
        probabilities: An array (images, classes), if it was asked for.
        labelled: The number of labels that were given.
        suspects: The given labels that look wrong, the most doubtful first. Each has `path`, `label`,
            `looks_like` and `confidence`.
        new_images: The accuracy on further images of the same kind, by this audit or a saved classifier's
            own. It has a `value`, and the `low` and `high` end of its 95% interval. None without an audit.
        unlike: Whether the images are unlike a saved classifier's own, so that its accuracy does not hold.
            `why_unlike` says in what way.
        expected_accuracy, margin: The accuracy of the guesses for these images, and its 95% margin. They are
            None if the labels cannot tell, and then `no_estimate` says why.
        unanswered: How many images of the audit or the first picks have no answer. They widen the intervals.
        estimate_from: The labels that the accuracy rests on: "audit", "first picks" or "given labels".
        confusions: The mistakes on those labels, the commonest first. Each has `label`, `guess` and `count`.
        shares, recall: After an audit, for each class: its true share of the images, and how much of the
            class the classifier finds, in the form of `new_images`.
        baseline: After an audit, what always answering the commonest class scores, in the same form.
        beats_baseline: After an audit, whether the classifier is better than that by more than chance.
        more_labels: Whether more labels are likely to help. It has `helps`, the `gain` in points that the
            last doubling of the labels brought, and `advice` in words.
        accepted: With `accept`, whether each image's guess can be taken unseen.
        acceptance: With `accept`: the least confidence that is accepted, as `threshold`; the `more` labels
            that the audit needs if nothing can be promised yet; and `advice` in words.
        out: The table that was written.
        sampled_from: With `sample`, the number of all images. Counts are of the sample, while the intervals
            of `shares` and `recall` hold for all.
        gain: For an adapted encoder, what adapting gained. Of a number of `labels`, `better` are right only
            with the adapter, and `worse` only without. It also has a `verdict`, and the `blend`: the share
            that the classifier gives to all but the frozen model's features.
        precision: After an audit of tags, how often each is right where it is given. `shares` and `recall`
            are then by tag, and an accuracy is the share of the images whose tags are all right.
        low, high, unit: For numbers, each image's range, which holds the truth nine times in ten, and the
            unit that the labels named.
        mean_error, baseline_error: For numbers, the mean error, and that of always answering the median.
            Each has a `value`. By an audit they are those on further images, with the `low` and `high` end
            of a 95% interval. Otherwise they are of the labels, each left out in turn, and those are None.
        in_range: After an audit of a saved file for numbers, how often its ranges held the truth.

    Example:
        >>> result = directcopy.classify("run", "photos/", labels="labelled/")
        >>> table = result.to_frame()
        >>> doubtful = table[table["confidence"] < 0.5]
    """

    paths: list[str] = field(repr=False)
    labels: list[Any] = field(repr=False)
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
    new_images: Interval | None = None
    unlike: bool = False
    why_unlike: str = field(default="", repr=False)
    unanswered: int = field(default=0, repr=False)
    beats_baseline: bool | None = field(default=None, repr=False)
    more_labels: MoreLabels | None = field(default=None, repr=False)
    accepted: np.ndarray | None = field(default=None, repr=False)
    acceptance: Acceptance | None = field(default=None, repr=False)
    out: Path | None = field(default=None, repr=False)
    sampled_from: int | None = field(default=None, repr=False)
    task: str = field(default="class", repr=False)
    precision: dict[str, Interval] | None = field(default=None, repr=False)
    low: np.ndarray | None = field(default=None, repr=False)
    high: np.ndarray | None = field(default=None, repr=False)
    unit: str = field(default="", repr=False)
    mean_error: Amount | None = field(default=None, repr=False)
    baseline_error: Amount | None = field(default=None, repr=False)
    in_range: Interval | None = field(default=None, repr=False)
    _is_fitted: bool = field(default=True, repr=False, compare=False)  # and not a saved classifier
    _by_groups: bool = field(default=True, repr=False, compare=False)  # as in `OutOfFold`
    _unaudited: int = field(default=0, repr=False, compare=False)  # pictures
    _estimate: Estimate | None = field(default=None, repr=False, compare=False)
    _columns: Columns = field(default_factory=dict, repr=False, compare=False)

    def to_frame(self) -> "pandas.DataFrame":
        """Return the table that `classify` writes, as a pandas DataFrame."""
        return frame(self._columns)


def classification(
    session: Session, columns: Columns, accept: float | None, out: Path | None
) -> Classification:
    """Return the result of `classify`, given the session's `classes_table`."""
    predictions = session.required_predictions()
    record = predictions.assessment.record
    accuracy = predictions.estimate.accuracy if predictions.estimate else None
    estimate, names = predictions.estimate, predictions.classes
    chances = [columns[title] for name in names if (title := f"p({name})") in columns]
    suspects = [
        Suspect(
            session.images.paths[image],
            predictions.labels[image].name,
            predictions.answers[looks_like],
            confidence,
        )
        for image, looks_like, confidence in predictions.suspects
    ]
    result = Classification(
        paths=list(columns["path"]),
        labels=np.asarray(columns["label"], object).tolist(),
        confidence=np.asarray(columns.get("confidence", [])),
        labelled=len(predictions.examples.rows),
        expected_accuracy=accuracy.value if accuracy else None,
        margin=accuracy.margin if accuracy else None,
        suspects=suspects,
        runner_up=list(columns.get("runner_up", [])),
        unknown=np.asarray(columns["unknown"]),
        classes=names,
        probabilities=np.stack(chances, 1) if chances else None,
        estimate_from=estimate.source if estimate else None,
        no_estimate=predictions.no_estimate,
        confusions=estimate.confusions if estimate else [],
        shares=estimate.shares if estimate else None,
        recall=estimate.recall if estimate else None,
        baseline=estimate.baseline if estimate else None,
        precision=estimate.precision if estimate else None,
        task=session.task,
        gain=predictions.gain,
        _by_groups=not predictions.check or predictions.check.by_groups,
        new_images=record.new_images if record else None,
        unlike=bool(predictions.unlike),
        why_unlike=predictions.unlike,
        unanswered=estimate.blank if estimate else 0,
        beats_baseline=estimate.beats_baseline if estimate else None,
        more_labels=predictions.more_labels,
        accepted=np.asarray(columns["accepted"]) if accept else None,
        acceptance=predictions.accept(accept) if accept else None,
        out=out,
        sampled_from=len(session.data.unsampled or ()) or None,
        _is_fitted=not session.saved,
        _unaudited=predictions.assessment.unaudited,
        _estimate=estimate,
        _columns=columns,
    )
    ranges = {end: columns[end] for end in ("low", "high") if end in columns}
    return replace(result, **ranges | predictions.task.figures(predictions))  # type: ignore[arg-type]
