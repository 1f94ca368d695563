"""Seeing an image as a model saw its own: with the bands in their order, and at their scale."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data import PixelFormat, scaling
from directcopy.data.decoding.picture import Box
from directcopy.data.raster import Raster, Rasters, WindowPixels
from directcopy.tasks.input_description import InputDescription

_LEAST_ZOOM, _MOST_ZOOM = 1 / 4.5, 8.5
_MARGIN, _MOST_CLIPPED, _SAMPLED = 0.1, 0.02, 32  # a share of the range, one of the pixels, and images
_TRIED = 3  # images of each size


class MatchedRaster(Raster):
    """An image with the bands of a `description`. `zoom` of its pixels span one of the described ones."""

    def __init__(self, raster: Raster, description: InputDescription, unlike: bool = False) -> None:
        vars(self).update(vars(raster))
        self.unlike = unlike  # so that no figure of it can be trusted
        self.zoom, self._order = description.zoom(raster), description.band_order(raster)
        if self._order:
            vars(self).pop("sample", None)
        if not _LEAST_ZOOM < self.zoom < _MOST_ZOOM:
            raise InputError(
                f"The pixels of {raster.name} are {1 / self.zoom:.2g} times as wide as those that are "
                "learned from, which is too far to resample. Correct its scale, or --exclude it."
            )

    def stored(self, box: Box) -> WindowPixels:
        values, valid = super().stored(box)
        return WindowPixels(values if self._order is None else values[..., self._order], valid)


def zoom_of(raster: Raster) -> float:
    return raster.zoom if isinstance(raster, MatchedRaster) else 1


def is_unlike(raster: Raster) -> bool:
    return isinstance(raster, MatchedRaster) and raster.unlike


def mark_unlike(rasters: Iterable[Raster]) -> None:
    for raster in rasters:
        assert isinstance(raster, MatchedRaster)
        raster.unlike = True


def match(
    images: Rasters, description: InputDescription | None, model: str, marked: Sequence[Raster] = ()
) -> InputDescription:
    """Match all `images` to the description of a `model`, or else to one another. Return the description.

    A new description has the pixel size of any `marked` images, since those are what a person has looked at.
    """
    if description:
        description.require_alike(images.readable, model)
        odd = _with_other_values(images, description, "its own images")
    else:
        description, of_marked = InputDescription.of(images.readable), InputDescription.of(marked)
        description = replace(description, pixel_size=of_marked.pixel_size or description.pixel_size)
        odd = _with_other_values(images, of_marked, "the marked images")
    images.readable = [MatchedRaster(raster, description, raster.name in odd) for raster in images.readable]
    if zoomed := [raster for raster in images.readable if zoom_of(raster) != 1]:
        progress.note(
            f"Resampling {progress.counted(len(zoomed), 'image')} to one pixel size, such as "
            f"{zoomed[0].name}, whose pixels are {1 / zoom_of(zoomed[0]):.2g} times as wide."
        )
    return description


def require_unclipped(images: Rasters, format: PixelFormat, model: str) -> None:
    """Refuse 16-bit or float images if most have much that a model would only see as white."""

    def clipped_share(raster: Raster) -> float:
        if not (format.ranges and raster.deep) or raster.sample.dtype == np.uint8:
            return 0
        low, high = np.transpose(scaling.ranges_for(raster.sample, format.ranges))
        place = (scaling.unit(raster.sample[:, 0]) - low) / (high - low)
        return float((place > 1 + _MARGIN).any(1).mean())

    shares = dict(images.each(clipped_share, images.spread(_SAMPLED)))
    clipped = [raster for raster, share in shares.items() if share > _MOST_CLIPPED]
    if 2 * len(clipped) > len(shares):
        raise InputError(
            f"{model} was fitted to images on another scale: {shares[clipped[0]]:.0%} of {clipped[0].name} "
            "lies above their range of values. Save the images as the earlier ones were, or fit it anew."
        )


def _with_other_values(images: Rasters, description: InputDescription, others: str) -> set[str]:
    """Return the names of the images whose values are on another scale, and warn of them."""
    faults = {raster.name: fault for raster, fault in images.each(description.value_fault) if fault}
    if odd := list((dict.fromkeys(description.darker(images.readable), "far lower values") | faults).items()):
        progress.warn(
            f"The results for {progress.counted(len(odd), 'image')} may be wrong, as the values are "
            f"unlike those of {others}: {odd[0][0]} has {odd[0][1]}."
        )
    return {name for name, _ in odd}


def usual_size(rasters: Sequence[Raster]) -> tuple[int, int] | None:
    """Return the size that most of the images have, in the model's pixels, if there is one."""
    sizes = Counter((round(r.width / zoom_of(r)), round(r.height / zoom_of(r))) for r in rasters)
    return next((size for size, count in sizes.items() if 2 * count > len(rasters)), None)


def settle_unstated_zooms(
    images: Rasters,
    description: InputDescription,
    size: Sequence[int] | None,
    misfit: Callable[[Raster], float],
    marked: Sequence[Raster] = (),
) -> None:
    """Settle the zoom of images that state no scale, and have the proportions of `size` but another size.

    Such an image shows either a larger field, or the same field in more pixels. A few are tried both ways,
    and the way with the smaller `misfit` is taken.
    """
    by_size: dict[tuple[int, int], list[MatchedRaster]] = {}
    for raster in [*images.readable, *marked]:
        if isinstance(raster, MatchedRaster) and not (description.pixel_size and raster.metadata.pixel_size):
            by_size.setdefault(raster.size, []).append(raster)
    for (width, height), rasters in by_size.items() if size else ():
        zoom, down = np.divide((width, height), size).tolist()  # type: ignore[arg-type]
        if abs(zoom / down - 1) > 0.02 or 0.8 < zoom < 1.25 or not _LEAST_ZOOM < zoom < _MOST_ZOOM:
            continue
        misfits = {}
        for tried in (1, zoom):
            for raster in rasters:
                raster.zoom = tried
            misfits[tried] = sum(value for _, value in images.each(misfit, rasters[:_TRIED]))
        for raster in rasters:
            raster.zoom = min(misfits, key=misfits.__getitem__)
        progress.note(
            f"Images of {width}×{height}, such as {rasters[0].name}, are {zoom:.2g} times the size of those "
            "that were learned from, with no scale to compare. They look most alike "
            + ("as they are." if rasters[0].zoom == 1 else "when resized, so they are.")
        )
