"""The peer of `adapt`: frozen DINOv2-S at 224 pixels, its class token, in plain `transformers`."""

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
