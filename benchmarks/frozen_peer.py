"""The peer of `adapt`: frozen DINOv2-S at 224 pixels, its class token, in plain `transformers`.

`python benchmarks/frozen_peer.py FOLDER IMAGES RUN` times it and a run in turns, on the same files.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

NAME = "facebook/dinov2-small"
BATCH = 8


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


def race(folder: Path, count: int, run: str) -> dict[str, float]:
    began = time.perf_counter()
    _model()
    loading = time.perf_counter() - began
    import directcopy

    files, encoder = sorted(folder.glob("*/*/*")), directcopy.load(run)
    files = [files[row] for row in np.random.default_rng(0).permutation(len(files))]
    share = count * (4 if encoder.size < 224 else 1) // 2
    seconds = np.zeros(2)
    with tempfile.TemporaryDirectory() as os.environ["DIRECTCOPY_CACHE"]:
        for turn in range(2):
            began = time.perf_counter()
            embed(files[turn * count // 2 :][: count // 2])
            middle = time.perf_counter()
            assert len(directcopy.embed(encoder, files[turn * share :][:share], quiet=True).vectors) == share
            seconds += middle - began, time.perf_counter() - middle
    return {"peer_loading": loading, "peer_speed": count / seconds[0], "speed": 2 * share / seconds[1]}


if __name__ == "__main__":
    print(json.dumps(race(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])))
