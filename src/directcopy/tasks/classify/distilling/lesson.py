"""What a student has to learn: the teacher's answer for each distinct image."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from directcopy.data import Collection
from directcopy.method.ridge import Problem, class_problem
from directcopy.tasks.classify.audit_results import Guesses
from directcopy.tasks.classify.fitting import are_checkable
from directcopy.tasks.classify.head import Head
from directcopy.tasks.classify.predictions import Predictions
from directcopy.vectors.grouping import merge_groups

_BALANCE = 0.0


class Lesson(NamedTuple):
    """Each array has a row for each of the `images`."""

    teacher: Head
    images: Collection
    chances: Tensor  # of the classes. A label that the teacher remembers is certain.
    guesses: np.ndarray  # the teacher's own
    is_labelled: np.ndarray  # whether the teacher may have learned from a label for the image
    blind: Guesses  # what the teacher says without that label
    unknown: np.ndarray
    groups: np.ndarray  # images that are left out together share a number
    by_groups: bool  # False if files or groups are too few for that, so that only near-copies are together

    @classmethod
    def of(cls, teacher: Head, predictions: Predictions) -> "Lesson":
        images, rows = predictions.images, predictions.images.distinct
        chances, guesses = torch.from_numpy(predictions.probabilities(rows)), predictions.guesses[rows]
        if memory := teacher.memory:
            label_of = dict(zip(memory.digests.tolist(), memory.labels.tolist(), strict=True))
            digests = images.embedded.digests[rows].view(np.int64).tolist()
            labels = torch.tensor([label_of.get(digest, -1) for digest in digests])
            chances[labels >= 0] = torch.eye(chances.shape[1])[labels[labels >= 0]]
        copies = images.near_copies(rows)
        groups = merge_groups(copies, images.groups[rows])
        by_groups = bool(2 * are_checkable(guesses, groups).sum() >= len(rows))
        return cls(
            teacher,
            images.embedded.collection.select(rows),
            chances,
            guesses,
            predictions.learned[rows],
            Guesses(*(field[rows] for field in predictions.blind_guesses())),
            predictions.unknown[rows],
            groups if by_groups else copies,
            by_groups,
        )

    def problem(self, rows: np.ndarray) -> Problem:
        """Pose the regression for some of the images."""
        classes = torch.from_numpy(np.unique(self.guesses[rows], return_inverse=True)[1])
        problem = class_problem(classes, torch.from_numpy(self.groups[rows]), _BALANCE)
        return problem._replace(targets=self.chances[rows] - 1 / self.chances.shape[1])
