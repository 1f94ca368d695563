"""Locating faults in a collection: a heat map, a mask and an overlay for each image."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import interpolate, pad

from directcopy.core import progress
from directcopy.data.decoding.picture import Box
from directcopy.data.raster import Raster, Rasters, blocks
from directcopy.tasks.drawing.mask_files import (
    NO_DATA,
    ResultFolder,
    mask_file,
    mask_suffix,
    measured,
    name_classes,
    rounded,
    tiff_file,
    unique_names,
)
from directcopy.tasks.drawing.overlays import Overlay
from directcopy.tasks.segment.anomalies import WORST, FaultDetector, image_score
from directcopy.tasks.segment.fine import DETAIL, MARGIN, guided_filter, upsampled
from directcopy.tasks.segment.grid import Grid
from directcopy.tasks.segment.segmenter import block_side

_NAMES, _PALETTE = {0: "good", 1: "fault"}, {0: (0, 0, 0), 1: (213, 94, 0)}
_RADIUS = 8  # of the guided filter, in fine pixels
_OUTLINE = 0.7  # A fault's outline lies this far along the way from its image's median heat to its own peak.
_MOST_USUAL = 0.9  # Above this median, the image is faulty all over, and its mask says so.


class Fault(NamedTuple):
    score: float
    pixels: int
    area: float  # NaN if the file gives no scale


def files_for(images: Rasters, folder: ResultFolder) -> dict[Raster, list[str]]:
    """Each image's mask, heat map and overlay. Refuses to go on if someone's own file is in the way."""
    names = zip(images.readable, unique_names([raster.name for raster in images.readable]), strict=True)
    files = {
        raster: [f"masks/{name}{mask_suffix(raster)}", f"heat/{name}.tif", f"overlays/{name}.jpg"]
        for raster, name in names
    }
    folder.require_ours([name for own in files.values() for name in own])
    return files


def write_faults(
    detector: FaultDetector, images: Rasters, folder: ResultFolder, files: dict[Raster, list[str]]
) -> dict[Raster, Fault]:
    """Images that an earlier run finished with the same detector are left as they are."""
    fingerprint = detector.fingerprint()

    def located(raster: Raster) -> Fault:
        key = f"{fingerprint} {raster.item.key}"
        if not (fault := folder.earlier(key, files[raster])):
            fault = _write(detector, raster, folder, *files[raster])
            folder.finished(key, files[raster], fault)
        task.advance()
        return Fault(*fault)

    with progress.task("Looking for faults", len(images.readable)) as task:
        return dict(images.each(located))


def _write(
    detector: FaultDetector,
    raster: Raster,
    folder: ResultFolder,
    mask_name: str,
    heat_name: str,
    picture: str,
) -> Fault:
    grid, of_patches = Grid(raster, detector.patch), detector.heat(raster)
    score, median = round(image_score(of_patches), 4), float(of_patches.nanmedian())
    of_patches = of_patches.nan_to_num(median)
    is_unusual = score > detector.threshold
    levels = _outline_levels(detector, grid, of_patches, median) if is_unusual else None
    sums, overlay, beside = np.zeros((2, 256)), Overlay(raster, {1: _PALETTE[1]}), Overlay(raster, {})
    with (
        folder.writing(mask_name) as mask_partial,
        folder.writing(heat_name) as heat_partial,
        mask_file(mask_partial, raster, _PALETTE) as write_mask,
        tiff_file(heat_partial, raster, "float32", math.nan) as write_heat,
    ):
        for box in blocks(raster, block_side(detector.patch, 4)):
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
            write_mask(box, mask)
            overlay.add(box, pixels, mask)
            beside.add(box, _in_colour(heat, detector.threshold), mask)
            sums += measured(raster, box, mask)
    if mask_name.endswith(".tif"):
        name_classes(folder.path / mask_name, _NAMES, _PALETTE)
    with folder.writing(picture) as partial:
        overlay.save(partial, beside.picture)
    return Fault(score, int(sums[0, 1]), float(rounded(sums[1, 1])))


def _heat_of_pixels(detector: FaultDetector, grid: Grid, of_patches: Tensor, box: Box) -> np.ndarray:
    """The patches' heat, smoothed along the image's edges."""
    region = grid.around(box, MARGIN)
    x = grid.read(region, DETAIL, detector.patches.format)[0]
    heat = interpolate(of_patches[None, None, *region.slices], x.shape[1:], mode="bilinear")[0]
    return upsampled(guided_filter(heat, x, _RADIUS), *grid.within(region, *_pixels_of(box)))[0].numpy()


def _outline_levels(detector: FaultDetector, grid: Grid, of_patches: Tensor, median: float) -> np.ndarray:
    """For each patch, the heat from which its pixels belong to a fault, or infinity if no fault is near.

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
    """The same colours in all images: black up to 0.4, orange at the threshold, and yellow well above it."""
    return colormaps["inferno"](0.7 * (heat - 0.4) / (threshold - 0.4), bytes=True)[..., :3]
