"""Whether one image is a crop of another, perhaps mirrored: find the box in which their edges agree best.

Cutting a box out of an image A is Y A Xᵀ, with a small matrix for each axis. So every box along one axis can
be tried against every box along the other in a few matrix products.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from directcopy.method.views.geometry import resampler

SMALLEST_CROP = 0.5  # of the side
_STEP = 0.05
_COARSE_SIDE, _MEDIUM_SIDE, _FINE_SIDE = 10, 16, 32
_REFINEMENTS = 5


class Alignment(NamedTuple):
    """For each pair, the box of the whole image that the part shows."""

    agreement: Tensor  # the cosine of their edges
    down: Tensor  # (pairs, 2): where the box starts and ends, as shares of the side
    across: Tensor
    mirrored: Tensor


def search(wholes: Tensor, parts: Tensor) -> Alignment:
    """Find each pair's best alignment on a grid of all boxes, for tiny grey images (pairs, S, S)."""
    ends = torch.arange(round(1 / _STEP) + 1) * _STEP
    spans = torch.cartesian_prod(ends[:-1], ends[1:])
    lengths = ((spans[:, 1] - spans[:, 0]) / _STEP).round()
    spans = spans[(lengths >= round(SMALLEST_CROP / _STEP)) & (lengths % 2 == 0)]
    target = _shrunk(parts, _COARSE_SIDE)
    agreement, best = (
        _agreement(wholes, torch.stack([target, target.flip(2)], 1), spans, spans).flatten(1).max(1)
    )
    mirrored, down, across = torch.unravel_index(best, (2, len(spans), len(spans)))
    return Alignment(agreement, spans[down], spans[across], mirrored.bool())


def refine(wholes: Tensor, parts: Tensor, rough: Alignment) -> Alignment:
    """Move the sides of each box in ever smaller steps, on larger copies of the images."""
    parts = torch.where(rough.mirrored[:, None, None], parts.flip(2), parts)
    moves, pairs = torch.cartesian_prod(*[torch.tensor([0.0, -1.0, 1.0])] * 2), torch.arange(len(parts))
    down, across = rough.down, rough.across
    for turn in range(_REFINEMENTS):
        downs, acrosses = (
            (span[:, None] + moves * _STEP * 0.55 ** (turn + 1)).clamp(0, 1) for span in (down, across)
        )
        target = _shrunk(parts, _MEDIUM_SIDE if turn < 2 else _FINE_SIDE)[:, None]
        agreement, best = _agreement(wholes, target, downs, acrosses).flatten(1).max(1)
        down, across = downs[pairs, best // len(moves)], acrosses[pairs, best % len(moves)]
    return Alignment(agreement, down, across, rough.mirrored)


def uncropped(wholes: Tensor, parts: Tensor) -> Tensor:
    """Return (pairs, 2): the agreement of the two images as they are, and with one mirrored."""
    target, whole = _shrunk(parts, _FINE_SIDE), torch.tensor([[0.0, 1.0]])
    return _agreement(wholes, torch.stack([target, target.flip(2)], 1), whole, whole).flatten(1)


def _cutter(spans: Tensor, source: int, side: int) -> Tensor:
    start, end = (source * spans).unbind(-1)
    return resampler(start, end - start, torch.zeros_like(start), source, side)


def _shrunk(images: Tensor, side: int) -> Tensor:
    whole = _cutter(torch.tensor([0.0, 1.0]), images.shape[-1], side)
    return whole @ images @ whole.T


def _agreement(wholes: Tensor, targets: Tensor, downs: Tensor, acrosses: Tensor) -> Tensor:
    """Return the cosine between the edges of each box and target, as (pairs, targets, downs, acrosses).

    With L = DᵀD for differences D, edges multiply as ⟨B, LT + TL⟩.
    """
    side, source = targets.shape[-1], wholes.shape[-1]
    D = torch.eye(side).diff(dim=0)
    L, Y, X = D.T @ D, _cutter(downs, source, side), _cutter(acrosses, source, side)
    AX = (wholes - wholes.mean((1, 2), keepdim=True))[:, None] @ X.mT  # (pairs, acrosses, source, side)
    edges = L @ targets + targets @ L
    products = (Y.mT.unsqueeze(-4) @ edges[:, :, None]).flatten(3) @ AX.flatten(2).mT[:, None]
    squares = (Y.mT @ L @ Y).flatten(-2) @ (AX @ AX.mT).flatten(2).mT
    squares += (Y.mT @ Y).flatten(-2) @ (AX @ L @ AX.mT).flatten(2).mT
    own = (edges * targets).sum((2, 3))
    # The added grey level keeps a blank from matching anything.
    return (
        products
        * (squares.clamp(min=0) + 1).rsqrt()[:, None]
        * (own.clamp(min=0) + 1).rsqrt()[..., None, None]
    )
