"""What patches are too coarse for: each pixel's own colour and texture, and the image's edges."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d, avg_pool2d, grid_sample, interpolate

DETAIL = 7  # fine pixels along a patch
MARGIN = 3  # patches, beyond which the filters here have all but faded
_BLURS = (0.5, 1, 2, 4)
_MOST_BANDS = 12
_RADIUS, _EPSILON = 4, 3e-4  # of the guided filter
_DETAIL_SHARE = 0.5  # the finest detail is partly noise


def fine_features(x: Tensor) -> Tensor:
    """Describe pixels (C, H, W) as (n, H, W): their colours, slopes and two curvatures at each blur."""
    x = _fewer_bands(x, _MOST_BANDS).contiguous()
    blurred = torch.from_numpy(np.stack([gaussian_filter(x, blur, axes=(1, 2)) for blur in _BLURS]))
    down, across = torch.gradient(blurred.mean(1), dim=(1, 2))
    (yy, xy), (xx,) = torch.gradient(down, dim=(1, 2)), torch.gradient(across, dim=2)
    mean, spread = (xx + yy) / 2, (((xx - yy) / 2).square() + xy.square()).sqrt()
    slope = (down.square() + across.square()).sqrt()
    return torch.cat([blurred.flatten(0, 1), x, slope, mean + spread, mean - spread])


def colours_among(features: int) -> int:
    """Return how many of the first fine features are the colours at the two finest blurs."""
    return 2 * (features - 3 * len(_BLURS)) // (len(_BLURS) + 1)


def follow_edges(
    coarse: Tensor, fine: Tensor, x: Tensor, pixels: np.ndarray, across: Tensor, down: Tensor
) -> Tensor:
    """Add the patches' `coarse` scores to the pixels' `fine` ones, at the image's full resolution.

    Both are (n, h, w), on the grid of the colours `x`. The guided filter (He, Sun, Tang 2013) fits scores as
    a linear function of the colours around each place. That fit replaces the `coarse` scores. It also says
    how the scores change with the detail that only the full `pixels` show, at the places `across` and `down`.
    """
    guide = _fewer_bands(x, 3).contiguous()
    full = _fewer_bands(torch.from_numpy(np.array(pixels.transpose(2, 0, 1), np.float32, order="C")), 3)
    of_coarse, of_both = _local_fits(torch.cat([coarse, coarse + fine]), guide, _RADIUS).chunk(2, 1)
    result = upsampled(fine + _fitted(of_coarse, guide), across, down)
    for slope, detail in zip(of_both[1:], full.div_(255).sub_(upsampled(guide, across, down)), strict=True):
        result.addcmul_(upsampled(slope, across, down), detail, value=_DETAIL_SHARE)
    return result


def guided_filter(scores: Tensor, x: Tensor, radius: int) -> Tensor:
    """Smooth scores (n, h, w), but not across the edges in the colours `x` (C, h, w)."""
    guide = _fewer_bands(x, 3).contiguous()
    return _fitted(_local_fits(scores, guide, radius), guide)


def upsampled(maps: Tensor, across: Tensor, down: Tensor) -> Tensor:
    """Interpolate maps (n, h, w) at the given columns and rows, which count from 0 to 1."""
    for places in (across, down):  # whole rows are copied fastest, so the maps are turned for each axis
        maps = maps.mT.contiguous()
        at = (places * maps.shape[1] - 0.5).clamp(0, maps.shape[1] - 1)
        below, above = (maps.index_select(1, rows.long()) for rows in (at.floor(), at.ceil()))
        maps = below.lerp_(above, at.frac()[:, None])
    return maps


def at_points(maps: Tensor, across: Tensor, down: Tensor) -> Tensor:
    """Interpolate maps (n, h, w) at some points, and return (points, n)."""
    places = torch.stack([across, down], 1)[None, None] * 2 - 1
    return grid_sample(maps[None], places, padding_mode="border", align_corners=False)[0, :, 0].T


def _local_fits(scores: Tensor, guide: Tensor, radius: int) -> Tensor:
    """Fit scores to colours twice along each patch. Return the offset and the slopes, (1 + C, n, ...)."""
    rows, columns = (_averaging(length, radius) for length in guide.shape[1:])

    def local_mean(maps: Tensor) -> Tensor:
        return rows @ (maps @ columns.T)

    colour, score = local_mean(guide), local_mean(scores)
    covariance = local_mean(guide[:, None] * guide) - colour[:, None] * colour
    shared = local_mean(guide[:, None] * scores) - colour[:, None] * score
    slopes = _solve_at_each_pixel(covariance + _EPSILON * torch.eye(len(guide))[..., None, None], shared)
    offsets = score - (slopes * colour[:, None]).sum(0)
    reach = round(2 * radius / DETAIL)  # about the radius, counted in those places
    return avg_pool2d(torch.cat([offsets[None], slopes]), 2 * reach + 1, 1, reach, count_include_pad=False)


def _fitted(fits: Tensor, guide: Tensor) -> Tensor:
    fits = interpolate(fits, guide.shape[1:], mode="bilinear")
    return fits[0] + (fits[1:] * guide[:, None]).sum(0)


def _averaging(length: int, radius: int) -> Tensor:
    """Return weights that average one axis around two places in each patch. The fits vary no faster."""
    places = (torch.arange(2 * length // DETAIL) + 0.5) * DETAIL / 2
    weights = (radius + 1 - (torch.arange(length) + 0.5 - places[:, None]).abs()).clamp(0, 1)
    return weights / weights.sum(1, keepdim=True)


def _solve_at_each_pixel(matrix: Tensor, right: Tensor) -> Tensor:
    """Solve a small system at each pixel by elimination. `linalg.solve` takes many times as long."""
    rows = torch.cat([matrix, right], 1)
    for at, row in enumerate(rows):
        row /= row[at].clone()
        for other in (*rows[:at], *rows[at + 1 :]):
            other -= other[at] * row
    return rows[:, len(matrix) :]


def _fewer_bands(x: Tensor, most: int) -> Tensor:
    if len(x) <= most:
        return x
    return adaptive_avg_pool1d(x.flatten(1).T, most).T.unflatten(1, x.shape[1:])
