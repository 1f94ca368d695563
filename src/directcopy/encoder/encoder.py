"""The encoder, which is preprocessing, a backbone and perhaps an adapter, and the functions that run it."""

import copy
import hashlib
import json
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, Self, get_args

import numpy as np
import torch
from torch import Tensor, nn

from directcopy.core import progress
from directcopy.core.config.choices import Precision, Resize
from directcopy.core.device import is_untried, lay_out, memory_format
from directcopy.core.errors import InputError
from directcopy.core.memory import is_out_of_memory
from directcopy.core.sizes import Size, area, grid, shown
from directcopy.data import PixelFormat, ReadOptions, prepare
from directcopy.data.preprocess import ImageLike
from directcopy.data.sources.memory import images_in
from directcopy.encoder.networks.backbones import feature_width
from directcopy.encoder.networks.depths import Joined
from directcopy.encoder.networks.packed import version_of
from directcopy.encoder.networks.student import Pyramid, Student
from directcopy.encoder.runners import Runner, evaluating, runner_for
from directcopy.encoder.spec import Spec

CHECKED_IMAGES = 4
# With float32. An adapter's outputs are centred, so the same error turns them further.
_LOWEST_COSINE, _LOWEST_ADAPTED_COSINE = 0.99, 0.97

_content_keys: weakref.WeakKeyDictionary[nn.Module, dict[int, str]] = weakref.WeakKeyDictionary()
_halves: weakref.WeakKeyDictionary[nn.Module, tuple[Joined, Joined]] = weakref.WeakKeyDictionary()


class Encoder(nn.Module):
    """A torch module that turns images into vectors. `adapt`, `train` and `load` return one.

    `embed` takes images as they are, and prepares them itself. To fine-tune, call the module on a tensor, as
    `forward` describes.

    Attributes:
        backbone: The network.
        adapter: The linear layer that `adapt` puts on the backbone's outputs, or None.

    Example:
        >>> import torch
        >>> encoder = directcopy.load("run")
        >>> encoder.embed(["new.jpg"]).shape == (1, encoder.dim)
        True
        >>> pixels = torch.rand(2, encoder.channels, encoder.size, encoder.size)
        >>> encoder(pixels).shape == (2, encoder.dim)
        True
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
        trained_dim: int = 0,
        precision: Precision = "float32",
    ) -> None:
        super().__init__()
        self.width = feature_width(backbone, name, format.channels, size)  # of the backbone's outputs
        self.backbone, self.adapter = backbone, adapter
        lay_out(backbone)
        self.spec = Spec(
            name, size, format, tuple(mean), tuple(std), pretrained, frozen_dim, precision, trained_dim
        )
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)
        # Loads the encoder that this one was made from, if that is known.
        self.load_start: Callable[[], Encoder] | None = None
        self.reading = ReadOptions()  # how its own images were read

    @property
    def name(self) -> str:
        return self.spec.backbone

    @property
    def size(self) -> Size:
        """The size of the images that it takes: the side of a square, or else (width, height)."""
        return self.spec.size

    @property
    def format(self) -> PixelFormat:
        return self.spec.format

    @property
    def channels(self) -> int:
        """The number of bands that it takes: 1 for grey, 3 for colour, or more."""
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
        """How many numbers a vector has."""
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
        """Return all that follows the preprocessing, as one module."""
        return nn.Sequential(self.backbone, self.adapter) if self.adapter else self.backbone

    def features(self, pixels: Tensor) -> Tensor:
        """Return the backbone's outputs."""
        x = self.standardise(pixels)
        features: Tensor = self.backbone(
            x if memory_format(x.device) == torch.channels_last else x.contiguous()
        )
        return features

    def forward(self, pixels: Tensor) -> Tensor:
        """Return (N, `dim`) with gradients, for `pixels` of shape (N, `channels`, height, width) in 0..1."""
        features = self.features(pixels)
        return self.adapter(features) if self.adapter else features

    def embed(self, images: ImageLike | Iterable[ImageLike], *, axes: str | None = None) -> np.ndarray:
        """Turn some images into vectors. No image is cut into tiles, and nothing is cached.

        Args:
            images: One image or several, as paths, PIL images or arrays.
            axes: What the axes of one array are, such as "NHW" for grey images or "CHW" for one in colour.

        Returns:
            A float32 array (images, `dim`).
        """
        waiting = iter(images_in(images, self.channels, axes))
        rows = [np.empty((0, self.dim), np.float32)]
        while batch := [
            prepare(image, self.size, self.format, self.reading.planes)
            for image in islice(waiting, batch_size(self))
        ]:
            x = as_input(np.stack(batch), self)
            check_runner(self, x)
            rows.append(encode(self, x))
        return np.concatenate(rows)


def description(encoder: Encoder) -> dict[str, Any]:
    """Return all that it takes to build an encoder again, apart from its weights."""
    parts = {"parts": encoder.backbone.layout()} if isinstance(encoder.backbone, Joined) else {}
    student = {"student": encoder.backbone.layout()} if isinstance(encoder.backbone, Student) else {}
    return {"backbone": encoder.name, "preprocessing": encoder.preprocessing, **parts, **student}


def content_key(encoder: Encoder) -> str:
    """Return a hash of the encoder's preprocessing, backbone and adapter.

    The weights are hashed again only when their versions or their checksums change.
    """
    described, state = json.dumps(description(encoder), sort_keys=True), encoder.state_dict().values()
    stamp = hash((described, *((version_of(value), _checksum(value)) for value in state)))
    known = _content_keys.setdefault(encoder.backbone, {})
    if stamp not in known:
        content = hashlib.sha256(described.encode())
        for value in state:
            content.update(value.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        known[stamp] = content.hexdigest()[:16]
    return known[stamp]


def _checksum(value: Tensor) -> int:
    words = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[value.element_size()]
    return int(value.view(words).sum(dtype=words))


def with_adapter(
    encoder: Encoder, adapter: nn.Linear | None, frozen_dim: int = 0, trained_dim: int = 0
) -> Encoder:
    """Return an encoder with another adapter, which shares this one's backbone."""
    other = copy.copy(encoder)
    other._modules, other._buffers = dict(encoder._modules), dict(encoder._buffers)
    other.adapter, other.spec = adapter, replace(encoder.spec, frozen_dim=frozen_dim, trained_dim=trained_dim)
    return other


def parts_of(encoder: Encoder) -> list[Encoder]:
    """Return encoders whose outputs, side by side, are the backbone's. Each is run and cached by itself.

    The networks that `adapt` trained are a part of their own, so a pretrained model's features serve any run.
    """
    whole: Any = encoder.backbone
    first, last = with_adapter(encoder, None), with_adapter(encoder, None)
    widths = [part.layout.trained_width for part in whole.parts] if isinstance(whole, Joined) else []
    if all(widths) or not any(widths):
        return [first]
    if whole not in _halves:
        _halves[whole] = Joined(whole.parts[: widths.count(0)]), Joined(whole.parts[widths.count(0) :])
    for part, half in zip((first, last), _halves[whole], strict=True):
        part.backbone, part.spec = half, replace(part.spec, backbone=half.name)
    first.width, last.width = encoder.width - sum(widths), sum(widths)
    last.spec = replace(last.spec, precision="float32")
    return [first, last]


def with_precision(encoder: Encoder, precision: Precision | None) -> Encoder:
    """Return an encoder with another precision, which shares these weights. None changes nothing."""
    if precision in (None, encoder.spec.precision):
        return encoder
    if precision not in (known := get_args(Precision)):
        raise InputError(f"--precision cannot be {precision!r}. Choose from: {', '.join(known)}.")
    return _with_spec(encoder, partial(with_precision, precision=precision), precision=precision)


def reshaped(encoder: Encoder, size: Size | None = None, resize: Resize | None = None) -> Encoder:
    """Return an encoder that shares these weights, and takes another `size` or way to `resize`."""
    size, format = size or encoder.size, replace(encoder.format, resize=resize or encoder.format.resize)
    if (size, format) == (encoder.size, encoder.format):
        return encoder
    if size != encoder.size and isinstance(encoder.backbone, Student):
        raise InputError(f"This network was distilled at {shown(encoder.size)}. Leave --size out.")
    if size != encoder.size and (encoder.adapter or isinstance(encoder.backbone, Joined)):
        raise InputError(
            f"This encoder was adapted at {shown(encoder.size)}, and fits no other size. Leave --size out, "
            "or give it to `adapt`."
        )
    change_start = partial(reshaped, size=size if size != encoder.size else None, resize=resize)
    other = _with_spec(encoder, change_start, size=size, format=format)
    other.width = feature_width(encoder.backbone, encoder.name, format.channels, size)
    return other


def _with_spec(encoder: Encoder, change_start: Callable[[Encoder], Encoder], **changes: Any) -> Encoder:
    other = with_adapter(encoder, encoder.adapter)
    other.spec = replace(encoder.spec, **changes)
    if load := encoder.load_start:
        other.load_start = partial(_changed_start, load, change_start)  # a lambda could not be pickled
    return other


def _changed_start(load: Callable[[], Encoder], change: Callable[[Encoder], Encoder]) -> Encoder:
    return change(load())


def batch_size(encoder: Encoder) -> int:
    """Return how many images to encode at once. On a CPU, each stream's share stays in its cache."""
    pixels, most = (8 * 224**2, 64) if encoder.device.type == "cpu" else (2**22, 1024)
    # A small network's many layers each take about as long to start as to run on a few images.
    pixels *= 3 if any(isinstance(part, Pyramid) for part in encoder.modules()) else 1
    return max(4, min(most, pixels // area(encoder.size))) * runner_of(encoder).streams


def multiplications(network: nn.Module, channels: int, size: Size) -> int:
    """Count the multiplications of one image's forward pass. Unlike a timing, that never varies."""
    from torch.utils.flop_counter import FlopCounterMode  # slow to import

    weight = next(network.parameters())
    # The counter fails on a module whose input is a parameter that learns.
    detached = {name: value.detach() for name, value in network.named_parameters()}
    with evaluating(network), FlopCounterMode(display=False) as counter:
        torch.func.functional_call(network, detached, weight.new_zeros(1, channels, *grid(size)))
    return counter.get_total_flops() // 2


def as_input(pixels: np.ndarray, encoder: Encoder) -> Tensor:
    """Turn prepared pixels, uint8 (N, height, width, C), into the tensor that the encoder takes."""
    x = torch.from_numpy(np.array(pixels)).to(encoder.device).permute(0, 3, 1, 2)
    return x.to(encoder.mean.dtype).div_(255)


def runner_of(encoder: Encoder) -> Runner:
    """Return the runner of the encoder's first part, which does nearly all the work."""
    return runner_for(parts_of(encoder)[0].backbone, encoder.spec.precision, round(area(encoder.size) ** 0.5))


def fall_back(encoder: Encoder) -> None:
    for part in parts_of(encoder):
        runner_of(part).fall_back()


@torch.no_grad()
def encode(encoder: Encoder, x: Tensor) -> np.ndarray:
    """Return the float32 vectors (N, dim) of a batch. This changes no buffer, and is thread-safe."""
    outputs = [runner_of(part).on_batch(part.backbone, part.features, x).to(x) for part in parts_of(encoder)]
    features = torch.cat(outputs, 1)
    return (encoder.adapter(features) if encoder.adapter else features).float().cpu().numpy()


def needs_check(encoder: Encoder) -> bool:
    runner = runner_of(encoder)
    is_doubtful = runner.dtype != torch.float32 or (is_untried(runner.device) and not runner.on_cpu)
    return is_doubtful and bool(encoder.adapter) not in runner.checked


def check_runner(encoder: Encoder, x: Tensor) -> None:
    """Compare a fast runner or an untried device with plain float32 once, and fall back if they differ."""
    if not (needs_check(encoder) and len(x)):
        return
    runner, x = runner_of(encoder), x[:CHECKED_IMAGES]
    expected = runner.reference(encoder, partial(encoder, x)).cpu()
    try:
        cosine = float(torch.cosine_similarity(torch.from_numpy(encode(encoder, x)), expected).mean())
        is_centred = encoder.adapter or isinstance(encoder.backbone, Student)
        agrees = cosine >= (_LOWEST_ADAPTED_COSINE if is_centred else _LOWEST_COSINE)
        fault = "" if agrees else f"the vectors of these images are off (cosine {cosine:.3f})"
    except (RuntimeError, TypeError) as error:  # an operation that this build of torch or this device lacks
        if is_out_of_memory(error):
            raise
        fault = f"the network fails ({error!s:.100})"
    if fault:
        tried = f"In {runner.name} on {runner.device}"
        fall_back(encoder)
        progress.warn(f"{tried}, {fault}. So {runner.name} is used, which is slower.")
    runner.checked.add(bool(encoder.adapter))
