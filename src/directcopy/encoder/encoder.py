"""Encoder = preprocessing + backbone + optional adapter."""

import copy
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from directcopy.config.choices import Precision, Resize
from directcopy.data import PixelFormat, Reading, prepare
from directcopy.data.preprocess import ImageLike
from directcopy.data.sources.memory import images_in
from directcopy.encoder.spec import Spec
from directcopy.errors import InputError
from directcopy.nn.backbones import feature_width
from directcopy.nn.depths import Joined
from directcopy.runtime.device import lay_out, memory_format
from directcopy.sizes import Size, area, grid, shown


class Encoder(nn.Module):
    """An image encoder that knows its preprocessing. `directcopy.adapt`, `train` and `load` make one.

    `embed` takes images as they are. Calling the module takes a tensor (N, `channels`, height, width) in
    0..1 and gives (N, `dim`), with gradients, for fine-tuning. `size` is the side of a square, or else
    (width, height). Those three are its public attributes, with `backbone` and `adapter`: a linear layer on
    the backbone's outputs, or None.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        backbone: nn.Module,
        name: str,
        size: Size,
        format: PixelFormat,
        mean: Sequence[float],
        std: Sequence[float],
        adapter: nn.Linear | None = None,
        *,
        pretrained: bool = False,
        frozen_dim: int = 0,
        precision: Precision = "float32",
    ) -> None:
        super().__init__()
        self.width = feature_width(backbone, name, format.channels, size)  # of the backbone's outputs
        self.backbone, self.adapter = backbone, adapter
        lay_out(backbone)
        self.spec = Spec(name, size, format, tuple(mean), tuple(std), pretrained, frozen_dim, precision)
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)
        # Loads the encoder that this one was made from, if that is known.
        self.load_start: Callable[[], Encoder] | None = None
        self.reading = Reading()  # how its own images were read

    @property
    def name(self) -> str:
        return self.spec.backbone

    @property
    def size(self) -> Size:
        return self.spec.size

    @property
    def format(self) -> PixelFormat:
        return self.spec.format

    @property
    def channels(self) -> int:
        return self.format.channels

    @property
    def preprocessing(self) -> dict[str, Any]:
        return {
            "size": self.size,
            "resize": self.format.resize,
            "mean": list(self.spec.mean),
            "std": list(self.spec.std),
            "pixels": self.format.to_dict(),
        }

    @property
    def dim(self) -> int:
        return self.adapter.out_features if self.adapter else self.width

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        lay_out(self)  # it may be on another device now
        return self

    def standardise(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean).div_(self.std)

    def network(self) -> nn.Module:
        """All that follows the preprocessing."""
        return nn.Sequential(self.backbone, self.adapter) if self.adapter else self.backbone

    def forward(self, pixels: Tensor) -> Tensor:
        x = self.standardise(pixels)
        features: Tensor = self.backbone(
            x if memory_format(x.device) == torch.channels_last else x.contiguous()
        )
        return self.adapter(features) if self.adapter else features

    def embed(self, images: ImageLike | Iterable[ImageLike]) -> np.ndarray:
        """Paths, PIL images or arrays, to float32 (n, `dim`). None is cut up, and nothing is cached."""
        waiting = iter(images_in(images, self.channels))
        rows = [np.empty((0, self.dim), np.float32)]
        while batch := [
            prepare(each, self.size, self.format, self.reading.planes)
            for each in islice(waiting, batch_size(self))
        ]:
            rows.append(encode(self, as_input(np.stack(batch), self)))
        return np.concatenate(rows)


def description(encoder: Encoder) -> dict[str, Any]:
    """With its weights, all that it takes to build an encoder again."""
    parts = {"parts": encoder.backbone.layout()} if isinstance(encoder.backbone, Joined) else {}
    return {"backbone": encoder.name, "preprocessing": encoder.preprocessing, **parts}


def content_key(encoder: Encoder) -> str:
    """The same for two encoders exactly if their preprocessing, backbones and adapters are."""
    content = hashlib.sha256(json.dumps(description(encoder), sort_keys=True).encode())
    for value in encoder.state_dict().values():
        content.update(value.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return content.hexdigest()[:16]


def with_adapter(encoder: Encoder, adapter: nn.Linear | None, frozen_dim: int = 0) -> Encoder:
    """Another encoder on the very same backbone."""
    other = copy.copy(encoder)
    other._modules, other._buffers = dict(encoder._modules), dict(encoder._buffers)
    other.adapter, other.spec = adapter, replace(encoder.spec, frozen_dim=frozen_dim)
    return other


def with_precision(encoder: Encoder, precision: Precision | None) -> Encoder:
    """Another encoder on the very same weights. None leaves the precision as it is."""
    if precision in (None, encoder.spec.precision):
        return encoder
    other = with_adapter(encoder, encoder.adapter)
    other.spec = replace(encoder.spec, precision=precision)
    if load := encoder.load_start:
        other.load_start = lambda: with_precision(load(), precision)
    return other


def reshaped(encoder: Encoder, size: Size | None = None, resize: Resize | None = None) -> Encoder:
    """The same weights, for images that come to another `size`, or come to it in another way."""
    size, format = size or encoder.size, replace(encoder.format, resize=resize or encoder.format.resize)
    if (size, format) == (encoder.size, encoder.format):
        return encoder
    if size != encoder.size and (encoder.adapter or isinstance(encoder.backbone, Joined)):
        raise InputError(
            f"This encoder was adapted at {shown(encoder.size)}, and fits no other size. Leave --size out, "
            "or give it to `adapt`."
        )
    other = with_adapter(encoder, encoder.adapter)
    other.width = feature_width(encoder.backbone, encoder.name, format.channels, size)
    other.spec = replace(encoder.spec, size=size, format=format)
    if load := encoder.load_start:
        other.load_start = lambda: reshaped(load(), size if size != encoder.size else None, resize)
    return other


def batch_size(encoder: Encoder) -> int:
    """How many images to encode at once. On a CPU, few enough to stay in its cache."""
    pixels, most = (8 * 224**2, 64) if encoder.device.type == "cpu" else (2**22, 1024)
    return max(4, min(most, pixels // area(encoder.size)))


def multiplications(network: nn.Module, channels: int, size: Size) -> int:
    """What one image costs. Counted, not timed, so that what is planned from it is the same every time."""
    weight = next(network.parameters())
    with _evaluating(network), FlopCounterMode(display=False) as counter:
        network(weight.new_zeros(1, channels, *grid(size)))
    return counter.get_total_flops() // 2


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


def as_input(pixels: np.ndarray, encoder: Encoder) -> Tensor:
    """Prepared pixels, uint8 (N, height, width, C), as the encoder is called with them."""
    x = torch.from_numpy(np.array(pixels)).to(encoder.device).permute(0, 3, 1, 2)
    return x.to(encoder.mean.dtype).div_(255)


def encode(encoder: Encoder, x: Tensor) -> np.ndarray:
    """One batch to float32 (N, dim). Changes no buffer."""
    with _evaluating(encoder):
        return encoder(x).float().cpu().numpy()  # type: ignore[no-any-return]
