"""Trying the candidates on a sample of the images."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from directcopy import progress
from directcopy.adapting import measures
from directcopy.adapting.candidates import Candidate, Part
from directcopy.adapting.fitting import STRONG, gather_statistics
from directcopy.adapting.views import Mirror, Views
from directcopy.data import Collection
from directcopy.embedding.embeddings import Embeddings
from directcopy.embedding.loop import View, embed
from directcopy.encoder.encoder import Encoder
from directcopy.runtime.group import ProcessGroup

FEWEST_RACED = 32
SMALL_SYMBOLS = 64  # pixels


class OutOfTime(Exception):
    pass


class Features(NamedTuple):
    whole: Tensor
    view: Tensor


@dataclass
class Race:
    """Every part sees the same `sample`, and its features are computed once."""

    sample: Collection
    group: ProcessGroup
    device: torch.device
    seed: int
    deadline: float
    preset: str = "photos"
    _known: dict[Part, Features] = field(default_factory=dict)

    def embedded(self, encoder: Encoder, images: Collection, view: View | None = None) -> Embeddings:
        with progress.only_tasks():
            return embed(
                encoder.to(self.device), images, self.group, view=view, deadline=self.deadline, title="Trying"
            )

    def vectors(self, encoder: Encoder, images: Collection, view: View | None = None) -> Tensor:
        """Of all `images`."""
        found = self.embedded(encoder, images, view)
        if len(found) < len(images):
            raise OutOfTime
        return torch.from_numpy(found.vectors)

    def fit_sample_to_time(self, part: Part) -> None:
        """A short budget races on fewer images: as many as `part` gets through in a fifth of the time."""
        deadline, self.deadline = self.deadline, time.monotonic() + (self.deadline - time.monotonic()) / 5
        reached = len(self.embedded(part.encoder, self.sample))
        self.sample, self.deadline = self.sample.select(slice(max(reached, FEWEST_RACED))), deadline

    def suitable_views(self, part: Part, side: int) -> str:
        """Only a mirroring that leaves the collection as it is can be trusted to leave a class as it is."""
        whole = self.vectors(part.encoder, self.sample)[:, part.output]

        def symmetric(across: str) -> bool:
            mirrored = self.vectors(part.encoder, self.sample, Mirror(across, part.size))[:, part.output]  # type: ignore[arg-type]
            return measures.shift(whole, mirrored) < measures.SYMMETRIC_SHIFT

        if symmetric("diagonal") and symmetric("level"):
            return "overhead"
        return "photos" if side > SMALL_SYMBOLS and symmetric("upright") else "symbols"

    def features(self, part: Part) -> Features:
        if part not in self._known:
            views = Views(self.preset, part.size, part.encoder.format.rgb, self.seed)
            self._known[part] = Features(
                *(self.vectors(part.encoder, self.sample, each) for each in (None, views))
            )
        return self._known[part]

    def joined(self, candidate: Candidate) -> Features:
        return Features(
            *(torch.cat(each, 1) for each in zip(*map(self.features, candidate.parts), strict=True))
        )

    def by_recognition(self, candidate: Candidate) -> np.ndarray:
        whole, view = self.joined(candidate)
        scales = candidate.pieces(whole.shape[1]).scales(whole)
        return measures.recognition(whole * scales, view * scales)

    def by_labels(self, candidate: Candidate, labelled: Collection) -> np.ndarray:
        """With a rough adapter, fitted to the sample and to the labelled images without their labels."""
        if candidate.plain:
            return measures.cross_validated(self.vectors(candidate.encoder(), labelled), labelled.labels)
        whole, view = self.joined(candidate)
        known = torch.cat([self.vectors(part.encoder, labelled) for part in candidate.parts], 1)
        statistics = gather_statistics(
            torch.cat([whole, known]), view, np.arange(len(view)), candidate.pieces(whole.shape[1]), STRONG
        )
        return measures.cross_validated(statistics.layer(STRONG)[0](known).detach(), labelled.labels)

    def run(
        self, candidates: Sequence[Candidate], labelled: Collection | None
    ) -> dict[Candidate, np.ndarray]:
        """Each one's score for each image, for as many candidates as there is time."""
        scores = {}
        for candidate in candidates:
            try:
                if labelled:
                    scores[candidate] = self.by_labels(candidate, labelled)
                elif candidate.parts:
                    scores[candidate] = self.by_recognition(candidate)
            except OutOfTime:
                progress.note(f"There was no time to try {candidate.name}.")
        return scores
