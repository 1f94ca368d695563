"""Checkpoints: written whole or not at all, and read without unpickling anything but tensors."""

import io
from typing import Any

import torch

from directcopy.core.files import put_in_place, replacing
from directcopy.encoder.run_folder import CHECKPOINT, HEALTHY_CHECKPOINT, RunFolder
from directcopy.encoder.versions import FORMAT_VERSION, refusing_damage, require_known


def save(run: RunFolder, state: dict[str, Any], healthy: bool) -> None:
    """Write a checkpoint. While a run is not `healthy`, the last healthy checkpoint stays beside it."""
    newest, kept = run.path / CHECKPOINT, run.path / HEALTHY_CHECKPOINT
    if not healthy and newest.exists() and not kept.exists():
        with replacing(kept) as partial:
            partial.write_bytes(newest.read_bytes())
    content = io.BytesIO()  # torch.save reports a full disk obscurely
    torch.save({"format_version": FORMAT_VERSION, **state}, content)
    with replacing(newest) as partial:
        partial.write_bytes(content.getbuffer())
    if healthy:
        kept.unlink(missing_ok=True)


def load(run: RunFolder) -> dict[str, Any]:
    path = run.path / CHECKPOINT
    with refusing_damage(path):
        state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        require_known(int(state["format_version"]), path)
    return state


def back_to_healthy(run: RunFolder) -> dict[str, Any]:
    """Make the last healthy checkpoint the run's checkpoint."""
    if (run.path / HEALTHY_CHECKPOINT).exists():
        put_in_place(run.path / HEALTHY_CHECKPOINT, run.path / CHECKPOINT)
    return load(run)
