"""Finding labelled images among the data's, so that a label becomes a fact about an image's number."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from directcopy.core import progress
from directcopy.data import Collection
from directcopy.data.collection import concatenate
from directcopy.data.labels import join_tags, split_tags
from directcopy.data.labels.labels import Label, Labels, note
from directcopy.data.tables.schema import is_true
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.tasks.classify.examples import merge_labels


def join(
    labelled: Collection, images: Embeddings, embed: Callable[[Collection], Embeddings], task: str = "class"
) -> tuple[Embeddings, Labels]:
    """Return `images`, followed by the labelled images that are not among them, and the labels of all.

    A labelled image is one of `images` if it is the same file or has the same pixels, so a copy that was
    sorted into a class's folder counts. Of two labels for one image, the later one counts.
    """
    keys = labelled.items["key"].tolist()
    by_key = {key: image for image, key in enumerate(images.collection.items["key"].tolist())}
    if any(key not in by_key for key in keys):  # the others are cached, and cost nothing
        images = _extended(images, embed(labelled), by_key)
    if task == "tags":
        labelled = _with_tags_of_copies(labelled, images, by_key)

    labels: dict[int, Label] = {}
    for key, label in zip(keys, _labels_of(labelled), strict=True):
        if (image := by_key.get(key)) is not None:  # and otherwise it could not be read
            labels[image] = merge_labels(labels.pop(image), label) if image in labels else label
    _warn_of_conflicts(labelled, images, by_key)
    return images, Labels(labels)


def _extended(images: Embeddings, others: Embeddings, by_key: dict[int, int]) -> Embeddings:
    """Add those of `others` whose pixels are new, and enter the numbers of all of them in `by_key`."""
    by_digest = {digest: image for image, digest in reversed(list(enumerate(images.digests.tolist())))}
    new: list[int] = []
    for row, (key, digest) in enumerate(
        zip(others.collection.items["key"].tolist(), others.digests.tolist(), strict=True)
    ):
        if digest not in by_digest:
            by_digest[digest] = len(images) + len(new)
            new.append(row)
        by_key.setdefault(key, by_digest[digest])
    if not new:
        return images
    others = others.select(np.array(new))
    return Embeddings(
        replace(concatenate([images.collection, others.collection]), reading=images.collection.reading),
        images.stored.followed_by(others.stored),
        images.sketches.followed_by(others.sketches),
        np.concatenate([images.digests, others.digests]),
        np.concatenate([images.sizes, others.sizes]),
        images.skipped,
    )


def _with_tags_of_copies(labelled: Collection, images: Embeddings, by_key: dict[int, int]) -> Collection:
    """Give all those tags to a picture that was copied into the folders of several."""
    tags: dict[tuple[str, int], list[str]] = {}
    rows = zip(note(labelled, "sorted_in"), labelled.items["key"].tolist(), strict=True)
    pictures = [(at, int(images.digests[by_key[key]])) if at and key in by_key else None for at, key in rows]
    names = labelled.label_names()
    for picture, name in zip(pictures, names, strict=True):
        if picture and name:
            tags.setdefault(picture, []).extend(split_tags(name))
    names = [join_tags(tags[at]) if at in tags else name for at, name in zip(pictures, names, strict=True)]
    return labelled.with_labels(names, sorted(set(names) - {""}))


def _labels_of(labelled: Collection) -> list[Label]:
    groups = [""] * len(labelled) if labelled.groups is None else labelled.groups.tolist()
    notes = (note(labelled, title).tolist() for title in ("chosen", "drawn_from", "position", "confirmed"))
    return [
        Label(
            name,
            chosen.lower(),
            _count(drawn_from),
            group,
            split,
            _count(position),
            is_true(confirmed),
        )
        for name, group, split, chosen, drawn_from, position, confirmed in zip(
            labelled.label_names(), groups, labelled.splits.tolist(), *notes, strict=True
        )
    ]


def _count(cell: str) -> int:
    """Return the whole number in a cell, or 0. pandas writes 2950 as 2950.0 once its column has a gap."""
    whole = cell.removesuffix(".0")
    return int(whole) if whole.isdecimal() and len(whole) < 16 else 0


def _warn_of_conflicts(labelled: Collection, images: Embeddings, by_key: dict[int, int]) -> None:
    names: dict[int, str] = {}
    conflicts: dict[int, str] = {}
    for path, key, name in zip(
        labelled.paths, labelled.items["key"].tolist(), labelled.label_names(), strict=True
    ):
        if name and key in by_key:
            digest = int(images.digests[by_key[key]])
            if names.setdefault(digest, name) != name:
                conflicts.setdefault(digest, path)
    if conflicts:
        progress.warn(
            f"{progress.counted(len(conflicts), 'image')} with two labels, such as "
            f"{next(iter(conflicts.values()))}: the later label counts."
        )
