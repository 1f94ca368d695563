"""The tables of a session: images to label, and a class for each image. Either can be read back as labels."""

from collections.abc import Sequence

import numpy as np

from directcopy.data import Collection
from directcopy.data.items import Region, each
from directcopy.data.labels import GUESS, Label, Labels
from directcopy.data.labels.labels import note
from directcopy.data.sources.locating import checksum
from directcopy.data.sources.memory import SOURCE
from directcopy.data.tables.frames import Columns
from directcopy.tasks.classify.session import Session

_ALWAYS_SUMMED = 20  # rows; with the labelled ones, enough to tell the images from others of the same names


def labels_table(session: Session, labels: Labels) -> Columns:
    """A row for each label, in their order. A blank one is for a person to fill in."""
    rows, given = np.array(list(labels), int), list(labels.values())
    return {
        "path": _lasting_paths(session, rows),
        "label": [label.name for label in given],
        **_origin(session, rows, given, np.ones(len(rows), bool)),
    }


def classes_table(session: Session, probabilities: bool = False) -> Columns:
    """A row for each of the data's images. One that has a label keeps it."""
    predictions, rows = session.predictions(), np.arange(session.count)
    assert predictions
    example = predictions.example_of[rows]
    is_given = example >= 0
    guesses, second = (
        [predictions.classes[number] for number in each[rows].tolist()]
        for each in (predictions.guesses, predictions.runner_up)
    )
    labels = [
        predictions.examples.labels[at] if at >= 0 else Label(guess, GUESS)
        for at, guess in zip(example.tolist(), guesses, strict=True)
    ]
    confidence = predictions.confidence[rows].astype(float)
    confidence[is_given] = predictions.support[example[is_given]]
    doubted = {predictions.example_of[suspect.image] for suspect in predictions.suspects}
    columns: Columns = {
        "path": list(session.data.paths),
        "label": [label.name for label in labels],
        "confidence": confidence.round(4),
        "given": is_given,
        "looks_like": [guess * (at in doubted) for at, guess in zip(example.tolist(), guesses, strict=True)],
        "runner_up": [
            other if guess == label.name else guess
            for label, guess, other in zip(labels, guesses, second, strict=True)
        ],
        "unknown": predictions.unknown[rows],
    }
    if probabilities:
        chances = predictions.probabilities(slice(session.count)).astype(float).round(6)
        columns |= {f"p({name})": chances[:, at].copy() for at, name in enumerate(predictions.classes)}
    # A copy of each guess, by which a row that a person has changed can be told later.
    columns["guess"] = [label.name * (label.chosen == GUESS) for label in labels]
    return columns | _origin(session, rows, labels, is_given | (rows < _ALWAYS_SUMMED))


def _origin(session: Session, rows: np.ndarray, labels: Sequence[Label], summed: np.ndarray) -> Columns:
    """How each image was chosen, and all that finds it again. A column that would be blank is left out."""
    images = session.images.collection.select(rows)
    groups = [""] * len(rows) if images.groups is None else images.groups.tolist()
    sources = _sources(session, rows, images)
    items = list(each(images.items))
    columns = {
        "drawn_from": [str(label.drawn_from or "") for label in labels],
        "group": [label.group or own for label, own in zip(labels, groups, strict=True)],
        "tile": [str(item.piece.side) if item.piece and item.piece.corner else "" for item in items],
        "checksum": [
            checksum(item) if wanted and source else ""
            for item, wanted, source in zip(items, summed, sources, strict=True)
        ],
        "found_in": sources,
    }
    return {"chosen": [label.chosen for label in labels]} | {
        name: cells for name, cells in columns.items() if any(cells)
    }


def _sources(session: Session, rows: np.ndarray, images: Collection) -> list[str]:
    """The data that each image lies in, or "" for an image that was given by its own path or in memory."""
    own = "" if session.data.source == SOURCE else session.data.source.as_posix()
    return [
        own if row < session.count else other
        for row, other in zip(rows.tolist(), note(images, "found_in").tolist(), strict=True)
    ]


def _lasting_paths(session: Session, rows: np.ndarray) -> list[str]:
    """A path that lies within no data is absolute, so that it holds wherever the table is kept."""
    images = session.images.collection.select(rows)
    return [
        path if source or not item.file else (item.piece or Region()).name(item.file)
        for path, item, source in zip(
            images.paths, each(images.items), _sources(session, rows, images), strict=True
        )
    ]
