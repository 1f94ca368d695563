"""The peer of `adapt`: frozen DINOv2-S at 224 pixels, its class token, in plain `transformers`.

    python benchmarks/frozen_peer.py FOLDER [MODEL ...]

This times it on files from FOLDER/*/*/, in turns with `embed`. A MODEL is a run, or a size for DINOv2-S.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

NAME = "facebook/dinov2-small"
BATCH, IMAGES, TURNS = 8, 64, 2


@cache
def _model() -> tuple[Any, Any]:
    from transformers import AutoImageProcessor, AutoModel

    return AutoImageProcessor.from_pretrained(NAME), AutoModel.from_pretrained(NAME).eval()


@torch.inference_mode()
def embed(files: Sequence[Path]) -> np.ndarray:
    processor, model = _model()
    rows = []
    for at in range(0, len(files), BATCH):
        images = [Image.open(file).convert("RGB") for file in files[at : at + BATCH]]
        rows.append(model(**processor(images=images, return_tensors="pt")).pooler_output.numpy())
    return np.concatenate(rows)


def vectors(folder: Path, paths: Sequence[str], kept: Path) -> np.ndarray:
    """The peer's vectors for `paths` within `folder`. They depend on no seed, so they are made once."""
    file = kept / f"peer-{folder.name}.npz"
    if not file.exists():
        every = sorted(path.relative_to(folder).as_posix() for path in folder.glob("*/*/*"))
        kept.mkdir(parents=True, exist_ok=True)
        np.savez(file, paths=every, vectors=embed([folder / path for path in every]))
    with np.load(file) as stored:
        return stored["vectors"][np.searchsorted(stored["paths"], paths)]  # type: ignore[no-any-return]


def race(folder: Path, models: Sequence[str]) -> dict[str, Any]:
    """Images a second, with the models loaded and nothing cached. The first turn only warms up."""
    began = time.perf_counter()
    _model()
    loading = time.perf_counter() - began
    import directcopy
    from directcopy.encoder.pretrained import pretrained_encoder

    def ours(model: str) -> Callable[[Sequence[Path]], Any]:
        encoder = pretrained_encoder(NAME, int(model)) if model.isdigit() else directcopy.load(model)
        return lambda files: directcopy.embed(encoder, files, precision="auto", quiet=True).vectors

    files, runners = sorted(folder.glob("*/*/*")), [embed, *map(ours, models)]
    files = [files[row] for row in np.random.default_rng(0).permutation(len(files))]
    seconds = np.zeros((TURNS + 1, len(runners)))
    for turn in range(TURNS + 1):
        some = files[turn * IMAGES :][: IMAGES if turn else BATCH]
        for at, runner in enumerate(runners):
            with tempfile.TemporaryDirectory() as os.environ["DIRECTCOPY_CACHE"]:
                began = time.perf_counter()
                assert len(runner(some)) == len(some)
                seconds[turn, at] = time.perf_counter() - began
    peer, *speeds = TURNS * IMAGES / seconds[1:].sum(0)
    found = {
        model: {"speed": speed, "ratio": speed / peer} for model, speed in zip(models, speeds, strict=True)
    }
    return {"loading": loading, "speed": peer} | found


if __name__ == "__main__":
    print(json.dumps(race(Path(sys.argv[1]), sys.argv[2:])))
