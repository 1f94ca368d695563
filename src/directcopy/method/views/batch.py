"""uint8 images and their draws in, views out."""

from torch import Tensor

from directcopy.core.config.schema import Augment
from directcopy.core.sizes import Size
from directcopy.method.views import colour, geometry
from directcopy.method.views.draws import ANGLE, BOX, FLIPS, GREY, HUE, SIGMA, SOLARISE, TONES


def make_views(images: Tensor, draws: Tensor, augment: Augment, size: Size, rgb: bool) -> Tensor:
    """images (B, H, W, C) and draws (V, B, WIDTH) to float32 views (V, B, C, height, width) in 0..1.

    Hue, saturation and grey are applied only where the bands are `rgb`.
    """
    each = draws.flatten(0, 1)
    x = geometry.resized_crop(images, draws[..., BOX], draws[..., FLIPS], size).div_(255)
    if augment.rotate:
        x = geometry.rotate(x, each[:, ANGLE])
    if augment.jitter:
        tones = each[:, TONES].view(-1, 6, 3).permute(1, 2, 0)
        for brightness, contrast, saturation in tones[:3]:
            x = colour.tone(x, brightness, contrast, saturation, rgb)
        if augment.hue and rgb:
            x = colour.shift_hue(x, each[:, HUE])
        if augment.shuffle_jitter:
            for brightness, contrast, saturation in tones[3:]:
                x = colour.tone(x, brightness, contrast, saturation, rgb)
    if augment.grey and rgb:
        x = colour.to_grey(x, each[:, GREY])
    if any(augment.blur):
        x = geometry.blur(x, each[:, SIGMA], augment.blur_kernel)
    if any(augment.solarise):
        x = colour.solarise(x, each[:, SOLARISE])
    return x.unflatten(0, draws.shape[:2])
