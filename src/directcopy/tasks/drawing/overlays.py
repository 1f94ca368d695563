"""An image with its mask laid over it, for people to look at."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from directcopy.data.decoding.picture import Box
from directcopy.data.preprocess import shown_bands
from directcopy.data.raster import Raster
from directcopy.tasks.drawing.mask_files import Colour

_LONGEST, _SHORTEST = 2048, 400  # pixels, along the longer side
_OPACITY = 100  # of 255


class Overlay:
    """An image under its mask, at a screen's size, with a `legend` at its side. Other values stay clear."""

    def __init__(
        self, raster: Raster, palette: Mapping[int, Colour], legend: Image.Image | None = None
    ) -> None:
        longer, self._legend = max(raster.size), legend
        self._scale = min(max(longer, _SHORTEST), _LONGEST) / longer
        size = max(1, round(raster.width * self._scale)), max(1, round(raster.height * self._scale))
        self.picture, self._mask, self._palette = Image.new("RGB", size), Image.new("L", size), palette

    def add(self, box: Box, pixels: np.ndarray, mask: np.ndarray) -> None:
        left, top = (round(edge * self._scale) for edge in box[:2])
        size = round((box[0] + box[2]) * self._scale) - left, round((box[1] + box[3]) * self._scale) - top
        if min(size) > 0:
            self.picture.paste(as_colour(pixels).resize(size, Image.Resampling.BILINEAR), (left, top))
            self._mask.paste(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST), (left, top))

    def add_dots(self, x: np.ndarray, y: np.ndarray, colours: Sequence[Colour]) -> None:
        """Draw a dot with a white rim on each of these pixels. A few are drawn larger than many."""
        draw, radius = ImageDraw.Draw(self.picture), max(self.picture.size) / (90 if len(x) < 200 else 250)
        middles = ((np.column_stack([x, y]) + 0.5) * self._scale).tolist()
        for middle in middles:
            draw.circle(middle, radius + 1.5, "white")
        for middle, colour in zip(middles, colours, strict=True):
            draw.circle(middle, radius, colour)

    def add_boxes(self, edges: np.ndarray, colours: Sequence[Colour]) -> None:
        """Outline boxes (n, 4), but for those whose edges are NaN."""
        draw = ImageDraw.Draw(self.picture)
        for box, colour in zip(edges * self._scale, colours, strict=True):
            if np.isfinite(box).all():
                draw.rectangle(box.tolist(), outline=colour, width=2 if box[2] - box[0] > 12 else 1)

    def save(self, path: Path) -> None:
        if self._palette:
            self.picture.paste(layer := tinted(np.asarray(self._mask), self._palette), mask=layer)
        (beside(self.picture, self._legend) if self._legend else self.picture).save(path, quality=88)


def beside(picture: Image.Image, legend: Image.Image) -> Image.Image:
    both = Image.new("RGB", (picture.width + legend.width, max(picture.height, legend.height)), "white")
    both.paste(picture)
    both.paste(legend, (picture.width, 0))
    return both


def as_colour(pixels: np.ndarray) -> Image.Image:
    shown = pixels if pixels.shape[2] == 3 else pixels[..., (shown_bands(pixels.shape[2]) * 3)[:3]]
    return Image.fromarray(np.ascontiguousarray(shown))


def tinted(mask: np.ndarray, palette: Mapping[int, Colour]) -> Image.Image:
    """Return an RGBA layer with each class in its colour, see-through within and solid along its edge."""
    layer = Image.fromarray(mask).convert("P")
    table = [(*palette[value], _OPACITY) if value in palette else (0, 0, 0, 0) for value in range(256)]
    layer.putpalette([part for colour in table for part in colour], "RGBA")
    pixels, edges = np.array(layer.convert("RGBA")), np.zeros(mask.shape, bool)
    for axis_of_mask, axis_of_edges in ((mask, edges), (mask.T, edges.T)):
        changes = axis_of_mask[1:] != axis_of_mask[:-1]
        axis_of_edges[1:] |= changes
        axis_of_edges[:-1] |= changes
    pixels[..., 3][edges & (pixels[..., 3] > 0)] = 220
    return Image.fromarray(pixels)
