"""Where an image is unusual: each patch's distance from the nearest patch of some good images.

1. The distance, which is AnomalyDINO's (Damm et al. 2024), is taken at three depths and two scales.
2. It is averaged over the patches of the same image that are most alike. So the inside of a large fault
   shares the heat of its rim, and a lone odd patch counts for less.
3. The six distances are added, each as a multiple of its median in the good images.
4. Half of the image's own median is taken off, since other light or another batch raises every patch.

Every good image is scored without its own patches, as a new one would be. Those scores give the threshold.
"""

import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data.raster import Raster, Rasters, blocks
from directcopy.tasks.segment.grid import Grid, PatchRange, blended, usual_patch
from directcopy.tasks.segment.patches import Patches, Window
from directcopy.vectors.arrays import seeded_rows
from directcopy.vectors.gaussian import conformal_quantile

_FEWEST, _MOST = 3, 64  # good images
_MOST_COPIES, _COPY_GAP, _COPY_DIFFERENCE = 3, 0.4, 8  # the last is in grey levels
_BANK_SIZE = 12_000  # patches, at each scale
_FINE_ENOUGH = 16  # pixels to a patch
_ALIKE, _SHARE_OF_ALIKE = 24, 0.7  # step 2: how many patches, and their weight against the patch's own
_SHARE_OF_MEDIAN = 0.5  # step 4
WORST = 6  # An image's score is the mean of this many patches: a number, so that its size plays no part.
_COVERAGE = 0.95  # the share of good images that stay under the threshold


class MemoryBank(NamedTuple):
    """Good patches at one scale."""

    patch: float
    vectors: list[Tensor]  # for each depth, of unit length
    owners: Tensor  # the good image that each is from

    def without(self, owner: int | None) -> "MemoryBank":
        if owner is None:
            return self
        others = self.owners != owner
        return MemoryBank(self.patch, [depth[others] for depth in self.vectors], self.owners[others])

    def distances(self, depths: Sequence[Tensor]) -> Tensor:
        """Return each patch's distance from the nearest good one, as (rows, columns, depths)."""
        pairs = zip(depths, self.vectors, strict=True)
        cosines = torch.stack([(normalize(new, dim=2) @ good.T).amax(2) for new, good in pairs], 2)
        return (2 - 2 * cosines).clamp(min=0).sqrt()


class FaultDetector:
    """A detector that is fitted to good images. A typical one scores 1, and few score above `threshold`."""

    def __init__(self, patches: Patches, images: Rasters, patch: float | None = None) -> None:
        self.patches = patches
        digests = dict(images.each(_digest, images.spread(_MOST)))
        distinct = list({key: raster for raster, key in digests.items()}.values())
        originals = {digests[r]: original for r, original in _originals(patches, images, distinct).items()}
        good = list(dict.fromkeys(originals.values()))
        _require_enough(len(good), images)
        self._owners = {key: good.index(original) for key, original in originals.items()}
        usual = usual_patch(images.readable)
        # A fault is small, so a large photo is looked at more closely than it is for its classes.
        self.patch = patch or (usual if usual < _FINE_ENOUGH else max(_FINE_ENOUGH, usual / 2))
        with progress.task("Learning what is good", 2 * len(good)) as task:
            self._banks = _banks(patches, images, good, (self.patch, 2 * self.patch), task)
            held_out = []
            for _, distances in images.each(self._distances, good):
                held_out += [] if distances.isnan().all() else [distances]
                task.advance()
        _require_enough(len(held_out), images)
        every = torch.cat([distances.flatten(1) for distances in held_out], 1)
        self._weights = 1 / every.nanmedian(1).values.clamp(min=1e-3)
        scores = np.array([image_score(self._combined(distances)) for distances in held_out])
        typical = max(float(np.median(scores)), 1e-3)
        self._weights /= typical
        highest = float(conformal_quantile(torch.from_numpy(scores), _COVERAGE))
        self.threshold = math.ceil(1e4 * max(highest / typical, 1) + 0.5) / 1e4  # scores have four decimals

    def heat(self, raster: Raster) -> Tensor:
        """Return how unusual each patch is, as (rows, columns), with NaN where there is no data."""
        return self._combined(self._distances(raster))

    def fingerprint(self) -> str:
        """Return a text that two detectors share only if they give the same heat."""
        checksum = float(self._banks[0].vectors[0].sum())
        return f"{self.patch} {self.threshold} {self._weights.tolist()} {checksum}"

    def _combined(self, distances: Tensor) -> Tensor:
        heat = torch.tensordot(self._weights, distances, 1)
        return heat - _SHARE_OF_MEDIAN * heat.nanmedian()

    def _distances(self, raster: Raster) -> Tensor:
        """Return each patch's distances (scales × depths, rows, columns), on the finer scale's grid."""
        patches, owner = self.patches, self._owners.get(_digest(raster))
        fine, coarse = (bank.without(owner) for bank in self._banks)
        grid, coarse_grid = Grid(raster, fine.patch), Grid(raster, coarse.patch)
        at_coarse = blended(
            patches.regions(coarse_grid),
            lambda region: coarse.distances(patches.depths(Window(coarse_grid, region))),
            coarse_grid.whole,
        )
        at_coarse = interpolate(at_coarse[None], (grid.rows, grid.columns), mode="bilinear")[0]

        def of_window(region: PatchRange) -> Tensor:
            window = Window(grid, region)
            both = fine.distances(patches.depths(window)), at_coarse.permute(1, 2, 0)[region.slices]
            distances = averaged_over_alike(torch.cat(both, 2), patches(window))
            valid = grid.read(region, 1, patches.format)[1]
            return distances if valid is None else distances.masked_fill(~valid[..., None], math.nan)

        return blended(patches.regions(grid), of_window, grid.whole)


def averaged_over_alike(values: Tensor, vectors: Tensor) -> Tensor:
    """Draw `values` (rows, columns, n) towards their mean over the patches with the nearest `vectors`."""
    x = vectors.flatten(0, 1)
    alike = (x @ x.T).topk(min(_ALIKE, math.ceil(len(x) / 16))).indices  # never much of a small image
    return values.lerp(values.flatten(0, 1)[alike].mean(1).view_as(values), _SHARE_OF_ALIKE)


def image_score(heat: Tensor) -> float:
    values = heat[~heat.isnan()]
    return float(values.topk(min(WORST, len(values))).values.mean()) if len(values) else 0.0


def require_same_bands(images: Rasters, good: Rasters) -> None:
    """Refuse images of which none has the good ones' bands. A few grey photos among colour ones pass."""
    if {raster.bands for raster in images.readable}.isdisjoint(raster.bands for raster in good.readable):
        one, other = good.readable[0], images.readable[0]
        raise InputError(
            f"The good image {one.name} has {progress.counted(one.bands, 'band')}, but {other.name} has "
            f"{other.bands}. Give --normal images that were taken and saved as the others were."
        )


def _banks(
    patches: Patches, images: Rasters, good: Sequence[Raster], scales: Sequence[float], task: progress.Task
) -> list[MemoryBank]:
    """Build a bank for each scale. Every good patch has the same chance to be kept."""
    shares = {}
    for patch in scales:
        regions = [region for raster in good for region in patches.regions(Grid(raster, patch))]
        shares[patch] = _BANK_SIZE / sum(region.rows * region.columns for region in regions)

    def bank_of(raster: Raster, patch: float) -> MemoryBank:
        grid, owner, parts = Grid(raster, patch), good.index(raster), []
        for region in patches.regions(grid):
            count, valid = region.rows * region.columns, grid.read(region, 1, patches.format)[1]
            rows = seeded_rows(count, math.ceil(shares[patch] * count), owner)
            rows = rows if valid is None else rows[valid.flatten().numpy()[rows]]
            vectors = [normalize(m.flatten(0, 1)[rows]) for m in patches.depths(Window(grid, region))]
            parts.append(MemoryBank(patch, vectors, torch.full((len(rows),), owner)))
        return _joined(parts)

    by_image = []
    for _, banks in images.each(lambda raster: [bank_of(raster, patch) for patch in scales], good):
        by_image += [banks] if all(len(bank.owners) for bank in banks) else []
        task.advance()
    _require_enough(len(by_image), images)
    return [_joined(banks) for banks in zip(*by_image, strict=True)]


def _joined(banks: Sequence[MemoryBank]) -> MemoryBank:
    vectors = [torch.cat(depth) for depth in zip(*(bank.vectors for bank in banks), strict=True)]
    return MemoryBank(banks[0].patch, vectors, torch.cat([bank.owners for bank in banks]))


def _originals(patches: Patches, images: Rasters, rasters: Sequence[Raster]) -> dict[Raster, Raster]:
    """Return for each image the first of its copies, such as a PNG for its JPEG, or else the image itself.

    Good parts can all be much alike. So copies must also be few, and far more alike than the next image is.
    """

    def thumbnail(raster: Raster) -> np.ndarray:
        edges = 0, 0, min(raster.width, 8192), min(raster.height, 8192)
        return raster.resampled(edges, (128, 128), patches.format).values.mean(2).ravel()

    thumbnails = dict(images.each(thumbnail, rasters))
    rasters, x = list(thumbnails), torch.from_numpy(np.array(list(thumbnails.values())))
    distances, order = (torch.cdist(x, x) / 128).sort(stable=True)
    first = list(range(len(x)))
    for row, near in enumerate(distances):
        for count in range(1, min(_MOST_COPIES, len(x) // _FEWEST - 1) + 1):
            if near[count] < min(_COPY_DIFFERENCE, _COPY_GAP * near[count + 1]):
                first[row] = first[int(order[row, : count + 1].min())]
    if copies := [row for row, original in enumerate(first) if row != original]:
        progress.note(
            f"Left out {progress.counted(len(copies), 'good image')} as near-copies, such as "
            f"{rasters[copies[0]].name}, of {rasters[first[copies[0]]].name}."
        )
    return {raster: rasters[original] for raster, original in zip(rasters, first, strict=True)}


def _digest(raster: Raster) -> bytes:
    """Hash an image's pixels, so that its copies are known and cannot vouch for it."""
    digest = hashlib.sha256()
    for box in blocks(raster, 2048):
        digest.update(raster.stored(box).values.tobytes())
    return digest.digest()


def _require_enough(count: int, images: Rasters) -> None:
    if count < _FEWEST:
        raise InputError(
            f"{images.collection.source} has {progress.counted(count, 'different image')}, too few to say "
            f"what is good. Give {_FEWEST} or more."
        )
