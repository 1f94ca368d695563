"""Crops, flips, rotation and blur for whole batches, each image with its own parameters.

Resizing and blurring are separable, so each is one small matrix per image and axis. Unlike
`grid_sample`, that antialiases, and it gives torchvision's results.
"""

import torch
from torch import Tensor
from torch.nn import functional

from directcopy.core.sizes import Size, grid


def resampler(start: Tensor, length: Tensor, flip: Tensor, source: int, size: int) -> Tensor:
    """Return triangle-filter weights (..., size, source) that stretch `length` pixels to `size`."""
    start, length, flip = start[..., None, None], length[..., None, None], flip[..., None, None]
    outputs = torch.arange(size, device=start.device)[:, None] + (0.5 - size / 2)
    inputs = torch.arange(source, device=start.device) + 0.5
    step = length / size
    width = step.clamp(min=1)  # a wider filter when shrinking is the antialiasing
    centres = start + length / 2 + outputs * step * (1 - 2 * flip)
    inside = (inputs > start) & (inputs < start + length)
    weights = (inside.float() - ((inputs / width) - (centres / width)).abs_()).clamp_(min=0)
    return weights.div_(weights.sum(-1, keepdim=True))


def resized_crop(images: Tensor, boxes: Tensor, flips: Tensor, size: Size) -> Tensor:
    """Cut V views from each of B images.

    images: (B, H, W, C), any type. boxes: (V, B, 4), top, left, height and width in whole pixels.
    flips: (V, B, 2), 1 to mirror top to bottom, and left to right. Returns float32 (V·B, C, high, wide).
    """
    count, height, width, channels = images.shape
    views, (high, wide) = len(boxes), grid(size)
    top, left, box_height, box_width = boxes.unbind(-1)
    down = resampler(top.T, box_height.T, flips[..., 0].T, height, high)
    across = resampler(left.T, box_width.T, flips[..., 1].T, width, wide)
    planes = images.transpose(2, 3).to(torch.float32, memory_format=torch.contiguous_format)
    rows = down.reshape(count, views * high, height) @ planes.view(count, height, channels * width)
    cut = rows.view(count, views, high * channels, width) @ across.mT
    cut = cut.view(count, views, high, channels, wide).permute(1, 0, 3, 2, 4)
    return cut.contiguous().flatten(0, 1)


def rotate(images: Tensor, angles: Tensor) -> Tensor:
    """Turn images (N, C, H, W) anticlockwise by `angles` (N,) in radians. Corners are mirrored in."""
    height, width = images.shape[-2:]
    y, x = ((2 * torch.arange(side, device=images.device) + 1) / side - 1 for side in (height, width))
    x, y = x[None, :], y[:, None]
    cos, sin = angles.cos()[:, None, None], angles.sin()[:, None, None]
    places = torch.stack(
        [cos * x - sin * (y * (height / width)), sin * (x * (width / height)) + cos * y], dim=-1
    )
    return functional.grid_sample(images, places, padding_mode="reflection", align_corners=False)


def blur(images: Tensor, sigmas: Tensor, kernel: int) -> Tensor:
    """Blur images (N, C, H, W) by a Gaussian with σ (N,) in pixels. σ = 0 leaves an image alone."""
    height, width = images.shape[-2:]
    down = _blurring(sigmas, kernel, height)
    return down @ images @ (down if width == height else _blurring(sigmas, kernel, width)).mT


def _blurring(sigmas: Tensor, kernel: int, size: int) -> Tensor:
    radius = min(kernel // 2, size - 1)
    offsets = torch.arange(-radius, radius + 1, device=sigmas.device)
    taps = (-0.5 * (offsets / sigmas.clamp(min=1e-3)[:, None]).square()).softmax(dim=1)
    pixels = torch.arange(size, device=sigmas.device)
    sources = (size - 1) - ((size - 1) - (pixels + offsets[:, None]).abs()).abs()  # reflected at the edges
    shifts = (sources[..., None] == pixels).float()
    return (taps @ shifts.flatten(1)).view(-1, 1, size, size)
