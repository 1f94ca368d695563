"""The images that a page looks at, with both encoders' features for them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from directcopy import progress
from directcopy.artifacts.encoder import Encoder, same_weights
from directcopy.data import Pixels, load_pixels, open_collection
from directcopy.data.mapped import read_rows
from directcopy.data.preprocess import fit
from directcopy.evaluate.features import features

MOST_IMAGES = 100_000  # searching them takes more than linear time
MOST_QUICK_IMAGES = 2_000
_FEWEST_QUICK_IMAGES = 4
_QUICK_MULTIPLICATIONS = {"cpu": 7e10, "mps": 5e11, "cuda": 5e12}  # per encoder: a few seconds


@dataclass(frozen=True, eq=False)
class Sample:
    source: Path
    pixels: Pixels  # at the encoder's size
    total: int  # how many images they were drawn from
    partial: bool  # whether some were left out


@dataclass(frozen=True, eq=False)
class Gallery(Sample):
    trained: np.ndarray
    start: np.ndarray


def seeded_rows(total: int, most: int) -> np.ndarray:
    """At most `most` of `total` rows, in order, and the same ones every time."""
    return np.sort(np.random.default_rng(0).choice(total, min(total, most), replace=False))


def full_sample(data: str | Path, encoder: Encoder) -> Sample:
    whole = open_collection(data)
    partial = len(whole) > MOST_IMAGES
    chosen = whole.select(seeded_rows(len(whole), MOST_IMAGES)) if partial else whole
    pixels = load_pixels(chosen, encoder.size, encoder.format)
    return Sample(whole.source, pixels, len(whole) if partial else len(pixels), partial)


def quick_sample(data: str | Path, encoder: Encoder, stored_size: int) -> Sample:
    """Some training images, from the very cache entry that training has just used."""
    collection = open_collection(data).training()
    with progress.listening(progress.Silence()):  # training has warned of the skipped files
        whole = load_pixels(collection, stored_size, encoder.format)
    affordable = int(_QUICK_MULTIPLICATIONS[encoder.mean.device.type] / multiplications(encoder))
    rows = seeded_rows(len(whole), min(MOST_QUICK_IMAGES, max(_FEWEST_QUICK_IMAGES, affordable)))
    pixels = replace(
        whole,
        images=np.stack([fit(one, encoder.size, encoder.format) for one in read_rows(whole.images, rows)]),
        paths=[whole.paths[row] for row in rows],
        labels=whole.labels[rows],
        splits=whole.splits[rows],
        aspects=whole.aspects[rows],
        digests=whole.digests[rows],
    )
    return Sample(collection.source, pixels, len(whole), len(rows) < len(whole))


@torch.no_grad()
def multiplications(encoder: Encoder) -> int:
    """Roughly what one image costs. Counted, not timed, so that a run always gets the same sample."""
    count = encoder.channels * encoder.size**2 * 100  # reading and resizing it

    def add(layer: nn.Conv2d | nn.Linear, _: object, output: Tensor) -> None:
        nonlocal count
        count += output.numel() * max(layer.weight[0].numel(), 100)  # thin layers wait for memory

    layers = [layer for layer in encoder.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    hooks = [layer.register_forward_hook(add) for layer in layers]
    encoder(encoder.mean.new_zeros(1, encoder.channels, encoder.size, encoder.size))
    for hook in hooks:
        hook.remove()
    return count


def embedded(sample: Sample, trained: Encoder, start: Encoder) -> Gallery:
    def of(encoder: Encoder, name: str) -> np.ndarray:
        found = features(encoder, sample.pixels.images, f"Embedding, {name}", fast=True)
        return np.nan_to_num(found, copy=False, nan=0, posinf=0, neginf=0)

    after = of(trained, "trained")
    before = after if same_weights(trained, start) else of(start, "start")
    return Gallery(sample.source, sample.pixels, sample.total, sample.partial, after, before)
