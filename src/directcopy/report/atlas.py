"""The 2-D map: thumbnails on a grid, where t-SNE put them."""

from typing import NamedTuple

import numpy as np

from directcopy.report.gallery import Gallery, seeded_rows
from directcopy.report.pictures import Thumbnail, thumbnail
from directcopy.report.tsne import tsne

_FEWEST_POINTS = 5
_MOST_CELLS = 22  # along each side
_THUMBNAIL_SIDE = 64
_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#d62728", "#9467bd"),
    *("#56b4e9", "#8c564b", "#f781bf", "#bcbd22", "#333333"),
)


class Tile(NamedTuple):
    x: int
    y: int
    image: Thumbnail
    colour: str


class Atlas(NamedTuple):
    cells: int
    points: int
    tiles: list[Tile]
    legend: dict[str, str]  # colours by class; empty if there are no classes, or too many to tell apart


def draw_atlas(gallery: Gallery, most_points: int) -> Atlas | None:
    pixels = gallery.pixels
    rows = seeded_rows(len(pixels), most_points)
    if len(rows) < _FEWEST_POINTS:
        return None
    cells = min(_MOST_CELLS, max(8, round(1.3 * len(rows) ** 0.5)))
    places = tsne(gallery.trained[rows])
    places = (places - places.min(0)) / np.ptp(places, axis=0).clip(min=1e-12) * (cells - 1)
    # Each cell shows the image nearest to its centre, so that none hides another.
    shown: dict[tuple[int, int], int] = {}
    for at in np.argsort(np.square(places - places.round()).sum(1), kind="stable"):
        x, y = places[at].round().astype(int).tolist()
        shown.setdefault((x, y), rows[at])
    names = [pixels.classes[label] for label in np.unique(pixels.labels[rows]) if label >= 0]
    legend = dict(zip(names, _COLOURS, strict=False)) if 2 <= len(names) <= len(_COLOURS) else {}
    images = {cell: thumbnail(pixels, row, _THUMBNAIL_SIDE) for cell, row in shown.items()}
    tiles = [Tile(*cell, image, legend.get(image.label, "none")) for cell, image in images.items()]
    return Atlas(cells, len(rows), tiles, legend)
