"""A backbone together with its preprocessing, in memory and in one safetensors file."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from directcopy.artifacts.versions import FORMAT_VERSION, damaged, require_known
from directcopy.data import PixelFormat, prepare
from directcopy.errors import InputError
from directcopy.files import replacing
from directcopy.nn.backbones import build_backbone, feature_width

Picture = str | os.PathLike[str] | Image.Image | np.ndarray


class Encoder(nn.Module):
    """An image encoder that knows its preprocessing. `directcopy.train` and `directcopy.load` make one.

    `embed` takes images as they are. Calling the module takes a tensor (N, `channels`, `size`, `size`) in
    0..1 and gives (N, `dim`), with gradients, for fine-tuning. Those three, and `backbone`, are its
    public attributes.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        backbone: nn.Module,
        name: str,
        size: int,
        format: PixelFormat,
        mean: Sequence[float],
        std: Sequence[float],
    ) -> None:
        super().__init__()
        self.dim = feature_width(backbone, name, format.channels, size)
        self.backbone = backbone
        for weight in backbone.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.to(memory_format=torch.channels_last)
        self.name, self.size, self.format, self.channels = name, size, format, format.channels
        self.preprocessing: dict[str, Any] = {
            "size": size,
            "mean": list(mean),
            "std": list(std),
            "pixels": format.to_dict(),
        }
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)

    def standardise(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean).div_(self.std)

    def forward(self, pixels: Tensor) -> Tensor:
        features: Tensor = self.backbone(self.standardise(pixels))
        return features

    def embed(self, images: Picture | Iterable[Picture]) -> np.ndarray:
        """Paths, PIL images or arrays (H, W[, C]), to float32 (n, `dim`). One image gives n = 1."""
        lone = isinstance(images, str | os.PathLike | Image.Image) or _is_one_array(images, self.channels)
        waiting: Iterator[Any] = iter([images] if lone else images)  # type: ignore[arg-type, list-item]
        rows = [np.empty((0, self.dim), np.float32)]
        while batch := [
            prepare(image, self.size, self.format) for image in islice(waiting, batch_size(self))
        ]:
            rows.append(encode(self, np.stack(batch)))
        return np.concatenate(rows)


def _is_one_array(images: object, channels: int) -> bool:
    """(H, W) and (H, W, C) are one image; (N, H, W) and (N, H, W, C) are several."""
    if not isinstance(images, np.ndarray) or images.dtype.kind not in "buif":
        return False
    return images.ndim == 2 or (images.ndim == 3 and images.shape[2] <= max(4, channels))


def batch_size(encoder: Encoder) -> int:
    """How many images to encode at once. On a CPU, few enough to stay in its cache."""
    pixels = 2**16 if encoder.mean.device.type == "cpu" else 2**22
    return max(4, min(1024, pixels // encoder.size**2))


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    training = [part for part in module.modules() if part.training]
    for part in training:
        part.training = False
    # With cuDNN's default, TF32, an image's vector would depend on the size of its batch.
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    precision, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        with torch.no_grad():
            yield
    finally:
        convolutions.fp32_precision = precision
        for part in training:
            part.training = True


def encode(encoder: Encoder, pixels: np.ndarray) -> np.ndarray:
    """One batch of prepared pixels, uint8 (N, size, size, C), to float32 (N, dim). Changes no buffer."""
    x = torch.from_numpy(np.array(pixels)).to(encoder.mean.device).permute(0, 3, 1, 2)
    with _evaluating(encoder):
        return encoder(x.to(encoder.mean.dtype).div_(255)).float().cpu().numpy()  # type: ignore[no-any-return]


def same_weights(one: Encoder, other: Encoder) -> bool:
    return all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


def save_encoder(encoder: Encoder, path: Path) -> None:
    weights = {key: value.detach().cpu().contiguous() for key, value in encoder.backbone.state_dict().items()}
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "backbone": encoder.name,
        "preprocessing": json.dumps(encoder.preprocessing),
    }
    with replacing(path) as partial:
        partial.write_bytes(_sorted_header(save(weights, metadata)))


def _sorted_header(content: bytes) -> bytes:
    """safetensors writes its metadata in a random order. Equal encoders should be equal files."""
    length = int.from_bytes(content[:8], "little")
    header = json.dumps(json.loads(content[8 : 8 + length]), sort_keys=True, separators=(",", ":")).encode()
    return content[:8] + header.ljust(length) + content[8 + length :]


def load_encoder(path: Path) -> Encoder:
    """On the CPU and in evaluation mode. The random stream is left as it was."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
            require_known(int(metadata["format_version"]), path)
            weights = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        name, stored = metadata["backbone"], json.loads(metadata["preprocessing"])
        format = PixelFormat.from_dict(stored["pixels"])
        with torch.random.fork_rng(devices=[]):
            backbone = build_backbone(name, format.channels, stored["size"])
        backbone.load_state_dict(weights)
        return Encoder(backbone, name, stored["size"], format, stored["mean"], stored["std"]).eval()
    except InputError:
        raise
    except (OSError, SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise damaged(path) from error


def is_encoder(path: Path) -> bool:
    """Whether `save_encoder` wrote this file."""
    try:
        with safe_open(path, "pt") as file:
            return {"format_version", "preprocessing"} <= set(file.metadata() or ())
    except (OSError, SafetensorError):
        return False
