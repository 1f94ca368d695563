"""A fitted classifier without its encoder: from vectors to classes. This is what is saved and exported."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from directcopy.tasks.classify.fitting import Weights
from directcopy.tasks.classify.novelty import NoveltyDetector
from directcopy.vectors.anchor_graph import AnchorIndex, AnchorNeighbours, locate
from directcopy.vectors.arrays import Rows

ClassName = str | int | float | bool


class HeadOutput(NamedTuple):
    probabilities: np.ndarray  # (images, classes)
    unknown: np.ndarray  # whether each image is none of these


class Head(nn.Module):
    """Called on vectors, it gives the vectors themselves, the probability of each class, and `unknown`."""

    def __init__(
        self,
        classes: Sequence[ClassName],
        locators: Sequence[AnchorIndex],
        weights: Weights,
        familiar: NoveltyDetector,
    ) -> None:
        super().__init__()
        self.classes, self.locators = list(classes), nn.ModuleList(locators)
        self.weights, self.familiar = weights, familiar

    def forward(self, vectors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        places = [locator(vectors) for locator in self.locators]
        return vectors, self.weights.logits(places).softmax(1), self.familiar.novelty(places) > 1

    def places(self, vectors: Rows) -> list[AnchorNeighbours]:
        return locate(list(self.locators), vectors)  # type: ignore[arg-type]

    def predict(self, vectors: np.ndarray) -> HeadOutput:
        parts = [self(block)[1:] for block in torch.from_numpy(vectors).split(512)]
        return HeadOutput(*(torch.cat(each).numpy() for each in zip(*parts, strict=True)))

    def renamed(self, classes: Sequence[ClassName]) -> "Head":
        """The same classifier with other names for its classes, which are sorted anew."""
        order = sorted(range(len(classes)), key=lambda at: classes[at])
        own, votes = ([each[:, order] for each in part] for part in (self.weights.own, self.weights.votes))
        weights = Weights(own, votes, self.weights.bias[order])
        return Head([classes[at] for at in order], list(self.locators), weights, self.familiar)  # type: ignore[arg-type]

    def tensors(self) -> dict[str, Tensor]:
        """With `classes`, all that `from_tensors` needs."""
        found = {"bias": self.weights.bias} | {
            f"familiar.{name}": value for name, value in self.familiar._asdict().items()
        }
        for at, locator in enumerate(self.locators):
            own = {"weight": self.weights.own[at], "votes": self.weights.votes[at], **locator.state_dict()}
            found |= {f"{at}.{name}": value for name, value in own.items()}
        return found

    @classmethod
    def from_tensors(cls, classes: Sequence[Any], stored: Mapping[str, Tensor]) -> "Head":
        blocks, locators, start = [at for at in "01" if f"{at}.centre" in stored], [], 0
        for at in blocks:
            centre = stored[f"{at}.centre"]
            locators.append(AnchorIndex(start, centre, stored.get(f"{at}.axes"), stored[f"{at}.anchors"]))
            start += len(centre)
        own, votes = ([stored[f"{at}.{name}"] for at in blocks] for name in ("weight", "votes"))
        familiar = NoveltyDetector(*(stored[f"familiar.{name}"] for name in NoveltyDetector._fields))
        return cls(classes, locators, Weights(own, votes, stored["bias"]), familiar)
