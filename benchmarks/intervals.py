"""How often the intervals of `classify` and the page hold the truth, over seeded repeats on cached vectors.

    python benchmarks/intervals.py COLLECTIONS [--runs FOLDER] [--repeats 200] [--only eurosat] [--study user]

user    A simulated user labels up to 1,000 training images. After the first picks come six moves in a random
        order, and every interval that is shown after any move is checked. Every other repeat has exact
        copies: a heap of one image, and a second file of one image in ten.
guide   The guide's steps on up to 2,100 training images: 50 picks and an audit of 100. The audit is then
        enlarged to 300 for `--accept 95`.
sample  `--sample 200` of those images, with an audit of 120. Shares and recall must hold for them all.

The accuracy on new images is checked against the test split. That is a sample too, of 255 to 1,200 images, so
an exact 95% interval from 100 answers would hold its accuracy only 90 to 94 times in 100. A second figure
therefore adds the split's own margin to the interval, in quadrature. "Fitted less new" is the accuracy on the
training images without a label, less that on the test split. "Wilson" is the width of the plain interval for
the guesses, stretched upwards by any lack of confidence in the audit's. Each repeat has its own audit order.
Repeats are kept in benchmarks/out/intervals.jsonl, so a run can be resumed. Remove that file to start anew.
"""

import json
import math
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, cached_property
from itertools import product

import numpy as np
import torch
from labelled import EVERY_COLLECTION, Sample, arguments, samples
from shared import OUT, table

from directcopy.core.device import tune_process
from directcopy.data.labels import ACCEPTED, AUDIT, Label, Labels, relabelled
from directcopy.tasks.classify.audit import Population
from directcopy.tasks.classify.estimates import Interval, wilson
from directcopy.tasks.classify.predictions import Predictions
from directcopy.vectors.anchor_graph import AnchorNeighbours, locate

KINDS = ("no audit", "new images", "guesses", "shares", "recall", "baseline", "summary", "accept")
MOVES, MOST_ACCEPTED, SAMPLED = 6, 150, 200
WITH_MARGIN, FLATTERY = "new images, with the split's margin", "fitted less new"
RECORD = OUT / "intervals.jsonl"
Tally = dict[str, list[float]]


class World:
    """A collection to label, or its `sampled` rows, and the new images that come later."""

    def __init__(self, train: Sample, test: Sample, sampled: np.ndarray | None = None) -> None:
        self.whole, self.test, self.sampled = train, test, sampled
        if sampled is not None:
            images = train.session.images.select(sampled)
            reading = replace(images.collection.reading, sample=len(sampled))
            train = train.of(replace(images, collection=replace(images.collection, reading=reading)))
        self.session, self.truth, self.test_truth = train.session, train.truth, test.truth
        self.test_places = self.places(test)

    def places(self, sample: Sample) -> list[AnchorNeighbours]:
        indexes = [block.anchor_index for block in self.session.graph().blocks]
        return locate(indexes, sample.session.images.stored)

    @cached_property
    def novel(self) -> np.ndarray:
        """The first repeat's `unknown` serves for all, since it takes longer than the rest of a repeat."""
        return self.session.required_predictions().unknown


class User:
    """Each public method is one move. The user knows the truth, but is not always careful."""

    def __init__(self, world: World, seed: int) -> None:
        self.world, self.session, self.rng = world, world.session, np.random.default_rng(seed)
        self.truth, self.test_truth = world.truth.copy(), world.test_truth.copy()
        self.deleted: list[str] = []  # classes whose images the user now leaves blank
        population = Population.of(self.session.images.digests, seed)
        self.session._indexed = self.session._indexed._replace(population=population)
        self.session.relabel(Labels())

    def _give(self, labels: dict[int, Label]) -> None:
        earlier = self.session.labels
        self._set({image: relabelled(earlier.get(image), label) for image, label in labels.items()})

    def _set(self, changes: dict[int, Label | None]) -> None:
        self.session.relabel(self.session.labels.changed(changes))

    def _fill_in(self, blanks: dict[int, Label], skipped: Iterable[int] = ()) -> None:
        skipped = {*skipped, *(image for image in blanks if self.truth[image] in self.deleted)}
        self._give(
            {
                i: label._replace(name="" if i in skipped else str(self.truth[i]))
                for i, label in blanks.items()
            }
        )

    def _guesses(self) -> np.ndarray:
        predictions = self.session.required_predictions()
        return np.array(predictions.classes)[predictions.guesses]  # type: ignore[no-any-return]

    def _hardest(self, images: Iterable[int]) -> list[int]:
        """Return up to 30% of the images: those that are guessed wrong, and then the most doubtful."""
        images, confidence = np.array(list(images), int), self.session.required_predictions().confidence
        order = np.lexsort((confidence[images], (self._guesses() == self.truth)[images]))
        return images[order[: int(len(images) * self.rng.uniform(0, 0.3))]].tolist()  # type: ignore[no-any-return]

    def _take_guesses(self, images: np.ndarray | list[int]) -> None:
        guesses = self._guesses()
        self._give({int(image): Label(str(guesses[image]), ACCEPTED) for image in images[:MOST_ACCEPTED]})

    def _unlabelled(self) -> np.ndarray:
        return self.rng.permutation(np.flatnonzero(self.session.required_predictions().example_of < 0))

    def _audited(self) -> list[int]:
        return [image for image, label in self.session.labels.items() if label.chosen == AUDIT and label.name]

    def pick(self, count: int = 20) -> None:
        self._fill_in(self.session.offer(count, int(self.rng.integers(2**31))))

    def audit(self, count: int = 0) -> None:
        self._fill_in(self.session.audit(count or int(self.rng.choice([30, 60, 100]))))

    def audit_but_skip_the_hardest(self) -> None:
        blanks = self.session.audit(100, skipped=False)
        self._fill_in(blanks, self._hardest(blanks))

    def accept_one_class_where_right(self) -> None:
        images, guesses = self._unlabelled(), self._guesses()
        self._take_guesses(images[(guesses == self.truth)[images] & (guesses[images] == guesses[images[0]])])

    def accept_one_class_unseen(self) -> None:
        images, guesses = self._unlabelled(), self._guesses()
        self._take_guesses(images[guesses[images] == guesses[images[0]]])

    def accept_any_unseen(self) -> None:
        self._take_guesses(self._unlabelled())

    def accept_what_looks_wrong(self) -> None:
        """Also give way on the audit's hardest answers, which a confusion on the page leads to."""
        suspects = [suspect.image for suspect in self.session.required_predictions().suspects]
        self._take_guesses(suspects + self._hardest(self._audited()))

    def remove_the_hardest_labels(self) -> None:
        self._set(dict.fromkeys(self._hardest(self._audited() or self.session.labels)))

    def merge_classes(self) -> None:
        if len(classes := self.session.labels.classes) > 2:
            old, new = self.rng.choice(classes, 2, replace=False).tolist()
            self.truth[self.truth == old], self.test_truth[self.test_truth == old] = new, new
            self._set(
                {i: label._replace(name=new) for i, label in self.session.labels.items() if label.name == old}
            )

    def delete_a_class(self) -> None:
        if len(classes := self.session.labels.classes) > 2:
            self.deleted.append(name := str(self.rng.choice(classes)))
            self._set({image: None for image, label in self.session.labels.items() if label.name == name})


def shown(user: User, predictions: Predictions) -> dict[str, list[tuple[Interval, float]]]:
    """Return each interval that the user is shown, beside the true share."""
    if not (estimate := predictions.estimate):
        return {}
    truth, classes = user.truth, np.array(predictions.classes)
    is_right = classes[predictions.guesses] == truth
    figures = {}
    if estimate.accuracy:
        kind = "guesses" if estimate.source == "audit" else "no audit"
        figures[kind] = [(estimate.accuracy, is_right[predictions.example_of < 0].mean())]
    if estimate.new_images:
        later = classes[predictions.weights.logits(user.world.test_places).argmax(1).numpy()]
        figures["new images"] = [(estimate.new_images, np.mean(later == user.test_truth))]
    if (
        (results := predictions.assessment.audit)
        and estimate.shares
        and estimate.recall
        and estimate.baseline
    ):
        guesses, rows = predictions.blind_guesses().numbers, user.world.sampled
        if rows is not None:
            of_all = predictions.weights.logits(user.world.places(user.world.whole)).argmax(1).numpy()
            of_all[rows] = guesses
            guesses, truth = of_all, user.world.whole.truth
        is_found = classes[guesses] == truth
        figures["shares"] = [(share, np.mean(truth == name)) for name, share in estimate.shares.items()]
        figures["recall"] = [
            (recall, is_found[truth == name].mean()) for name, recall in estimate.recall.items()
        ]
        figures["baseline"] = [
            (estimate.baseline, np.unique(truth, return_counts=True)[1].max() / len(truth))
        ]
        part = np.arange(len(truth)) < len(truth) / 3  # no typical third, as the files are sorted by class
        in_part = results.shares(part if rows is None else part[rows])
        by_class = zip(results.classes, map(Interval.of, *in_part), strict=True)
        figures["summary"] = [(share, np.mean(truth[part] == name)) for name, share in by_class]
    return figures


def check(user: User, tally: Tally) -> None:
    """Add to `tally` whether each interval holds the truth, and its width."""
    every = shown(user, predictions := user.session.required_predictions())
    for kind, figures in every.items():
        # The ends are rounded to a tenth.
        tally[kind] += [low - 0.05 <= 100 * true <= high + 0.05 for (_, low, high), true in figures]
        tally[f"width of {kind}"] += [(high - low) / 100 for (_, low, high), _ in figures]
    for (value, low, high), true in every.get("new images", ()):
        margin, error = 196 * math.sqrt(true * (1 - true) / len(user.test_truth)), 100 * true - value
        tally[WITH_MARGIN].append(abs(error) <= math.hypot(margin, (high if error > 0 else low) - value))
        tally[FLATTERY] += [fitted - true for _, fitted in every.get("guesses", ())]
    if "guesses" in every and (results := predictions.assessment.audit):
        right, wrong, _ = results.outcomes(results.guesses, results.guesses).counts()
        low, high = wilson(right / (right + wrong), int((results.truth >= 0).sum()))
        tally["Wilson"].append(min(1, high + max(0, results.hardness)) - low)


def check_acceptance(user: User, tally: Tally, percent: float) -> None:
    predictions = user.session.required_predictions()
    is_open = predictions.example_of < 0
    predictions.unknown = user.world.novel & is_open
    accepted = predictions.accept(percent).accepted
    is_right = (np.array(predictions.classes)[predictions.guesses] == user.truth)[accepted]
    tally["accept"].append(100 * is_right.sum() >= percent * len(is_right))
    tally["accepted"].append(accepted.sum() / is_open.sum())


def any_moves(user: User, tally: Tally) -> None:
    moves: list[Callable[[User], None]] = [move for name, move in vars(User).items() if name[0] != "_"]
    chosen = [User.audit, *(moves[at] for at in user.rng.integers(len(moves), size=MOVES - 1))]
    user.pick(50)
    check(user, tally)
    for at in user.rng.permutation(MOVES):
        chosen[at](user)
        if not user.session.predictions():  # the labels that are left are of one class
            return
        check(user, tally)
    check_acceptance(user, tally, 90)


def guide(user: User, tally: Tally) -> None:
    user.pick(50)
    user.audit(100)
    check(user, tally)
    user.audit(200)
    check_acceptance(user, tally, 95)


def of_a_sample(world: World, seed: int, tally: Tally) -> None:
    rows = np.sort(np.random.default_rng(seed).choice(len(world.truth), SAMPLED, replace=False))
    (user := User(World(world.whole, world.test, rows), seed)).audit(120)
    check(user, tally)


def with_copies(sample: Sample) -> Sample:
    """Return the sample with a fifth of it as a heap of one image, and a second file of one image in ten."""
    rng, count = np.random.default_rng(0), len(sample.truth)
    rows = [
        np.arange(count),
        rng.choice(count, count // 10, replace=False),
        rng.integers(count).repeat(count // 4),
    ]
    return sample.select(np.concatenate(rows))


def worlds_of(whole: Sample, study: str) -> list[World]:
    train, test, most = whole.split("train"), whole.split("test"), 1000 if study == "user" else 2100
    train = train.select(np.random.default_rng(0).permutation(len(train.truth))[:most])
    return [World(train, test)] + ([World(with_copies(train), test)] if study == "user" else [])


def main() -> None:
    args = arguments(__doc__, EVERY_COLLECTION, repeats=200, study=("user", "guide", "sample"))
    tune_process(torch.device("cpu"))
    OUT.mkdir(exist_ok=True)
    RECORD.touch()
    done = {
        (name, study, seed): tally
        for name, study, seed, tally in map(json.loads, RECORD.read_text().splitlines())
    }
    cases, worlds = list(product(args.only, args.study)), {}
    wholes = cache(lambda name: next(samples(Namespace(**vars(args) | {"only": [name]})))[1])
    for seed, (name, study) in product(
        range(args.repeats), cases
    ):  # by seed, so that a part is worth reading
        if (name, study, seed) not in done:
            if (name, study) not in worlds:
                worlds[name, study] = worlds_of(wholes(name), study)
            world, tally = worlds[name, study][seed % len(worlds[name, study])], defaultdict(list)
            if study == "sample":
                of_a_sample(world, seed, tally)
            else:
                (any_moves if study == "user" else guide)(User(world, seed), tally)
            done[name, study, seed] = {
                kind: [float(sum(values)), len(values)] for kind, values in tally.items()
            }
            with RECORD.open("a") as record:
                print(json.dumps([name, study, seed, done[name, study, seed]]), file=record)

    def percent(name: str, study: str, column: str) -> str:
        total, count = np.sum(
            [done[name, study, seed].get(column, [0, 0]) for seed in range(args.repeats)], 0
        )
        return f"{100 * total / count:.1f}" if count else ""

    columns = [
        *KINDS,
        "accepted",
        WITH_MARGIN,
        FLATTERY,
        "Wilson",
        *(f"width of {kind}" for kind in KINDS[1:6]),
    ]
    print(
        table(
            ["", *columns],
            [[", ".join(case), *(percent(*case, title) for title in columns)] for case in cases],
        )
    )


if __name__ == "__main__":
    main()
