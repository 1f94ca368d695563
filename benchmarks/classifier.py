"""How good the classifier is, on cached vectors. `intervals.py` checks what it says of itself.

    python benchmarks/classifier.py COLLECTIONS [--runs FOLDER] [--only eurosat] [--parts few suspects]

Each collection has the run that `adapt` made of its training split. Labels come from that split.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from labelled import EVERY_COLLECTION, Sample, arguments, samples
from shared import table
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import normalize

import directcopy
from directcopy.core.outputs import Outputs
from directcopy.data import prepare
from directcopy.data.labels import FIRST, LATER, Label, Labels
from directcopy.encoder.encoder import as_input, encode
from directcopy.encoder.head_file import save_head

SMALL_CLASS, FOREIGN, EXPORTED, TIMED = 14, 40, 200, 20
Samples = dict[str, Sample]


def seeds(args: argparse.Namespace) -> Iterator[np.random.Generator]:
    return map(np.random.default_rng, range(args.repeats))


def percent(values: object) -> str:
    return f"{100 * np.mean(values):.1f}"


def peers(vectors: np.ndarray, rows: np.ndarray, truth: np.ndarray) -> Iterator[np.ndarray]:
    """Ridge and logistic regression, on the vectors as they are and on centred ones of unit length."""
    for x in (vectors, normalize(vectors - vectors.mean(0))):
        x = x @ np.linalg.qr(x[rows].T).Q  # neither sees more than the labels' span, and this is quicker
        for model in (RidgeClassifier(), LogisticRegression(max_iter=300)):
            yield model.fit(x[rows], truth[rows]).predict(x)


def few(every: Samples, args: argparse.Namespace) -> str:
    """Accuracy on the images without a label: the classifier's, and that of the best of the four peers."""

    def cell(sample: Sample, count: int) -> str:
        results, vectors = [], sample.session.images.stored[:]
        for rng in seeds(args):
            rest = np.ones(len(vectors), bool)
            rest[rows := sample.draw(count, rng)] = False
            guesses = [sample.guesses(sample.labels(rows)), *peers(vectors, rows, sample.truth)]
            results.append([np.mean((each == sample.truth)[rest]) for each in guesses])
        ours, *theirs = 100 * np.mean(results, 0)
        return f"{ours:.1f} ({ours - max(theirs):+.1f})"

    rows = []
    for name, whole in every.items():
        small = whole.select(whole.draw(SMALL_CLASS, np.random.default_rng(0)))
        for title, sample in ((name, whole), (f"{name}, {SMALL_CLASS} a class", small)):
            rows.append([title, *(cell(each, n) for each in (sample, sample.frozen()) for n in (2, 5))])
    return table(["accuracy (beyond the best peer)", "adapted, 2", "5", "frozen, 2", "5"], rows)


def suspects(every: Samples, args: argparse.Namespace) -> str:
    def flagged(sample: Sample, labels: dict[int, Label]) -> np.ndarray:
        sample.guesses(labels)
        return np.isin(
            list(labels), [doubt.image for doubt in sample.session.required_predictions().suspects]
        )

    cases, rows = {name: whole.split("train") for name, whole in every.items()}, []
    if "malaria" in cases:
        cases["malaria, 5% infected"] = cases["malaria"].thinned(min(cases["malaria"].truth), 0.05)
    for name, sample in cases.items():
        classes, sizes = np.unique(sample.truth, return_counts=True)
        right, rarest, planted = [], [], []
        for rng in seeds(args):
            some = rng.choice(len(sample.truth), 300, replace=False)
            right += list(found := flagged(sample, sample.labels(some)))
            rarest += list(found[sample.truth[some] == classes[sizes.argmin()]])
            wrong = {int(row): Label(rng.choice(classes[classes != sample.truth[row]])) for row in some[:5]}
            planted += list(flagged(sample, sample.labels(some[:100]) | wrong)[:5])
        rows.append([name, percent(right), percent(rarest) if rarest else "", percent(planted)])
    return table(["called suspect", "of 300 right labels", "of the rarest class", "5 wrong in 100"], rows)


def unknown(every: Samples, args: argparse.Namespace) -> str:
    """By a saved classifier from five labels a class, on test images."""
    files = {name: whole.split("test").session.data.items["file"] for name, whole in every.items()}
    files = {name: np.random.default_rng(0).permutation(each)[:FOREIGN] for name, each in files.items()}
    rows = []
    for name, whole in every.items():
        sample, encoder = whole.split("train"), whole.session.encoder
        vectors = {
            other: directcopy.embed(encoder, list(each), quiet=True).vectors for other, each in files.items()
        }
        vectors[name], marked = whole.split("test").session.images.stored[:], []
        for rng in list(seeds(args))[:3]:
            sample.guesses(sample.labels(sample.draw(5, rng)))
            head = sample.session.required_predictions().head
            marked.append({other: head.predict(each).unknown.mean() for other, each in vectors.items()})
        others = {other: np.mean([each[other] for each in marked]) for other in vectors}
        own, least = others.pop(name), min(others, key=others.get)
        rows.append(
            [name, percent(own), percent(list(others.values())), f"{percent(others[least])} ({least})"]
        )
    return table(["marked `unknown`", "its own", "the others", "the least of those"], rows)


def saved(every: Samples, args: argparse.Namespace) -> str:
    """The test split comes later. Fitting again, with those images at hand, is the measure."""
    rows = []
    for name, whole in every.items():
        sample, results = whole.split("train"), []
        later = whole.session.data.splits == "test"
        for rng in seeds(args):
            sample.guesses(sample.labels(drawn := sample.draw(5, rng)))
            head = sample.session.required_predictions().head
            kept = np.array(head.classes)[head.predict(whole.session.images.stored[:][later])[0].argmax(1)]
            again = whole.guesses(whole.labels(np.flatnonzero(~later)[drawn]))[later]
            results.append([each == whole.truth[later] for each in (kept, again)])
        rows.append([name, *map(percent, np.swapaxes(results, 0, 1))])
    return table(["accuracy on new images", "saved", "fitted again"], rows)


def rounds(every: Samples, args: argparse.Namespace) -> str:
    """Three rounds of `pick`, of 100 where classes are many and else of 20, beside as many random labels."""

    def scores(sample: Sample, labels: dict[int, Label]) -> list[float]:
        guesses, rest = sample.guesses(labels), np.setdiff1d(np.arange(len(sample.truth)), list(labels))
        recall = balanced_accuracy_score(sample.truth[rest], guesses[rest])
        return [
            len(sample.session.labels.classes),
            100 * np.mean((guesses == sample.truth)[rest]),
            100 * recall,
        ]

    rows = []
    for name, whole in every.items():
        sample, results = whole.split("train"), []
        count = 100 if len(set(sample.truth)) > 50 else 20
        for seed, rng in enumerate(seeds(args)):
            labels: dict[int, Label] = {}
            for _ in range(3):
                sample.session.relabel(Labels(labels))
                labels |= sample.labels(sample.session.pick(count, seed), LATER if labels else FIRST)
            random = sample.labels(rng.choice(len(sample.truth), 3 * count, replace=False))
            results.append([scores(sample, labels), scores(sample, random)])
        cells = [f"{ours:.1f} ({theirs:.1f})" for ours, theirs in np.mean(results, 0).T]
        rows.append([f"{name}, {3 * count} labels, {len(set(sample.truth))} classes", *cells])
    return table(["picked (at random)", "classes found", "accuracy", "mean recall"], rows)


def _kept(every: Samples, folder: str) -> tuple[Path, list[str]]:
    """The first collection's classifier, saved, and its test images."""
    whole = next(iter(every.values()))
    sample, rng = whole.split("train"), np.random.default_rng(0)
    sample.guesses(sample.labels(sample.draw(5, rng)))
    path = Path(folder, "kept.safetensors")
    save_head(Outputs(), path, sample.session.encoder, sample.session.required_predictions().head)
    return path, list(rng.permutation(whole.split("test").session.data.items["file"]))


def onnx(every: Samples, _: argparse.Namespace) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path, files = _kept(every, folder)
        ours, files = directcopy.Classifier.load(path), files[:EXPORTED]
        exec(directcopy.export(path, Path(folder, "model.onnx"), format="onnx", quiet=True).code, names := {})
        theirs = []
        for file in files:
            batch = {"images": names["preprocess"](file)[None]}
            chances, is_unknown = names["model"].run(["probabilities", "unknown"], batch)
            theirs.append((names["CLASSES"][chances.argmax()], is_unknown[0]))
        same = [
            a == b
            for a, b in zip(theirs, zip(ours.predict(files), ours.unknown(files), strict=True), strict=True)
        ]
    return f"ONNX gives the same class and the same `unknown` for {sum(same)} of {len(same)} images.\n"


def latency(every: Samples, _: argparse.Namespace) -> str:
    """From a file to its class, against the forward pass on pixels that are ready. The two take turns."""
    with tempfile.TemporaryDirectory() as folder:
        path, files = _kept(every, folder)
        classifier = directcopy.Classifier.load(path)
    encoder, seconds = classifier.encoder_, []
    for file in files[: 2 + TIMED]:
        x, began = as_input(prepare(file, encoder.size, encoder.format)[None], encoder), time.perf_counter()
        encode(encoder, x)
        middle = time.perf_counter()
        classifier.predict([file])
        seconds.append((middle - began, time.perf_counter() - middle))
    bare, ours = 1000 * np.median(seconds[2:], 0)
    return f"One new image takes {ours:.0f} ms: {ours / bare:.2f}× the forward pass.\n"


def main() -> None:
    parts = {each.__name__: each for each in (few, suspects, unknown, saved, rounds, onnx, latency)}
    args = arguments(__doc__, EVERY_COLLECTION, repeats=10, parts=list(parts))
    every = dict(samples(args))
    warnings.filterwarnings("ignore", module="sklearn")  # of classes that have one label, or no test image
    for name in args.parts:
        print(parts[name](every, args), flush=True)


if __name__ == "__main__":
    main()
