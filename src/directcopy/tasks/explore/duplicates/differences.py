"""Whether one image shows all that another does, so that nothing would be lost with the other.

The two are aligned to a fraction of a pixel and matched in tone. Resizing and compression then leave an error
that is spread over the whole image, and is largest at edges. A scratch, a stain or a caption leaves one in a
single place. So each place's error is compared with the error in the rest of this very pair. Two parts from
one line may instead differ a little everywhere, which shows in the means of patches and in their grain.
Even two flawless parts differ in the camera's noise, which a copy either shares or has lost.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter, maximum_filter, uniform_filter

from directcopy.tasks.explore.duplicates import alignment

SIDE = 2048  # larger images are compared at this many pixels along their longer side
_SMALL_SIDE = 64
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_WORTH_ALIGNING, _AS_GOOD = 0.85, 0.02  # cosines of edges
_WHOLE = np.array([0.0, 0.0, 1.0, 1.0])
_MOST_GAIN = 4
_FINER = 1.2  # times as many pixels along a side
_WINDOW = 9  # pixels: a JPEG block spreads its error this far
_INVISIBLE, _DETAIL, _EDGE, _STAIN = 3.0, 3.0, 6.0, 7.0  # grey levels, of 255
# About 99 in 100 true copies stay under each of these and _STAIN, down to a JPEG quality of 20.
_STANDS_OUT, _UNSHARED = 4.0, 0.35
_ROUNDING = 0.3  # grey levels: the noise of rounding to whole ones
_UNRELATED = 0.05  # a correlation


class Overlap(NamedTuple):
    box: np.ndarray  # left, top, right and bottom, as shares of the whole image's sides
    mirrored: bool

    @property
    def area(self) -> float:
        return float(np.prod(self.box[2:] - self.box[:2]))


def contained(whole: np.ndarray, part: np.ndarray) -> Overlap | None:
    """Return where `whole` shows all of `part`, or None. Both are float32 (H, W, bands), from 0 to 255."""
    if part.shape[2] == 1:
        whole = grey(whole)
    if whole.shape[2] != part.shape[2]:
        return None
    if np.array_equal(whole, part):
        return Overlap(_WHOLE, False)
    turns = _quarter_turns(grey(whole), grey(part))
    return (_match(whole, np.rot90(part, turns)) if turns else None) or _match(whole, part)


def _quarter_turns(whole: np.ndarray, part: np.ndarray) -> int:
    """Return how many quarter turns make `part` most like `whole`, or 0 if none makes them alike."""
    wholes, parts = _small(whole), _small(part)
    agreements = [float(alignment.uncropped(wholes, parts.rot90(turns, (1, 2))).max()) for turns in range(4)]
    return int(np.argmax(agreements)) if max(agreements) >= _WORTH_ALIGNING else 0


def _small(image: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(resized(image, (_SMALL_SIDE,) * 2)).permute(2, 0, 1)


def _match(whole: np.ndarray, part: np.ndarray) -> Overlap | None:
    for rough, mirrored in _guesses(grey(whole), grey(part)):
        turned = part[:, ::-1] if mirrored else part
        if (box := _aligned(grey(whole), grey(turned), rough)) is None:
            continue
        own, offered = np.array(part.shape[1::-1]), (box[2:] - box[:2]) * whole.shape[1::-1]
        size = _pixels(np.minimum(own, offered))
        target = resized(turned, size)
        shown = _toned(resized(whole, size, box), target)
        if not _differ(shown, target):
            finer = (own > _FINER * offered).any() and _adds_detail(grey(turned), grey(shown))
            return None if finer else Overlap(box, mirrored)
    return None


def _adds_detail(large: np.ndarray, small: np.ndarray) -> bool:
    """Return whether `large` has details that `small` lacks, as a mere enlargement has not."""
    own, size = (np.array(image.shape[1::-1]) for image in (large, small))
    added = large - resized(small, _pixels(own))
    fine, coarse = (resized(added, _pixels(np.minimum(own, times * size))).std() for times in (2, 1))
    # The noise of compression shows nearly as much at the small size. Details do not.
    return bool(fine > max(_DETAIL, 1.8 * coarse))


def grey(image: np.ndarray) -> np.ndarray:
    """Turn an image (H, W, bands) into a grey one (H, W, 1)."""
    if image.shape[2] == 1:
        return image
    return (image @ _LUMA if image.shape[2] == 3 else image.mean(2))[..., None]


def resized(image: np.ndarray, size: tuple[int, int], box: np.ndarray = _WHOLE) -> np.ndarray:
    """Resize a `box` of a float32 image (H, W, bands) to `size`, which is a width and a height."""
    corners = tuple(box * np.tile(image.shape[1::-1], 2))
    planes = (Image.fromarray(image[..., band]) for band in range(image.shape[2]))
    return np.dstack([np.asarray(plane.resize(size, Image.Resampling.BICUBIC, corners)) for plane in planes])


def within(image: np.ndarray, side: int) -> np.ndarray:
    """Shrink the image if it has a longer side than `side`."""
    scale = side / max(image.shape[:2])
    return image if scale >= 1 else resized(image, _pixels(scale * np.array(image.shape[1::-1])))


def _pixels(size: np.ndarray) -> tuple[int, int]:
    return max(1, round(size[0])), max(1, round(size[1]))


def _guesses(whole: np.ndarray, part: np.ndarray) -> Iterator[Overlap]:
    """Yield rough overlaps of two grey images. A symmetric object has several."""
    wholes, parts = _small(whole), _small(part)
    plain = alignment.uncropped(wholes, parts)[0].tolist()
    guesses = [(agreement, Overlap(_WHOLE, bool(mirrored))) for mirrored, agreement in enumerate(plain)]
    if max(plain) < 1 - _AS_GOOD / 4:
        aligned = alignment.refine(wholes, parts, alignment.search(wholes, parts))
        box = torch.stack([aligned.across[0], aligned.down[0]], 1).flatten().double().numpy()
        if (box != _WHOLE).any():
            guesses.append((float(aligned.agreement), Overlap(box, bool(aligned.mirrored))))
    guesses.sort(key=lambda guess: -guess[0])
    needed = max(_WORTH_ALIGNING, guesses[0][0] - _AS_GOOD)
    return (match for agreement, match in guesses if agreement >= needed)


def _aligned(whole: np.ndarray, part: np.ndarray, box: np.ndarray) -> np.ndarray | None:
    """Move the sides of the box by Gauss-Newton steps, on ever larger copies of two grey images.

    None if even their small copies plainly differ, which spares most of the work.
    """
    longest = min(max(part.shape), 512)
    for side in sorted({min(longest, _SMALL_SIDE), min(longest, 192), longest}):
        source, target = within(whole, 3 * side), within(part, side)[..., 0]
        height, width = target.shape
        if min(height, width) < 4:
            continue
        v, u = ((np.arange(count, dtype=np.float32) + 0.5) / count for count in (height, width))
        for _ in range(6):
            cut = resized(source, (width, height), box)[..., 0]
            down, across = np.gradient(cut)
            moves = [across * (1 - u), down * (1 - v[:, None]), across * u, down * v[:, None]]
            J = np.stack([*moves, cut - cut.mean()]).reshape(5, -1).astype(float)
            J -= J.mean(1, keepdims=True)
            *steps, gain = np.linalg.solve(J @ J.T + np.eye(5), J @ target.ravel())
            steps = np.clip(np.array(steps) / max(gain, 1 / _MOST_GAIN), -1, 1)  # in pixels of the target
            moved = (box + steps * np.tile((box[2:] - box[:2]) / (width, height), 2)).clip(0, 1)
            settled, box = (np.abs(moved - box) * side).max() < 0.03, moved
            if settled:
                break
        if 3 * side <= max(part.shape):
            like = target[..., None]
            if (
                np.abs(_blurred(_toned(resized(source, (width, height), box), like) - like)).max()
                > 2 * _STAIN
            ):
                return None
    return box


def _toned(image: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Give `image` the brightness and contrast of `like`, by one gentle curve for all bands."""
    step = 1 + max(image.shape) // 256
    x, y = (each[::step, ::step].ravel().astype(float) for each in (image, like))
    centre, low, high = float(x.mean()), min(0.0, float(like.min())), max(255.0, float(like.max()))
    powers = np.stack([x - centre, (x - centre) ** 2 / 255, np.ones_like(x)])
    # The prior, of no change, keeps a few pixels from bending the curve so as to hide their own difference.
    prior, fitted = len(x) * np.diag([1.0, 1.0, 1e-9]), y
    for _ in range(4):
        unclipped = powers * ~(((fitted > high) & (y > high - 8)) | ((fitted < low) & (y < low + 8)))
        curve = np.linalg.solve(unclipped @ powers.T + prior, unclipped @ y + prior[0])
        fitted = curve @ powers
    gain, bend, level = curve.tolist()
    gain, offset = min(max(gain, 1 / _MOST_GAIN), _MOST_GAIN), image - centre
    return (level + offset * (gain + bend / 255 * offset)).clip(low, high)


def _differ(one: np.ndarray, other: np.ndarray) -> bool:
    """Return whether two aligned images differ by more than resizing and compression explain."""
    a, b = (resized(x, _pixels(np.array(x.shape[1::-1]) / 2)) for x in (one, other))
    patch, texture = _worst_patch(grey(a), grey(b)) / _STAIN, _unshared_texture(grey(a), grey(b)) / _UNSHARED
    return (
        max(patch, texture, (patch + texture) / 1.5) > 1  # compression seldom comes near both limits
        or _are_two_exposures(grey(one), grey(other))
        or _worst_place(grey(one), grey(other)) > _STANDS_OUT
        or _worst_place(grey(a), grey(b)) > _STANDS_OUT
        or (a.shape[2] > 1 and _worst_place(a - grey(a), b - grey(b)) > _STANDS_OUT)
    )


def _worst_patch(one: np.ndarray, other: np.ndarray) -> float:
    """Return the largest difference in the mean of a patch, which compression hardly changes."""
    return float(np.abs(_blurred(resized(one - other, _pixels(np.array(one.shape[1::-1]) / 2)))).max())


def _worst_place(one: np.ndarray, other: np.ndarray) -> float:
    """Return the largest error, as a multiple of this pair's usual error at places with as much detail."""
    error = _length(_blurred(one - other))
    # The lesser of the two, so that a scratch is no excuse for itself.
    detail = np.minimum(*(maximum_filter(_length(x - _blurred(x)), _WINDOW) for x in (one, other)))
    growth, step = np.sqrt(1 + detail / _EDGE), 1 + max(error.shape) // 256
    relative, weights = (x[::step, ::step] for x in (error / growth, detail + 0.01))
    usual = np.quantile(relative, 0.9, weights=weights, method="inverted_cdf")
    return float(((error - _INVISIBLE) / (usual * growth + 0.1)).max())


def _unshared_texture(one: np.ndarray, other: np.ndarray) -> float:
    """Return 0 if two images have the same texture, and 1 if it is unrelated, as two parts' grain is."""
    a, b = (x[..., 0] - _blurred(x)[..., 0] for x in (one, other))
    of_a, of_b, of_error = (uniform_filter(x * x, _WINDOW).clip(min=0) for x in (a, b, a - b))
    weights = 1 - 1 / (1 + np.minimum(of_a, of_b))
    return float((weights * of_error / (of_a + of_b + 1e-3)).sum() / (weights.sum() + 1))


def _are_two_exposures(one: np.ndarray, other: np.ndarray) -> bool:
    """Return whether the flattest parts of two grey images hold noise of like strength that is unrelated."""
    if min(one.shape[:2]) < _WINDOW:
        return False
    slope = maximum_filter(np.hypot(*np.gradient(_blurred(_blurred(one + other))[..., 0])), _WINDOW)
    is_unclipped = (np.minimum(one, other)[..., 0] > 0) & (np.maximum(one, other)[..., 0] < 255)
    if not is_unclipped.any():
        return False
    is_flat = is_unclipped & (slope <= np.quantile(slope[is_unclipped], 0.3))
    a, b = ((x - _blurred(x))[..., 0][is_flat] for x in (one, other))
    weaker, stronger = sorted((a.std(), b.std()))
    return bool(weaker > max(_ROUNDING, 0.5 * stronger) and (a * b).mean() < _UNRELATED * weaker * stronger)


def _length(planes: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(planes).mean(2))


def _blurred(planes: np.ndarray) -> np.ndarray:
    return gaussian_filter(planes, 1.0, radius=2, axes=(0, 1))
