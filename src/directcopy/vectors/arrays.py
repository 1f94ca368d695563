"""Working through many vectors in little memory: samples, blocks of rows, and principal axes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

BLOCK_VALUES = 2**22


class Rows(Protocol):
    """An array, or anything that gives rows as an array does."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any) -> Any: ...


def seeded_rows(total: int, most: int, seed: int = 0) -> np.ndarray:
    """Choose at most `most` of `total` rows, in order, and the same ones every time."""
    return np.sort(np.random.default_rng(seed).choice(total, min(total, most), replace=False))


def blocks(vectors: Rows) -> Iterator[tuple[slice, Tensor]]:
    """Yield consecutive rows with their place, a few megabytes at a time."""
    step = max(1, BLOCK_VALUES // int(np.prod(vectors.shape[1:])))
    for at in range(0, len(vectors), step):
        rows = slice(at, min(at + step, len(vectors)))
        yield rows, torch.as_tensor(vectors[rows])


def map_rows(function: Callable[[Tensor], Sequence[Tensor]], vectors: Rows) -> list[Tensor]:
    """Return the results of `function` for all rows, which it is given a few hundred at a time."""
    results = [
        part.new_empty(len(vectors), *part.shape[1:]) for part in function(torch.as_tensor(vectors[:1]))
    ]
    for rows, block in blocks(vectors):
        for at in range(0, len(block), 512):
            for result, part in zip(results, function(block[at : at + 512]), strict=True):
                result[rows][at : at + 512] = part
    return results


def unit(vectors: np.ndarray | Tensor) -> Tensor:
    """Scale each row to length 1, in float64. A row of zeros stays as it is."""
    return normalize(torch.as_tensor(vectors).double(), dim=1)


def gram(x: Tensor) -> Tensor:
    """Return X Xᵀ. For many rows this takes half the time of `x @ x.T`, which computes both triangles."""
    products = x.new_empty(len(x), len(x))
    for start in range(0, len(x), 256):
        end = start + 256
        products[start:end, :end] = x[start:end] @ x[:end].T
        products[:start, start:end] = products[start:end, :start].T
    return products


def principal_axes(points: Tensor, most: int) -> Tensor:
    """Return the principal axes of centred points as columns, the strongest first."""
    if len(points) < points.shape[1]:
        return torch.linalg.svd(points, full_matrices=False).Vh[:most].T
    return torch.linalg.eigh((points.T @ points).cpu().double()).eigenvectors[:, -most:].flip(1).to(points)


def directions(vectors: Rows, most: int) -> Tensor:
    """Return a small float32 copy to work on: centred, on at most `most` principal axes, of unit length."""
    sample = torch.as_tensor(vectors[seeded_rows(len(vectors), 5000)]).float()
    centre = sample.mean(0)
    axes = principal_axes(normalize(sample - centre), most) if vectors.shape[1] > most else None
    return map_rows(
        lambda x: [normalize(x - centre if axes is None else (x - centre) @ axes).float()], vectors
    )[0]
