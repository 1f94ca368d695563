"""Decoding every image in full, to say what a collection holds and what is wrong with it."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from directcopy.core.config.choices import Resize
from directcopy.core.sizes import Size
from directcopy.data import decoding
from directcopy.data.collection import Collection
from directcopy.data.decoding import regions
from directcopy.data.items import Item
from directcopy.data.pixels import Skipped
from directcopy.data.surveys import band_conflict
from directcopy.data.warnings import DEGENERATE, are_flat, losses, sameness
from directcopy.data.workers import for_each

_DEPTHS = {"uint8": "8-bit", "uint16": "16-bit", "float32": "float"}
_FEWEST_TO_BE_DEGENERATE = 10


class _ImageFacts(NamedTuple):
    width: int
    height: int
    bands: int
    depth: str
    digest: bytes
    flat: bool


@dataclass(frozen=True)
class Audit:
    """What `check` found in the data. Counts are of readable images.

    This has nothing to do with the random sample of labels that `pick(..., audit=True)` draws.

    Attributes:
        images: The number of images.
        splits, class_counts: Their number in each split, and in each class.
        sizes, bands, depths: Their number for each upright (width, height), number of bands, and bit depth.
        unreadable: The files that would be skipped, each with `path` and `reason`.
        duplicates: Lists of paths whose decoded pixels are equal, whatever the file format.
        leaks: Those lists that lie both in the training data and in `val` or `test`.
        warnings: Sentences on a doubtful layout, unread planes, conflicting bands, classes with no training
            image, copies with different labels, blank or identical images, and detail that `size` would lose.
        said: How many of the warnings were shown already, while the data was opened.

    Example:
        >>> found = directcopy.check("labelled/")
        >>> sum(found.class_counts.values()) == found.images
        True
    """

    images: int
    splits: dict[str, int]
    class_counts: dict[str, int]
    sizes: Counter[tuple[int, int]]
    bands: Counter[int]
    depths: Counter[str]
    unreadable: list[Skipped]
    duplicates: list[list[str]]
    leaks: list[list[str]]
    warnings: list[str]
    said: int = 0


def audit(collection: Collection, size: Size, resize: Resize) -> Audit:
    """Check every image. `size` and `resize` are those of the encoder that the images are meant for."""
    results = for_each("Checking images", _inspect, collection.items, whole=True)
    facts = {row: result for row, result in enumerate(results) if isinstance(result, _ImageFacts)}
    good = collection.select(list(facts))

    alike: dict[bytes, list[int]] = {}
    for row, fact in enumerate(facts.values()):
        alike.setdefault(fact.digest, []).append(row)
    groups = [rows for rows in alike.values() if len(rows) > 1]
    trained, held_out = np.isin(good.splits, ("train", "unlabeled")), np.isin(good.splits, ("val", "test"))

    conflict = band_conflict({fact.bands: collection.paths[row] for row, fact in reversed(facts.items())})
    warnings = [conflict] if conflict else []
    seen = set(good.labels[trained].tolist()) - {-1}
    if seen and (unseen := sorted(set(good.labels[held_out].tolist()) - seen - {-1})):
        names = ", ".join(good.classes[label] for label in unseen[:10])
        warnings.append(f"Classes in val or test that have no training image: {names}.")
    if mixed := [rows for rows in groups if len(set(good.labels[rows].tolist()) - {-1}) > 1]:
        example = " and ".join(good.paths[row] for row in mixed[0][:3])
        warnings.append(f"Groups of duplicates with different labels: {len(mixed):,}, such as {example}.")

    if facts:
        digests = np.array([fact.digest for fact in facts.values()])
        share, sentence = sameness(digests, good.paths, sum(f.flat for f in facts.values()) / len(facts))
        warnings += [sentence] if share >= DEGENERATE and len(facts) >= _FEWEST_TO_BE_DEGENERATE else []
        warnings += losses(np.array([fact[:2] for fact in facts.values()]), size, resize, good)

    counts = np.bincount(good.labels[good.labels >= 0], minlength=len(good.classes))
    failed = [row for row in range(len(results)) if row not in facts]
    leaks = [rows for rows in groups if trained[rows].any() and held_out[rows].any()]
    return Audit(
        images=len(good),
        splits={split: count for split, count in good.split_counts().items() if split},
        class_counts=dict(zip(good.classes, counts.tolist(), strict=True)),
        sizes=Counter((fact.width, fact.height) for fact in facts.values()),
        bands=Counter(fact.bands for fact in facts.values()),
        depths=Counter(fact.depth for fact in facts.values()),
        unreadable=[Skipped(collection.paths[row], str(results[row])) for row in failed],
        duplicates=[[good.paths[row] for row in rows] for rows in groups],
        leaks=[[good.paths[row] for row in rows] for rows in leaks],
        warnings=warnings,
    )


def _inspect(item: Item) -> _ImageFacts:
    pixels, _, width, height = decoding.decode(item)
    digest = hashlib.sha256(f"{pixels.shape}{pixels.dtype.char}".encode())
    digest.update(np.ascontiguousarray(pixels).data)
    if stack := not item.region and regions.count_planes(item)[0] > 1:
        digest.update(decoding.content_hash(item))  # stacks that begin alike are no duplicates
    plain = not stack and pixels.dtype == np.uint8
    flat = plain and all(are_flat(pixels[None, ::step, ::step])[0] for step in (7, 1))
    return _ImageFacts(width, height, pixels.shape[2], _DEPTHS[pixels.dtype.name], digest.digest()[:16], flat)
