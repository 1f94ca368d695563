"""Fitting counters to one collection, again and again, with all that takes long kept between the fits."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data import Collection
from directcopy.data.decoding.picture import Box
from directcopy.data.raster import Raster, Rasters
from directcopy.tasks.context import Context
from directcopy.tasks.segment.fitting import sample_windows
from directcopy.tasks.segment.grid import Grid
from directcopy.tasks.segment.matching import usual_size
from directcopy.tasks.segment.memory import PixelPool
from directcopy.tasks.segment.objects.corrections import Objects
from directcopy.tasks.segment.objects.counter import Counter
from directcopy.tasks.segment.objects.examples import examples_of, in_patches, targets_of, usable_turns
from directcopy.tasks.segment.objects.features import PatchSpace, has_data, patch_for
from directcopy.tasks.segment.objects.learning import Check, learn
from directcopy.tasks.segment.objects.marks import ObjectMarks
from directcopy.tasks.segment.objects.peaks import Peaks
from directcopy.tasks.segment.objects.sizes import Measurer
from directcopy.tasks.segment.patches import Patches, Window
from directcopy.tasks.segment.segment import open_patches

_PATCHES_FOR_AXES = 4000
_KEPT_BYTES = 150_000_000
_DRAFT_PATCH = 20  # pixels: a draft of any width takes the axes of patches with this side


class _Scale(NamedTuple):
    space: PatchSpace
    pool: PixelPool


def open_counting(
    context: Context,
    data: Collection,
    flags: Mapping[str, Any],
    saved: Counter | None = None,
    marked: Sequence[Raster] = (),
) -> "CountSession":
    return CountSession(*open_patches(context, data, flags, earlier=True, saved=saved, marked=marked))


class CountSession:
    """A collection's images with their features. `check` says how the marks of the last fit fared."""

    check: Check

    def __init__(self, images: Rasters, patches: Patches) -> None:
        self.images, self.rasters, self.patches = images, list(images.readable), patches
        self._measurer, self._scales = Measurer(patches.format), dict[float, _Scale]()
        self._drafts = defaultdict[float, int](int)  # how many were fitted with each side of a patch
        self._described = LRUCache[Any, tuple[Tensor, Tensor]](_KEPT_BYTES, lambda pair: pair[0].nbytes)

    def guess_width(self, marks: ObjectMarks) -> float:
        """Return the width at which to look for objects like the marked ones, in pixels."""
        return self._measurer.guess_width(_with_objects(marks))

    def prepare_drafts(self) -> None:
        """Compute what every `draft` will need."""
        self._scale(_DRAFT_PATCH)

    def prepare(self, raster: Raster, width: float, box: Box, draft: bool) -> None:
        """Compute what a fit will need once this `box` of an image has marks."""
        grid = Grid(raster, patch := patch_for(width))
        part = grid.around(box, 0)
        windows = [Window(grid, region) for region in self.patches.regions(grid) if region.overlap(part)]
        for window in windows:
            for turns in usable_turns(self.patches):
                self._describe(_DRAFT_PATCH if draft else patch, window, turns)

    def fit(self, marks: ObjectMarks, width: float, stated: bool = False, draft: bool = False) -> Counter:
        """Fit a counter for objects of this usual `width`. If a person `stated` it, clicks get such boxes.

        A `draft` is quick at a new width. It looks at no other images, and learns from one more turn of the
        marked windows than the last draft of that width. With all turns, it is as good as a full fit.
        """
        patch, measurer = patch_for(width), self._measurer
        scale, turns = patch, usable_turns(self.patches)
        if draft:
            self._drafts[patch] += 1
            scale, turns = _DRAFT_PATCH, turns[: self._drafts[patch]]
        factor = width / measurer.usual_width(_with_objects(marks)) if stated else 1
        space, pool = self._scale(scale)
        targets = targets_of(marks, *measurer.sizes(_with_objects(marks), factor), patch)
        examples = examples_of(self.patches, marks, targets, patch, turns, partial(self._describe, scale))
        misses = [in_patches(image, patch, image.misses) for image in marks.images]
        rule, self.check = learn(examples, targets, misses, len(marks.classes))
        assert self.patches.description
        return Counter(
            width, marks.classes, space, rule, self.patches.description, usual_size(self.rasters), pool
        )

    def unclicked(self, counter: Counter, marks: ObjectMarks) -> list[Objects]:
        """Return, for each image of the last fit, the unmarked objects that show it to be partly marked."""
        none = Peaks(np.empty((0, 2)), np.empty(0, np.float32), np.empty(0, np.int64))
        found = [self.check.unmarked.get(at, none) for at in range(len(marks.images))]
        return [
            counter.described(
                Grid(image.raster, counter.patch),
                peaks,
                torch.zeros(len(peaks.scores), len(counter.classes) + 2),
            )
            for image, peaks in zip(marks.images, found, strict=True)
        ]

    def _scale(self, patch: float) -> _Scale:
        if patch not in self._scales:
            with progress.task("Fitting to the images", 1):
                windows = sample_windows(self.patches, self.images, patch)
                totals = np.cumsum([window.region.columns * window.region.rows for window in windows])
                windows = windows[: max(4, (totals <= _PATCHES_FOR_AXES).sum())]
                space = PatchSpace.of(self.patches, windows)
                pool = PixelPool.of(windows, [space.sample(self.patches, window) for window in windows])
            self._scales[patch] = _Scale(space, pool)
        return self._scales[patch]

    def _describe(self, scale: float, window: Window, turns: int) -> tuple[Tensor, Tensor]:
        grid, region = window
        if (key := (scale, grid.raster, grid.columns, grid.rows, region, turns)) not in self._described:
            vectors = self._scale(scale).space.vectors(self.patches, window, turns)
            self._described[key] = vectors.half(), has_data(self.patches, window)
        return self._described[key]


def _with_objects(marks: ObjectMarks) -> ObjectMarks:
    if not any(len(image.x) for image in marks.images):
        raise InputError("No object is marked. Click on one.")
    return marks
