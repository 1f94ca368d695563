"""The splits on which embedded images are scored, with no image's twin on the other side."""

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.tasks.evaluate.splits import Split, given_split, make_splits
from directcopy.tasks.explore.duplicates.search import have_near_copies, near_copies
from directcopy.vectors.arrays import seeded_rows
from directcopy.vectors.grouping import merge_groups

_SEARCHED_TEST_IMAGES = 2000


def folds_of(embedded: Embeddings) -> list[Split]:
    """Split the labelled images so that near-copies, a file's parts and a table's groups stay together."""
    collection = embedded.collection
    labels, splits, copies = collection.labels, collection.splits, embedded.digests
    if (labels >= 0).any() and not given_split(labels, splits):
        copies = merge_groups(copies, near_copies(embedded.sketches, copies))
    groups = merge_groups(copies, *collection.groupings())
    try:
        folds = make_splits(labels, splits, groups)
    except InputError:
        folds = make_splits(labels, splits, copies)
        progress.warn(
            "The labels lie in too few files or groups to keep each on one side, so neighbours are both "
            "learned from and scored on. That flatters the scores: label images of further ones."
        )
    return [split._replace(groups=groups) for split in folds]


def leaks(embedded: Embeddings, folds: list[Split]) -> list[str]:
    """Say what is wrong with a split that the data came with."""
    if (split := folds[0]).drawn:
        return []
    faults = []
    exact = np.isin(embedded.digests[split.test], embedded.digests[split.known])
    if exact.any():
        faults.append(f"{exact.sum():,} test images are also among the training images")
    others = split.test[~exact]
    if len(asked := others[seeded_rows(len(others), _SEARCHED_TEST_IMAGES)]):
        near = asked[have_near_copies(embedded.sketches, asked, split.known)]
        if len(near):
            faults.append(
                f"{len(near):,} of {len(asked):,} test images that were searched have a near-copy among the "
                f"training images, such as {embedded.paths[near[0]]}"
            )
    group = merge_groups(np.arange(len(embedded)), *embedded.collection.groupings())
    if shared := int(np.isin(group[split.test], group[split.known]).sum()):
        faults.append(f"{shared:,} test images share their group or their file with training images")
    return [f"{fault}, which flatters the scores." for fault in faults]
