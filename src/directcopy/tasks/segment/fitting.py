"""Fitting a segmenter: choose the scale, describe the marks and some unmarked pixels, and learn."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import torch

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data.raster import Raster, Rasters
from directcopy.tasks.drawing.mask_files import NO_DATA
from directcopy.tasks.segment.grid import LARGEST_PATCH, Grid, usual_patch
from directcopy.tasks.segment.learning import MarkedPixels, PixelHyperparameters, evidence, learn
from directcopy.tasks.segment.marks import Marked, Marks, marks_need, taking_turns
from directcopy.tasks.segment.matching import usual_size
from directcopy.tasks.segment.memory import MarkMemory, PixelPool, mark_ids
from directcopy.tasks.segment.patches import Patches, Window
from directcopy.tasks.segment.segmenter import Segmenter
from directcopy.tasks.segment.space import FeatureSpace, Maps, Points, fit_space, joined, random_places
from directcopy.vectors.arrays import seeded_rows
from directcopy.vectors.calibration import EVIDENCE_WEIGHT

# Times the usual patch, with their prior chances. Each step down triples the time that an image takes.
SCALES = {2.0: 0.1, 1.0: 0.5, 0.58: 0.3, 0.33: 0.1}
_FINEST = 8  # pixels: the network would only see them enlarged further
_FEWEST_STROKES = 20  # to choose a scale by
_UNMARKED_WINDOWS, _MARKED_WINDOWS, _WINDOWS_FOR_CHOOSING = 16, 4, 24
MOST_MARKS, _MOST_REMEMBERED = 600, 1000
_PIXELS_OF_A_WINDOW = 300


def fit(
    patches: Patches, images: Rasters, marks: Marks, patch: float | None = None, adapt: bool = True
) -> tuple[Segmenter, PixelHyperparameters]:
    """Fit a segmenter to marks. `patch` fixes the scale, which the marks otherwise choose."""
    marked = marks.thinned(MOST_MARKS)
    _require_readable(patches, marked, patch or usual_patch([image.raster for image in marked]))
    patch = patch or _choose_patch(patches, marked)
    with progress.task("Fitting to the images", 1):
        windows = _windows_to_fit(patches, images, marked, patch)
        space, pool = fit_space(patches, windows, adapt)
    pixels, ids = _described(patches, marked, patch, space)
    rule, settings = learn(space, pool, pixels)
    segmenter = Segmenter(patch, marks.classes, marks.values, space, rule)
    return _with_memory(segmenter, patches, images, windows, pixels, ids), settings


def ready_to_save(segmenter: Segmenter, patches: Patches, images: Rasters, marks: Marks) -> Segmenter:
    """Add what `fit` would remember to a segmenter that the brush has fitted to `marks`."""
    marked, patch = marks.thinned(MOST_MARKS), segmenter.patch
    windows = _windows_to_fit(patches, images, marked, patch)
    return _with_memory(
        segmenter, patches, images, windows, *_described(patches, marked, patch, segmenter.space)
    )


def joined_classes(saved: Segmenter, marks: Marks, model: object) -> dict[str, int]:
    """Return the value of each class that a saved segmenter has once it has learned `marks` too.

    Its classes keep their values. One only goes if each of its marks has been given another class.
    """
    values = dict(zip(saved.classes, saved.values, strict=True))
    if saved.memory:
        kept = saved.memory.labels.numpy()[~np.isin(saved.memory.mark_ids, mark_ids(marks.images))]
        values = {n: values[n] for at, n in enumerate(saved.classes) if at in kept or n in marks.classes}
    elif missing := [name for name in saved.classes if name not in marks.classes]:
        raise InputError(
            f"{model} was saved by an older directcopy, which kept no marks, so these would make it lose "
            f"{', '.join(missing):.200}. Give marks for all of its classes."
        )
    for name, value in zip(marks.classes, marks.values, strict=True):
        free = sorted(set(range(NO_DATA)) - set(values.values()))
        values.setdefault(name, value if value in free else free[0])
    if len(values) < 2:
        raise InputError(f"These marks give every mark of {model} the same class. Mark the background too.")
    return values


def fit_further(
    saved: Segmenter,
    patches: Patches,
    images: Rasters,
    marks: Marks,
    values: dict[str, int],
    patch: float | None,
) -> tuple[Segmenter, PixelHyperparameters]:
    """Fit a saved segmenter to its own marks and to `marks`. `values` are the `joined_classes`."""
    classes = list(values)
    numbers = np.array([classes.index(name) for name in marks.classes])
    marks = Marks(
        classes, list(values.values()), [m._replace(labels=numbers[m.labels]) for m in marks.images]
    )
    if not (memory := saved.memory):
        segmenter, settings = fit(patches, images, marks, patch or saved.patch)
        return replace(segmenter, colours=saved.colours), settings
    marked, space = marks.thinned(MOST_MARKS), saved.space
    _require_readable(patches, marked, saved.patch)
    new, new_ids = _described(patches, marked, saved.patch, space)
    kept = torch.from_numpy(~np.isin(memory.mark_ids, mark_ids(marks.images)))
    old_labels = [classes.index(saved.classes[label]) for label in memory.labels[kept]]
    labels = torch.tensor([*old_labels, *np.sort(numbers)[new.labels.numpy()].tolist()])
    strokes = torch.cat([memory.strokes[kept], new.strokes + memory.strokes.max() + 1])
    rows = taking_turns(strokes.numpy(), labels.numpy(), _MOST_REMEMBERED)
    pixels = MarkedPixels(joined([memory.marks.points.select(kept), new.points]), labels, strokes).select(
        rows
    )
    with progress.task("Fitting to the images", 1):
        pool = _pool(patches, space, _windows_to_fit(patches, images, marked, saved.patch))
    pool = PixelPool(*map(torch.cat, zip(memory.pool, pool, strict=True)))
    rule, settings = learn(space, pool.points, pixels)
    memory = MarkMemory.of(pixels, np.concatenate([memory.mark_ids[kept], new_ids])[rows], pool)
    changed = {"rule": rule, "description": patches.description, "memory": memory}
    return replace(saved, classes=classes, values=marks.values, **changed), settings  # type: ignore[arg-type]


def sample_pixels(patches: Patches, space: FeatureSpace, window: Window) -> Points:
    return space.maps(patches, window).at(
        *random_places(patches, window, _PIXELS_OF_A_WINDOW, sum(window.region))
    )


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


def _with_memory(
    segmenter: Segmenter,
    patches: Patches,
    images: Rasters,
    windows: Sequence[Window],
    pixels: MarkedPixels,
    ids: np.ndarray,
) -> Segmenter:
    memory = MarkMemory.of(pixels, ids, _pool(patches, segmenter.space, windows))
    segmenter = replace(segmenter, description=patches.description, softness=patches.softness)
    return replace(segmenter, image_size=usual_size(images.readable), memory=memory)


def _require_readable(patches: Patches, marked: Sequence[Marked], patch: float) -> None:
    for window, _ in _by_window(patches, marked, patch):
        with marks_need(window.grid.raster.name):
            window.grid.read(window.region, 1, patches.format)


def _windows_to_fit(
    patches: Patches, images: Rasters, marked: Sequence[Marked], patch: float
) -> list[Window]:
    """Return some windows from all over the images, and a few more that have marks."""
    windows = sample_windows(patches, images, patch)
    known = {(grid.raster.item.key, region) for grid, region in windows}
    others = [
        w for w, _ in _by_window(patches, marked, patch) if (w.grid.raster.item.key, w.region) not in known
    ]
    return [*windows, *others[:_MARKED_WINDOWS]]


def _described(
    patches: Patches, marked: Sequence[Marked], patch: float, space: FeatureSpace
) -> tuple[MarkedPixels, np.ndarray]:
    """Return the marks' features and their ids, in one order."""
    in_order = [part for _, part in _by_window(patches, marked, patch)]
    return examples(patches, marked, patch, partial(space.maps, patches)), mark_ids(in_order)


def _pool(patches: Patches, space: FeatureSpace, windows: Sequence[Window]) -> PixelPool:
    return PixelPool.of(windows, [sample_pixels(patches, space, window) for window in windows])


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
