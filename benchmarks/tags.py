"""Tags and numbers: their accuracy beside scikit-learn's, and how often their ranges and intervals hold.

    python benchmarks/tags.py COLLECTIONS [--runs FOLDER] [--repeats 30] [--only aerial] [--study accuracy]

COLLECTIONS also holds aerial-tags.csv. The vectors are those of a run that was adapted to the training split.

accuracy   Five seeded draws of 50 and of 200 random training labels, scored on the test split. Tags are
           scored by mean average precision, over those that the draw has. Logistic regression gets the C, of
           five, that does best on the test images themselves. Frozen DINOv2-S is the vectors' first columns.
coverage   Each repeat takes a random 70% of the training split, up to 1,000 images. Ranges are checked on
           its unlabelled images and on the test split, after 50 random labels, 50 picks and 200 picks.
           Intervals are checked five times, after 50 picks and an audit of 100, each in its own order. The
           audit of a saved file is of 60 test images. A tag is rare if under a quarter of the images have it.

The other numbers are an aerial image's count of tags, a histology image's share of dark pixels, which is
skewed, and a eurosat image's mean blue less its mean red. The regression's settings were chosen on the
training images of aerial's tags, of knees and of radar. The ranges and intervals were also corrected after a
first run on aerial and histology. Eurosat played no part, except to show that the mean error's interval had
to allow for the labels swaying each other.

Repeats are kept in benchmarks/out/tags.jsonl, so a run can be resumed. Remove that file to start anew.
"""

import csv
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from labelled import Sample, arguments, samples
from PIL import Image
from shared import OUT, table
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import average_precision_score

from directcopy.data.labels import Label, Labels, join_tags, split_tags
from directcopy.data.tables.number_labels import number_name, values_of
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.tasks.classify.audit import Population
from directcopy.tasks.classify.head import Head
from directcopy.tasks.classify.links import tag_matrix
from directcopy.tasks.classify.predictions import Predictions
from directcopy.tasks.classify.session import Session
from directcopy.vectors.anchor_graph import locate

SEEDS, AUDITS, RECORD = 5, 5, OUT / "tags.jsonl"
Tally = dict[str, list[float]]


class Job(NamedTuple):
    name: str
    task: str
    whole: Sample
    truth: np.ndarray  # a label for each image of both splits

    def rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.whole.session.data.splits == split)

    def images(self, rows: np.ndarray) -> Embeddings:
        return self.whole.session.images.select(rows)

    def session(self, rows: np.ndarray, task: str = "", saved: Head | None = None) -> Session:
        return Session(self.whole.session.encoder, self.images(rows), saved, task or self.task)


def jobs(name: str, whole: Sample, folder: Path) -> Iterator[Job]:
    def numbers(title: str, values: list[float]) -> Job:
        return Job(f"{name}, {title}", "number", whole, np.array([number_name(round(v, 2)) for v in values]))

    pixels = (np.asarray(Image.open(file).convert("RGB"), float) for file in whole.session.data.items["file"])
    if name == "aerial":
        with (folder / "aerial-tags.csv").open() as file:
            listed = {row["path"]: split_tags(row["tags"]) for row in csv.DictReader(file)}
        tags = [listed[path] for path in whole.session.data.paths]
        yield Job("aerial, tags", "tags", whole, np.array([*map(join_tags, tags)]))
        yield numbers("count of tags", [*map(len, tags)])
    elif name == "knees":
        yield numbers("grade", whole.truth.astype(float).tolist())
    elif name == "histology":
        yield numbers("dark pixels", [100 * np.mean(each.mean(2) < 80) for each in pixels])
    elif name == "eurosat":
        yield numbers("blue less red", [np.mean(each[..., 2] - each[..., 0]) for each in pixels])


def answered(
    session: Session, truth: np.ndarray, blanks: dict[int, Label], anew: bool = False
) -> Predictions:
    labels = {image: label._replace(name=str(truth[image])) for image, label in blanks.items()}
    session.relabel((Labels() if anew else session.labels).changed(labels))
    return session.required_predictions()


def at_random(count: int, among: int, seed: int) -> dict[int, Label]:
    return dict.fromkeys(np.random.default_rng(seed).permutation(among)[:count].tolist(), Label(""))


def outputs_for(session: Session, images: Embeddings):
    """Return a function from predictions to their outputs for `images`, as a saved file would give them."""
    places = locate([block.anchor_index for block in session.graph().blocks], images.stored)
    return lambda predictions: predictions.link.outputs(predictions.weights, places).numpy()


def accuracy(job: Job, seed: int) -> Tally:
    train, test, tally = job.rows("train"), job.rows("test"), {}
    session, vectors = job.session(train), job.whole.session.images.stored[:]
    later = outputs_for(session, job.images(test))
    for count in (50, 200):
        blanks = at_random(count, len(train), seed)
        predictions, rows = answered(session, job.truth[train], blanks, anew=True), train[list(blanks)]
        if job.task == "tags":
            has = tag_matrix(job.truth, predictions.classes)
            scores = {"ours": average_precision_score(has[test], later(predictions))}
            for peer, x in (("logistic", vectors), ("frozen", vectors[:, : session.spec.frozen_dim])):
                scores[peer] = max(
                    np.mean(
                        [
                            average_precision_score(
                                y[test],
                                LogisticRegression(C=C, max_iter=500)
                                .fit(x[rows], y[rows])
                                .decision_function(x[test]),
                            )
                            for y in has.T
                        ]
                    )
                    for C in (0.1, 1, 3, 10, 100)
                )
            scores = {name: 100 * score for name, score in scores.items()}
        else:
            y = values_of(job.truth)
            ridge = RidgeCV(np.logspace(-3, 4, 15)).fit(vectors[rows], y[rows]).predict(vectors[test])
            guesses = {"ours": predictions.link.rounded(later(predictions))[:, 0], "RidgeCV": ridge}
            if (y == y.round()).all():
                as_classes = answered(job.session(train, task="class"), job.truth[train], blanks)
                guesses["RidgeCV, rounded"] = ridge.round().clip(y[rows].min(), y[rows].max())
                guesses["as classes"] = values_of(as_classes.classes)[later(as_classes).argmax(1)]
            guesses["median"] = np.median(y[rows])
            scores = {name: np.abs(guess - y[test]).mean() for name, guess in guesses.items()}
        tally |= {f"{count} labels: {name}": [float(score)] for name, score in scores.items()}
    return tally


class Coverage:
    """One repeat: a random part of the training split, which is labelled in several ways."""

    def __init__(self, job: Job, seed: int) -> None:
        train, self.test = job.rows("train"), job.rows("test")
        pool = np.sort(np.random.default_rng(seed).permutation(train)[: min(1000, int(0.7 * len(train)))])
        self.job, self.session, self.truth = job, job.session(pool), job.truth[pool]
        self.later, self.tally = outputs_for(self.session, job.images(self.test)), defaultdict(list)
        self.in_part = (
            np.arange(len(pool)) < len(pool) / 3
        )  # the files are sorted by class, so it is not typical

    def holds(self, name: str, interval: Sequence[float], true: float, slack: float = 0.05) -> None:
        self.tally[name].append(100.0 * (interval[1] - slack <= true <= interval[2] + slack))

    def summary(self, predictions: Predictions, titles: Sequence[str]) -> np.ndarray:
        guesses = np.array(predictions.answers)[predictions.guesses]
        labels = predictions.task.cells(np.where(predictions.example_of < 0, guesses, self.truth).tolist())
        columns = predictions.task.summary(predictions, labels, np.where(self.in_part, "a", "b").tolist(), [])
        return np.stack([columns[title] for title in titles], 1)

    def ranges(self, how: str, predictions: Predictions) -> None:
        rest = np.flatnonzero(predictions.example_of < 0)
        for where, outputs, truth in (
            ("", predictions.outputs(rest), self.truth[rest]),
            (", new images", self.later(predictions), self.job.truth[self.test]),
        ):
            (_, low, high), true = predictions.link.rounded(outputs).T, values_of(truth)
            self.tally[f"90% ranges from {how}{where}"].append(100 * np.mean((low <= true) & (true <= high)))

    def tags(self, predictions: Predictions) -> None:
        estimate, tags, answers = predictions.estimate, predictions.classes, np.array(predictions.answers)
        has, said = (
            tag_matrix(self.truth, tags),
            tag_matrix(answers[predictions.blind_guesses().numbers], tags),
        )
        summary = self.summary(predictions, ("share", "low", "high"))
        for at, tag in enumerate(tags):
            kind = "common" if has[:, at].mean() > 0.25 else "rare"
            self.holds(f"shares, {kind} tags", estimate.shares[tag], 100 * has[:, at].mean())
            self.holds(f"recall, {kind} tags", estimate.recall[tag], 100 * said[has[:, at], at].mean())
            if said[:, at].any():
                self.holds(
                    f"precision, {kind} tags", estimate.precision[tag], 100 * has[said[:, at], at].mean()
                )
            self.holds(f"summary, {kind} tags", summary[at], 100 * has[self.in_part, at].mean())
        is_right, later = (
            answers[predictions.guesses] == self.truth,
            predictions.link.decide(self.later(predictions), tags),
        )
        self.holds("guesses", estimate.accuracy, 100 * is_right[predictions.example_of < 0].mean())
        is_right_later = np.array(later.answers)[later.guesses] == self.job.truth[self.test]
        self.holds("new images", estimate.new_images, 100 * is_right_later.mean())
        predictions.unknown = np.zeros(len(is_right), bool)  # which takes longer than all the rest
        accepted = is_right[predictions.accept(60).accepted]
        self.tally["accept"].append(100.0 * (accepted.sum() >= 0.6 * len(accepted)))

    def numbers(self, predictions: Predictions) -> None:
        self.ranges("picks and an audit", predictions)
        errors, every = predictions.assessment.errors, values_of(self.job.truth)
        value = predictions.link.rounded(self.later(predictions))[:, 0]
        self.holds("mean error", errors.mean_error, np.abs(value - every[self.test]).mean(), 0)
        self.holds("baseline", errors.baseline_error, np.abs(every - np.median(every)).mean(), 0)
        mean = values_of(self.truth)[self.in_part].mean()
        self.holds("summary", self.summary(predictions, ("mean", "low", "high"))[0], mean, 0)

    def saved(self, predictions: Predictions, seeds: range) -> None:
        session, truth = self.job.session(self.test, saved=predictions.head), self.job.truth[self.test]
        (value, low, high), true = predictions.link.rounded(self.later(predictions)).T, values_of(truth)
        for seed in seeds:
            errors = answered(start_anew(session, seed), truth, session.audit(60)).assessment.errors
            self.holds("a saved file's mean error", errors.mean_error, np.abs(value - true).mean(), 0)
            self.holds("its in_range", errors.in_range, 100 * np.mean((low <= true) & (true <= high)))


def start_anew(session: Session, seed: int) -> Session:
    """Forget the labels, and take another order for the audit."""
    session._indexed = session._indexed._replace(population=Population.of(session.images.digests, seed))
    session.relabel(Labels())
    return session


def coverage(job: Job, seed: int) -> Tally:
    repeat, seeds = Coverage(job, seed), range(AUDITS * seed, AUDITS * (seed + 1))
    session, truth = repeat.session, repeat.truth
    for order in seeds:
        picks = start_anew(session, order).offer(50, order)
        session.relabel(Labels({at: label._replace(name=str(truth[at])) for at, label in picks.items()}))
        predictions = answered(session, truth, session.audit(100))
        (repeat.tags if job.task == "tags" else repeat.numbers)(predictions)
    if job.task == "number":
        repeat.saved(predictions, seeds)
        for order in seeds[:2]:
            repeat.ranges(
                "50 at random", answered(session, truth, at_random(50, len(truth), order), anew=True)
            )
        picks = list(start_anew(session, seed).offer(200, seed).items())
        for count in (50, 200):
            repeat.ranges(f"{count} picks", answered(session, truth, dict(picks[:count]), anew=True))
    return repeat.tally


def main() -> None:
    args = arguments(__doc__, ("aerial", "knees", "histology", "eurosat"), 30, study=("accuracy", "coverage"))
    OUT.mkdir(exist_ok=True)
    RECORD.touch()
    done = {
        (job, study, seed): tally
        for job, study, seed, tally in map(json.loads, RECORD.read_text().splitlines())
    }
    for name, whole in samples(args):
        for job in jobs(name, whole, args.collections):
            for study in args.study:
                run, repeats = (accuracy, SEEDS) if study == "accuracy" else (coverage, args.repeats)
                figures = defaultdict(list)
                for seed in range(repeats):
                    if (job.name, study, seed) not in done:
                        done[job.name, study, seed] = run(job, seed)
                        with RECORD.open("a") as file:
                            print(json.dumps([job.name, study, seed, done[job.name, study, seed]]), file=file)
                    for title, values in done[job.name, study, seed].items():
                        figures[title].append(np.mean(values))
                rows = [
                    [title, f"{np.mean(v):.4g}", f"{np.std(v, ddof=1) / len(v) ** 0.5:.2g}"]
                    for title, v in figures.items()
                ]
                print(
                    table([f"{job.name}: {study}, {repeats} seeds", "mean", "standard error"], rows),
                    flush=True,
                )


if __name__ == "__main__":
    main()
