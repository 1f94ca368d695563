"""The last step of a head, for each task: from the regression's scores to outputs, and on to an answer.

    task     outputs                           answer
    class    the probability of each class     the likeliest
    tags     the probability of each tag       those above a half
    number   a value, and its low and high     the value, with as many decimals as the labels have

An answer is spelt as a label is.
"""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from directcopy.data.labels import join_tags, split_tags
from directcopy.data.tables.number_labels import number_name
from directcopy.tasks.classify.fitting import Weights
from directcopy.vectors.anchor_graph import AnchorNeighbours


class Decisions(NamedTuple):
    """The different answers for some images. The arrays have an entry for each image."""

    answers: Sequence[str]
    guesses: np.ndarray  # a place in `answers`
    runner_up: np.ndarray  # likewise. Only classes have one, so elsewhere it is the guess.
    confidence: np.ndarray  # the chance that the guess is exactly right


class Softmax(NamedTuple):
    @property
    def task(self) -> str:
        return "class"

    def outputs(self, weights: Weights, places: Sequence[AnchorNeighbours]) -> Tensor:
        return weights.logits(places).softmax(1)

    def decide(self, outputs: np.ndarray, classes: Sequence[str]) -> Decisions:
        chances, numbers = (each.numpy() for each in torch.from_numpy(outputs).topk(2))
        return Decisions(classes, numbers[:, 0], numbers[:, 1], chances[:, 0])

    def support(self, outputs: np.ndarray, classes: Sequence[str], labels: Sequence[str]) -> np.ndarray:
        """Return the chance that the outputs give to each label, or 1 for a class that is not theirs."""
        number = {name: at for at, name in enumerate(classes)}
        given = np.array([number.get(name, -1) for name in labels], int)
        return np.where(given >= 0, outputs[np.arange(len(given)), given], 1)


class Sigmoid(NamedTuple):
    """Mistakes on an image's tags come together. So a set's chance is the tags' product to a `power`."""

    power: Tensor

    @property
    def task(self) -> str:
        return "tags"

    def outputs(self, weights: Weights, places: Sequence[AnchorNeighbours]) -> Tensor:
        return weights.logits(places).sigmoid()

    def decide(self, outputs: np.ndarray, classes: Sequence[str]) -> Decisions:
        packed = np.packbits(has := outputs > 0.5, axis=1)
        _, first, guesses = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), True, True)
        answers = [join_tags(compress(classes, row)) for row in has[first]]
        return Decisions(answers, guesses, guesses, self._chance(outputs, has))

    def support(self, outputs: np.ndarray, classes: Sequence[str], labels: Sequence[str]) -> np.ndarray:
        return self._chance(outputs, tag_matrix(labels, classes))

    def _chance(self, outputs: np.ndarray, has: np.ndarray) -> np.ndarray:
        return np.where(has, outputs, 1 - outputs).prod(1) ** float(self.power)  # type: ignore[no-any-return]


def tag_matrix(labels: Sequence[str], tags: Sequence[str]) -> np.ndarray:
    """Return whether each label has each tag."""
    rows = {name: np.isin(tags, split_tags(name)) for name in set(labels)}
    return np.array([rows[name] for name in labels], bool).reshape(len(labels), len(tags))


class Range(NamedTuple):
    """value = `knee` · sinh(score), which is a straight line below the knee and exponential above it.

    Its range is that of the scores within `reach`, which is NaN if the labels are too few to tell. Nothing
    goes below `floor` or above `ceiling`.
    """

    lengths: Tensor  # for each block, that of a usual vector
    limits: Tensor  # the lowest and the highest score of a value
    knee: Tensor
    reach: Tensor
    floor: Tensor
    ceiling: Tensor
    digits: Tensor  # of an answer, after the decimal point

    @property
    def task(self) -> str:
        return "number"

    def outputs(self, weights: Weights, places: Sequence[AnchorNeighbours]) -> Tensor:
        return self.of_scores(weights.logits(lengthened(places, self.lengths)))

    def of_scores(self, scores: Tensor) -> Tensor:
        scores = _within(scores, self.limits[0], self.limits[1])
        values = self.knee * torch.cat([scores, scores - self.reach, scores + self.reach], 1).sinh()
        return _within(values, self.floor, self.ceiling)

    def rounded(self, outputs: np.ndarray) -> np.ndarray:
        """Round the values, and each range inwards: it then holds the same numbers of so many digits."""
        scale = 10.0 ** int(self.digits)
        value, low, high = outputs.T.astype(float) * scale
        value, low, high = value.round(), np.ceil(low - 0.01), np.floor(high + 0.01)
        return np.stack([value, np.minimum(low, value), np.maximum(high, value)], 1) / scale + 0.0

    def decide(self, outputs: np.ndarray, classes: Sequence[str]) -> Decisions:
        values, guesses = np.unique(self.rounded(outputs)[:, 0], return_inverse=True)
        return Decisions([*map(number_name, values.tolist())], guesses, guesses, np.zeros(len(guesses), "f4"))

    def support(self, outputs: np.ndarray, classes: Sequence[str], labels: Sequence[str]) -> np.ndarray:
        return np.zeros(len(labels))


def _within(values: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Clamp values, in such a way that ONNX too leaves NaN as it is."""
    return torch.where(values < low, low, torch.where(values > high, high, values))


def lengthened(places: Sequence[AnchorNeighbours], usual: Tensor) -> list[AnchorNeighbours]:
    """Give the points their lengths back. A class lies in a vector's direction, but an amount in both."""
    return [each._replace(points=each.points * (each.lengths / usual[at])) for at, each in enumerate(places)]


Link = Softmax | Sigmoid | Range
LINKS: dict[str, Callable[..., Link]] = {"class": Softmax, "tags": Sigmoid, "number": Range}
