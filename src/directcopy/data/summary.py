"""The one line in which a command says how it read its data."""

import numpy as np

from directcopy.core.progress import counted, legible
from directcopy.data.collection import Collection

_CLASSES_SHOWN = 4


def summary(collection: Collection) -> str:
    files = collection.uncut
    cut_from = f" from {len(files):,}" if files and len(files) != len(collection) else ""
    amount, counts = counted(len(collection), "image") + cut_from, collection.split_counts()
    splits = ", ".join(f"{count:,} {name or 'in no split'}" for name, count in counts.items())
    names = [collection.classes[label] for label in np.unique(collection.labels) if label >= 0]
    shown = ", ".join(names[:_CLASSES_SHOWN]) + (", ..." if names[_CLASSES_SHOWN:] else "")
    unlabelled = int((collection.labels < 0).sum())
    said = [
        amount + (f" ({collection.reading.flags()})" if collection.reading.flags() else ""),
        "no splits" if counts.get("", 0) == len(collection) else splits,
        f"{len(names):,} class{'es' * (len(names) > 1)} ({shown})" if names else "no labels",
        f"{unlabelled:,} without a label" if names and unlabelled else "",
        f"left out: {', '.join(collection.left_out)}" if collection.left_out else "",
    ]
    return legible(f"Read {collection.source.name}: {'; '.join(filter(None, said))}.", "")
