"""Reading starting weights from a user's file, and loading them into a backbone."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from directcopy.core.errors import InputError
from directcopy.encoder.versions import READ_ERRORS

_CLASSIFIERS = ("fc.", "head.", "classifier.")
_WRAPPERS = ("module.", "backbone.", "encoder.")


def read_weights(path: Path) -> dict[str, Tensor]:
    """Read a state dict from safetensors or from `torch.save`. Nothing but tensors is unpickled."""
    is_checkpoint = False
    with suppress(*READ_ERRORS):
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
        state = load_file(path) if is_safetensors else torch.load(path, map_location="cpu", weights_only=True)
        is_checkpoint = "optimiser" in state and "format_version" in state
        state = state.get("state_dict", state.get("model", state))
        if not is_checkpoint and all(isinstance(value, Tensor) for value in state.values()):
            return dict(state)
    if is_checkpoint:
        raise InputError(f"{path} is a checkpoint. Give --init its run folder, {path.parent}.")
    raise InputError(f"{path} holds no plain weights. Give a .safetensors file, or a saved state_dict.")


def load_weights(backbone: nn.Module, name: str, weights: dict[str, Tensor], source: Path) -> None:
    """Load all of a backbone or refuse. A classifier in the file is left out."""
    wanted = backbone.state_dict()
    for prefix in _WRAPPERS:
        if all(key.startswith(prefix) for key in weights):
            weights = {key.removeprefix(prefix): value for key, value in weights.items()}
    counters = {key: value for key, value in wanted.items() if key.endswith("num_batches_tracked")}
    weights = counters | {k: v for k, v in weights.items() if k in wanted or not k.startswith(_CLASSIFIERS)}
    if "pos_embed" in wanted and "pos_embed" in weights:
        weights["pos_embed"] = _positions_for(backbone, weights["pos_embed"])
    faults = [f"{key} is missing" for key in wanted if key not in weights]
    faults += [f"{key} has no place" for key in weights if key not in wanted]
    faults += [
        f"{key} is {tuple(weights[key].shape)} instead of {tuple(value.shape)}"
        for key, value in wanted.items()
        if key in weights and weights[key].shape != value.shape
    ]
    if faults:
        raise InputError(
            f"The weights in {source} do not fit the backbone {name}: {faults[0]} "
            f"({len(faults)} such faults). Name the network that they are for with --backbone."
        )
    backbone.load_state_dict(weights)


def _positions_for(vit: Any, positions: Tensor) -> Tensor:
    """Resample a vision transformer's position embeddings to its size, as timm does for a download."""
    from timm.layers import resample_abs_pos_embed

    if positions.ndim != 3 or positions.shape == vit.pos_embed.shape:
        return positions
    try:
        grid = vit.patch_embed.grid_size
        prefix = vit.pos_embed.shape[1] - grid[0] * grid[1]
        return resample_abs_pos_embed(positions, grid, num_prefix_tokens=prefix)  # type: ignore[no-any-return]
    except (AttributeError, RuntimeError):  # another network's: reported as a shape that does not fit
        return positions
