"""A fitted segmenter: how it gives each pixel a class, and what its file holds beside the encoder."""

import re
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from directcopy.data.decoding.picture import Box
from directcopy.data.raster import WindowPixels, blocks
from directcopy.encoder.head_file import StoredHead, tensors_of
from directcopy.tasks.drawing.mask_files import NO_DATA, Colour, MaskBlock, class_colour, class_colours
from directcopy.tasks.input_description import InputDescription
from directcopy.tasks.segment.fine import DETAIL, MARGIN, fine_features, follow_edges
from directcopy.tasks.segment.grid import Grid, PatchRange, blended
from directcopy.tasks.segment.learning import LinearRule
from directcopy.tasks.segment.memory import MarkMemory
from directcopy.tasks.segment.patches import Patches, Window
from directcopy.tasks.segment.space import FeatureSpace

_PATCHES_IN_A_BLOCK, _SCORES_IN_A_BLOCK, _TILE = 96, 2**23, 256
_KEPT_WINDOWS = 1024  # their scores: neighbouring blocks share windows, also across the rows of a wide slide


@dataclass(frozen=True)
class Segmenter:
    """A file of version 1 has no `description`, `image_size` or `memory`."""

    kind: ClassVar[str] = "segmenter"
    version: ClassVar[int] = 2

    patch: float
    classes: list[str]
    values: list[int]  # what stands for each class in a mask
    space: FeatureSpace
    rule: LinearRule
    colours: dict[str, Colour] = field(default_factory=dict)  # those that classes had before
    description: InputDescription | None = None
    image_size: tuple[int, int] | None = None  # that of most of its images
    memory: MarkMemory | None = None
    softness: float = 0  # that of the `Patches` which it was fitted to

    @property
    def palette(self) -> dict[int, Colour]:
        """Each value's colour."""
        colours = palette_for(dict(zip(self.classes, self.values, strict=True)), self.colours)
        return dict(zip(self.values, colours.values(), strict=True))

    def blocks(self, patches: Patches, grid: Grid) -> Generator[MaskBlock, None, None]:
        """Yield the whole mask, in pieces that fit in memory and in a tiled file."""
        window_scores = self.window_scores(patches, grid)
        for box in blocks(grid.raster, block_side(grid.patch, len(self.classes))):
            yield self.block(patches, grid, window_scores, box)

    def window_scores(self, patches: Patches, grid: Grid) -> Callable[[PatchRange], Tensor]:
        """Return a function that gives a window's scores (rows, columns, classes), and caches them."""
        return lru_cache(_KEPT_WINDOWS)(
            lambda region: self.space.deep(patches(Window(grid, region))) @ self.rule.deep
        )

    def block(
        self,
        patches: Patches,
        grid: Grid,
        window_scores: Callable[[PatchRange], Tensor],
        box: Box,
        shown: WindowPixels | None = None,
    ) -> MaskBlock:
        """Return the mask of a box. It has the size of `shown`, if those pixels are given."""
        pixels, valid = shown or grid.raster.read(box, patches.format)
        if valid is not None and not valid.any():
            return MaskBlock(box, pixels, np.full(valid.shape, NO_DATA, np.uint8))
        region = grid.around(box, MARGIN)
        x = grid.read(region, DETAIL, patches.format)[0]
        fine = self.space.fine(fine_features(x).flatten(1).T)
        of_pixels = torch.cat([self.space.expanded(some) @ self.rule.fine for some in fine.split(4096)])
        coarse = blended(patches.regions(grid), window_scores, region)
        scores = interpolate(coarse[None], x.shape[1:], mode="bilinear")[0]
        of_pixels = (of_pixels + self.rule.bias).T.contiguous().view_as(scores)
        middles = ((np.arange(count) + 0.5) / count for count in pixels.shape[1::-1])
        places = grid.within(
            region, *(box[at] + box[at + 2] * share - 0.5 for at, share in enumerate(middles))
        )
        mask = _argmax(follow_edges(scores, of_pixels, x, pixels, *places).numpy(), self.values)
        return MaskBlock(box, pixels, mask if valid is None else np.where(valid, mask, np.uint8(NO_DATA)))

    def stored(self) -> StoredHead:
        facts = {
            name: getattr(self, name) for name in ("patch", "classes", "values", "image_size", "softness")
        }
        facts["colours"] = list(self.palette.values())
        facts["description"] = self.description and self.description.to_dict()
        memory = tensors_of("memory", self.memory) if self.memory else {}
        return StoredHead(facts, tensors_of("space", self.space) | tensors_of("rule", self.rule) | memory)

    @classmethod
    def from_stored(cls, stored: StoredHead) -> Self:
        facts, classes = stored.facts, stored.facts["classes"]
        named = list(map(_named_colour, classes))
        colours = facts.get("colours") or (named if all(named) else class_colours(len(classes)))
        return cls(
            facts["patch"],
            classes,
            facts["values"],
            stored.part("space", FeatureSpace),
            stored.part("rule", LinearRule),
            dict(zip(classes, map(tuple, colours), strict=True)),  # type: ignore[arg-type]
            InputDescription.from_dict(facts["description"]) if facts.get("description") else None,
            tuple(facts["image_size"]) if facts.get("image_size") else None,
            stored.part("memory", MarkMemory) if "memory.labels" in stored.tensors else None,
            facts.get("softness", 0),
        )


def palette_for(values: Mapping[str, int], earlier: Mapping[str, Colour]) -> dict[str, Colour]:
    """Return each class's colour: its `earlier` one, the one that its name spells, or that of its value."""
    kept = {name: colour for name, colour in earlier.items() if name in values}
    for name, value in values.items():
        wanted = _named_colour(name) or class_colour(value)
        kept.setdefault(name, next(c for c in (wanted, *class_colours(NO_DATA)) if c not in kept.values()))
    return {name: kept[name] for name in values}


def _named_colour(name: str) -> Colour | None:
    return tuple(bytes.fromhex(name[1:])) if re.fullmatch("#[0-9a-f]{6}", name) else None


def block_side(patch: float, scores: int) -> int:
    side = min(_PATCHES_IN_A_BLOCK * patch, (_SCORES_IN_A_BLOCK / scores) ** 0.5)
    return max(1, int(side / _TILE)) * _TILE


def _argmax(scores: np.ndarray, values: list[int]) -> np.ndarray:
    """Return the value with the highest score at each pixel, several times as fast as `argmax`."""
    top, mask = scores.max(0), np.zeros(scores.shape[1:], np.uint8)
    for plane, value in zip(scores, values, strict=True):
        np.maximum(mask, (plane == top) * np.uint8(value), out=mask)
    return mask
