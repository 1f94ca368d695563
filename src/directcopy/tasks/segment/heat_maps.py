"""Locating faults in a collection: a heat map, a mask and an overlay for each image."""

import math
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import interpolate, pad

from directcopy.data.decoding.picture import Box
from directcopy.data.raster import Raster, blocks
from directcopy.tasks.drawing.mask_files import NO_DATA, MaskBlock, tiff_file
from directcopy.tasks.drawing.overlays import Overlay
from directcopy.tasks.segment.anomalies import WORST, FaultDetector, image_score
from directcopy.tasks.segment.fine import DETAIL, MARGIN, guided_filter, upsampled
from directcopy.tasks.segment.folder import Blocks, ImageResult, MaskFolder
from directcopy.tasks.segment.grid import Grid
from directcopy.tasks.segment.segmenter import block_side

NAMES, _PALETTE = {0: "good", 1: "fault"}, {0: (0, 0, 0), 1: (213, 94, 0)}
_RADIUS = 8  # of the guided filter, in fine pixels
_OUTLINE = 0.7  # A fault's outline lies this far along the way from its image's median heat to its own peak.
_MOST_USUAL = 0.9  # Above this median, the image is faulty all over, and its mask says so.


def write_faults(detector: FaultDetector, out: MaskFolder, table: Path | None = None) -> list[ImageResult]:
    """Write a mask, a heat map and an overlay for each image. `table` is where their scores will go."""

    def draw(raster: Raster) -> tuple[Blocks, Overlay, float]:
        of_patches, heat_picture = detector.heat(raster), Overlay(raster, {})
        score = round(image_score(of_patches), 4)
        overlay = Overlay(raster, {1: _PALETTE[1]}, heat_picture.picture)
        return _mask_blocks(detector, raster, of_patches, score, out, heat_picture), overlay, score

    return out.fill(detector.fingerprint(), _PALETTE, draw, table)


def _mask_blocks(
    detector: FaultDetector,
    raster: Raster,
    of_patches: Tensor,
    score: float,
    out: MaskFolder,
    picture: Overlay,
) -> Blocks:
    """Yield the mask of an image's faults, and meanwhile write its heat in a file and in `picture`."""
    grid, median = Grid(raster, detector.patch), float(of_patches.nanmedian())
    of_patches = of_patches.nan_to_num(median)
    levels = _outline_levels(detector, grid, of_patches, median) if score > detector.threshold else None
    with (
        out.folder.writing(out.files[raster][2]) as partial,
        tiff_file(partial, raster, "float32", math.nan) as write_heat,
    ):
        for box in blocks(raster, block_side(grid.patch, 4)):
            pixels, valid = raster.read(box, detector.patches.format)
            heat = _heat_of_pixels(detector, grid, of_patches, box)
            mask = np.zeros(heat.shape, np.uint8)
            if levels is not None:
                across, down = grid.within(grid.whole, *_pixels_of(box))
                under = np.ix_((down * grid.rows).long().numpy(), (across * grid.columns).long().numpy())
                mask[heat >= levels[under]] = 1
            if valid is not None:
                heat[~valid], mask[~valid] = math.nan, NO_DATA
            write_heat(box, heat)
            picture.add(box, _in_colour(heat, detector.threshold), mask)
            yield MaskBlock(box, pixels, mask)


def _heat_of_pixels(detector: FaultDetector, grid: Grid, of_patches: Tensor, box: Box) -> np.ndarray:
    """Return the heat of each pixel in a box: its patch's, smoothed along the image's edges."""
    region = grid.around(box, MARGIN)
    x = grid.read(region, DETAIL, detector.patches.format)[0]
    heat = interpolate(of_patches[None, None, *region.slices], x.shape[1:], mode="bilinear")[0]
    return upsampled(guided_filter(heat, x, _RADIUS), *grid.within(region, *_pixels_of(box)))[0].numpy()


def _outline_levels(detector: FaultDetector, grid: Grid, of_patches: Tensor, median: float) -> np.ndarray:
    """Return the heat from which each patch's pixels belong to a fault, or infinity if no fault is near.

    A fault is a group of warm patches that would make its image unusual by itself, or else the hottest group.
    Each has a level of its own: at the threshold itself, a strong fault would have a wide halo, and of a
    faint one only the tip would show.
    """
    usual = min(median, _MOST_USUAL)
    low = usual + _OUTLINE * (detector.threshold - usual)
    groups, count = ndimage.label(of_patches > low, np.ones((3, 3)))
    levels, hottest = np.full(count + 1, np.inf), of_patches.max()
    for group, (rows, columns) in ndimage.value_indices(groups, ignore_value=0).items():
        heat = of_patches[rows, columns]
        if image_score(pad(heat, (0, WORST), value=low)) > detector.threshold or heat.max() == hottest:
            left, top = int(columns[heat.argmax()] * grid.across), int(rows[heat.argmax()] * grid.down)
            box = left, top, math.ceil(grid.across), math.ceil(grid.down)
            peak = float(_heat_of_pixels(detector, grid, of_patches, box).max())
            levels[group] = min(peak, usual + _OUTLINE * (peak - usual))
    return ndimage.minimum_filter(levels[groups], 3)  # type: ignore[no-any-return]


def _pixels_of(box: Box) -> tuple[np.ndarray, np.ndarray]:
    return box[0] + np.arange(box[2]), box[1] + np.arange(box[3])


def _in_colour(heat: np.ndarray, threshold: float) -> np.ndarray:
    """Colour heat alike in all images: black up to 0.4, orange at the threshold, and yellow well above."""
    return colormaps["inferno"](0.7 * (heat - 0.4) / (threshold - 0.4), bytes=True)[..., :3]
