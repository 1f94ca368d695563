"""`--summary`: how many images of each class there are in each file, folder, patient or other group."""

from collections.abc import Sequence

import numpy as np

from directcopy.core.errors import InputError
from directcopy.data.tables.frames import Columns
from directcopy.tasks.classify.audit_results import AuditResults
from directcopy.tasks.classify.estimates import FEWEST_OBSERVATIONS, Interval

_MOST_ROWS = 10_000_000


def summary_table(
    groups: Sequence[str],
    labels: Sequence[str],
    classes: Sequence[str],
    audit: AuditResults | None,
    empty: Sequence[str] = (),
) -> Columns:
    """Return a row for each group and class, given each image's group and label.

    `count` is that of the labels. A classifier may err more in one group than in another, so only a group's
    own audited images correct its shares and give them intervals. Other groups' shares are as counted.
    The `classes` and the `empty` groups have rows even if no image is in them.
    """
    names, group_of = np.unique(np.array([*groups, *empty], str), return_inverse=True)
    group_of = group_of[: len(groups)]
    classes = audit.classes if audit else sorted({*classes, *labels})
    if len(names) * len(classes) > _MOST_ROWS:
        raise InputError(
            f"A summary of {len(names):,} groups and {len(classes):,} classes is over the limit of "
            f"{_MOST_ROWS:,} rows. Give a --by that has fewer values."
        )
    number = {name: at for at, name in enumerate(classes)}
    counts = np.zeros((len(names), len(classes)), int)
    np.add.at(counts, (group_of, np.array([number[label] for label in labels])), 1)
    sizes, figures = counts.sum(1), np.full((*counts.shape, 3), np.nan)
    figures[sizes > 0, :, 0] = (100 * counts / sizes.clip(min=1)[:, None]).round(1)[sizes > 0]
    if audit:
        is_answered = np.isin(audit.picture, audit.audit.pictures[audit.truth >= 0])
        answers = np.bincount(group_of, is_answered, len(names))
        for group in np.flatnonzero(answers >= sizes.clip(1, FEWEST_OBSERVATIONS)):
            figures[group] = list(map(Interval.of, *audit.shares(group_of == group)))
    share, low, high = figures.reshape(-1, 3).T.copy()
    return {
        "group": names.repeat(len(classes)).tolist(),
        "label": classes * len(names),
        "count": counts.ravel(),
        "share": share,
        "low": low,
        "high": high,
    }
