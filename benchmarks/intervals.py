"""How often the intervals that `classify` prints hold the truth, over seeded repeats on cached vectors.

    python benchmarks/intervals.py COLLECTIONS [--runs FOLDER] [--repeats 200] [--only eurosat]

Each case takes up to 1,000 images of a training split, and labels some as a user would. The truth is the
accuracy on the images that are left without a label, and each class's real share and recall.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from labelled import Sample, arguments, samples
from shared import table
from sklearn.cluster import KMeans

from directcopy.data.labels import AUDIT, FIRST, LATER, Label, Labels
from directcopy.tasks.classify.estimates import Estimate, wilson

IMAGES, ROUND, AUDITED = 1000, 20, 100
Case = Callable[[Sample, np.random.Generator], Iterator[tuple[str, dict[int, Label]]]]


def audited(sample: Sample, labels: dict[int, Label], rng: np.random.Generator) -> dict[int, Label]:
    sample.session.relabel(Labels(labels))
    drawn = sample.session.audit(AUDITED, int(rng.integers(2**31)))
    return labels | {image: Label(sample.truth[image], AUDIT, pool) for image, pool in drawn.items()}


def rounds(sample: Sample, rng: np.random.Generator) -> Iterator[tuple[str, dict[int, Label]]]:
    labels: dict[int, Label] = {}
    for number in range(3):
        sample.session.relabel(Labels(labels))
        picked = sample.session.pick(ROUND * (2 - bool(number)), int(rng.integers(2**31)))
        labels = labels | sample.labels(picked, LATER if number else FIRST)
        if not number:
            yield "first picks", labels
    yield "three rounds", labels
    yield "three rounds, as a dictionary", sample.labels(list(labels))
    yield "three rounds and an audit", audited(sample, labels, rng)


def given(sample: Sample, rng: np.random.Generator) -> Iterator[tuple[str, dict[int, Label]]]:
    yield "100 at random", sample.labels(rng.choice(len(sample.truth), 100, replace=False))
    yield "5 a class", sample.labels(sample.draw(5, rng))


def lone(sample: Sample, rng: np.random.Generator) -> Iterator[tuple[str, dict[int, Label]]]:
    favoured = rng.choice(np.unique(sample.truth), 2, replace=False)
    more = rng.permutation(np.flatnonzero(np.isin(sample.truth, favoured)))[:30]
    yield "one label for most classes", (labels := sample.labels([*sample.draw(1, rng), *more]))
    yield "the same, and an audit", audited(sample, labels, rng)


def rare(sample: Sample, rng: np.random.Generator) -> Iterator[tuple[str, dict[int, Label]]]:
    yield "95 to 5: 100 at random", sample.labels(rng.choice(len(sample.truth), 100, replace=False))
    yield "95 to 5: 10 a class", (labels := sample.labels(sample.draw(10, rng)))
    yield "95 to 5: the same, and an audit", audited(sample, labels, rng)


def files(sample: Sample, rng: np.random.Generator) -> Iterator[tuple[str, dict[int, Label]]]:
    groups = sample.session.data.groups
    within = np.flatnonzero(np.isin(groups, rng.choice(np.unique(groups), 6, replace=False)))
    yield "tiles of six files", (labels := sample.labels(rng.choice(within, 120, replace=False)))
    yield "tiles of six files, and an audit", audited(sample, labels, rng)


def in_files(sample: Sample) -> Sample:
    """Twelve made-up files, each with one cluster of every class: as in real ones, their tiles are alike."""
    groups, images = np.zeros(len(sample.truth), int), sample.session.images
    for name in np.unique(sample.truth):
        rows = np.flatnonzero(sample.truth == name)
        groups[rows] = KMeans(12, n_init=1, random_state=0).fit_predict(images.stored[rows])
    return sample.of(replace(images, collection=replace(images.collection, groups=groups.astype(str))))


def covered(sample: Sample, estimate: Estimate, guesses: np.ndarray) -> dict[str, list[float]]:
    """For each kind of interval, whether each one holds the truth. `width` is that of the shares'."""
    labels, truth = sample.session.labels, sample.truth
    rest = np.array([image not in labels for image in range(len(truth))])
    drawn = np.array([image not in labels or labels[image].chosen == AUDIT for image in range(len(truth))])
    accuracy = 100 * np.mean((guesses == truth)[rest])
    found = {"accuracy": [abs(accuracy - estimate.accuracy.value) <= estimate.accuracy.margin]}
    found["margin"] = [estimate.accuracy.margin]
    if estimate.shares and estimate.recall and estimate.baseline:

        def holds(interval: tuple[float, float, float], share: float) -> bool:
            return interval[1] - 0.05 <= 100 * share <= interval[2] + 0.05  # they are rounded

        found["shares"] = [holds(each, np.mean(truth == name)) for name, each in estimate.shares.items()]
        found["recall"] = [
            holds(each, np.mean(guesses[members] == name))
            for name, each in estimate.recall.items()
            if (members := drawn & (truth == name)).any()
        ]
        commonest = np.unique(truth[drawn], return_counts=True)[1].max() / drawn.sum()
        found["baseline"] = [holds(estimate.baseline, commonest)]
        found["width"] = [each.high - each.low for each in estimate.shares.values()]
    return found  # type: ignore[return-value]


def measure(name: str, sample: Sample, case: Case, repeats: int) -> list[list[object]]:
    results: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for seed in range(repeats):
        for title, labels in case(sample, np.random.default_rng(seed)):
            sample.session.relabel(Labels(labels))
            predictions = sample.session.predictions()
            results[title]["printed"].append(bool(predictions and predictions.estimate))
            if predictions and predictions.estimate:
                for kind, values in covered(sample, predictions.estimate, sample.guesses()).items():
                    results[title][kind] += values
    kinds = {
        "printed": 100,
        "accuracy": 100,
        "shares": 100,
        "recall": 100,
        "baseline": 100,
        "margin": 1,
        "width": 1,
    }
    return [
        [
            f"{name}: {title}",
            *(f"{by * np.mean(found[kind]):.1f}" if found[kind] else "" for kind, by in kinds.items()),
        ]
        for title, found in results.items()
    ]


def plain_width(truth: np.ndarray, repeats: int) -> float:
    """Of the classes' Wilson intervals from a plain random sample."""
    draws = (np.random.default_rng(seed).choice(truth, AUDITED, replace=False) for seed in range(repeats))
    worth = AUDITED / (1 - AUDITED / len(truth))  # none is drawn twice
    bounds = [wilson(np.mean(draw == name), worth) for draw in draws for name in np.unique(truth)]
    return 100 * float(np.diff(bounds).mean())


def main() -> None:
    args = arguments(__doc__, ("eurosat", "histology", "malaria", "plankton"), repeats=200)
    titles = ["", "printed", "accuracy", "shares", "recall", "baseline", "margin", "shares' width"]
    for name, whole in samples(args):
        whole, rng = whole.split("train"), np.random.default_rng(0)
        sample = whole.select(rng.permutation(len(whole.truth))[:IMAGES])
        classes, sizes = np.unique(sample.truth, return_counts=True)
        cases: list[tuple[Sample, Case]] = [(sample, rounds), (sample, given)]
        if len(classes) == 2:
            cases.append((whole.thinned(classes[0], 0.05), rare))
        else:
            cases += [(sample, lone)] + ([(in_files(sample), files)] if sizes.min() >= 12 else [])
        rows = [row for each, case in cases for row in measure(name, each, case, args.repeats)]
        print(table(titles, rows))
        width = plain_width(sample.truth, args.repeats)
        print(f"From {AUDITED} plain random images, the shares' width is {width:.1f}.\n", flush=True)


if __name__ == "__main__":
    main()
