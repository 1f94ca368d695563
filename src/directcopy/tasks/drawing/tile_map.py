"""Class maps and heat maps: each tiled image, beside its tiles' results."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from PIL import Image

from directcopy.data import PixelFormat
from directcopy.data.items import item_at
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.tasks.drawing.legend import Fonts, draw_legend
from directcopy.tasks.drawing.mask_files import class_colours
from directcopy.tasks.drawing.overlays import beside
from directcopy.tasks.drawing.thumbnails import as_picture, small_picture
from directcopy.tasks.drawing.tiles import tiles_by_image

MOST_IMAGES, MOST_NAMED = 8, 120
_SIDE, _DPI = 760, 100  # pixels along the longer side of a panel
_LEFT_OUT = 235


def draw_tile_maps(
    embedded: Embeddings, format: PixelFormat, values: np.ndarray, legend: Sequence[str] | str
) -> tuple[Image.Image, int, int]:
    """Return a picture of the tiles' `values`, how many whole images it shows, and how many there are."""
    by_image = tiles_by_image(embedded.collection)
    names = list(by_image)[:MOST_IMAGES]
    panels = [_panels(embedded, format, np.array(by_image[name])) for name in names]
    # Strips lie above their maps, and all else beside them.
    wide = all(owner.shape[1] > 2.5 * owner.shape[0] for _, owner in panels)
    heights = [len(owner) + 40 for _, owner in panels for _ in range(1 + wide)]
    width = (2 - wide) * max(owner.shape[1] for _, owner in panels) + (160 if isinstance(legend, str) else 30)
    fonts = Fonts(names)
    with fonts.in_use():
        size = (max(width, 600) / _DPI, (sum(heights) + 20) / _DPI)
        figure = Figure(size, _DPI, layout="constrained")
        grid = figure.subplots(len(heights), 2 - wide, squeeze=False, height_ratios=heights)
        colours = _colours(values, legend)
        for name, (picture, owner), (plain, marked) in zip(names, panels, grid.reshape(-1, 2), strict=True):
            plain.imshow(picture)
            plain.set_title(fonts(name[-70:]), loc="left")
            marked.imshow(picture.mean(2), cmap="gray", vmin=0, vmax=255)
            drawn = marked.imshow(
                np.ma.masked_where(owner < 0, values[owner]), alpha=0.8, interpolation="nearest", **colours
            )
        for axes in grid.flat:
            axes.set_axis_off()
        if isinstance(legend, str):
            figure.colorbar(drawn, ax=grid, label=legend, shrink=0.8)
        (canvas := FigureCanvasAgg(figure)).draw()
    drawing = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    if not isinstance(legend, str):
        drawing = beside(drawing, draw_legend(legend[:MOST_NAMED], class_colours(len(legend))[:MOST_NAMED]))
    return drawing, len(names), len(by_image)


def _colours(values: np.ndarray, legend: Sequence[str] | str) -> dict[str, Any]:
    if isinstance(legend, str):
        return {"cmap": "inferno", "norm": Normalize(values.min(), values.max())}
    listed = np.array(class_colours(len(legend))) / 255
    return {"cmap": ListedColormap(listed), "norm": Normalize(-0.5, len(legend) - 0.5)}


def _panels(embedded: Embeddings, format: PixelFormat, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a small copy of the image, and for each pixel the tile whose middle is nearest, or -1."""
    corners = np.array([region.corner for region in embedded.collection.items["region"][rows]])
    ends = corners + embedded.sizes[rows]
    extent = ends.max(0)
    scale = _SIDE * (2 if extent[0] > 2.5 * extent[1] else 1) / extent.max()
    starts = np.floor(corners * scale).astype(int)
    stops = np.maximum(starts + 1, np.ceil(ends * scale - 1e-6).astype(int))
    width, height = stops.max(0)
    picture = np.full((height, width, 3), _LEFT_OUT, np.uint8)
    owner, distance = np.full((height, width), -1), np.full((height, width), np.inf)
    # Tiles that come out as small as their sketches are not read again.
    sketched = (stops - starts).max() <= 2 * embedded.sketches.shape[-1]
    sketches = embedded.sketches[rows] if sketched else None
    for at, (row, (left, top), (right, bottom)) in enumerate(zip(rows, starts, stops, strict=True)):
        if sketches is None:
            tile = small_picture(
                item_at(embedded.collection.items, row), format, max(right - left, bottom - top)
            )
        else:
            tile = as_picture(sketches[at].transpose(1, 2, 0))
        place = np.s_[top:bottom, left:right]
        picture[place] = tile.convert("RGB").resize((right - left, bottom - top))
        y, x = np.ogrid[place]
        own = np.hypot(x - (left + right - 1) / 2, y - (top + bottom - 1) / 2)
        owner[place][own < distance[place]] = row
        distance[place] = np.minimum(distance[place], own)
    return picture, owner
