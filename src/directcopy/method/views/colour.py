"""Colour changes for whole batches (N, C, H, W) in 0..1, with one parameter (N,) per image.

Every function has a parameter value that changes nothing. That is how an image is left out, so
there is no branch on data and nothing for a GPU to wait for.
"""

import torch
from torch import Tensor


def _per_image(values: Tensor) -> Tensor:
    return values[:, None, None, None]


def luma(images: Tensor) -> Tensor:
    """Return the grey value (N, 1, H, W) of RGB images."""
    red, green, blue = images.split(1, dim=1)
    return (red * 0.2989).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def tone(images: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor, rgb: bool) -> Tensor:
    """Change brightness, contrast or saturation. Each image uses one factor, and has 1 for the others.

    All three blend the image with something (black, its mean, its grey copy), so one pass can apply
    a different one to each image. Bands that are not RGB have their own means, and no saturation.
    """
    if rgb:
        grey = luma(images)
        mean = grey.mean((2, 3), keepdim=True)
        other = torch.addcmul(mean * _per_image(1 - contrast), grey, _per_image(1 - saturation))
        kept = brightness * contrast * saturation
    else:
        other = images.mean((2, 3), keepdim=True) * _per_image(1 - contrast)
        kept = brightness * contrast
    return (images * _per_image(kept)).add_(other).clamp_(0, 1)


def shift_hue(images: Tensor, turns: Tensor) -> Tensor:
    """Move the HSV hue of RGB images by a fraction of the colour circle, -0.5 to 0.5."""
    red, green, blue = images.split(1, dim=1)
    value = torch.maximum(torch.maximum(red, green), blue)
    least = torch.minimum(torch.minimum(red, green), blue)
    chroma = value - least
    # How far the hue is from red, in sixths of the circle; green against blue says on which side.
    distance = (value - red).add_(green - least).add_(blue - least).div_(chroma.clamp(min=1e-12))
    hue = distance.copysign_(green - blue).div_(6).add_(_per_image(turns))
    # A channel is full within one sixth of its own hue, and falls to the minimum over the next.
    offset = hue - torch.arange(3, device=images.device)[:, None, None] / 3
    fall = offset.sub_(offset.round()).abs_().mul_(6).sub_(1).clamp_(0, 1)
    return torch.addcmul(value, fall, chroma, value=-1)


def to_grey(images: Tensor, chosen: Tensor) -> Tensor:
    """Replace RGB images by their grey copies where `chosen` is 1."""
    return (images * _per_image(1 - chosen)).add_(luma(images).mul_(_per_image(chosen)))


def solarise(images: Tensor, chosen: Tensor) -> Tensor:
    """Invert the values above one half where `chosen` is 1."""
    return torch.lerp(images, torch.minimum(images, 1 - images), _per_image(chosen))
