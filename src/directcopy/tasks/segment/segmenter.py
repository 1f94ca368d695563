"""A fitted segmenter: how it gives each pixel a class, and its file, which holds its encoder too."""

import hashlib
import json
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.nn.functional import interpolate

from directcopy.core.errors import InputError
from directcopy.data.decoding.picture import Box
from directcopy.data.raster import WindowPixels, blocks
from directcopy.encoder.encoder import Encoder, content_key
from directcopy.encoder.file import EXTRA, has_extra, path_to_save, save_encoder
from directcopy.tasks.drawing.mask_files import NO_DATA
from directcopy.tasks.segment.fine import DETAIL, MARGIN, fine_features, follow_edges
from directcopy.tasks.segment.grid import Grid, PatchRange, blended
from directcopy.tasks.segment.learning import LinearRule
from directcopy.tasks.segment.patches import Patches, Window
from directcopy.tasks.segment.space import FeatureSpace

VERSION = 1
_ABOUT = f"{EXTRA}segmenter"
_PATCHES_IN_A_BLOCK, _SCORES_IN_A_BLOCK, _TILE = 96, 2**23, 256
_KEPT_WINDOWS = 1024  # their scores: neighbouring blocks share windows, also across the rows of a wide slide


class MaskBlock(NamedTuple):
    box: Box
    pixels: np.ndarray  # the image's own
    mask: np.ndarray  # uint8: a class's value, or `NO_DATA`


class Segmenter(NamedTuple):
    patch: float
    classes: list[str]
    values: list[int]  # what stands for each class in a mask
    space: FeatureSpace
    rule: LinearRule

    def blocks(self, patches: Patches, grid: Grid) -> Iterator[MaskBlock]:
        """The whole mask, in pieces that fit in memory and in a tiled file."""
        window_scores = self.window_scores(patches, grid)
        for box in blocks(grid.raster, block_side(self.patch, len(self.classes))):
            yield self.block(patches, grid, window_scores, box)

    def window_scores(self, patches: Patches, grid: Grid) -> Callable[[PatchRange], Tensor]:
        """A function that gives a window's scores (rows, columns, classes), and remembers the latest."""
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
        """`shown` holds the box at another resolution, which the mask then has too."""
        pixels, valid = shown or grid.raster.read(box, patches.format)
        if valid is not None and not valid.any():
            return MaskBlock(box, pixels, np.full(valid.shape, NO_DATA, np.uint8))
        region = grid.around(box, MARGIN)
        x = grid.read(region, DETAIL, patches.format)[0]
        fine = self.space.fine(fine_features(x).flatten(1).T)
        own = torch.cat([self.space.expanded(some) @ self.rule.fine for some in fine.split(4096)])
        coarse = blended(patches.regions(grid), window_scores, region)
        scores = interpolate(coarse[None], x.shape[1:], mode="bilinear")[0]
        own = (own + self.rule.bias).T.contiguous().view_as(scores)
        middles = ((np.arange(count) + 0.5) / count for count in pixels.shape[1::-1])
        places = grid.within(region, *(box[at] + box[at + 2] * own - 0.5 for at, own in enumerate(middles)))
        mask = _argmax(follow_edges(scores, own, x, pixels, *places).numpy(), self.values)
        return MaskBlock(box, pixels, mask if valid is None else np.where(valid, mask, np.uint8(NO_DATA)))

    def fingerprint(self, encoder: Encoder) -> str:
        """The same for two segmenters only if they give the same masks."""
        digest = hashlib.sha256(
            json.dumps([content_key(encoder), encoder.spec.precision, *self[:3]]).encode()
        )
        for tensor in (*self.space, *self.rule):
            digest.update(tensor.numpy().tobytes())
        return digest.hexdigest()[:16]

    def save(self, path: Path, encoder: Encoder) -> None:
        parts = {"space": self.space._asdict(), "rule": self.rule._asdict()}
        tensors = {f"{EXTRA}{part}.{name}": t.clone() for part in parts for name, t in parts[part].items()}
        about = {"version": VERSION, "patch": self.patch, "classes": self.classes, "values": self.values}
        save_encoder(encoder, path, tensors, {_ABOUT: about})


def block_side(patch: float, scores: int) -> int:
    side = min(_PATCHES_IN_A_BLOCK * patch, (_SCORES_IN_A_BLOCK / scores) ** 0.5)
    return max(1, int(side / _TILE)) * _TILE


def _argmax(scores: np.ndarray, values: list[int]) -> np.ndarray:
    """Several times as fast as `argmax` along the first axis."""
    top, mask = scores.max(0), np.zeros(scores.shape[1:], np.uint8)
    for own, value in zip(scores, values, strict=True):
        np.maximum(mask, (own == top) * np.uint8(value), out=mask)
    return mask


def segmenter_path(out: Any) -> Path:
    return path_to_save(out, "segmenter", _ABOUT)


def is_segmenter(model: Any) -> bool:
    """Whether what a user gave as MODEL is a saved segmenter."""
    return has_extra(model, _ABOUT)


def load_segmenter(path: Path) -> Segmenter:
    try:
        with safe_open(path, "pt") as file:
            about = json.loads(file.metadata()[_ABOUT])
            if about["version"] > VERSION:
                raise InputError(f"{path} was saved by a newer directcopy. Install that one.")
            space = FeatureSpace(
                *(file.get_tensor(f"{EXTRA}space.{name}").clone() for name in FeatureSpace._fields)
            )
            rule = LinearRule(
                *(file.get_tensor(f"{EXTRA}rule.{name}").clone() for name in LinearRule._fields)
            )
        return Segmenter(about["patch"], about["classes"], about["values"], space, rule)
    except (OSError, SafetensorError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(
            f"{path} is damaged. Copy it again, or make it anew with `segment --save`."
        ) from error
