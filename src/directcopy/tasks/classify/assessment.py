"""How far to trust a session's predictions: by its audit if it has one, and otherwise by its other labels."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from directcopy.data.labels import ACCEPTED, AUDIT, FIRST, Label
from directcopy.tasks.classify import acceptance, estimates
from directcopy.tasks.classify.acceptance import Acceptance, Candidates
from directcopy.tasks.classify.audit import read_audit
from directcopy.tasks.classify.audit_results import AuditResults, Guesses, Outcomes
from directcopy.tasks.classify.estimates import Checked, Estimate, Interval, NoEstimate
from directcopy.vectors.arrays import seeded_rows

if TYPE_CHECKING:
    from directcopy.tasks.classify.predictions import Predictions

_WORTHWHILE = 2  # points, from the last doubling of the labels; the next one gains less
_FEW_LABELS = 30
_MOST_COMPARED = 2000  # images


class MoreLabels(NamedTuple):
    """Whether more labels are likely to help, judged by what the last doubling of the labels gained."""

    gain: float  # in points
    helps: bool
    advice: str


class AuditRecord(NamedTuple):
    """What a saved classifier keeps of its audit, for the images that come later."""

    new_images: Interval
    outcomes: Outcomes

    def to_json(self) -> dict[str, Any]:
        outcomes = {name: np.asarray(field).tolist() for name, field in self.outcomes._asdict().items()}
        return {"new_images": list(self.new_images), **outcomes}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "AuditRecord":
        confidence, right, wrong, weights = (np.array(stored[name]) for name in Outcomes._fields[:-1])
        return cls(
            Interval(*stored["new_images"]), Outcomes(confidence, right, wrong, weights, stored["lost"])
        )


class Assessment:
    """The figures for one `Predictions`. Each is worked out when it is first asked for."""

    def __init__(self, predictions: "Predictions") -> None:
        self._predictions, self._own = predictions, predictions.images.own
        self.carried: AuditRecord | None = (
            None  # a saved classifier's, unless these images are unlike its own
        )

    @property
    def estimate(self) -> Estimate | None:
        return self._estimated if isinstance(self._estimated, Estimate) else None

    @property
    def no_estimate(self) -> str:
        return "" if self.estimate else f"These labels cannot tell the accuracy, because {self._estimated}."

    @property
    def audit(self) -> AuditResults | None:
        """The audit's results, if they are enough to give figures."""
        return self._audit if self.estimate else None

    @property
    def unaudited(self) -> int:
        """How many pictures an audit could still ask about."""
        answers = sum(label.chosen == AUDIT and bool(label.name) for label in self._labels.values())
        return len(self._predictions.images.population.order) - answers

    @cached_property
    def record(self) -> AuditRecord | None:
        """What is known of further images: from this audit, or else from a saved classifier's own."""
        if not (results := self._audit) or self._too_little or not results.audit.is_whole:
            return self.carried
        predictions = self._predictions
        if predictions.check and not predictions.check.by_groups:
            return None
        outcomes = results.outcomes(*self._guesses(results.classes, without_group=True))
        fitted = _renumbered(
            predictions.fitted_guesses(results.audit.pictures), predictions.answers, results.classes
        )
        gained = (gain.better - gain.worse) / gain.labels if (gain := predictions.gain) else 0
        if not (new_images := results.new_images(outcomes, fitted, self._groups, gained)):
            return None
        independence = estimates.effective_size(np.ones(len(self._groups)), self._groups) / len(self._groups)
        weights, lost = outcomes.weights * independence, outcomes.lost * independence
        return AuditRecord(new_images, outcomes._replace(weights=weights, lost=lost))

    def to_carry(self) -> dict[str, Any] | None:
        """Return what a saved classifier is to keep of the audit, as JSON."""
        return self.record.to_json() if self.record else None

    def carry(self, stored: dict[str, Any]) -> None:
        self.carried = AuditRecord.from_json(stored)

    def accept(self, percent: float) -> Acceptance:
        predictions, results = self._predictions, self.audit
        is_guess, is_other, is_mistake = np.zeros((3, len(predictions.guesses)), bool)
        confidence, own = predictions.confidence.astype(float), self._own
        is_guess[:own] = predictions.example_of[:own] < 0
        is_open = is_guess & ~predictions.unknown
        if not results:
            candidates = Candidates(confidence, is_guess, is_open, is_other, is_mistake)
            outcomes = self.carried.outcomes if self.carried else None
            return acceptance.accept(percent, outcomes, candidates, in_the_long_run=True)
        is_open[:own] &= results.rest
        is_other[:own] = results.rest & ~is_open[:own]
        is_mistake[:own] = is_other[:own] & results.trusted & (results.guesses.numbers != results.given)
        confidence[:own] = np.where(is_open[:own], confidence[:own], results.guesses.confidence)
        outcomes = results.outcomes(results.guesses, results.independent)
        candidates = Candidates(confidence, is_guess, is_open, is_other, is_mistake)
        return acceptance.accept(percent, outcomes, candidates, can_grow=results.audit.is_whole)

    def confused(self, label: str, guess: str) -> list[int]:
        if results := self.audit:
            images = results.audit.pictures[(results.truth >= 0) & (results.weights > 0)]
            classes, given, guessed = results.classes, results.given[images], results.guesses.numbers[images]
        elif check := self._predictions.check:
            classes, images, given, _ = self._predictions.examples
            given, guessed = np.where(check.checkable, given, -1), check.held_out.argmax(1)
        else:
            return []
        names = np.array([*classes, None])
        return images[(names[given] == label) & (names[guessed] == guess)].tolist()  # type: ignore[no-any-return]

    @cached_property
    def more_labels(self) -> MoreLabels | None:
        """Each half of the labels is fitted alone. Where its guesses differ from those of all the labels, the
        probabilities say how much it loses. That is far steadier than counting an audit's few mistakes."""
        predictions = self._predictions
        unlabelled = np.flatnonzero(predictions.example_of[: self._own] < 0)
        if not predictions.check or not len(
            images := unlabelled[seeded_rows(len(unlabelled), _MOST_COMPARED)]
        ):
            return None
        shuffled = np.random.default_rng(0).permutation(len(predictions.examples.rows))
        chances, gains = predictions.probabilities(images), []
        for places in np.array_split(shuffled, 2):
            if not (half := predictions.refitted(places)):
                return None
            guesses = _renumbered(half.guesses[images], half.classes, predictions.classes)
            gains.append(np.mean(chances.max(1) - chances[np.arange(len(images)), guesses]))
        gain = round(100 * float(np.mean(gains)), 1)
        if len(shuffled) < _FEW_LABELS:  # halves may agree only because both lack the same kinds of image
            return MoreLabels(
                gain, True, f"More labels are likely to help, as there are only {len(shuffled)}."
            )
        if gain < _WORTHWHILE:
            return MoreLabels(
                gain, False, "More labels are unlikely to help much: half would do nearly as well."
            )
        advice = f"More labels are likely to help: half of these would score about {gain:.0f} points less."
        return MoreLabels(gain, True, advice)

    @cached_property
    def _estimated(self) -> Estimate | NoEstimate:
        if not self._audit:
            try:
                return self._from_labels()
            except NoEstimate as reason:
                return reason
        return self._too_little or self._from_audit(self._audit)

    def _from_audit(self, results: AuditResults) -> Estimate:
        return results.estimate(self.record.new_images if self.record else None, self._groups)

    @cached_property
    def _too_little(self) -> NoEstimate | None:
        return self._audit.shortcoming() if self._audit else None

    @cached_property
    def _labels(self) -> dict[int, Label]:
        return self._predictions.images.of_own_pictures(self._predictions.labels)

    @cached_property
    def _is_trusted(self) -> np.ndarray:
        return np.array([label.chosen != ACCEPTED for label in self._predictions.examples.labels], bool)

    @cached_property
    def _audit(self) -> AuditResults | None:
        predictions, examples = self._predictions, self._predictions.examples
        if not (audit := read_audit(predictions.images.population, self._labels)):
            return None
        classes, example = (
            sorted({*predictions.answers, *self._independent.answers, *examples.classes}),
            predictions.example_of[: self._own],
        )
        return AuditResults(
            classes,
            audit,
            predictions.images.original[: self._own],
            _renumbered(np.append(examples.numbers, -1)[example], examples.classes, classes),
            np.append(self._is_trusted, False)[example],
            *self._guesses(classes),
            predictions.learned,
            bool(predictions.check or predictions.learned[audit.pictures].any()),
            bool(predictions.images.embedded.collection.reading.sample),
        )

    @cached_property
    def _independent(self) -> "Predictions":
        """The predictions without the labels that were only taken over from guesses."""
        trusted = np.flatnonzero(self._is_trusted)
        return (not self._is_trusted.all() and self._predictions.refitted(trusted)) or self._predictions

    def _guesses(self, classes: list[str], without_group: bool = False) -> tuple[Guesses, Guesses]:
        def of(predictions: "Predictions") -> Guesses:
            numbers, confidence = predictions.blind_guesses(without_group)
            return Guesses(_renumbered(numbers, predictions.answers, classes), confidence)

        return of(self._predictions), of(self._independent)

    @cached_property
    def _groups(self) -> np.ndarray:
        """For each picture of the audit, a number that it shares with its file, patient or near-copies."""
        assert self._audit
        predictions, pictures = self._predictions, self._audit.audit.pictures
        groups = (
            predictions.check.groups
            if predictions.check
            else predictions.examples.groupings(predictions.images)[0]
        )
        example = predictions.example_of[pictures]
        return np.where(example >= 0, groups[example], -1 - predictions.images.groups[pictures])

    def _from_labels(self) -> Estimate:
        predictions, examples = self._predictions, self._predictions.examples
        if not (check := predictions.check):
            raise NoEstimate("none of these images has been checked")
        chosen = {label.chosen for label in examples.labels}
        if chosen - {FIRST, AUDIT, ""}:
            raise NoEstimate("some were chosen by the classifier's opinion, and so are unlike typical images")
        if not check.by_groups or 2 * check.checkable.sum() < len(check.checkable):
            raise NoEstimate("most classes have only one label, or all their labels in one file or group")
        others = np.flatnonzero(predictions.example_of[: self._own] < 0)
        from_elsewhere = examples.rows.max() >= self._own
        if from_elsewhere and len(others) and predictions.unknown[others].mean() > 0.25:
            raise NoEstimate("many of the images are unlike any that has a label")

        # No label speaks for the images like a pick that has none, nor for a heap of copies of one picture.
        labels = predictions.images.by_picture(predictions.labels).values()
        picks = [label for label in labels if label.chosen == FIRST]
        offered = max([len(picks), *(label.position for label in picks)])
        blank = offered - sum(bool(label.name) for label in picks)
        copies = predictions.images.population.copies[others]
        heaps = np.mean(copies > max(2, len(others) / len(examples.rows))) if len(others) else 0
        unseen = blank / (len(examples.rows) + blank) + heaps

        others = others if len(others) >= estimates.FEWEST_OBSERVATIONS else examples.rows
        guesses = check.held_out.argmax(1)
        checked = Checked(examples.numbers, guesses, check.held_out.max(1), check.groups, check.checkable)
        shares = np.bincount(predictions.guesses[others], minlength=len(examples.classes)) / len(others)
        accuracy = estimates.from_labels(
            checked, shares, float(predictions.confidence[others].mean()), unseen
        )
        truth, guessed = (
            [examples.classes[number] for number in numbers[check.checkable]]
            for numbers in (examples.numbers, guesses)
        )
        source = "first picks" if chosen == {FIRST} else "given labels"
        return Estimate(accuracy, source, len(examples.rows), estimates.confusions(truth, guessed), blank)


def _renumbered(numbers: np.ndarray, classes: list[str], new_classes: list[str]) -> np.ndarray:
    """Return the same classes by their places in `new_classes`. -1 stays as it is."""
    number = {name: at for at, name in enumerate(new_classes)}
    return np.array([*map(number.get, classes), -1])[numbers]  # type: ignore[no-any-return]
