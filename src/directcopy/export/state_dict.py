"""A backbone's state dict in a file, for timm and torchvision alike."""

from pathlib import Path

import torch
from safetensors.torch import save

from directcopy.artifacts.encoder import Encoder
from directcopy.export.code import TORCH_CALL, Loading, literal


def write_weights(encoder: Encoder, path: Path) -> None:
    weights = {
        key: value.detach().cpu().clone(memory_format=torch.contiguous_format)
        for key, value in encoder.backbone.state_dict().items()
    }
    with path.open("wb") as file:
        if path.suffix == ".safetensors":
            file.write(save(weights))
        else:
            torch.save(weights, file)


def strict_loading(library: str, building: list[str], path: Path) -> Loading:
    """`building` defines `model`, with the very keys that the file has."""
    imports, read = ["import torch", f"import {library}"], f"torch.load({literal(path)}, weights_only=True)"
    if path.suffix == ".safetensors":
        imports, read = [*imports, "from safetensors.torch import load_file"], f"load_file({literal(path)})"
    return Loading(imports, [*building, f"model.load_state_dict({read})", "model.eval()"], TORCH_CALL)
