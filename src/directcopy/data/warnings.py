"""Warnings about readable data: detail that a network never sees, and images that show nothing."""

from collections.abc import Sequence

import numpy as np

from directcopy.core.config.choices import Resize
from directcopy.core.sizes import Size, area, aspect, shown, sides
from directcopy.data.collection import Collection
from directcopy.data.items import are_boxes

MOST_SHRUNK, MOST_SQUASHED = 8, 2
_WORTH_SAYING = 0.05  # of the images
DEGENERATE, HOPELESS = 0.25, 0.9  # the share of images that are blank, or one and the same
BLANK_SPREAD = 4  # levels of 255


def losses(sizes: np.ndarray, size: Size, resize: Resize, images: Collection) -> list[str]:
    """Return sentences on what is lost when `images` of these widths and heights (n, 2) become `size`."""
    sentences, factors = [], sizes / sides(size)
    may_tile = not are_boxes(images.items).any()
    shrunk = {"squash": np.sqrt(factors.prod(1)), "crop": factors.min(1), "pad": factors.max(1)}[resize]
    if typical := _typical(sizes, shrunk, MOST_SHRUNK):
        share, (width, height), factor = typical
        tile = min(width, height, 2 ** round(np.log2(2 * area(size) ** 0.5)))
        sentences.append(
            f"{share} shrunk about {factor:.0f}-fold, from {width}×{height} to {shown(size)}. If small "
            f"details matter, give {f'--tile {tile}, or ' * may_tile}a larger --size."
        )
    stretched = sizes[:, 0] / sizes[:, 1] / aspect(size)
    if resize == "squash" and (
        typical := _typical(sizes, np.maximum(stretched, 1 / stretched), MOST_SQUASHED)
    ):
        share, (width, height), factor = typical
        scale = (area(size) / (width * height)) ** 0.5
        better = "x".join(str(max(16, round(side * scale / 8) * 8)) for side in (width, height))
        others = f", --resize pad or --tile {min(width, height)}" if may_tile else " or --resize pad"
        sentences.append(
            f"{share} squashed about {factor:.1f}-fold, from {width}×{height} to {shown(size)}. To keep "
            f"their shape, give --size {better}, --resize crop{others}."
        )
    return sentences


def _typical(sizes: np.ndarray, factors: np.ndarray, most: float) -> tuple[str, list[int], float] | None:
    """Describe the images whose factor is over `most`: their share, and the middle one's size and factor."""
    over = np.flatnonzero(factors > most)
    if len(over) < max(1, _WORTH_SAYING * len(sizes)):
        return None
    middle = over[np.argsort(factors[over], kind="stable")[len(over) // 2]]
    share = "The images are" if len(over) == len(sizes) else f"{len(over) / len(sizes):.0%} of the images are"
    return share, sizes[middle].tolist(), float(factors[middle])


def are_flat(images: np.ndarray) -> np.ndarray:
    """Whether each of the uint8 images (N, H, W, C) is one colour, give or take some noise."""
    return np.ptp(images, axis=(1, 2)).max(1) <= BLANK_SPREAD  # type: ignore[no-any-return]


def sameness(digests: np.ndarray, paths: Sequence[str], flat: float) -> tuple[float, str]:
    """Return the share of the images that are blank (`flat`) or copies of one, and a sentence on them."""
    _, first, counts = np.unique(digests, return_index=True, return_counts=True)
    copies = (counts.max() - 1) / len(digests)
    if flat >= copies:
        return flat, f"{flat:.0%} of the images are blank: one colour throughout."
    example = paths[first[counts.argmax()]]
    return copies, f"{counts.max():,} of {len(digests):,} images are identical to {example}."
