"""What the brush paints on: views of the images, and the segmenter that the strokes so far give."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache
from PIL import Image
from torch import Tensor

from directcopy.core import progress
from directcopy.data.decoding.picture import Box
from directcopy.data.items import Unreadable
from directcopy.data.raster import Raster, Rasters, WindowPixels
from directcopy.page.edits import Refused
from directcopy.page.project import Project
from directcopy.tasks.drawing.mask_files import class_colours
from directcopy.tasks.drawing.overlays import tinted
from directcopy.tasks.segment import fitting
from directcopy.tasks.segment.grid import WINDOW, Grid, usual_patch
from directcopy.tasks.segment.learning import doubts, learn
from directcopy.tasks.segment.marks import Click, Marks, marks_of
from directcopy.tasks.segment.patches import Patches, Window
from directcopy.tasks.segment.segmenter import Segmenter
from directcopy.tasks.segment.space import Maps, Points, fit_space, joined, random_places

_SMALLEST, _LARGEST = 480, 1024  # pixels, along the longer side of a picture
_MOST_MARKS = 400
_KEPT_BYTES = 200_000_000
_SAMPLED, _NEW_VIEWS = 200, 3  # pixels that tell a view's doubt, and views that each search adds


class Viewport(NamedTuple):
    """A whole image, or a part of a large one."""

    image: int
    box: Box


class Scale:
    """All that is fitted to the images at one scale."""

    def __init__(self, patches: Patches, images: Rasters, patch: float) -> None:
        self.patch, self._patches = patch, patches
        self.windows = fitting.sample_windows(patches, images, patch)
        self.space, pool = fit_space(patches, self.windows)
        self.pool = pool.select(slice(None, None, 2))  # a stroke cannot wait for all of it
        self.samples: dict[int, Points] = {}  # by view
        self._maps = LRUCache[Any, Maps](_KEPT_BYTES, lambda maps: maps.deep.nbytes + maps.fine.nbytes)

    def describe(self, window: Window) -> Maps:
        if (key := (window.grid.raster, window.region)) not in self._maps:
            self._maps[key] = self.space.maps(self._patches, window)
        return self._maps[key]


class BrushSession:
    """The views of a project's images, and the segmenter that its strokes give."""

    def __init__(self, project: Project, images: Rasters, patches: Patches) -> None:
        self._images, self.rasters, self.patches = images, list(images.readable), patches
        self._project, ids = (
            project,
            dict(zip(images.collection.paths, project.catalog("marks").ids, strict=False)),
        )
        self.ids = [ids[raster.name] for raster in self.rasters]
        self._by_id = dict(zip(reversed(self.ids), reversed(self.rasters), strict=True))
        self._usual, self.scales = usual_patch(self.rasters), fitting.scales_for(self.rasters)
        self.views = [
            Viewport(image, (left, top, width, height))
            for image, raster in enumerate(self.rasters)
            for top, height in _parts(raster.height, self._usual)
            for left, width in _parts(raster.width, self._usual)
        ]
        self.largest_view = max(width * height for _, (_, _, width, height) in self.views)  # in pixels
        self._scales: dict[float, Scale] = {}
        self._fitted: tuple[Any, Segmenter | None] = None, None
        self._marks: Marks  # of that fit
        self._doubts: Callable[[Points], Tensor]  # of that fit
        self._painted, self._lost = set[Raster](), set[Raster]()  # images with strokes, and those unreadable
        self._pictures = LRUCache[int, WindowPixels](8)

    def about(self, image: int) -> dict[str, Any]:
        """Describe an image and its views, which start at `first` and go row by row."""
        raster = self.rasters[image]
        lefts, tops = ([start for start, _ in _parts(length, self._usual)] for length in raster.size)
        return {
            "number": image,
            "image": self.ids[image],
            "name": progress.legible(raster.name, ""),
            "size": raster.size,
            "first": bisect_left(self.views, image, key=lambda view: view.image),
            "lefts": lefts,
            "tops": tops,
        }

    def overlay(self, view: int, patch: float) -> tuple[Image.Image | None, dict[str, float]]:
        """Also each class's share of the view, in percent. It takes strokes of two classes."""
        try:
            return self._overlay(view, patch)
        except Unreadable as error:
            raise Refused(f"{self.rasters[self.views[view].image].name} {error}.") from error

    def _overlay(self, view: int, patch: float) -> tuple[Image.Image | None, dict[str, float]]:
        image, box = self.views[view]
        grid, scale = Grid(self.rasters[image], patch), self._scale(patch)
        if not (segmenter := self.segmenter(patch)):
            scale.describe(self._window(view, patch))  # so that the first strokes need not wait for it
            return None, {}
        window_scores = segmenter.window_scores(self.patches, grid)
        mask = segmenter.block(self.patches, grid, window_scores, box, self._shown(view)).mask
        counts = np.bincount(mask.ravel(), minlength=256)[segmenter.values]
        palette = dict(enumerate(class_colours(max(segmenter.values) + 1)))
        shares = (100 * counts / max(1, counts.sum())).round(1).tolist()
        return tinted(mask, palette), dict(zip(segmenter.classes, shares, strict=True))

    def segmenter(self, patch: float) -> Segmenter | None:
        """Fit to the strokes. Those on an image that cannot be read now are left out, with a warning."""
        self._lost = {raster for raster in self._lost if fault_of(raster)}
        try:
            return self._segmenter(patch)
        except Unreadable:
            faults = {raster: fault for raster in self._painted - self._lost if (fault := fault_of(raster))}
            if not faults:
                raise
        self._lost |= faults.keys()
        for raster, fault in faults.items():
            progress.warn(f"{raster.name} {fault}. Its strokes are kept, but are not used until it is back.")
        return self._segmenter(patch)

    def _segmenter(self, patch: float) -> Segmenter | None:
        revision, values, strokes = self._project.painting()
        placed = [(self._by_id[stroke.image], stroke) for stroke in strokes if stroke.image in self._by_id]
        self._painted = {raster for raster, _ in placed}
        if self._fitted[0] != (state := (revision, patch, frozenset(self._lost))):
            clicks = [
                Click(raster, x, y, stroke.label)
                for raster, stroke in placed
                for x, y in stroke.points
                if raster not in self._lost and x < raster.width and y < raster.height
            ]
            painted = {click.label for click in clicks}
            marks = marks_of(clicks, {name: value for name, value in values.items() if name in painted})
            segmenter, scale = None, self._scale(patch)
            if len(marks.classes) > 1:
                examples = fitting.examples(self.patches, marks.thinned(_MOST_MARKS), patch, scale.describe)
                rule, settings = learn(scale.space, scale.pool, examples)
                self._doubts = partial(doubts, scale.space, examples, settings)
                segmenter = Segmenter(patch, marks.classes, marks.values, scale.space, rule)
            self._fitted, self._marks = (state, segmenter), marks
        return self._fitted[1]

    def to_export(self, patch: float) -> Segmenter | None:
        """Return the segmenter with all that it needs to go on learning once it is saved."""
        segmenter = self.segmenter(patch)
        return segmenter and fitting.ready_to_save(segmenter, self.patches, self._images, self._marks)

    def most_in_doubt(self, patch: float, seen: Sequence[int]) -> tuple[int | None, int]:
        """The view, not `seen` yet, where two classes are oftenest close; and how many were compared."""
        if not self.segmenter(patch):
            raise Refused("Paint two classes first.")
        scale = self._scale(patch)
        known = {self.rasters.index(grid.raster) for grid, _ in scale.windows}
        order = np.random.default_rng(0).permutation(len(self.views)).tolist()
        waiting = [view for view in order if view not in scale.samples and view not in seen]
        # The images that the fit has looked at cost next to nothing.
        whole = len(self.views) == len(self.rasters)
        cheap = [view for view in waiting if whole and view in known]
        for view in [*cheap, *[view for view in waiting if view not in cheap][:_NEW_VIEWS]]:
            window = self._window(view, patch)
            for _, points in self._images.each(lambda _: self._sample(scale, window), [window.grid.raster]):  # noqa: B023
                scale.samples[view] = points
        unseen = {view: own for view, own in scale.samples.items() if view not in seen and len(own.deep)}
        if not unseen:
            return None, 0
        of_points = self._doubts(joined(list(unseen.values())))
        means = [float(own.mean()) for own in of_points.split([len(own.deep) for own in unseen.values()])]
        return list(unseen)[int(np.argmax(means))], len(unseen)

    def _sample(self, scale: Scale, window: Window) -> Points:
        return scale.describe(window).at(*random_places(self.patches, window, _SAMPLED, 0))

    def _scale(self, patch: float) -> Scale:
        if patch not in self.scales:
            raise Refused(f"The scales are {', '.join(map(str, self.scales))}.")
        if patch not in self._scales:
            self._scales[patch] = Scale(self.patches, self._images, patch)
        return self._scales[patch]

    def _window(self, view: int, patch: float) -> Window:
        """The one nearest to the view's middle."""
        image, (left, top, width, height) = self.views[view]
        grid = Grid(self.rasters[image], patch)
        x, y = (left + width / 2) / grid.across, (top + height / 2) / grid.down
        regions = self.patches.regions(grid)
        return Window(
            grid, min(regions, key=lambda r: math.hypot(r.left + r.columns / 2 - x, r.top + r.rows / 2 - y))
        )

    def _shown(self, view: int) -> WindowPixels:
        if view not in self._pictures:
            image, (left, top, width, height) = self.views[view]
            zoom = min(max(width, height, _SMALLEST), _LARGEST) / max(width, height)
            size = max(1, round(width * zoom)), max(1, round(height * zoom))
            edges = left, top, left + width, top + height
            self._pictures[view] = self.rasters[image].resampled(edges, size, self.patches.format)
        return self._pictures[view]


def fault_of(raster: Raster) -> str:
    """Return why an image cannot be read now, or "" if it can."""
    try:
        raster.stored((0, 0, 1, 1))
    except Unreadable as error:
        return str(error)
    return ""


def _parts(length: int, patch: float) -> list[tuple[int, int]]:
    """The starts and the lengths of even parts, each of about a window."""
    edges = np.linspace(0, length, max(1, round(length / patch / WINDOW)) + 1).round().astype(int)
    return list(zip(edges[:-1].tolist(), np.diff(edges).tolist(), strict=True))
