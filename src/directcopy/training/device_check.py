"""Checking a device that has never been tested against the CPU, before a run trains on it."""

import copy

import torch
from torch import Tensor

from directcopy.core import progress
from directcopy.core.config.schema import Settings
from directcopy.core.memory import is_out_of_memory
from directcopy.encoder.encoder import Encoder
from directcopy.training.batches import Chunk
from directcopy.training.step import Learner

_CHECKED_IMAGES = 16
_LOWEST_COSINE = 0.95  # rounding tips ties in a ReLU or a max-pool, which moves a gradient by about 1%


def checked_device(encoder: Encoder, s: Settings, chunk: Chunk, device: torch.device) -> torch.device:
    """Return `device` if its gradient on the first images is the CPU's, and otherwise the CPU."""
    cpu = torch.device("cpu")
    expected = _gradient(encoder, s, chunk, cpu)
    try:
        cosine = float(torch.cosine_similarity(_gradient(encoder, s, chunk, device), expected, 0, 1e-30))
        fault = "" if cosine >= _LOWEST_COSINE else f"differs from the CPU's (cosine {cosine:.3f})"
    except (RuntimeError, TypeError) as error:  # an operation or a type that the device lacks
        if is_out_of_memory(error):
            raise
        fault = f"fails ({error!s:.100})"
    if fault:
        progress.warn(f"On {device}, the first training step {fault}. So the CPU is used, which is slower.")
    return cpu if fault else device


def _gradient(encoder: Encoder, s: Settings, chunk: Chunk, device: torch.device) -> Tensor:
    torch.manual_seed(s.seed)
    learner = Learner(copy.deepcopy(encoder), s.model_copy(update={"precision": "float32"}), device)
    images, draws = chunk.images[:_CHECKED_IMAGES], chunk.draws[:, :_CHECKED_IMAGES]
    z, t = learner.outputs(images.to(device), draws.to(device))
    learner.model.loss(z, t, set_first=True)[0].backward()
    gradient = torch.cat([p.grad.flatten().cpu() for p in learner.model.parameters() if p.grad is not None])
    learner.optimiser.step(0.5)  # so that what the optimiser lacks there shows too
    return gradient
