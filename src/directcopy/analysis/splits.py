"""Which labelled images teach the probes, which choose their settings, and which score them."""

from typing import NamedTuple

import numpy as np

from directcopy.errors import InputError

HELD_OUT = 0.2
_MOST_FOR_VALIDATION = 5000


class Split(NamedTuple):
    """Rows. A probe is chosen by fitting `train` and scoring `val`, then fitted on both."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
    drawn: bool  # whether the data had no test split, so that one was drawn

    @property
    def known(self) -> np.ndarray:
        return np.concatenate([self.train, self.val])

    def at_most(self, count: int, labels: np.ndarray) -> "Split":
        """A seeded sample, with `count` rows to learn from and to score on. Every class keeps its share."""

        def sample(rows: np.ndarray, most: int) -> np.ndarray:
            if len(rows) <= most:
                return rows
            rows = np.random.default_rng(0).permutation(rows)
            rows = rows[np.argsort(labels[rows], kind="stable")]
            _, first, of_class, sizes = np.unique(labels[rows], True, True, True)
            share = (np.arange(len(rows)) - first[of_class]) / sizes[of_class]
            return np.sort(rows[np.argsort(share, kind="stable")[:most]])

        val = sample(self.val, count // 5) if len(self.known) > count else self.val
        return self._replace(
            train=sample(self.train, count - len(val)), val=val, test=sample(self.test, count)
        )


def require_labels(labels: np.ndarray, source: object) -> None:
    if len(np.unique(labels[labels >= 0])) < 2:
        found = "only one class" if (labels >= 0).any() else "no labels"
        raise InputError(
            f"{source} has {found}, and scoring needs two classes or more. Put some images in a folder for "
            "each class, or give a manifest with a label column. `directcopy report` works without labels."
        )


def make_split(labels: np.ndarray, splits: np.ndarray, digests: np.ndarray, seed: int = 0) -> Split:
    """The data's own splits where it has them, and seeded, stratified ones where it does not."""
    labelled = np.flatnonzero(labels >= 0)
    train, val, test = (
        labelled[np.isin(splits[labelled], names)] for names in (("train", "unlabeled", ""), "val", "test")
    )
    if not len(test):
        val, test = test, val
    if not len(train):
        train, val = val, train
    drawn = not (len(train) and len(test))
    rng = np.random.default_rng(seed)
    if drawn:
        train, test = _hold_out(labelled, labels, digests, HELD_OUT, rng)
    if not len(test) or len(np.unique(labels[train])) < 2:
        raise InputError(
            "There are too few labelled images to score. Label at least two images of two classes."
        )
    if not len(val):
        train, val = _hold_out(train, labels, digests, min(HELD_OUT, _MOST_FOR_VALIDATION / len(train)), rng)
    return Split(train, val, test, drawn)


def _hold_out(
    rows: np.ndarray, labels: np.ndarray, digests: np.ndarray, share: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A share of each class, but never all of it. Copies of an image stay on one side."""
    held = np.zeros(len(rows), bool)
    for label in np.unique(labels[rows]):
        members = labels[rows] == label
        distinct = rng.permutation(np.unique(digests[rows[members]]))
        count = min(max(1, round(share * len(distinct))), len(distinct) - 1)
        held[members] = np.isin(digests[rows[members]], distinct[:count])
    return rows[~held], rows[held]
