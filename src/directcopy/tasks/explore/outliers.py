"""How unusual each image is: among the others, or beside normal ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Unpack

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike
from directcopy.core.outputs import Outputs
from directcopy.core.sizes import brief
from directcopy.data import Data
from directcopy.data.tables.frames import Columns, frame
from directcopy.data.tables.writing import TABLE_SUFFIXES
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.encoder.encoder import Encoder, parts_of
from directcopy.encoder.model import Model, ModelLike
from directcopy.tasks.context import Flags, open_context
from directcopy.tasks.drawing.maps import claim_map, claim_tile_maps, draw_map, tile_columns
from directcopy.tasks.explore.outlier_scores import FEWEST, against_normal, outlier_scores
from directcopy.tasks.input_description import InputDescription, exceeds_own_rate, sample_rasters

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Outliers:
    """The scores that `outliers` gave, the most unusual image first.

    Attributes:
        paths, scores: Each image's path and score. A typical image scores 1.
        threshold: The score that 95% of the `normal` images stay under, or None if none were given.
        unlike: Whether the images as a whole are unlike the `normal` ones, so that the threshold may not
            hold. `why_unlike` says in what way.

    Example:
        >>> result = directcopy.outliers("run", "photos/", normal="labelled/Forest")
        >>> len(result.unusual) == int(result.to_frame()["unusual"].sum())
        True
    """

    paths: list[str] = field(repr=False)
    scores: np.ndarray = field(repr=False)
    threshold: float | None
    unlike: bool = False
    why_unlike: str = field(default="", repr=False)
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
    paths: Sequence[str],
    scores: np.ndarray,
    threshold: float | None,
    more_columns: Columns | None = None,
    fault: str = "",
) -> Outliers:
    """Sort the images by score. `fault` is any way in which their files differ from the normal ones."""
    if threshold is not None and not fault:
        is_unusual = scores > threshold
        if exceeds_own_rate(int(is_unusual.sum()), len(scores), own_rate=0.5):
            fault = f"{is_unusual.mean():.0%} are unusual"
    why_unlike = fault and (
        f"These images are unlike the normal ones: {fault}. Unless that is a fault of theirs, they were "
        "taken in another way, and the threshold does not hold. Give --normal images like them."
    )
    order = np.argsort(-scores, kind="stable")
    further: Columns = {
        name: cells[order] if isinstance(cells, np.ndarray) else [cells[row] for row in order]
        for name, cells in (more_columns or {}).items()
    }
    paths, scores = [paths[row] for row in order], scores[order].astype(float).round(4)
    return Outliers(paths, scores, threshold, bool(fault), why_unlike, further)


def among_themselves(embedded: Embeddings) -> np.ndarray:
    """Score each image by its distance from the other images."""
    different = distinct(embedded)
    return outlier_scores(different.stored)[np.searchsorted(different.digests, embedded.digests)]


def beside_normal(embedded: Embeddings, normal: Embeddings) -> tuple[np.ndarray, float]:
    """Return each image's score against the distinct `normal` images, and the threshold."""
    return against_normal(embedded.stored, embedded.digests, normal.stored, normal.digests)


def distinct(embedded: Embeddings) -> Embeddings:
    """Keep one of each image, sorted by digest, so that ten blank frames cannot vouch for one another."""
    first = np.unique(embedded.digests, return_index=True)[1]
    if len(first) < FEWEST:
        raise InputError(
            f"{embedded.collection.source} has {progress.counted(len(first), 'different image')}, too few to "
            f"say what is usual. Give {FEWEST} or more."
        )
    return embedded.select(first)


def encoder_for_faults(model: Model) -> Encoder:
    """Return the encoder without its adapter, which keeps only what is typical and so hides faults."""
    if not (model.encoder.adapter and model.encoder.load_start):
        return parts_of(model.encoder)[0]
    start = model.start()
    progress.note(
        f"Faults can be fine details, so this uses the run's frozen start, at {brief(start.size)} pixels."
    )
    return start


def outliers(
    model: ModelLike,
    data: Data,
    out: PathLike | None = None,
    *,
    normal: Data = None,
    masks: PathLike | None = None,
    patch: float | None = None,
    map: PathLike | None = None,
    overwrite: bool = False,
    device: str = "auto",
    strict: bool = False,
    quiet: bool = False,
    **flags: Unpack[Flags],
) -> Outliers:
    """Score how unusual each image is, among the other images or beside good ones.

    Args:
        model, data: An encoder, and the images. See `help(directcopy)`.
        out: A table to write, .csv or .parquet.
        normal: Good images to compare with. They also set a threshold.
        masks: With `normal`, a folder that gets a mask, a heat map and an overlay for each image.
        patch: With `masks`, the side of the patches that are compared, in the images' pixels.
        map: A file that shows the tiles' scores over their whole images: .png or .jpg, or .tif as data.
        overwrite, device, strict, quiet, flags: See `help(directcopy)`.

    Returns:
        `Outliers`, the most unusual image first.

    Example:
        >>> strangest = directcopy.outliers("run", "photos/").paths[:10]
        >>> not_forest = directcopy.outliers("run", "photos/", normal="labelled/Forest").unusual
    """
    outputs = Outputs(overwrite)
    path = outputs.claim(out, TABLE_SUFFIXES)
    if masks is not None:
        if normal is None:
            raise InputError("--masks shows where an image differs from good ones. Add --normal DATA.")
        if map is not None:
            raise InputError("--masks writes a heat map for each image. Leave --map out.")
        from directcopy.tasks.explore.outlier_masks import locate_faults
        from directcopy.tasks.segment.segment import for_pixels

        with open_context(model, device, strict, quiet, for_pixels(flags), outputs) as context:
            result = locate_faults(context, data, normal, path, masks, patch, flags)
            context.write(path, result.columns())
            return result
    if patch is not None:
        raise InputError("--patch sets the scale of masks. Add --masks FOLDER, or leave it out.")
    mapped = claim_map(outputs, map)
    with open_context(model, device, strict, quiet, flags, outputs) as context:
        good_images = None if normal is None else context.open_other(normal)
        reading = context.reading if good_images is None else context.reading.matching(good_images.reading)
        collection = replace(context, reading=reading).open(data)
        claim_tile_maps(outputs, mapped, collection)
        if good_images is None:
            embedded = context.embed(collection)
            scores, threshold = among_themselves(embedded), None
            fault = ""
        else:
            description = InputDescription.of(own := sample_rasters(good_images))
            description.require_collection(collection, "The limit of --normal")
            frozen = encoder_for_faults(context.model)
            good = distinct(context.embed(good_images, frozen))
            embedded = context.embed(collection, frozen)
            scores, threshold = beside_normal(embedded, good)
            fault = description.extent_fault(collection) or description.scale_fault(own, collection)
        result = ranked(
            embedded.paths, scores, threshold, tile_columns(embedded.paths, embedded.collection), fault
        )
        context.write(path, result.columns())
        draw_map(context, mapped, embedded, scores, "how unusual")
        return result
