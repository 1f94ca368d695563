"""What `adapt` is asked for, and what it finds."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from directcopy.adapting.adapter import Strength
from directcopy.adapting.candidates import Candidate, Source
from directcopy.data import Collection, Skipped
from directcopy.data.items import are_pieces
from directcopy.data.pixels import refuse_skipped
from directcopy.data.preprocess import prepare_all
from directcopy.embedding.embeddings import Embeddings
from directcopy.encoder.encoder import Encoder
from directcopy.runtime.group import ProcessGroup
from directcopy.sizes import Size

_FILES_KEPT_OPEN, _TILES_AT_ONCE = 2, 4


@dataclass(frozen=True)
class Job:
    """None leaves a choice to `adapt`."""

    collection: Collection
    side: int  # of a typical image
    sources: Sequence[Source]
    labelled: Collection | None
    device: torch.device
    group: ProcessGroup
    ends: float  # by `time.monotonic`
    seed: int = 0
    size: Size | None = None
    augment: str | None = None
    alpha: float | None = None
    eta: float | None = None
    strict: bool = False
    # Trains a network from scratch, given minutes and a preset. None if the user named the models.
    learn: Callable[[float, str], Source] | None = None

    def share(self, share: float) -> float:
        """The moment at which this share of the time that is left will be gone."""
        return time.monotonic() + share * (self.ends - time.monotonic())

    def shuffled(self, images: Collection) -> Collection:
        """Among many files, tiles come a few at a time, since each file may have to be decoded whole."""
        order = np.random.default_rng(self.seed).permutation(len(images))
        if (
            images.reading.tile
            and are_pieces(images.items).any()
            and images.uncut
            and len(images.uncut) > _FILES_KEPT_OPEN
        ):
            file = np.unique(images.groupings()[-1], return_inverse=True)[1][order]
            by_file = np.argsort(file, kind="stable")
            first = np.searchsorted(file[by_file], file[by_file])
            leader = by_file[first + (np.arange(len(order)) - first) // _TILES_AT_ONCE * _TILES_AT_ONCE]
            order = order[by_file[np.argsort(leader, kind="stable")]]
        return images.select(order)

    def sample(self, images: Collection, most: int) -> Collection:
        """The first of the `shuffled` images that can be read and differ from one another."""
        images, rows = self.shuffled(images), dict[int, int]()
        for at in range(0, len(images), 64):
            some = images.select(slice(at, at + 64))
            found = prepare_all(some, 32, self.sources[0].format)
            if self.strict:
                refuse_skipped([Skipped(some.paths[at], reason) for at, reason in found.reasons.items()])
            for digest, row in zip(
                found.digests.tolist(), np.flatnonzero(found.readable).tolist(), strict=True
            ):
                rows.setdefault(digest, at + row)
            if len(rows) >= most:
                break
        return images.select(list(rows.values())[:most])

    def plain(self, source: Source) -> Candidate:
        return Candidate(plain=source, size=source.size_near(self.size))


@dataclass
class Adaptation:
    """The result, and all that the report says of it."""

    winner: Candidate
    start: Candidate
    images: int  # that were looked at
    reason: str = ""
    agreement: float | None = None
    preset: str = "photos"
    measure: str = ""
    scores: dict[Candidate, float | None] = field(default_factory=dict)
    strength: Strength | None = None  # None if the frozen model is left alone
    encoder: Encoder | None = None
    spectrum: dict[str, Any] = field(default_factory=lambda: {"rho": [], "kept": [], "directions": []})
    embedded: Embeddings | None = None  # the images that the adapter was fitted to
    skipped: list[Skipped] = field(default_factory=list)
