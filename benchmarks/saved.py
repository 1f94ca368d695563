"""Whether a classifier's confidence holds, and how a saved one learns on and notices other images.

    python benchmarks/saved.py COLLECTIONS [--runs FOLDER] [--only eurosat] [--parts confidence]

Labels come from the training split. A collection marked * had no part in choosing any constant.
"""

import argparse
from collections.abc import Iterator

import numpy as np
from labelled import Sample, arguments, samples
from PIL import Image, ImageFilter
from shared import table

import directcopy
from directcopy.data.labels import FIRST, Labels
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.tasks.classify import opening
from directcopy.tasks.classify.head import Head

TUNED = ("eurosat", "malaria", "radar", "knees", "aerial", "caltech")
LEFT_OUT = ("histology", "solar", "flowers", "plankton")
BATCH, POOL = 100, 120
BLURS = (0.016, 0.026, 0.041, 0.066, 0.1)  # the standard deviation, as a share of the image's side
Samples = dict[str, Sample]


def title(name: str) -> str:
    return name + "*" * (name not in TUNED)


def fitted(sample: Sample, rows: np.ndarray) -> Head:
    sample.guesses(sample.labels(rows))
    return sample.session.required_predictions().head


def accuracy(head: Head, vectors: np.ndarray, truth: np.ndarray) -> float:
    return 100 * float(
        np.mean(np.array(head.classes)[head.predict(vectors).probabilities.argmax(1)] == truth)
    )


def confidence(every: Samples, args: argparse.Namespace) -> str:
    """The accuracy on the images without a label, with the mean confidence less that in brackets."""

    def outcomes(sample: Sample, seed: int) -> Iterator[np.ndarray]:
        rng, classes = np.random.default_rng(seed), np.unique(sample.truth)
        sample.session.relabel(Labels())
        picks, five = sample.session.pick(50, seed), sample.draw(5, rng)
        half = five[np.isin(sample.truth[five], rng.permutation(classes)[: max(2, (len(classes) + 1) // 2)])]
        random = rng.choice(len(sample.truth), 300, replace=False)
        for rows, chosen in (
            (picks, FIRST),
            (picks[:20], FIRST),
            (sample.draw(1, rng), ""),
            (five, ""),
            (half, ""),
            (random, ""),
        ):
            right = sample.guesses(sample.labels(rows, chosen)) == sample.truth
            yield np.delete(np.stack([right, sample.session.required_predictions().confidence]), rows, 1)

    rows = []
    for name, whole in every.items():
        sample = whole.split("train")
        repeats = [list(outcomes(sample, seed)) for seed in range(args.repeats)]
        cases = [np.concatenate(case, 1) for case in zip(*repeats, strict=True)]
        cells = [f"{100 * right.mean():.0f} ({100 * (sure - right).mean():+.0f})" for right, sure in cases]
        right = cases[0][0][cases[0][1] > 0.97]
        sure = (
            f"{100 * right.mean():.0f} ({len(right) / cases[0].shape[1]:.0%} of all)"
            if len(right)
            else "none"
        )
        rows.append([title(name), cells[0], sure, *cells[1:]])
    titles = [
        "50 first picks",
        "those over 0.97",
        "20 picks",
        "1 a class",
        "5",
        "5 of half the classes",
        "300 at random",
    ]
    return table(["accuracy (confidence beyond it)", *titles], rows)


def learning(every: Samples, args: argparse.Namespace) -> str:
    """A classifier of half the training split gets labels from the other half, and is scored on the test."""

    def scores(
        whole: Sample, first: np.ndarray, later: np.ndarray, labelled: np.ndarray, more: np.ndarray | None
    ) -> list[float]:
        old, new, both = whole.select(first), whole.select(later), whole.select(np.r_[first, later])
        saved = fitted(old, np.searchsorted(first, labelled))
        if more is None:  # eight corrections
            guesses = np.array(saved.classes)[
                saved.predict(new.session.images.stored[:]).probabilities.argmax(1)
            ]
            more = later[np.random.default_rng(0).permutation(np.flatnonzero(guesses != new.truth))[:8]]
        new.session.relabel(Labels(new.labels(np.searchsorted(later, more))))
        opening.go_on_from(new.session, saved, "saved")
        anew = fitted(both, np.searchsorted(np.union1d(first, later), np.r_[labelled, more]))
        test = whole.split("test")
        heads = saved, new.session.required_predictions().head, anew
        return [accuracy(head, test.session.images.stored[:], test.truth) for head in heads]

    rows = []
    for name, whole in every.items():
        results, train = [], np.flatnonzero(whole.session.data.splits == "train")
        for rng in map(np.random.default_rng, range(args.repeats)):
            first, later = map(np.sort, np.array_split(rng.permutation(train), 2))
            labelled = first[whole.select(first).draw(5, rng)]
            results.append(scores(whole, first, later, labelled, None))
            if len(set(whole.truth)) > 2:
                is_new = whole.truth == rng.choice(whole.truth[later])
                results[-1] += scores(
                    whole, first[~is_new[first]], later, labelled[~is_new[labelled]], later[is_new[later]][:5]
                )
        rows.append([title(name), *[*(f"{score:.1f}" for score in np.mean(results, 0)), "", "", ""][:6]])
    titles = [
        "saved",
        "with 8 corrections",
        "fitted anew",
        "lacking a class",
        "with that class",
        "fitted anew",
    ]
    return table(["accuracy on new images", *titles], rows)


def pool(whole: Sample) -> tuple[list[Image.Image], np.ndarray, np.ndarray]:
    """Return some test images, with their vectors and their classes."""
    test = whole.split("test")
    rows = np.random.default_rng(0).permutation(len(test.truth))[:POOL]
    images = [Image.open(file).convert("RGB") for file in test.session.data.items["file"][rows]]
    return images, test.session.images.stored[rows], test.truth[rows]


def blurred(whole: Sample, head: Head) -> tuple[Embeddings, float]:
    """Blur the pool until 10 points are lost, or as far as `BLURS` go. Return it, and the points lost."""
    images, vectors, truth = pool(whole)
    for blur in BLURS:
        soft = [image.filter(ImageFilter.GaussianBlur(blur * max(image.size))) for image in images]
        embedded = directcopy.embed(whole.session.encoder, soft, quiet=True)
        if (lost := accuracy(head, vectors, truth) - accuracy(head, embedded.vectors, truth)) >= 10:
            break
    return embedded, lost


def unlike(every: Samples, args: argparse.Namespace) -> str:
    """Of batches of 100, the share that a classifier from 20 labels a class calls unlike its own images."""

    def called(head: Head, images: Embeddings) -> float:
        rngs = map(np.random.default_rng, range(4 * args.repeats))
        batches = [images.select(rng.permutation(len(images))[:BATCH]) for rng in rngs]
        return 100 * float(
            np.mean([bool(head.unlike(batch, head.places(batch.stored))) for batch in batches])
        )

    rows, names = [], list(every)
    for name, other in zip(names, np.roll(names, 1), strict=True):
        whole = every[name]
        sample, test = whole.split("train"), whole.split("test")
        head = fitted(sample, sample.draw(20, np.random.default_rng(0)))
        soft, lost = blurred(whole, head)
        foreign = directcopy.embed(whole.session.encoder, pool(every[other])[0], quiet=True)
        classes = (test.session.images.select(np.flatnonzero(test.truth == one)) for one in set(test.truth))
        single = np.mean([bool(head.unlike(batch, head.places(batch.stored))) for batch in classes])
        cells = [f"{called(head, test.session.images):.0f}", f"{100 * single:.0f}"]
        rows.append(
            [
                title(name),
                *cells,
                f"{called(head, foreign):.0f} ({other})",
                f"{called(head, soft):.0f} ({-lost:.0f})",
            ]
        )
    return table(
        [
            "called unlike, %",
            "its test images",
            "those of one class",
            "another collection",
            "blurred (points)",
        ],
        rows,
    )


def main() -> None:
    parts = {part.__name__: part for part in (confidence, learning, unlike)}
    args = arguments(__doc__, TUNED + LEFT_OUT, repeats=10, parts=list(parts))
    every = dict(samples(args))
    for name in args.parts:
        print(parts[name](every, args), flush=True)


if __name__ == "__main__":
    main()
