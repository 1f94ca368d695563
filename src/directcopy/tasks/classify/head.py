"""A fitted classifier without its encoder: from vectors to classes. This is what is saved and exported."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np
from torch import Tensor, nn

from directcopy.encoder.head_file import StoredHead, tensors_of
from directcopy.tasks.classify.fitting import Weights
from directcopy.tasks.classify.novelty import NoveltyDetector
from directcopy.vectors.anchor_graph import AnchorIndex, AnchorNeighbours, locate
from directcopy.vectors.arrays import Rows, map_rows

ClassName = str | int | float | bool


class HeadOutput(NamedTuple):
    probabilities: np.ndarray  # (images, classes)
    unknown: np.ndarray  # whether each image is none of these


class Head(nn.Module):
    """Called on vectors, it gives the vectors themselves, the probability of each class, and `unknown`."""

    kind: ClassVar[str] = "classifier"
    version: ClassVar[int] = 1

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
        return HeadOutput(*(result.numpy() for result in map_rows(lambda x: self(x)[1:], vectors)))

    def renamed(self, classes: Sequence[ClassName]) -> "Head":
        """Return the same classifier with other names for its classes, which are sorted anew."""
        order = sorted(range(len(classes)), key=lambda at: classes[at])
        own, votes = ([each[:, order] for each in part] for part in (self.weights.own, self.weights.votes))
        weights = Weights(own, votes, self.weights.bias[order])
        return Head([classes[at] for at in order], list(self.locators), weights, self.familiar)  # type: ignore[arg-type]

    def stored(self) -> StoredHead:
        tensors = {"bias": self.weights.bias} | tensors_of("familiar", self.familiar)
        for at, locator in enumerate(self.locators):
            block = {"weight": self.weights.own[at], "votes": self.weights.votes[at], **locator.state_dict()}
            tensors |= {f"{at}.{name}": value for name, value in block.items()}
        return StoredHead({"classes": self.classes}, tensors)

    @classmethod
    def from_stored(cls, stored: StoredHead) -> Self:
        blocks, locators, start = [block for at in "01" if (block := stored.part(at, dict))], [], 0
        for block in blocks:
            locators.append(AnchorIndex(start, block["centre"], block.get("axes"), block["anchors"]))
            start += len(block["centre"])
        own, votes = ([block[name] for block in blocks] for name in ("weight", "votes"))
        weights = Weights(own, votes, stored.tensors["bias"])
        return cls(stored.facts["classes"], locators, weights, stored.part("familiar", NoveltyDetector))
