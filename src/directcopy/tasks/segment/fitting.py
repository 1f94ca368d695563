"""Fitting a segmenter: choose the scale, describe the marks and some unmarked pixels, and learn."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice

import numpy as np
import torch

from directcopy.core import progress
from directcopy.data.raster import Raster, Rasters
from directcopy.tasks.segment.grid import LARGEST_PATCH, Grid, usual_patch
from directcopy.tasks.segment.learning import MarkedPixels, PixelHyperparameters, evidence, learn
from directcopy.tasks.segment.marks import Marked, Marks, marks_need
from directcopy.tasks.segment.patches import Patches, Window
from directcopy.tasks.segment.segmenter import Segmenter
from directcopy.tasks.segment.space import Maps, fit_space, joined
from directcopy.vectors.arrays import seeded_rows
from directcopy.vectors.calibration import EVIDENCE_WEIGHT

# Times the usual patch, with their prior chances. Each step down triples the time that an image takes.
SCALES = {2.0: 0.1, 1.0: 0.5, 0.58: 0.3, 0.33: 0.1}
_FINEST = 8  # pixels: the network would only see them enlarged further
_FEWEST_STROKES = 20  # to choose a scale by
_UNMARKED_WINDOWS, _MARKED_WINDOWS, _WINDOWS_FOR_CHOOSING = 16, 4, 24
MOST_MARKS = 600


def fit(
    patches: Patches, images: Rasters, marks: Marks, patch: float | None = None, adapt: bool = True
) -> tuple[Segmenter, PixelHyperparameters]:
    """Fit a segmenter to marks. `patch` fixes the scale, which the marks otherwise choose."""
    marked = marks.thinned(MOST_MARKS)
    for window, _ in _by_window(patches, marked, patch or usual_patch([image.raster for image in marked])):
        with marks_need(window.grid.raster.name):
            window.grid.read(window.region, 1, patches.format)
    patch = patch or _choose_patch(patches, marked)
    places = [window for window, _ in _by_window(patches, marked, patch)]
    with progress.task("Fitting to the images", 1):
        windows = sample_windows(patches, images, patch)
        known = {(grid.raster.item.key, region) for grid, region in windows}
        others = [window for window in places if (window.grid.raster.item.key, window.region) not in known]
        space, pool = fit_space(patches, [*windows, *others[:_MARKED_WINDOWS]], adapt)
    rule, settings = learn(space, pool, examples(patches, marked, patch, partial(space.maps, patches)))
    return Segmenter(patch, marks.classes, marks.values, space, rule), settings


def scales_for(rasters: Sequence[Raster]) -> dict[float, float]:
    """Return the patches to choose among, the coarsest first, with their prior chances."""
    usual = usual_patch(rasters)
    return {
        round(min(usual * factor, LARGEST_PATCH), 1): chance
        for factor, chance in SCALES.items()
        if factor >= 1 or usual * factor >= _FINEST
    }


def sample_windows(patches: Patches, images: Rasters, patch: float) -> list[Window]:
    """Draw windows with data from all over the images, each as likely as any other."""
    grids = [Grid(raster, patch) for raster in images.spread(4 * _UNMARKED_WINDOWS)]
    every = [Window(grid, region) for grid in grids for region in patches.regions(grid)]

    def has_data(window: Window) -> bool:
        read = images.each(lambda _: window.grid.read(window.region, 1, patches.format), [window.grid.raster])
        return any([valid is None or valid.any() for _, (_, valid) in read])  # noqa: C419

    order = np.random.default_rng(0).permutation(len(every))[: 20 * _UNMARKED_WINDOWS]
    return list(islice(filter(has_data, (every[row] for row in order)), _UNMARKED_WINDOWS))


def examples(
    patches: Patches, marked: Sequence[Marked], patch: float, describe: Callable[[Window], Maps]
) -> MarkedPixels:
    parts, points = _by_window(patches, marked, patch), []
    with progress.task("Looking at the marks", len(parts)) as task:
        for window, part in parts:
            points.append(describe(window).at(*window.grid.within(window.region, part.x, part.y)))
            task.advance()
    labels = torch.from_numpy(np.concatenate([part.labels for _, part in parts]))
    strokes = torch.from_numpy(np.concatenate([part.strokes for _, part in parts]))
    return MarkedPixels(joined(points), labels.unique(return_inverse=True)[1], strokes)


def _by_window(patches: Patches, marked: Sequence[Marked], patch: float) -> list[tuple[Window, Marked]]:
    """Group the marks by the window whose middle is nearest."""
    parts = []
    for image in marked:
        grid = Grid(image.raster, patch)
        regions = np.array(ranges := patches.regions(grid))
        middles = (regions[:, :2] + regions[:, 2:] / 2) * (grid.across, grid.down)
        nearest = np.hypot(image.x[:, None] - middles[:, 0], image.y[:, None] - middles[:, 1]).argmin(1)
        parts += [(Window(grid, ranges[at]), image.select(nearest == at)) for at in np.unique(nearest)]
    return parts


def _choose_patch(patches: Patches, marked: Sequence[Marked]) -> float:
    scales = scales_for([image.raster for image in marked])
    if len(np.unique(np.concatenate([image.strokes for image in marked]))) < _FEWEST_STROKES:
        return max(scales, key=scales.__getitem__)
    # All scales are judged on the same marks: those in some of the windows of the finest.
    parts = _by_window(patches, marked, min(scales))
    marked = [parts[row][1] for row in seeded_rows(len(parts), _WINDOWS_FOR_CHOOSING)]
    chances: dict[float, float] = {}
    with progress.task("Choosing the scale", len(scales)) as task:
        for patch, prior in scales.items():
            windows = {(id(w.grid.raster), w.region): w for w, _ in _by_window(patches, marked, patch)}
            space, _ = fit_space(patches, list(windows.values()), adapt=False)
            described = examples(patches, marked, patch, partial(space.maps, patches))
            chances[patch] = EVIDENCE_WEIGHT * evidence(space, described) + np.log(prior)
            task.advance()
            if len(chances) > 2 and patch != max(chances, key=chances.__getitem__):
                break  # a still finer one would cost more than all the others
    return max(chances, key=chances.__getitem__)
