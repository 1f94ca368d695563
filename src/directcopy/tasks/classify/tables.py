"""The tables of a session: images to label, and an answer for each. Either can be read back as labels."""

from collections.abc import Sequence

import numpy as np

from directcopy.data import Collection
from directcopy.data.buckets import is_url
from directcopy.data.checksums import checksums
from directcopy.data.items import Region, iter_items
from directcopy.data.labels import AUDIT, GUESS, Label, Labels
from directcopy.data.labels.labels import note
from directcopy.data.sources.memory import SOURCE
from directcopy.data.tables.frames import Columns
from directcopy.tasks.classify.session import Session

_ALWAYS_SUMMED = 20  # rows of a bucket; with the labelled ones, enough to tell it from another


def labels_table(session: Session, labels: Labels) -> Columns:
    """Return a row for each label, in their order. A blank one is for a person to fill in."""
    rows, given = np.array(list(labels), int), list(labels.values())
    return {
        "path": _lasting_paths(session, rows),
        "label": [label.name for label in given],
        **_origin(session, rows, given, np.ones(len(rows), bool)),
    }


def classes_table(session: Session, probabilities: bool = False, accept: float | None = None) -> Columns:
    """Return a row for each of the data's images. One that has a label keeps it.

    Args:
        accept: Mark the guesses that can be taken unseen at this accuracy, in percent.
    """
    predictions, rows = session.required_predictions(), np.arange(session.count)
    example = predictions.example_of[rows]
    is_given = example >= 0
    task, guesses = predictions.task, [predictions.answers[at] for at in predictions.guesses[rows].tolist()]
    labels = [
        predictions.examples.labels[at] if at >= 0 else Label(guess, GUESS)
        for at, guess in zip(example.tolist(), guesses, strict=True)
    ]
    names = [label.name for label in labels]
    doubted = {predictions.example_of[suspect.image] for suspect in predictions.suspects}
    columns: Columns = {
        "path": list(session.data.paths),
        "label": task.cells(names),
        **task.certainty(predictions),
        "given": is_given,
        "looks_like": task.cells(
            [guess * (at in doubted) for at, guess in zip(example.tolist(), guesses, strict=True)]
        ),
        **task.alternatives(predictions, names),
        "unknown": predictions.unknown[rows],
    }
    if accept is not None:
        columns["accepted"] = predictions.accept(accept).accepted[rows]
    if probabilities:
        chances = predictions.probabilities(slice(session.count)).astype(float).round(6)
        columns |= {f"p({name})": chances[:, at].copy() for at, name in enumerate(predictions.classes)}
    # By this copy, a guess that a person has changed can be told later, as can an audit's answer that was
    # changed to agree with the classifier.
    columns["guess"] = task.cells(
        [
            guess * (label.chosen == GUESS or (label.chosen == AUDIT and bool(cell != given)))
            for label, guess, cell, given in zip(
                labels, guesses, task.cells(guesses), columns["label"], strict=True
            )
        ]
    )
    is_local = np.array([not is_url(file) for file in session.data.items["file"]])
    return columns | _origin(session, rows, labels, is_local | is_given | (rows < _ALWAYS_SUMMED))


def _origin(session: Session, rows: np.ndarray, labels: Sequence[Label], summed: np.ndarray) -> Columns:
    """Return how each image was chosen, and all that finds it again. Blank columns are left out."""
    images = session.images.collection.select(rows)
    groups = [""] * len(rows) if images.groups is None else images.groups.tolist()
    sources = _sources(session, rows, images)
    items, sums = list(iter_items(images.items)), np.full(len(rows), "", object)
    summed = summed & (np.array(sources, str) != "")
    sums[summed] = checksums(images.select(summed))
    columns = {
        "drawn_from": [str(label.drawn_from or "") for label in labels],
        "position": [str(label.position or "") for label in labels],
        "confirmed": ["true" * label.confirmed for label in labels],
        "group": [label.group or group for label, group in zip(labels, groups, strict=True)],
        "tile": [str(item.region.side) if item.region and item.region.corner else "" for item in items],
        "checksum": sums.tolist(),
        "found_in": sources,
    }
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    return {**images.box_columns(), "chosen": [label.chosen for label in labels], **filled}


def _sources(session: Session, rows: np.ndarray, images: Collection) -> list[str]:
    """Return the data that each image lies in, or "" if it was given by its own path or in memory."""
    source = "" if session.data.source == SOURCE else session.data.source.as_posix()
    return [
        source if row < session.count else other
        for row, other in zip(rows.tolist(), note(images, "found_in").tolist(), strict=True)
    ]


def _lasting_paths(session: Session, rows: np.ndarray) -> list[str]:
    """Return the images' paths. One that lies within no data is absolute, so the table can move."""
    images = session.images.collection.select(rows)
    return [
        path if source or not item.file else (item.region or Region()).name(item.file)
        for path, item, source in zip(
            images.paths, iter_items(images.items), _sources(session, rows, images), strict=True
        )
    ]
