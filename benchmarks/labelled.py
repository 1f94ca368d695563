"""What the benchmarks of the classifier share: a collection's cached vectors, with its true classes."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from shared import RUNS, collection

import directcopy
from directcopy.data.labels import Label, Labels
from directcopy.encoder.embedding.embeddings import Embeddings, StoredRows
from directcopy.encoder.encoder import with_adapter
from directcopy.tasks.classify.session import Session

EVERY_COLLECTION = (
    "eurosat",
    "histology",
    "malaria",
    "plankton",
    "caltech",
    "aerial",
    "flowers",
    "solar",
    "radar",
    "knees",
)


class Sample:
    def __init__(self, encoder: directcopy.Encoder, images: Embeddings) -> None:
        self.session, self.truth = Session(encoder, images), np.array(images.labels)

    def of(self, images: Embeddings) -> "Sample":
        return Sample(self.session.encoder, images)

    def select(self, rows: np.ndarray) -> "Sample":
        return self.of(self.session.images.select(np.sort(rows)))

    def split(self, name: str) -> "Sample":
        return self.select(np.flatnonzero(self.session.data.splits == name))

    def thinned(self, name: str, share: float) -> "Sample":
        """Return the sample with the class `name` cut down to this share of the images."""
        others, own = np.flatnonzero(self.truth != name), np.flatnonzero(self.truth == name)
        own = np.random.default_rng(0).permutation(own)[: round(len(others) * share / (1 - share))]
        return self.select(np.concatenate([others, own]))

    def frozen(self) -> "Sample":
        """Return the sample with only the frozen model's columns of an adapted encoder's vectors."""
        encoder, images = self.session.encoder, self.session.images
        vectors = images.stored[:][:, : encoder.spec.frozen_dim].copy()
        stored = StoredRows(vectors.__getitem__, np.arange(len(vectors)), vectors.shape[1:])
        return Sample(with_adapter(encoder, None), replace(images, stored=stored))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `count` images of each class, but never all of one that has several."""
        members = (np.flatnonzero(self.truth == name) for name in np.unique(self.truth))
        return np.concatenate(
            [rng.permutation(rows)[: min(count, max(1, len(rows) - 1))] for rows in members]
        )

    def labels(self, images: Sequence[int] | np.ndarray, chosen: str = "") -> dict[int, Label]:
        return {int(image): Label(str(self.truth[image]), chosen) for image in images}

    def guesses(self, labels: dict[int, Label] | None = None) -> np.ndarray:
        if labels:
            self.session.relabel(Labels(labels))
        predictions = self.session.required_predictions()
        return np.array(predictions.classes)[predictions.guesses]  # type: ignore[no-any-return]


def arguments(about: str | None, names: Sequence[str], repeats: int, **more: Any) -> argparse.Namespace:
    """Parse the command line. `more` holds further flags, each of which takes words, with their defaults."""
    parser = argparse.ArgumentParser(description=about, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("collections", type=Path)
    parser.add_argument("--runs", type=Path, default=RUNS, help="a missing run is adapted into it")
    parser.add_argument("--only", nargs="+", default=names)
    parser.add_argument("--repeats", type=int, default=repeats)
    for name, default in more.items():
        parser.add_argument(f"--{name}", nargs="+", default=default, choices=default)
    return parser.parse_args()


def samples(args: argparse.Namespace) -> Iterator[tuple[str, Sample]]:
    """Yield each collection with both of its splits, by the run that `adapt` made of its training split."""
    for name in args.only:
        folder, run = collection(args.collections, name), args.runs / name
        encoder = directcopy.load(run) if run.exists() else directcopy.adapt(folder, run)
        images = directcopy.embed(encoder, folder, quiet=True)
        stored = StoredRows(images.vectors.__getitem__, np.arange(len(images)), images.vectors.shape[1:])
        yield name, Sample(encoder, replace(images, stored=stored))
