"""The input that a saved model was fitted to, and comparing new input with it.

What a file states can be put right: its bands are reordered by their names, and its pixel size sets the
scale at which it is read. What cannot be put right is refused, since the answers would be wrong in silence.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from statistics import median_low
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import bdtrc

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data import Collection, scaling
from directcopy.data.conforming import band_order, microns, zoom
from directcopy.data.items import Unreadable, iter_items
from directcopy.vectors.arrays import seeded_rows

if TYPE_CHECKING:
    from directcopy.data.raster import Raster

_SAMPLED = 32  # images
_PERCENTILES = (10, 50, 90)
_OTHER_SCALE = 1.5  # a factor beyond all of the model's own images
_STRAY, _FEWEST_STRAYS = 1.25, 4  # a smaller such factor, and how many sampled images must be beyond it
_SHIFTED = 1.5  # a factor between two batches' usual levels
_MORE_UNKNOWN = 0.12  # a share; a batch of one difficult class can reach it


@dataclass(frozen=True)
class InputDescription:
    """A field is empty where the images did not state it."""

    band_names: tuple[str, ...] = ()
    pixel_size: float = 0  # µm
    extents: tuple[float, ...] = ()  # µm: the sides of the smallest and the largest whole image
    # For 16-bit and float images, as (2, percentiles, bands): the least and the most that any image had.
    levels: tuple[Any, ...] = ()
    measured: int = 0  # the number of images that the levels are from
    brightness: tuple[Any, ...] = ()  # as `levels`, for the mean of the bands

    @classmethod
    def of(cls, rasters: Sequence[Raster]) -> InputDescription:
        rasters = _spread(rasters)
        names = Counter(raster.metadata.band_names for raster in rasters if raster.metadata.band_names)
        sizes = [size for raster in rasters if (size := microns(raster.metadata))]
        extents = [extent for raster in rasters if (extent := _extent(raster))]
        described = cls(
            names.most_common(1)[0][0] if names else (),
            median_low(sizes) if sizes else 0,
            (min(extents), max(extents)) if extents else (),
        )
        levels = [level for raster in rasters if (level := described._levels_of(raster)) is not None]
        brightness = _bounds([level.mean(1) for level in levels])
        return replace(described, levels=_bounds(levels), measured=len(levels), brightness=brightness)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> InputDescription:
        fields: Any = {name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()}
        return cls(**fields)

    def joined(self, later: InputDescription) -> InputDescription:
        """Describe a model that has gone on to learn from `later` images, which were read to suit it."""
        extents = self.extents + later.extents
        return InputDescription(
            self.band_names or later.band_names,
            self.pixel_size or later.pixel_size,
            (min(extents), max(extents)) if extents else (),
            _bounds([*map(np.array, self.levels + later.levels)]),
            self.measured + later.measured,
            _bounds([*map(np.array, self.brightness + later.brightness)]),
        )

    def zoom(self, raster: Raster) -> float:
        """Return how many of the image's pixels span one of the model's, or 1 if either does not say."""
        return zoom(self.pixel_size, microns(raster.metadata))

    def band_order(self, raster: Raster, what: str = "The model") -> list[int] | None:
        """Return the image's bands in the model's order, or None if they need no reordering."""
        names = raster.metadata.band_names
        order = band_order(self.band_names, names)
        if order is None and self.band_names and names:
            raise InputError(
                f"{what} was fitted to the bands {', '.join(self.band_names)}, but {raster.name} has "
                f"{', '.join(names)}. Give images with the same bands under the same names, or fit it anew."
            )
        return None if order is None or list(order) == sorted(order) else list(order)

    def value_fault(self, raster: Raster) -> str:
        """Say how a 16-bit or float image's values are on another scale, or return "" if they are not."""
        if not self.levels or (levels := self._levels_of(raster)) is None:
            return ""
        least, most = np.array(self.levels)
        if levels.shape[1] != least.shape[1] and 1 not in (levels.shape[1], least.shape[1]):
            return ""
        # A dark background stays near zero on any scale, so only the levels that stand out from it count.
        size, smallest, largest = (
            abs(levels),
            np.minimum(abs(least), abs(most)),
            np.maximum(abs(least), abs(most)),
        )
        tells = np.broadcast_to(
            (smallest > 0.05 * largest.max(0)) & (least * most > 0), (size + largest).shape
        )
        ratios = (size > _OTHER_SCALE * largest), (size * _OTHER_SCALE < smallest)
        is_scaled = tells.any() and any(beyond[tells].all() for beyond in ratios)
        reach = most[-1] - least[0]
        is_outside = (levels[1] > most[-1] + reach) | (levels[1] < least[0] - reach)
        if not (is_scaled or (is_outside & (reach > 0)).all()):
            return ""
        unit = 65535 if raster.sample.dtype == np.uint16 and most.max() <= 1 else 1
        ends = (unit * end for end in (levels[0].min(), levels[-1].max(), least[0].min(), most[-1].max()))
        return "values mostly from {:.5g} to {:.5g}, in place of {:.5g} to {:.5g}".format(*ends)

    def require_alike(self, rasters: Sequence[Raster], what: str = "The model") -> None:
        """Refuse images with other bands, or of which most have their values on another scale."""
        rasters = _spread(rasters)
        for raster in rasters:
            self.band_order(raster, what)
        faults = [(raster.name, fault) for raster in rasters if (fault := self.value_fault(raster))]
        if 2 * len(faults) > len(rasters):
            raise InputError(
                f"{what} was fitted to images on another scale: {faults[0][0]} has {faults[0][1]}. Save or "
                "convert the images as the earlier ones were, or fit it anew."
            )

    def require_collection(self, collection: Collection, what: str) -> None:
        """Apply `require_alike` to a sample of the files, if there is anything to compare."""
        if self.band_names or self.levels:
            self.require_alike(sample_rasters(collection), what)

    def extent_fault(self, collection: Collection) -> str:
        """Say how whole images show far more or less than the model's, which resizing cannot put right."""
        if not self.extents or collection.reading.tile:
            return ""
        if not (extents := [extent for raster in sample_rasters(collection) if (extent := _extent(raster))]):
            return ""
        usual = median_low(extents)
        if self.extents[0] / _OTHER_SCALE <= usual <= self.extents[1] * _OTHER_SCALE:
            return ""
        factor = usual / min(max(usual, self.extents[0]), self.extents[1])
        return f"by their pixel size, what they show is {factor:.2g} times as wide"

    def mixture_fault(self, collection: Collection) -> str:
        """Say how part of a batch is brighter or darker than any of the model's own images.

        Those may be too few to shift the batch or to refuse it, but enough to break a promise of accuracy.
        """
        if 2 * self.measured < _SAMPLED:  # so few images do not show how far their kind varies
            return ""
        most, rasters = np.array(self.levels[1][1:]), sample_rasters(collection)
        stands_out, brighter = most > (0.05 * most[-1]).clip(min=0), []
        for raster in rasters:
            if (levels := self._levels_of(raster)) is not None and levels.shape[1] == most.shape[1]:
                brighter += [raster.name] * bool(((levels[1:] > _STRAY * most) & stands_out).any())
        for names, way in ((brighter, "higher"), (self.darker(rasters), "lower")):
            if len(names) >= _FEWEST_STRAYS:
                return f"some, such as {names[0]}, have far {way} values"
        return ""

    def darker(self, rasters: Sequence[Raster]) -> list[str]:
        """Name the 16-bit or float images that are far darker than each of the described ones.

        One whose background is as bright as theirs is merely empty. A few described images do not show how
        far their kind varies, so then a gap must also part a dark minority from all the other images.
        """
        if not self.brightness:
            return []
        (*_, least), (background, *_, most) = self.brightness
        levels, dark = self._brightness_of(rasters), []
        are_most = 2 * sum(_STRAY * level[-1] < least for level in levels.values()) > len(levels)
        for name in sorted(levels, key=lambda name: -levels[name][-1]):
            low, *_, high = levels[name]
            if not (least > 0 and _STRAY * high < least):
                least = min(least, high) if 2 * self.measured < _SAMPLED and not are_most else least
            elif _STRAY * low < background or background < 0.01 * most:
                dark.append(name)
        return dark

    def scale_fault(self, own: Sequence[Raster], collection: Collection) -> str:
        """Say how a batch, or a part of it, is on another scale than the `own` images that this describes.

        A whole batch can be so although no single image stands out. One dark class can too, so this test is
        only for a batch that ought to be of the same make-up.
        """
        if not self.levels:
            return ""
        from scipy.stats import mannwhitneyu  # slow to import

        both = _spread(own), sample_rasters(collection)
        before, now = ([level[-1] for level in self._brightness_of(each).values()] for each in both)
        if before and now and min(usual := (np.median(now), np.median(before))) > 0:
            factor = usual[0] / usual[1]
            if max(factor, 1 / factor) > _SHIFTED and mannwhitneyu(before, now).pvalue < 0.01:
                return f"their values are usually {factor:.2g} times as high"
        return self.mixture_fault(collection)

    def _brightness_of(self, rasters: Sequence[Raster]) -> dict[str, np.ndarray]:
        every = ((raster.name, self._levels_of(raster)) for raster in rasters)
        return {name: levels.mean(1) for name, levels in every if levels is not None}

    def _levels_of(self, raster: Raster) -> np.ndarray | None:
        """Return the (percentiles, bands) of an image's stored values, or None if it has 8 bits."""
        with suppress(Unreadable):
            if raster.deep and (sample := raster.sample[:, 0]).dtype != np.uint8:
                order = band_order(self.band_names, raster.metadata.band_names)
                # As in `scaling`, 16-bit values are fractions, unless the model has counts from floats.
                as_counts = sample.dtype == np.uint16 and self.levels and np.max(self.levels) > 2
                sample = (sample if as_counts else scaling.unit(sample))[
                    :, list(order) if order else slice(None)
                ]
                if len(sample := sample[np.isfinite(sample).all(1)]):
                    return np.percentile(sample.astype(float), _PERCENTILES, axis=0)
        return None


def sample_rasters(collection: Collection) -> list[Raster]:
    """Open some of a collection's files, spread over it. Those that cannot be read are left out."""
    from directcopy.data.raster import Raster  # slow to import

    some, rasters = collection.select(seeded_rows(len(collection), _SAMPLED)), {}
    for path, item in zip(some.paths, iter_items(some.items), strict=True):
        with suppress(Unreadable):
            if (key := (item.whole.key, item.region and (item.region.plane, item.region.box))) not in rasters:
                rasters[key] = Raster(path, item)
    return list(rasters.values())


def warn_of_darker(data: Collection, labelled: Collection) -> None:
    """Warn if part of the data is far darker than every labelled image. It may be a class, or a fault."""
    description, some = InputDescription.of(sample_rasters(labelled)), sample_rasters(data)
    if 2 * len(darker := description.darker(some)) >= _FEWEST_STRAYS:
        progress.warn(
            f"About {len(darker) / len(some):.0%} of the images, such as {darker[0]}, have far lower values "
            "than the labelled ones, so their guesses may be wrong. If they were saved on another scale, "
            "convert them. Otherwise label a few."
        )


def exceeds_own_rate(unknown: int, count: int, own_rate: float) -> bool:
    """Return whether `unknown` of `count` observations are far more than a model's own share explains."""
    return unknown > 0 and bool(bdtrc(unknown - 1, count, own_rate + _MORE_UNKNOWN * (1 - own_rate)) < 0.01)


def _spread(rasters: Sequence[Raster]) -> list[Raster]:
    return [rasters[row] for row in seeded_rows(len(rasters), _SAMPLED)]


def _extent(raster: Raster) -> float:
    return microns(raster.metadata) * (raster.width * raster.height) ** 0.5  # type: ignore[no-any-return]


def _bounds(levels: Sequence[np.ndarray]) -> tuple[Any, ...]:
    """Return the least and the most of images' levels. A grey image counts for every band."""
    stacked = np.stack(np.broadcast_arrays(*levels)) if levels else None
    return () if stacked is None else (stacked.min(0).tolist(), stacked.max(0).tolist())
