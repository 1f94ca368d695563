"""Each batched operation against torchvision's, image by image, at the same parameters."""

import math

import numpy as np
import pytest
import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as tv

from directcopy.core.config.layers import resolve
from directcopy.method.views import colour, draws, geometry
from directcopy.method.views.batch import make_views


@pytest.fixture
def images():
    x = torch.rand(6, 3, 20, 20, generator=torch.Generator().manual_seed(0))
    x[:, :, 0, :4] = torch.tensor([[0, 1, 0.5, 1], [0, 1, 0.5, 1], [0, 1, 0.5, 0]])  # greys and a tie
    return x


def check(ours, images, parameters, theirs, atol=1e-5):
    expected = torch.stack(
        [theirs(image, value) for image, value in zip(images, parameters.tolist(), strict=True)]
    )
    torch.testing.assert_close(ours, expected, atol=atol, rtol=0)


@pytest.mark.parametrize(
    ("which", "theirs"), list(enumerate([tv.adjust_brightness, tv.adjust_contrast, tv.adjust_saturation]))
)
def test_tone(images, which, theirs):
    factors = torch.ones(3, 6)
    factors[which] = torch.linspace(0.2, 1.8, 6)
    check(colour.tone(images, *factors, rgb=True), images, factors[which], theirs)


def test_hue(images):
    turns = torch.tensor([-0.5, -0.1, 0, 0.03, 0.25, 0.5])
    check(colour.shift_hue(images, turns), images, turns, tv.adjust_hue)


def test_grey_and_solarise(images):
    chosen = torch.tensor([0.0, 1, 1, 0, 1, 0])
    check(
        colour.to_grey(images, chosen), images, chosen, lambda x, on: tv.rgb_to_grayscale(x, 3) if on else x
    )
    check(colour.solarise(images, chosen), images, chosen, lambda x, on: tv.solarize(x, 0.5) if on else x)


def test_blur(images):
    sigmas = torch.tensor([0, 0.1, 0.5, 1, 1.5, 2])
    check(
        geometry.blur(images, sigmas, 9), images, sigmas, lambda x, s: tv.gaussian_blur(x, 9, s) if s else x
    )


def test_rotation(images):
    degrees = torch.tensor([0.0, 90, 17, -60, 133, 180])
    middle = (..., slice(4, 16), slice(4, 16))  # torchvision fills the corners with black
    ours = geometry.rotate(images, degrees * math.pi / 180)[middle]
    check(ours, images, degrees, lambda x, d: tv.rotate(x, d, InterpolationMode.BILINEAR)[middle], atol=1e-4)


@pytest.mark.parametrize("size", [7, 20, 33])
@pytest.mark.parametrize("recipe", ["paper-cifar10", "paper-imagenet", "auto"])
def test_whole_views(images, recipe, size):
    augment = resolve({"recipe": recipe, "augment": {"vertical_flip": 0.5, "blur_kernel": 5}}).augment
    pixels = (images * 255).to(torch.uint8)
    drawn = torch.from_numpy(draws.draw(augment, 0, size, 4, np.linspace(0.5, 2, 6), 20))
    ours = make_views(pixels.permute(0, 2, 3, 1), drawn, augment, size, rgb=True)
    for view, image in np.ndindex(4, 6):
        d = drawn[view, image]
        x = tv.resized_crop(pixels[image] / 255, *d[draws.BOX].int().tolist(), [size, size], antialias=True)
        x = x.flip([axis for axis, on in zip((1, 2), d[draws.FLIPS], strict=True) if on])
        for place, (brightness, contrast, saturation) in enumerate(d[draws.TONES].view(6, 3).tolist()):
            x = tv.adjust_hue(x, d[draws.HUE].item()) if place == 3 else x
            x = tv.adjust_saturation(
                tv.adjust_contrast(tv.adjust_brightness(x, brightness), contrast), saturation
            )
        x = tv.rgb_to_grayscale(x, 3) if d[draws.GREY] else x
        x = tv.gaussian_blur(x, 5, d[draws.SIGMA].item()) if d[draws.SIGMA] else x
        x = tv.solarize(x, 0.5) if d[draws.SOLARISE] else x
        torch.testing.assert_close(ours[view, image], x, atol=1e-4, rtol=0)


@pytest.mark.parametrize("bands", [2, 3, 13])
def test_bands_that_are_not_rgb_never_mix(bands):
    augment = resolve({"augment": {"preset": "overhead", "grey": 1, "jitter": 1, "hue": 0.5}}).augment
    pixels = torch.randint(256, (4, 16, 16, bands), dtype=torch.uint8)
    other = pixels.clone()
    other[..., 0] = 0
    drawn = torch.from_numpy(draws.draw(augment, 0, 0, 2, np.ones(4), 16))
    first, second = (make_views(each, drawn, augment, 16, rgb=False) for each in (pixels, other))
    assert first[:, :, 1:].equal(second[:, :, 1:])
    assert not first.equal(second)
