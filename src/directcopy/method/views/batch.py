"""Making the views of a batch, from its uint8 images and their random draws."""

from torch import Tensor

from directcopy.core.config.schema import Augment
from directcopy.core.sizes import Size
from directcopy.method.views import colour, geometry
from directcopy.method.views.draws import ANGLE, BOX, FLIPS, GREY, HUE, SIGMA, SOLARISE, TONES


def make_views(images: Tensor, draws: Tensor, augment: Augment, size: Size, rgb: bool) -> Tensor:
    """Turn images (B, H, W, C) and draws (V, B, WIDTH) into views (V, B, C, height, width) in 0..1.

    Hue, saturation and grey are applied only where the bands are `rgb`.
    """
    per_view = draws.flatten(0, 1)
    x = geometry.resized_crop(images, draws[..., BOX], draws[..., FLIPS], size).div_(255)
    if augment.rotate:
        x = geometry.rotate(x, per_view[:, ANGLE])
    if augment.jitter:
        tones = per_view[:, TONES].view(-1, 6, 3).permute(1, 2, 0)
        for brightness, contrast, saturation in tones[:3]:
            x = colour.tone(x, brightness, contrast, saturation, rgb)
        if augment.hue and rgb:
            x = colour.shift_hue(x, per_view[:, HUE])
        if augment.shuffle_jitter:
            for brightness, contrast, saturation in tones[3:]:
                x = colour.tone(x, brightness, contrast, saturation, rgb)
    if augment.grey and rgb:
        x = colour.to_grey(x, per_view[:, GREY])
    if any(augment.blur):
        x = geometry.blur(x, per_view[:, SIGMA], augment.blur_kernel)
    if any(augment.solarise):
        x = colour.solarise(x, per_view[:, SOLARISE])
    return x.unflatten(0, draws.shape[:2])
