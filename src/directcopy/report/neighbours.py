"""The same images' nearest neighbours, before and after training."""

from typing import NamedTuple

import numpy as np

from directcopy.report.gallery import Gallery, seeded_rows
from directcopy.report.pictures import Thumbnail, thumbnail
from directcopy.report.search import nearest

NEIGHBOURS = 6
_SHOWN, _COUNTED = 6, 500


class Query(NamedTuple):
    image: Thumbnail
    before: list[Thumbnail]
    after: list[Thumbnail]


class Neighbours(NamedTuple):
    queries: list[Query]
    changed: float  # percent of the neighbours that training replaced
    counted: int  # the images that this was measured on


def before_and_after(gallery: Gallery) -> Neighbours | None:
    pixels = gallery.pixels
    if len(pixels) < 2:
        return None
    rows = seeded_rows(len(pixels), _COUNTED)
    before, after = (nearest(each, NEIGHBOURS, rows).rows for each in (gallery.start, gallery.trained))
    kept = (after[:, :, None] == before[:, None, :]).any(2).mean()
    queries = [
        Query(
            thumbnail(pixels, rows[at]),
            [thumbnail(pixels, row) for row in before[at]],
            [thumbnail(pixels, row) for row in after[at]],
        )
        for at in np.random.default_rng(1).permutation(len(rows))[:_SHOWN]
    ]
    return Neighbours(queries, 100 * (1 - float(kept)), len(rows))
