"""The random part of augmentation: a few numbers per view, drawn on the host.

They depend on the seed, the step and the place in the global batch, and on nothing else. So a run gives
the same views after a resume, on another device and on any number of processes.
"""

import numpy as np

from directcopy.core.config.schema import Augment
from directcopy.core.sizes import Size, grid

# Where each parameter lies along the last axis of a draw.
BOX = slice(0, 4)  # top, left, height, width, in stored pixels
FLIPS = slice(4, 6)  # vertical, horizontal
ANGLE, HUE, GREY, SIGMA, SOLARISE = range(6, 11)
TONES = slice(11, 29)  # three passes before the hue and three after: brightness, contrast, saturation
WIDTH = 29

_CROP_ATTEMPTS = 10


def draw(augment: Augment, seed: int, step: int, views: int, aspects: np.ndarray, stored: Size) -> np.ndarray:
    """Draw the parameters of one step's views, as float32 (views, batch, WIDTH), for images of `stored` size.

    `aspects` are their true widths over their heights, as multiples of a view's.
    """
    rng = np.random.default_rng([seed, 1, step])
    shape = (views, len(aspects))

    def chance(p: float | tuple[float, float]) -> np.ndarray:
        return rng.random(shape) < np.resize(p, views)[:, None]  # a pair alternates between the views

    draws = np.empty((*shape, WIDTH), np.float32)
    draws[..., BOX] = _boxes(
        rng, augment, shape, aspects if augment.true_aspect else np.ones_like(aspects), stored
    )
    draws[..., FLIPS] = np.stack([chance(augment.vertical_flip), chance(augment.flip)], axis=-1)
    draws[..., ANGLE] = chance(augment.rotate) * rng.uniform(-np.pi, np.pi, shape)
    jittered = chance(augment.jitter)
    draws[..., HUE] = jittered * rng.uniform(-augment.hue, augment.hue, shape)
    draws[..., TONES] = _tones(rng, augment, jittered)
    draws[..., GREY] = chance(augment.grey)
    draws[..., SIGMA] = chance(augment.blur) * rng.uniform(*augment.blur_sigma, shape)
    draws[..., SOLARISE] = chance(augment.solarise)
    return draws


def _boxes(
    rng: np.random.Generator, augment: Augment, shape: tuple[int, int], aspects: np.ndarray, stored: Size
) -> np.ndarray:
    """Draw crops as torchvision does: the first of ten attempts that fits, or else a centred box."""
    side = np.array(grid(stored))[:, None, None]
    share = rng.uniform(*augment.crop_area, (_CROP_ATTEMPTS, *shape))
    narrowest, widest = np.log(augment.crop_ratio)
    ratio = np.exp(rng.uniform(narrowest, widest, share.shape)) / aspects
    attempts = np.rint(side[:, None] * np.sqrt([share / ratio, share * ratio])).clip(min=1)
    fits = (attempts <= side[:, None]).all(axis=0)
    first = np.take_along_axis(attempts, fits.argmax(axis=0)[None, None], axis=1)[:, 0]
    nearest = aspects.clip(*augment.crop_ratio) / aspects
    largest = np.rint(side[:, 0].astype(nearest.dtype) * np.minimum([1 / nearest, nearest], 1)).clip(min=1)
    any_fits = fits.any(axis=0)
    extent = np.where(any_fits, first, largest[:, None])
    corner = np.floor(np.where(any_fits, rng.random(extent.shape), 0.5) * (side - extent + any_fits))
    return np.moveaxis(np.concatenate([corner, extent]), 0, -1)


def _tones(rng: np.random.Generator, augment: Augment, jittered: np.ndarray) -> np.ndarray:
    """Draw the factors of `colour.tone`, and put each in the pass that is its turn among the four jitters."""
    shape = jittered.shape
    strength = [augment.brightness, augment.contrast, augment.saturation]
    factors = 1 + jittered[..., None] * strength * rng.uniform(-1, 1, (*shape, 3))
    passes = np.arange(3)
    if augment.shuffle_jitter:
        place = rng.random((*shape, 4)).argsort(axis=-1)  # the last is the hue's
        passes = place[..., :3] + np.where(place[..., :3] > place[..., 3:], 2, 0)
    in_pass = passes[..., None, :] == np.arange(6)[:, None]
    return np.where(in_pass, factors[..., None, :], 1).reshape(*shape, 18)
