"""What one set of labels makes of every image of a session: answers, doubts, and how far to trust them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from directcopy.data.labels import AUDIT, Labels
from directcopy.tasks.classify import fitting
from directcopy.tasks.classify.acceptance import Acceptance
from directcopy.tasks.classify.assessment import MoreLabels
from directcopy.tasks.classify.audit_results import Guesses
from directcopy.tasks.classify.estimates import Estimate
from directcopy.tasks.classify.examples import Examples, SessionImages
from directcopy.tasks.classify.head import ClassName, Head
from directcopy.tasks.classify.links import Link
from directcopy.tasks.classify.memory import remember
from directcopy.tasks.classify.novelty import USUAL, NoveltyDetector, novel_images
from directcopy.tasks.classify.task import LabelTask
from directcopy.tasks.input_description import InputDescription, sample_rasters
from directcopy.vectors.anchor_graph import AnchorGraph, AnchorNeighbours
from directcopy.vectors.paired_test import compare

_VALUES_AT_ONCE = 2**22


class OutOfFold(NamedTuple):
    """What a classifier says of each example without having learned from it."""

    held_out: np.ndarray  # the link's outputs, with the example's group left out too
    alone: np.ndarray  # and with only the example left out
    checkable: np.ndarray  # whether its class was still known then
    groups: np.ndarray  # equal for the examples of a file, a patient or a burst of near-copies
    by_groups: bool  # False if too many classes lie in one group for groups to have been left out
    is_doubted: np.ndarray  # whether the other labels speak against it


class Gain(NamedTuple):
    """What adapting gained over the frozen model alone, on labels that were each left out in turn."""

    labels: int  # that could be checked
    better: int  # right only with the adapted features
    worse: int  # right only without them
    verdict: str  # "better", "worse" or "same", by McNemar's test at p < 0.05
    blend: float  # the share that the classifier gives to all but the frozen model's features, from 0 to 1


class SuspectLabel(NamedTuple):
    image: int
    looks_like: int  # a place among the answers
    confidence: float  # in the image's label


class Novelty(NamedTuple):
    """The model of the familiar images, and whether each image of a session is unlike them."""

    detector: NoveltyDetector
    is_novel: np.ndarray


class Predictions:
    """A classifier's answers. `guesses`, `confidence`, `runner_up` and `unknown` have one for every image.

    For an image that has a label, they are what the other labels say of it. `classes` are the classes or the
    tags, and `guesses` are places among the `answers`, which are spelt as labels are. For classes, the two
    lists are equal.
    """

    check: OutOfFold | None = None  # None for a saved classifier, which has not learned from these labels
    unlike = ""  # in what way the images are unlike a saved classifier's own

    def __init__(
        self,
        task: LabelTask,
        classes: Sequence[ClassName],
        answers: Sequence[str],
        weights: fitting.Weights,
        link: Link,
        places: list[AnchorNeighbours],
        images: SessionImages,
        labels: Labels,
        examples: Examples,
    ) -> None:
        self.task, self.link = task, link
        self.classes, self.labels, self.examples = [str(name) for name in classes], labels, examples
        self.images, self.weights, self._places = images, weights, places
        example_of = np.full(len(images.original), -1)
        example_of[images.original[examples.rows]] = np.arange(len(examples.rows))
        self.example_of: np.ndarray = example_of[images.original]  # the place of each image's label, or -1

        self._places_of_answers = {name: at for at, name in enumerate(answers)}
        if check := self.check:  # these come first, since a saved classifier keeps their answers
            self._held_out, self._alone = (
                self._decided(outputs.__getitem__, len(outputs))[0]
                for outputs in (check.held_out, check.alone)
            )
        (self.guesses, self.confidence), self.runner_up = self._decided(self.outputs, len(example_of))
        self._relearned = self._decided(
            lambda at: self.fitted_outputs(examples.rows[at]), len(examples.rows)
        )[0]
        self.answers = list(self._places_of_answers)
        self.assessment = task.assessment(self)

    def _decided(self, outputs: Callable[[slice], np.ndarray], count: int) -> tuple[Guesses, np.ndarray]:
        """Return the guesses and the runners-up for so many rows of outputs, and enter any new answers."""
        step, known, parts = _VALUES_AT_ONCE // max(512, len(self.classes)), self._places_of_answers, []
        for at in range(0, count, step):
            answers, guesses, runner_up, confidence = self.link.decide(
                outputs(slice(at, at + step)), self.classes
            )
            places = np.array([known.setdefault(name, len(known)) for name in answers])
            parts.append((places[guesses], confidence, places[runner_up]))
        columns = [np.concatenate(each) for each in zip(*parts, strict=True)] or [np.zeros(0, int)] * 3
        return Guesses(*columns[:2]), columns[2]

    def fitted_outputs(self, rows: slice | np.ndarray) -> np.ndarray:
        """Return the outputs that the classifier would give to these images if they came again."""
        return self.link.outputs(self.weights, [block.select(rows) for block in self._places]).numpy()

    def fitted_guesses(self, rows: np.ndarray) -> np.ndarray:
        """Return its guesses for these images if they came again."""
        example = self.example_of[rows]
        return np.where(example >= 0, np.append(self._relearned.numbers, -1)[example], self.guesses[rows])

    def outputs(self, rows: slice | np.ndarray) -> np.ndarray:
        """Return the link's outputs for these images. For classes and tags, they are the `probabilities`."""
        outputs = self.fitted_outputs(rows)
        if self.check:
            example = self.example_of[rows]
            checked = (example >= 0) & self.check.checkable[example]
            outputs[checked] = self.check.held_out[example[checked]]
        return outputs

    probabilities = outputs

    def blind_guesses(self, without_group: bool = False) -> Guesses:
        """Return what the classifier says of each of the data's images without that image's label."""
        raise NotImplementedError

    def refitted(self, places: np.ndarray) -> "Predictions | None":
        """Return the predictions from only these examples, or None if no classifier can be fitted to them."""
        return None

    @property
    def learned(self) -> np.ndarray:
        """Whether each of the data's images had a label when a saved classifier was fitted."""
        return np.zeros(self.images.own, bool)

    @property
    def head(self) -> Head:
        """The classifier, as it is saved."""
        raise NotImplementedError

    @property
    def gain(self) -> Gain | None:
        """None unless the encoder has frozen and adapted features, and some classes can be checked."""
        return None

    def _is_novel(self) -> np.ndarray:
        raise NotImplementedError

    @cached_property
    def unknown(self) -> np.ndarray:
        return self._is_novel() & (self.example_of < 0)  # type: ignore[no-any-return]

    @cached_property
    def support(self) -> np.ndarray:
        """For each example, the probability that the other labels give to it. 1 if they cannot judge."""
        outputs = self.check.held_out if self.check else self.outputs(self.examples.rows)
        chances = self.link.support(outputs, self.classes, [label.name for label in self.examples.labels])
        return np.where(self.check.checkable if self.check else True, chances, 1)

    @cached_property
    def suspects(self) -> list[SuspectLabel]:
        """The labels that the classifier speaks against, the most doubtful first.

        An audit's answers are left alone: to question only those that it disputes would flatter it.
        """
        if not self.check:
            return []
        is_open = np.array([label.chosen != AUDIT and not label.confirmed for label in self.examples.labels])
        places = np.flatnonzero(self.check.is_doubted & is_open)
        places = places[np.argsort(self.support[places], kind="stable")]
        return [
            SuspectLabel(image, int(self.guesses[image]), round(support, 4))
            for image, support in zip(
                self.examples.rows[places].tolist(), self.support[places].tolist(), strict=True
            )
        ]

    @property
    def estimate(self) -> Estimate | None:
        return self.assessment.estimate

    @property
    def no_estimate(self) -> str:
        """Why the labels cannot tell the accuracy, or "" if they can."""
        return self.assessment.no_estimate

    @property
    def more_labels(self) -> MoreLabels | None:
        return self.assessment.more_labels

    def accept(self, percent: float) -> Acceptance:
        """Return the guesses that can be taken unseen at this accuracy."""
        return self.assessment.accept(percent)

    def confused(self, label: str, guess: str) -> list[int]:
        """Return the images behind one of the estimate's confusions."""
        return self.assessment.confused(label, guess)


class FittedPredictions(Predictions):
    """The predictions of a classifier that is fitted to the `examples`, whose labels are not all one."""

    check: OutOfFold

    def __init__(
        self,
        task: LabelTask,
        graph: AnchorGraph,
        novelty: Callable[[], Novelty],
        images: SessionImages,
        labels: Labels,
        examples: Examples,
        groupings: tuple[np.ndarray, np.ndarray] | None = None,
        earlier_input: InputDescription | None = None,
    ) -> None:
        self._earlier_input = earlier_input or InputDescription()
        groups, copies = self._groupings = groupings or examples.groupings(images)
        by_groups = task.can_leave_out(examples, groups)
        by_groups |= len(np.unique(groups)) == len(np.unique(copies))
        self._graph, self._novelty, self._left_out = graph, novelty, groups if by_groups else copies
        classes, link, fit = task.fit(graph, examples, self._left_out)
        self._fit, places = fit, graph.places(slice(None))
        self.check = OutOfFold(
            fit.held_out.numpy(), fit.alone.numpy(), fit.checkable, groups, bool(by_groups), fit.is_doubted
        )
        super().__init__(task, classes, examples.classes, fit.weights, link, places, images, labels, examples)

    def blind_guesses(self, without_group: bool = False) -> Guesses:
        numbers, confidence = self._held_out if without_group else self._alone
        example = self.example_of[: self.images.own]
        return Guesses(
            np.where(example >= 0, numbers[example], self.guesses[: len(example)]),
            np.where(example >= 0, confidence[example], self.confidence[: len(example)]),
        )

    def refitted(self, places: np.ndarray) -> Predictions | None:
        if len((examples := self.examples.select(places := np.sort(places))).classes) < 2:
            return None
        groups, copies = (numbers[places] for numbers in self._groupings)
        return FittedPredictions(
            self.task, self._graph, self._novelty, self.images, self.labels, examples, (groups, copies)
        )

    @cached_property
    def head(self) -> Head:
        images, examples, novelty = self.images, self.examples, self._novelty()
        own = InputDescription.of(sample_rasters(images.embedded.collection.select(slice(images.own))))
        return Head(
            self.classes,
            [block.anchor_index for block in self._graph.blocks],
            self.weights,
            novelty.detector,
            remember(
                self._graph,
                self._fit.groups,
                self._held_out,
                images.embedded.digests,
                images.groups,
                examples.rows,
                examples.numbers,
            ),
            self._earlier_input.joined(own),
            max(1 - USUAL, float(novelty.is_novel[images.distinct].mean())),
            self.assessment.to_carry(),
            self.link,
            self.answers[: max(len(examples.classes), self._held_out.numbers.max() + 1)],
        )

    @cached_property
    def gain(self) -> Gain | None:
        fit, examples = self._fit, self.examples
        if self.task.name != "class" or len(self._graph.blocks) < 2 or not fit.checkable.any():
            return None
        frozen = fitting.fit(
            self._graph, examples.rows, examples.numbers, self._left_out, blend=0, calibrated=False
        )
        now, before = (
            (one.held_out.argmax(1).numpy() == examples.numbers)[fit.checkable] for one in (fit, frozen)
        )
        verdict = compare(now, before, self.check.groups[fit.checkable]).verdict
        better, worse = int((now & ~before).sum()), int((before & ~now).sum())
        return Gain(len(now), better, worse, verdict, round(1 - sum(fit.settings.shares(1)), 2))

    def _is_novel(self) -> np.ndarray:
        return self._novelty().is_novel


class SavedPredictions(Predictions):
    """The predictions of a saved classifier, which the `labels` only check."""

    def __init__(self, task: LabelTask, head: Head, images: SessionImages, labels: Labels) -> None:
        self._head, places = head, head.places(images.embedded.stored)
        examples = Examples.of(labels, images)
        super().__init__(
            task, head.classes, head.answers, head.weights, head.link, places, images, labels, examples
        )
        self._learned = head.learned(images.embedded.digests[: images.own], places)
        if head.distilled:
            self._allow_for_the_lesson()
        if reason := head.unlike(images.embedded.select(np.arange(images.own)), places):
            self.unlike = (
                f"These images are unlike those that the classifier was fitted to: {reason}. So its earlier "
                "accuracy and its confidence do not hold for them."
            )
        elif head.audit:
            self.assessment.carry(head.audit)

    def _allow_for_the_lesson(self) -> None:
        """Keep what a distilled classifier has learned out of its confidences and its audit.

        It is too sure of the images that it learned from, so these get the confidence that they had when they
        were left out. An audit has no blind guess for the other images that its teacher had labels for.
        """
        (is_learned, guesses, confidence), images = self._learned, self.images
        rows = np.flatnonzero(guesses >= 0)
        as_other_guess = np.minimum(confidence[rows], 1 - confidence[rows])
        self.confidence[rows] = np.where(
            guesses[rows] == self.guesses[rows], confidence[rows], as_other_guess
        )
        audit = [at for at, label in images.of_own_pictures(self.labels).items() if label.chosen == AUDIT]
        if (unseen := self._head.teacher_labels) and audit:
            is_known = unseen.among(images.embedded.collection.select(np.array(audit)))
            is_learned |= np.isin(images.original[: images.own], np.array(audit)[is_known])

    @property
    def learned(self) -> np.ndarray:
        return self._learned.is_learned

    def blind_guesses(self, without_group: bool = False) -> Guesses:
        is_learned, guesses, confidence = self._learned
        return Guesses(
            np.where(is_learned, guesses, self.guesses[: len(guesses)]),
            np.where(guesses >= 0, confidence, self.confidence[: len(guesses)]),
        )

    @property
    def head(self) -> Head:
        """The same classifier, which carries these labels' audit if they hold one."""
        record = self.assessment.to_carry()
        return self._head.with_audit(record) if record and not self.unlike else self._head

    def _is_novel(self) -> np.ndarray:
        return novel_images(self._head.detector, self._places)
