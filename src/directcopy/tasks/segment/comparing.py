"""Comparing a batch of images with those that a segmenter or a counter was fitted to."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from directcopy.core import progress
from directcopy.data.preprocess import require_bands
from directcopy.data.raster import Raster, Rasters
from directcopy.tasks.segment.fitting import sample_windows
from directcopy.tasks.segment.grid import Grid
from directcopy.tasks.segment.matching import MatchedRaster, mark_unlike, settle_unstated_zooms
from directcopy.tasks.segment.memory import PixelPool
from directcopy.tasks.segment.patches import Patches, Window
from directcopy.tasks.segment.space import Points

_MOST_UNKNOWN = 0.5  # of the pixels of images that are like a head's own
WithRaster = TypeVar("WithRaster", bound=Any)


def compare(
    saved: Any,
    pool: PixelPool,
    sample: Callable[[Patches, Window], Points],
    patches: Patches,
    images: Rasters,
    advice: str,
    marked: Sequence[Raster] = (),
) -> None:
    """Settle any unstated scale, and mark the images if they are unlike the `saved` head's.

    `sample` gives some points of a window as the `pool` holds them. With `marked` images, the head is about
    to learn from the batch, so only the scale is settled.
    """

    def misfit(raster: Raster) -> float:
        regions = patches.regions(grid := Grid(raster, saved.patch))
        points = sample(patches, Window(grid, regions[len(regions) // 2]))
        return float(pool.novelty(points)[:, 0].mean()) if len(points.deep) else 0

    settle_unstated_zooms(images, saved.description, saved.image_size, misfit, marked)
    if marked:
        return
    share = pool.unknown_share([sample(patches, w) for w in sample_windows(patches, images, saved.patch)])
    if share > _MOST_UNKNOWN:
        reason = f"{share:.0%} of their pixels are like nothing that it has seen"
        progress.warn(
            f"These images are unlike those that the {saved.kind} was fitted to: {reason}. {advice}"
        )
        mark_unlike(images.readable)


def matched(marked: Sequence[WithRaster], patches: Patches, what: str) -> list[WithRaster]:
    """Return marked images that are matched to the data, as they may lie elsewhere."""
    assert patches.description
    for image in marked:
        require_bands(image.raster.name, image.raster.bands, patches.format)
    patches.description.require_alike([image.raster for image in marked], what)
    return [image._replace(raster=MatchedRaster(image.raster, patches.description)) for image in marked]
