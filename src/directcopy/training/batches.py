"""The images and draws of any step, as a function of the seed and the step alone."""

import hashlib
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from directcopy.core.config.schema import Settings
from directcopy.core.process_group import ProcessGroup
from directcopy.core.sizes import aspect
from directcopy.data import Pixels
from directcopy.data.mapped import read_rows
from directcopy.method.views.draws import draw

_DEVICE_SHARE = 0.25  # of free GPU memory, which the pixels may take


class Chunk(NamedTuple):
    """Holds this process's part of one forward pass. With accumulation, a batch is several."""

    images: Tensor  # uint8 (B, H, W, C)
    draws: Tensor  # (V, B, WIDTH)
    share: float  # of the global batch


def fingerprint(pixels: Pixels) -> str:
    """Return a hash of the images' pixels, whatever their names, their order and their place."""
    return hashlib.sha256(np.sort(pixels.digests).astype("<u8").tobytes()).hexdigest()[:32]


def _shuffled(rows: np.ndarray, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(rows)


class Batches:
    """Cuts one shuffled epoch after another into full batches. Few images simply come round again."""

    def __init__(self, pixels: Pixels, settings: Settings, device: torch.device, group: ProcessGroup) -> None:
        self.pixels, self.settings, self.device = pixels, settings, device
        # Sorted by content, because the order of the files would let their labels reach the weights.
        by_content = np.lexsort((pixels.aspects, pixels.digests))
        # Not a method: that would be a cycle, which keeps the pixels on a GPU after their run.
        self._epoch = lru_cache(maxsize=2)(partial(_shuffled, by_content, settings.seed))
        chunks = np.array_split(np.arange(settings.batch_size), settings.accumulate)
        self._places = [np.array_split(chunk, group.size)[group.rank] for chunk in chunks]
        self._resident = self._upload() if device.type == "cuda" else None
        self._worker = ThreadPoolExecutor(1) if device.type != "cpu" else None  # a CPU has no idle core
        self._ahead: dict[int, Future[list[Chunk]]] = {}

    def _upload(self) -> Tensor | None:
        images = self.pixels.images
        if images.nbytes > _DEVICE_SHARE * torch.cuda.mem_get_info(self.device)[0]:
            return None
        resident = torch.empty(images.shape, dtype=torch.uint8, device=self.device)
        for at in range(0, len(images), 4096):
            resident[at : at + 4096] = torch.from_numpy(np.array(images[at : at + 4096]))
        return resident

    def rows(self, step: int) -> np.ndarray:
        """Return the rows of `pixels` in the global batch of a step, counted from 0."""
        size = self.settings.batch_size
        epochs, places = np.divmod(np.arange(step * size, (step + 1) * size), len(self.pixels))
        return np.concatenate([self._epoch(e)[places[epochs == e]] for e in range(epochs[0], epochs[-1] + 1)])

    def _on_host(self, step: int) -> list[Chunk]:
        """Return a step's chunks. Where the pixels are on the device already, `images` holds their rows."""
        s, rows = self.settings, self.rows(step)
        draws = draw(
            s.augment, s.seed, step, s.views, self.pixels.aspects[rows] / aspect(s.view_size), s.stored_size
        )
        chunks = []
        for places in self._places:
            local_rows = rows[places]
            images = local_rows if self._resident is not None else read_rows(self.pixels.images, local_rows)
            pair = [torch.from_numpy(np.ascontiguousarray(part)) for part in (images, draws[:, places])]
            if self.device.type == "cuda":
                with torch.cuda.device(self.device):
                    pair = [part.pin_memory() for part in pair]
            chunks.append(Chunk(pair[0], pair[1], len(places) / s.batch_size))
        return chunks

    def __getitem__(self, step: int) -> list[Chunk]:
        if self._worker is None:
            return self._on_host(step)
        ready = self._ahead.get(step) or self._worker.submit(self._on_host, step)
        self._ahead = {step + 1: self._worker.submit(self._on_host, step + 1)}
        chunks = []
        for images, draws, share in ready.result():
            images, draws = (t.to(self.device, non_blocking=t.is_pinned()) for t in (images, draws))
            chunks.append(Chunk(images if self._resident is None else self._resident[images], draws, share))
        return chunks
