"""A fitted classifier without its encoder: from vectors to answers. This is what is saved and exported."""

import copy
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.encoder.head_file import StoredHead, tensors_of
from directcopy.tasks.classify.confidence import Trust
from directcopy.tasks.classify.fitting import Weights
from directcopy.tasks.classify.links import LINKS, Link, Softmax
from directcopy.tasks.classify.memory import Memory, TeacherLabels
from directcopy.tasks.classify.novelty import NoveltyDetector, have_shifted, novel_images
from directcopy.tasks.input_description import InputDescription, exceeds_own_rate
from directcopy.vectors.anchor_graph import AnchorIndex, AnchorNeighbours, locate
from directcopy.vectors.arrays import Rows, map_rows, seeded_rows
from directcopy.vectors.grouping import merge_groups

ClassName = str | int | float | bool
_SAME_IMAGE = 0.9999  # a cosine; another decoder may change an image's hash
_MOST_COMPARED, _MOST_KEPT = 2000, 5000  # images of a batch


class HeadOutput(NamedTuple):
    probabilities: np.ndarray  # (images, classes or tags); for numbers, each value with its low and high
    unknown: np.ndarray  # whether each image is none of these


class Learned(NamedTuple):
    """Which images a classifier may have learned from, and what it said of those without their labels."""

    is_learned: np.ndarray
    guesses: np.ndarray  # -1 where that is not known
    confidence: np.ndarray


@dataclass(frozen=True)
class _Points:
    """Stands for the `points` of all `vectors`, and works out the rows that are asked for."""

    index: AnchorIndex
    vectors: Rows

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, rows: np.ndarray | slice) -> Tensor:
        return normalize(self.index.centred(torch.as_tensor(self.vectors[rows])))


class Head(nn.Module):
    """Called on vectors, it gives the vectors themselves, the outputs of its `link`, and `unknown`.

    Attributes:
        classes: The classes or the tags. Numbers have none.
        answers: What the labels and guesses in its memory stand for. For classes, the classes.
        memory: What it needs to go on learning. Files of version 1 have none, and describe no input.
        input, unknown_rate: The images that it was fitted to, and the share of them that were `unknown`.
        audit: What an audit found of its accuracy, as JSON.
        distilled: Whether it learned another classifier's answers. Its memory then only serves an audit.
        teacher_labels: For a distilled one, further images that an audit must not take for new.
    """

    kind: ClassVar[str] = "classifier"
    version: ClassVar[int] = 3

    def __init__(
        self,
        classes: Sequence[ClassName],
        indexes: Sequence[AnchorIndex],
        weights: Weights,
        detector: NoveltyDetector,
        memory: Memory | None = None,
        input: InputDescription | None = None,
        unknown_rate: float = 0.02,
        audit: dict[str, Any] | None = None,
        link: Link = Softmax(),  # noqa: B008
        answers: Sequence[str] = (),
        distilled: bool = False,
        teacher_labels: TeacherLabels | None = None,
    ) -> None:
        super().__init__()
        self.distilled, self.teacher_labels = distilled, teacher_labels
        self.link, self.task, self._answers = link, link.task, [] if link.task == "class" else list(answers)
        self.classes, self._locators = list(classes), nn.ModuleList(indexes)
        self.weights, self.detector, self.memory = weights, detector, memory
        self.input, self.unknown_rate, self.audit = input or InputDescription(), unknown_rate, audit

    @property
    def answers(self) -> list[str]:
        return self._answers or [*map(str, self.classes)]

    @property
    def indexes(self) -> list[AnchorIndex]:
        return list(self._locators)  # type: ignore[arg-type]

    def forward(self, vectors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        places = [index(vectors) for index in self.indexes]
        return vectors, self.link.outputs(self.weights, places), self.detector.novelty(places) > 1

    def places(self, vectors: Rows) -> list[AnchorNeighbours]:
        """Locate the vectors. Of many, only the nearest anchors stay in memory, and not their points."""
        if len(vectors) <= _MOST_KEPT:
            return locate(self.indexes, vectors)
        kept = map_rows(lambda x: [field for index in self.indexes for field in index(x)[1:]], vectors)
        unread: list[Any] = [_Points(index, vectors) for index in self.indexes]
        return [AnchorNeighbours(points, *kept[3 * at : 3 * at + 3]) for at, points in enumerate(unread)]

    def predict(self, vectors: np.ndarray) -> HeadOutput:
        return HeadOutput(*(result.numpy() for result in map_rows(lambda x: self(x)[1:], vectors)))

    def learned(self, digests: np.ndarray, places: Sequence[AnchorNeighbours]) -> Learned:
        """Recognise the images that it had labels for. Without a memory, any anchor may have had one."""
        similarity, anchors = (field[: len(digests), 0].numpy() for field in places[0][2:])
        at = np.where(similarity > _SAME_IMAGE, anchors, -1)
        if not self.memory:
            return Learned(at >= 0, np.full(len(at), -1), np.zeros(len(at), np.float32))
        by_digest = {digest: row for row, digest in enumerate(self.memory.digests.tolist())}
        at = np.array(list(map(by_digest.get, digests.view(np.int64).tolist(), at.tolist())), int)
        is_learned = (at >= 0) & (self.memory.labels.numpy()[at] >= 0)
        guesses = np.where(is_learned, self.memory.guesses.numpy()[at], -1)
        return Learned(is_learned, guesses, self.memory.confidence.numpy()[at] * is_learned)

    def unlike(self, images: Embeddings, places: Sequence[AnchorNeighbours]) -> str:
        """Say in what way a batch is unlike the classifier's own images, or return "" if it is like them."""
        rows = np.unique(images.digests, return_index=True)[1]
        rows = rows[seeded_rows(len(rows), _MOST_COMPARED)]
        batch, places = images.collection.select(rows), [block.select(rows) for block in places]
        unknown = novel_images(self.detector, places)
        if exceeds_own_rate(int(unknown.sum()), len(rows), self.unknown_rate):
            return f"{unknown.mean():.0%} of them are `unknown`, against {self.unknown_rate:.0%} of its own"
        groups = merge_groups(np.arange(len(rows)), *batch.groupings())
        if have_shifted(self.detector, self.indexes[0].anchors, places[0], groups):
            return "they all differ from its own in the same way, as with another camera, focus or light"
        return self.input.extent_fault(batch) or self.input.mixture_fault(batch)

    def with_audit(self, audit: dict[str, Any] | None) -> "Head":
        other = copy.copy(self)
        other.audit = audit
        return other

    def renamed(self, classes: Sequence[ClassName]) -> "Head":
        """Return the same classifier with other names for its classes, which are sorted anew."""
        order, other = sorted(range(len(classes)), key=lambda at: classes[at]), copy.copy(self)
        own, votes = ([block[:, order] for block in part] for part in (self.weights.own, self.weights.votes))
        other.classes = [classes[at] for at in order]
        other.weights = self.weights._replace(own=own, votes=votes, bias=self.weights.bias[order])
        if memory := self.memory:
            numbers = torch.tensor([*np.argsort(order), -1])
            other.memory = memory._replace(labels=numbers[memory.labels], guesses=numbers[memory.guesses])
        return other

    def with_tags(self, tags: Sequence[ClassName]) -> "Head":
        """Return the same classifier with these tags, in this order. It never gives one that it lacks."""
        place, other = {str(tag): at for at, tag in enumerate(self.classes)}, copy.copy(self)
        order = [place.get(str(tag), -1) for tag in tags]
        own, votes = ([pad(block, (0, 1))[:, order] for block in part] for part in self.weights[:2])
        other.classes, other.weights = (
            list(tags),
            Weights(own, votes, pad(self.weights.bias, (0, 1), value=-20)[order]),
        )
        return other

    def stored(self) -> StoredHead:
        tensors = {"bias": self.weights.bias}
        for name, part in (
            ("familiar", self.detector),
            ("trust", self.weights.trust),
            ("memory", self.memory),
            ("link", self.link),
        ):
            tensors |= tensors_of(name, part) if part else {}
        for at, index in enumerate(self.indexes):
            block = {"weight": self.weights.own[at], "votes": self.weights.votes[at], **index.state_dict()}
            tensors |= {f"{at}.{name}": value for name, value in block.items()}
        facts = {"classes": self.classes, "unknown_rate": self.unknown_rate, "audit": self.audit}
        facts |= {"task": self.task, "answers": self._answers, "distilled": self.distilled}
        facts |= {"teacher_labels": self.teacher_labels.to_dict()} if self.teacher_labels else {}
        return StoredHead(facts | {"input": self.input.to_dict()}, tensors)

    @classmethod
    def from_stored(cls, stored: StoredHead) -> Self:
        parts = (stored.part(str(at), dict[str, Tensor]) for at in itertools.count())
        blocks, indexes, start = list(itertools.takewhile(bool, parts)), [], 0
        for block in blocks:
            indexes.append(AnchorIndex(start, block["centre"], block.get("axes"), block["anchors"]))
            start += len(block["centre"])
        own, votes = ([block[name] for block in blocks] for name in ("weight", "votes"))
        trust, memory = (stored.part(name, dict[str, Tensor]) for name in ("trust", "memory"))
        facts = stored.facts
        return cls(
            facts["classes"],
            indexes,
            Weights(own, votes, stored.tensors["bias"], Trust(**trust) if trust else None),
            stored.part("familiar", NoveltyDetector),
            Memory(**memory) if memory else None,
            InputDescription.from_dict(facts.get("input", {})),
            **{
                name: facts[name]
                for name in ("unknown_rate", "audit", "answers", "distilled")
                if name in facts
            },
            link=stored.part("link", LINKS[facts.get("task", "class")]),
            teacher_labels=TeacherLabels.from_dict(known) if (known := facts.get("teacher_labels")) else None,
        )
