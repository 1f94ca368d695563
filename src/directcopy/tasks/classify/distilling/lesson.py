"""What a student has to learn: the teacher's answer for each distinct image."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from directcopy.core.process_group import ALONE, ProcessGroup
from directcopy.core.sizes import brief
from directcopy.data import Collection
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.encoder.embedding.loop import View, embed
from directcopy.encoder.encoder import Encoder
from directcopy.method.ridge import Problem, rows_of_groups
from directcopy.tasks.classify.fitting import are_mostly_checkable
from directcopy.tasks.classify.head import Head
from directcopy.tasks.classify.opening import go_on_from
from directcopy.tasks.classify.predictions import Predictions
from directcopy.tasks.classify.session import Session
from directcopy.vectors.grouping import merge_groups

_FOLDS = 10


class Fold(NamedTuple):
    """What the lesson would have been, had the teacher lacked the labels of some of its images."""

    rows: np.ndarray
    chances: Tensor


class Lesson(NamedTuple):
    """Each array has a row for each of the `images`."""

    teacher: Head
    group: ProcessGroup
    images: Collection
    chances: Tensor  # of the classes. A label that the teacher remembers is certain.
    guesses: np.ndarray  # the teacher's own
    is_labelled: np.ndarray  # whether the teacher may have learned from a label for the image
    unknown: np.ndarray
    groups: np.ndarray  # images that are left out together share a number
    by_groups: bool  # False if files or groups are too few for that, so that only near-copies are together

    @classmethod
    def of(cls, teacher: Head, predictions: Predictions, group: ProcessGroup = ALONE) -> "Lesson":
        images, rows = predictions.images, predictions.images.distinct
        chances, guesses = torch.from_numpy(predictions.probabilities(rows)), predictions.guesses[rows]
        if memory := teacher.memory:
            label_of = dict(zip(memory.digests.tolist(), memory.labels.tolist(), strict=True))
            digests = images.embedded.digests[rows].view(np.int64).tolist()
            labels = torch.tensor([label_of.get(digest, -1) for digest in digests])
            chances[labels >= 0] = torch.eye(chances.shape[1])[labels[labels >= 0]]
        copies = images.near_copies(rows)
        groups = merge_groups(copies, images.groups[rows])
        by_groups = are_mostly_checkable(guesses, groups)
        return cls(
            teacher,
            group,
            images.embedded.collection.select(rows),
            chances,
            guesses,
            predictions.learned[rows],
            predictions.unknown[rows],
            groups if by_groups else copies,
            by_groups,
        )

    def embedded(
        self, encoder: Encoder, title: str, rows: np.ndarray | slice = slice(None), view: View | None = None
    ) -> Embeddings:
        """Return the features of these images. The teacher has read them, so none may be skipped."""
        title = f"{title} at {brief(encoder.size)} px"
        return embed(encoder, self.images.select(rows), self.group, strict=True, view=view, title=title)

    def problem(self, rows: np.ndarray, folds: Sequence[Fold] = ()) -> Problem:
        """Pose the regression for these images, with further columns for each of the `folds`."""
        chances = [self.chances, *(fold.chances for fold in folds)]
        targets = torch.cat([each[rows] for each in chances], 1) - 1 / self.chances.shape[1]
        together = rows_of_groups(torch.from_numpy(self.groups[rows]))
        return Problem(targets, torch.ones(len(rows), dtype=torch.float64), together)


def blind_folds(lesson: Lesson, session: Session) -> Iterator[Fold]:
    """Fit the teacher again in a new `session` of the lesson's data, each time without a tenth of its labels.

    A label shapes the teacher's answers for the images around it. So a student that merely leaves the image
    out is up to 20 points too good on it, and an audit that asks about it would say so.
    """
    if not (lesson.teacher.memory and lesson.is_labelled.any()):
        return
    go_on_from(session, lesson.teacher, "teacher")
    if not (whole := session.predictions()) or not whole.check:
        return
    rows, names = whole.images.distinct[: len(lesson.images)], [*map(str, lesson.teacher.classes)]
    groups = whole.check.groups if whole.check.by_groups else whole.examples.rows
    of_labels = np.unique(groups, return_inverse=True)[1] % _FOLDS
    of_images = np.append(of_labels, -1)[whole.example_of[rows]]
    for fold in np.unique(of_images[of_images >= 0]):
        if without := whole.refitted(np.flatnonzero(of_labels != fold)):
            chances, keeps_label = torch.zeros_like(lesson.chances), (of_images >= 0) & (of_images != fold)
            chances[:, [*map(names.index, without.classes)]] = torch.from_numpy(without.fitted_outputs(rows))
            chances[keeps_label] = lesson.chances[keeps_label]
            yield Fold(np.flatnonzero(of_images == fold), chances)
