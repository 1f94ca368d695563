"""What one set of labels makes of every image of a session: classes, doubts, and how far to trust them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch

from directcopy.data.labels import AUDIT, FIRST, Label, Labels
from directcopy.encoder.embedding.embeddings import Embeddings, StoredRows
from directcopy.tasks.classify import estimates, fitting
from directcopy.tasks.classify.estimates import Checked, Estimate, NoEstimate
from directcopy.tasks.classify.head import ClassName, Head
from directcopy.tasks.classify.novelty import NoveltyDetector, novel_images
from directcopy.tasks.classify.suspects import doubted
from directcopy.tasks.explore.duplicates.search import near_copies
from directcopy.vectors.anchor_graph import AnchorGraph, AnchorNeighbours
from directcopy.vectors.grouping import merge_groups

_VALUES_AT_ONCE = 2**22
_STALE = 0.1  # an audit no longer speaks for the images without a label once this share of them has changed


class SessionImages(NamedTuple):
    """A session's images, with what tells their copies and their groups."""

    embedded: Embeddings
    own: int  # how many are the data's
    original: np.ndarray  # for each image, the first that has the same pixels
    distinct: np.ndarray  # those first ones
    groups: np.ndarray  # equal for copies, for the tiles or frames of a file, and within a table's `group`
    sketches: StoredRows  # each is read from the disk once

    @classmethod
    def of(cls, embedded: Embeddings, own: int) -> "SessionImages":
        _, first, copy_of = np.unique(embedded.digests, return_index=True, return_inverse=True)
        original = first[copy_of]
        groups = merge_groups(original, *embedded.collection.groupings())
        return cls(embedded, own, original, np.sort(first), groups, embedded.sketches.remembering())

    def near_copies(self, rows: np.ndarray) -> np.ndarray:
        """A number for each of `rows`, which it shares with its near-copies among them."""
        return near_copies(self.sketches.select(rows), self.embedded.digests[rows])


class Examples(NamedTuple):
    """The labels to learn from: one for each picture, the latest. Arrays have an entry for each."""

    classes: list[str]
    rows: np.ndarray
    numbers: np.ndarray  # of their classes
    labels: list[Label]

    @classmethod
    def of(cls, labels: Labels, images: SessionImages) -> "Examples":
        latest = {int(images.original[image]): image for image, label in labels.items() if label.name}
        rows = sorted(latest.values())
        classes = sorted({labels[image].name for image in rows})
        number = {name: at for at, name in enumerate(classes)}
        numbers = np.array([number[labels[image].name] for image in rows], int)
        return cls(classes, np.array(rows, int), numbers, [labels[image] for image in rows])

    def groupings(self, images: SessionImages) -> tuple[np.ndarray, np.ndarray]:
        """What would vouch for itself: near-copies, files and groups together, and near-copies alone."""
        copies = images.near_copies(self.rows)
        named = [label.group or f"\0{at}" for at, label in enumerate(self.labels)]
        return merge_groups(copies, images.groups[self.rows], np.array(named)), copies


class OutOfFold(NamedTuple):
    """What a classifier says of each example without having learned from it."""

    held_out: np.ndarray  # probabilities, with the example's group left out too
    alone: np.ndarray  # and with only the example left out
    checkable: np.ndarray  # whether its class was still known then
    groups: np.ndarray | None  # None if too many classes lie in one group for groups to be left out


class Gain(NamedTuple):
    """What adapting gained over the frozen model alone, on labels that were each left out in turn."""

    labels: int  # that could be checked
    better: int  # right only with the adapted features
    worse: int  # right only without them
    verdict: str  # "better", "worse" or "same", by McNemar's test at p < 0.05
    blend: float  # the share that the classifier gives to the adapted features, from 0 to 1


class SuspectLabel(NamedTuple):
    image: int
    looks_like: int  # a class's number
    confidence: float  # in the image's label


class Novelty(NamedTuple):
    """The model of the familiar images, and whether each image of a session is unlike them."""

    familiar: NoveltyDetector
    is_novel: np.ndarray


class Predictions:
    """`guesses`, `confidence`, `runner_up` and `unknown` have an entry for every image.

    For an image that has a label, they are what the other labels say of it.
    """

    def __init__(
        self,
        classes: Sequence[ClassName],
        weights: fitting.Weights,
        head: Callable[[], Head],
        is_novel: Callable[[], np.ndarray],
        places: list[AnchorNeighbours],
        images: SessionImages,
        labels: Labels,
        examples: Examples,
        check: OutOfFold | None = None,
        gain: Callable[[], Gain | None] = lambda: None,
    ) -> None:
        self.classes, self.labels, self.examples = [str(name) for name in classes], labels, examples
        self._weights, self._head, self._is_novel = weights, head, is_novel
        self._places, self._images, self._check, self._gain = places, images, check, gain
        example_of = np.full(len(images.original), -1)
        example_of[images.original[examples.rows]] = np.arange(len(examples.rows))
        self.example_of: np.ndarray = example_of[images.original]  # the place of each image's label, or -1

        best = [torch.from_numpy(self.probabilities(rows)).topk(2) for rows in self._blocks()]
        chances, numbers = (torch.cat(each).numpy() for each in zip(*best, strict=True))
        self.guesses, self.runner_up, self.confidence = numbers[:, 0], numbers[:, 1], chances[:, 0]

    def _blocks(self) -> list[slice]:
        step = _VALUES_AT_ONCE // max(512, len(self.classes))
        return [slice(at, at + step) for at in range(0, len(self.example_of), step)]

    def probabilities(self, rows: slice | np.ndarray) -> np.ndarray:
        found = self._weights.logits([each.select(rows) for each in self._places]).softmax(1).numpy()
        if self._check:
            example = self.example_of[rows]
            checked = (example >= 0) & self._check.checkable[example]
            found[checked] = self._check.held_out[example[checked]]
        return found

    @cached_property
    def head(self) -> Head:
        """The classifier, as it is saved."""
        return self._head()

    @cached_property
    def support(self) -> np.ndarray:
        """For each example, the probability that the other labels give to it. 1 if they cannot judge."""
        number = {name: at for at, name in enumerate(self.classes)}
        own = np.array([number.get(label.name, -1) for label in self.examples.labels], int)
        found = self.probabilities(self.examples.rows)[np.arange(len(own)), own]
        return np.where(self._check.checkable if self._check else own >= 0, found, 1)

    @cached_property
    def unknown(self) -> np.ndarray:
        return self._is_novel() & (self.example_of < 0)  # type: ignore[no-any-return]

    @cached_property
    def suspects(self) -> list[SuspectLabel]:
        """The labels that the others speak against, the most doubtful first."""
        if not self._check:
            return []
        found = np.flatnonzero(doubted(self._check.held_out, self.examples.numbers, self._check.checkable))
        return [
            SuspectLabel(
                image := int(self.examples.rows[at]),
                int(self.guesses[image]),
                round(float(self.support[at]), 4),
            )
            for at in found[np.argsort(self.support[found], kind="stable")]
        ]

    @cached_property
    def gain(self) -> Gain | None:
        """None unless the encoder has both frozen and adapted features, and some labels can be checked."""
        return self._gain()

    @property
    def estimate(self) -> Estimate | None:
        return self._estimated if isinstance(self._estimated, Estimate) else None

    @property
    def no_estimate(self) -> str:
        """Why the labels cannot tell the accuracy, or "" if they can."""
        return "" if self.estimate else f"These labels cannot tell the accuracy, because {self._estimated}."

    @cached_property
    def _estimated(self) -> Estimate | NoEstimate:
        try:
            return self._from_audit() or self._from_labels()
        except NoEstimate as reason:
            return reason

    def _from_audit(self) -> Estimate | None:
        own, examples = self._images.own, self.examples
        audited = [
            at
            for at, label in enumerate(examples.labels)
            if label.chosen == AUDIT and examples.rows[at] < own
        ]
        if not audited:
            return None
        is_open = self.example_of[:own] < 0
        left = len(np.unique(self._images.original[:own][is_open]))
        least, most = (1 - _STALE) * left, (left + len(audited)) / (1 - _STALE)
        if not (audited := [at for at in audited if least <= examples.labels[at].drawn_from <= most]):
            raise NoEstimate("many images have been labelled, added or removed since the audit was drawn")
        chances = self._check.alone[audited] if self._check else self.probabilities(examples.rows[audited])
        pool = np.bincount(self.guesses[:own][is_open], minlength=len(self.classes))
        surer = self.confidence[:own][is_open].mean() - chances.max(1).mean() if left and self._check else 0
        estimate = estimates.from_audit(
            [examples.labels[at].name for at in audited],
            [self.classes[number] for number in chances.argmax(1)],
            dict(zip(self.classes, pool.tolist(), strict=True)),
            Counter(examples.labels[at].name for at in self.example_of[:own][~is_open].tolist()),
            float(surer),
        )
        blank = [label for label in self._blank(AUDIT) if least <= label.drawn_from <= most]
        return replace(estimate, blank=len(blank))

    def _from_labels(self) -> Estimate:
        if not self._check:
            raise NoEstimate("none of these images has been checked")
        chosen = {label.chosen for label in self.examples.labels}
        if chosen - {FIRST, AUDIT, ""}:
            raise NoEstimate("some were chosen by the classifier's opinion, and so are unlike typical images")
        if self._check.groups is None:
            raise NoEstimate("most classes have only one label, or all their labels in one file or group")
        others = np.flatnonzero(self.example_of[: self._images.own] < 0)
        from_elsewhere = self.examples.rows.max() >= self._images.own
        if from_elsewhere and len(others) and self.unknown[others].mean() > 0.25:
            raise NoEstimate("many of the images are unlike any that has a label")
        others = others if len(others) >= estimates.FEWEST_OBSERVATIONS else self.examples.rows
        held_out, numbers = self._check.held_out, self.examples.numbers
        checked = Checked(
            numbers, held_out.argmax(1), held_out.max(1), self._check.groups, self._check.checkable
        )
        shares = np.bincount(self.guesses[others], minlength=len(self.classes)) / len(others)
        accuracy = estimates.from_labels(checked, shares, float(self.confidence[others].mean()))
        truth, guessed = (
            [self.classes[n] for n in each[checked.checkable]] for each in (numbers, checked.guesses)
        )
        source = "first picks" if chosen == {FIRST} else "given labels"
        confusions = estimates.confusions(truth, guessed)
        return Estimate(accuracy, source, len(numbers), confusions, blank=len(self._blank(FIRST)))

    def _blank(self, chosen: str) -> list[Label]:
        """The empty labels of the data's images that were chosen in this way."""
        return [
            label
            for image, label in self.labels.items()
            if label.chosen == chosen and image < self._images.own and self.example_of[image] < 0
        ]


def fitted(
    graph: AnchorGraph,
    novelty: Callable[[], Novelty],
    images: SessionImages,
    labels: Labels,
    examples: Examples,
) -> Predictions:
    """Fit the classifier to the `examples`, which are of two classes or more."""
    groups, copies = examples.groupings(images)
    by_groups = 2 * fitting.are_checkable(examples.numbers, groups).sum() >= len(groups)
    left_out = groups if by_groups else copies
    fit = fitting.fit(graph, examples.rows, examples.numbers, left_out)

    def gain() -> Gain | None:
        from scipy.stats import binomtest

        if len(graph.blocks) < 2 or not fit.checkable.any():
            return None
        frozen = fitting.fit(graph, examples.rows, examples.numbers, left_out, blend=0)
        now, before = (
            (each.held_out.argmax(1).numpy() == examples.numbers)[fit.checkable] for each in (fit, frozen)
        )
        better, worse = int((now & ~before).sum()), int((before & ~now).sum())
        is_clear = better + worse > 0 and binomtest(better, better + worse).pvalue < 0.05
        verdict = "same" if not is_clear else "better" if better > worse else "worse"
        return Gain(len(now), better, worse, verdict, round(fit.settings.blend, 2))

    def head() -> Head:
        locators = [block.locator for block in graph.blocks]
        return Head(examples.classes, locators, fit.weights, novelty().familiar)

    check = OutOfFold(fit.held_out.numpy(), fit.alone.numpy(), fit.checkable, groups if by_groups else None)
    return Predictions(
        examples.classes,
        fit.weights,
        head,
        lambda: novelty().is_novel,
        graph.places(slice(None)),
        images,
        labels,
        examples,
        check,
        gain,
    )


def of_saved(head: Head, images: SessionImages, labels: Labels) -> Predictions:
    places, examples = head.places(images.embedded.stored), Examples.of(labels, images)
    is_novel = partial(novel_images, head.familiar, places)
    return Predictions(head.classes, head.weights, lambda: head, is_novel, places, images, labels, examples)
