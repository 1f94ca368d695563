"""`--sample`: a random part of a collection, which is the same for every command.

Each image draws a number from its name, and the lowest numbers are taken. So a sample holds every smaller
one, and an image that is added displaces at most one other.
"""

from dataclasses import replace

import numpy as np

from directcopy.core import progress
from directcopy.data.collection import Collection
from directcopy.data.items import hash64


def sampled(images: Collection, count: int) -> Collection:
    """Return `count` of the images in their own order, or all if that is 0 or they are no more."""
    if not 0 < count < len(images):
        return images
    draws = np.array([hash64(path.encode(errors="surrogatepass")) for path in images.paths], np.uint64)
    progress.note(f"Took a random sample of {count:,} of these {len(images):,} images.")
    return replace(
        images.select(np.sort(draws.argsort(kind="stable")[:count])),
        reading=replace(images.reading, sample=count),
        uncut=images.uncut or images,
        unsampled=images,
        empty=None,
    )
