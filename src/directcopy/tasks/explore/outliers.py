"""How unusual each image is: among the others, or beside normal ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.sizes import brief
from directcopy.data.tables.frames import Columns, frame
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.encoder.encoder import Encoder, with_adapter
from directcopy.encoder.model import Model
from directcopy.tasks.explore.outlier_scores import FEWEST, against_normal, outlier_scores

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Outliers:
    """The scores that `outliers` gave, the most unusual image first.

    Attributes:
        paths, scores: Each image's path and score. A typical image scores 1.
        threshold: The score that 95% of the `normal` images stay under, or None if none were given.

    Example:
        >>> result = directcopy.outliers("run", "photos/", normal="labelled/Forest")
        >>> len(result.unusual) == int(result.to_frame()["unusual"].sum())
        True
    """

    paths: list[str] = field(repr=False)
    scores: np.ndarray = field(repr=False)
    threshold: float | None
    _more_columns: Columns = field(default_factory=dict, repr=False, compare=False)  # of masks, or of tiles

    @property
    def unusual(self) -> list[str]:
        """The paths of the images that score above the threshold."""
        return [] if self.threshold is None else self.paths[: int((self.scores > self.threshold).sum())]

    def columns(self) -> Columns:
        marks: Columns = {} if self.threshold is None else {"unusual": self.scores > self.threshold}
        return {"path": self.paths, "score": self.scores, **marks, **self._more_columns}

    def to_frame(self) -> "pandas.DataFrame":
        """Return the table that `outliers` writes, as a pandas DataFrame."""
        return frame(self.columns())


def ranked(
    paths: Sequence[str], scores: np.ndarray, threshold: float | None, more_columns: Columns | None = None
) -> Outliers:
    order = np.argsort(-scores, kind="stable")
    further: Columns = {
        name: cells[order] if isinstance(cells, np.ndarray) else [cells[row] for row in order]
        for name, cells in (more_columns or {}).items()
    }
    return Outliers([paths[row] for row in order], scores[order].astype(float).round(4), threshold, further)


def among_themselves(embedded: Embeddings) -> np.ndarray:
    """A score for each image."""
    different = distinct(embedded)
    return outlier_scores(different.stored)[np.searchsorted(different.digests, embedded.digests)]


def beside_normal(embedded: Embeddings, normal: Embeddings) -> tuple[np.ndarray, float]:
    """A score for each image, and the threshold. The `normal` images are `distinct`."""
    return against_normal(embedded.stored, embedded.digests, normal.stored, normal.digests)


def distinct(embedded: Embeddings) -> Embeddings:
    """One of each image, sorted by digest. Otherwise ten blank frames would vouch for one another."""
    first = np.unique(embedded.digests, return_index=True)[1]
    if len(first) < FEWEST:
        raise InputError(
            f"{embedded.collection.source} has {progress.counted(len(first), 'different image')}, too few to "
            f"say what is usual. Give {FEWEST} or more."
        )
    return embedded.select(first)


def encoder_for_faults(model: Model) -> Encoder:
    """An adapted encoder keeps what is typical, at a small size. A fault is rare, and often a fine detail."""
    if not (model.encoder.adapter and model.encoder.load_start):
        return with_adapter(model.encoder, None)
    start = model.start()
    progress.note(
        f"Faults can be fine details, so this uses the run's frozen start, at {brief(start.size)} pixels."
    )
    return start
