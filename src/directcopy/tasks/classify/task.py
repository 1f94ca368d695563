"""What a label is: a class, a set of tags or a number. `LabelTask` holds all that depends on it.

The session, the audit's sample, the saved file and the commands are the same for each. tags.py and
regression.py have the other two tasks.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from directcopy.data.labels import AUDIT, FIRST
from directcopy.data.tables.frames import Columns
from directcopy.method.ridge import Problem, rows_of_groups
from directcopy.tasks.classify import fitting
from directcopy.tasks.classify.assessment import Assessment
from directcopy.tasks.classify.estimates import FEWEST_OBSERVATIONS
from directcopy.tasks.classify.examples import Examples
from directcopy.tasks.classify.links import Link, Softmax
from directcopy.tasks.classify.summary import summary_table
from directcopy.vectors.anchor_graph import AnchorGraph

if TYPE_CHECKING:
    from directcopy.tasks.classify.predictions import Predictions


class TaskFit(NamedTuple):
    classes: list[str]  # or tags: a name for each probability
    link: Link
    fit: fitting.ClassifierFit  # what it holds out are the link's outputs


class LabelTask(ABC):
    name: ClassVar[str]
    assessment: ClassVar[type[Assessment]]
    refused: ClassVar[Mapping[str, str]] = {}  # the keywords of `classify` that make no sense, and why

    @abstractmethod
    def fit(self, graph: AnchorGraph, examples: Examples, groups: np.ndarray) -> TaskFit:
        """Fit to the examples. Those that share a number in `groups` are left out together."""

    def can_leave_out(self, examples: Examples, groups: np.ndarray) -> bool:
        """Return whether the labels can still be checked if each of these groups is left out whole."""
        return len(np.unique(groups)) >= FEWEST_OBSERVATIONS

    def cells(self, labels: list[str]) -> Sequence[str] | np.ndarray:
        """Return labels as a table's column."""
        return labels

    def certainty(self, predictions: "Predictions") -> Columns:
        """Return the columns that say how sure the label of each of the data's images is."""
        example = predictions.example_of[: predictions.images.own]
        confidence = predictions.confidence[: len(example)].astype(float)
        confidence[example >= 0] = predictions.support[example[example >= 0]]
        return {"confidence": confidence.round(4)}

    def alternatives(self, predictions: "Predictions", labels: list[str]) -> Columns:
        """Return the columns that say what else each of these labels might be."""
        return {}

    def figures(self, predictions: "Predictions") -> dict[str, Any]:
        """Return the attributes of a `Classification` that only this task has."""
        return {}

    @abstractmethod
    def summary(
        self, predictions: "Predictions", labels: Sequence[Any], groups: Sequence[str], empty: Sequence[str]
    ) -> Columns:
        """Return the table of `--summary`, given each image's label and group, and the groups with none."""


class ClassTask(LabelTask):
    name, assessment = "class", Assessment

    def fit(self, graph: AnchorGraph, examples: Examples, groups: np.ndarray) -> TaskFit:
        picked = any(label.chosen in (FIRST, AUDIT) for label in examples.labels)
        fit = fitting.fit(graph, examples.rows, examples.numbers, groups, picked=picked)
        return TaskFit(examples.classes, Softmax(), fit)

    def can_leave_out(self, examples: Examples, groups: np.ndarray) -> bool:
        return fitting.are_mostly_checkable(examples.numbers, groups)

    def alternatives(self, predictions: "Predictions", labels: list[str]) -> Columns:
        names, count = np.array(predictions.classes, object), len(labels)
        first, second = names[predictions.guesses[:count]], names[predictions.runner_up[:count]]
        return {"runner_up": np.where(first == np.array(labels, object), second, first).tolist()}

    def summary(
        self, predictions: "Predictions", labels: Sequence[Any], groups: Sequence[str], empty: Sequence[str]
    ) -> Columns:
        return summary_table(groups, labels, predictions.classes, predictions.assessment.audit, empty)


@dataclass
class ColumnTargets:
    """Targets of any values, as (labels, columns), each of which is learned about its mean."""

    values: Tensor
    groups: np.ndarray
    kinds: int
    ridges: dict[float, float]
    intercept: float = 3.0  # so large that a label which is left out has no say in the mean

    def __post_init__(self) -> None:
        together = rows_of_groups(torch.from_numpy(self.groups))
        self.problem = Problem(self.values, torch.ones(len(self.values), dtype=torch.float64), together)

    def select(self, rows: np.ndarray) -> Self:
        return replace(self, values=self.values[rows], groups=self.groups[rows])
