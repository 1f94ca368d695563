"""Which labelled images teach the probes, which choose their settings, and which score them."""

from typing import NamedTuple

import numpy as np

from directcopy.core.errors import InputError

HELD_OUT = 0.2
FOLDS, CROSS_VALIDATED_BELOW = 5, 1000  # labelled images
_MOST_FOR_VALIDATION = 5000


class Split(NamedTuple):
    """The rows of each part. A probe is chosen by fitting `train` and scoring `val`, then fitted on both."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
    drawn: bool  # whether the data had no test split, so that one was drawn
    groups: np.ndarray | None = None  # a number for every row; test images that share one count as one

    @property
    def known(self) -> np.ndarray:
        return np.concatenate([self.train, self.val])

    def at_most(self, count: int, labels: np.ndarray) -> "Split":
        """Return a seeded sample of `count` rows to learn from and to score on. Classes keep their shares."""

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
        fault = "only one class" if (labels >= 0).any() else "no labels"
        raise InputError(
            f"{source} has {fault}, and scoring needs two classes or more. Put some images in a folder for "
            "each class, or give a manifest with a label column. `directcopy report` works without labels."
        )


def given_split(labels: np.ndarray, splits: np.ndarray) -> Split | None:
    """Return the data's own split, if it has images to learn from and to score on. `val` may be empty."""
    labelled = np.flatnonzero(labels >= 0)
    train, val, test = (
        labelled[np.isin(splits[labelled], names)] for names in (("train", "unlabeled", ""), "val", "test")
    )
    if not len(test):
        val, test = test, val
    if not len(train):
        train, val = val, train
    return Split(train, val, test, False) if len(train) and len(test) else None


def make_splits(labels: np.ndarray, splits: np.ndarray, groups: np.ndarray, seed: int = 0) -> list[Split]:
    """Return the data's own split, or a seeded, stratified one, or for few labels cross-validation folds.

    Images with the same number in `groups` are never drawn apart.
    """
    rng, labelled = np.random.default_rng(seed), np.flatnonzero(labels >= 0)
    if given := given_split(labels, splits):
        folds = [given]
    elif not len(labelled):
        folds = []
    else:
        many = len(labelled) >= CROSS_VALIDATED_BELOW
        tests = [_held_out(labelled, labels, groups, HELD_OUT, rng)] if many else []
        if not any(map(len, tests)):
            tests = _folds(labelled, labels, groups, rng)
        folds = [Split(np.setdiff1d(labelled, test), test[:0], test, True) for test in tests if len(test)]
    if not (folds := [split for split in folds if len(np.unique(labels[split.train])) > 1]):
        raise InputError(
            "There are too few labelled images to score. Label at least two different images of two classes: "
            "copies, and images of one group, count as one."
        )

    def with_validation(split: Split) -> Split:
        share = min(HELD_OUT, _MOST_FOR_VALIDATION / len(split.train))
        val = _held_out(split.train, labels, groups, share, rng)
        if len(np.unique(labels[np.setdiff1d(split.train, val)])) < 2:
            return split
        return split._replace(train=np.setdiff1d(split.train, val), val=val)

    return [split if len(split.val) else with_validation(split) for split in folds]


def _by_class(
    rows: np.ndarray, labels: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """List each class's groups in a random order. A mixed group goes with the rarest class that it has."""
    sizes = np.bincount(labels[rows])
    rows = rows[np.argsort(sizes[labels[rows]], kind="stable")]
    distinct, first = np.unique(groups[rows], return_index=True)
    of_group = labels[rows[first]]
    return [rng.permutation(distinct[of_group == label]) for label in np.unique(of_group)]


def _held_out(
    rows: np.ndarray, labels: np.ndarray, groups: np.ndarray, share: float, rng: np.random.Generator
) -> np.ndarray:
    """Draw a share of each class, but never all of it."""
    classes = _by_class(rows, labels, groups, rng)
    held = [order[: min(max(1, round(share * len(order))), len(order) - 1)] for order in classes]
    return rows[np.isin(groups[rows], np.concatenate(held))]


def _folds(
    rows: np.ndarray, labels: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """Deal each class's groups out to the folds, like cards. A class's only group is never held out."""
    pairs = np.unique(np.stack([labels[rows].astype(np.uint64), groups[rows].astype(np.uint64)]), axis=1)
    only = pairs[1][np.bincount(pairs[0].astype(int))[pairs[0].astype(int)] == 1]
    dealt = np.concatenate(_by_class(rows, labels, groups, rng))
    dealt = dealt[~np.isin(dealt.astype(np.uint64), only)]
    return [rows[np.isin(groups[rows], dealt[fold::FOLDS])] for fold in range(FOLDS)]
