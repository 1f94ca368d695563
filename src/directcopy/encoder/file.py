"""A whole encoder in one safetensors file.

The backbone's weights keep their own names, and an adapter's begin with `ADAPTER`. Tensors whose names begin
with `EXTRA` belong to what is built on the encoder, and are passed over.

Format 3 is the same with no `spec`. Format 2 also has a square size, a squash and no `reading`. Format 1 has
no adapter and no parts either.
"""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from directcopy.core.errors import InputError
from directcopy.core.files import replacing, require_writable, user_path
from directcopy.core.sizes import as_size
from directcopy.data import PixelFormat, ReadOptions
from directcopy.encoder.encoder import Encoder, description
from directcopy.encoder.networks.backbones import build_backbone
from directcopy.encoder.networks.depths import Joined
from directcopy.encoder.spec import Spec
from directcopy.encoder.versions import FORMAT_VERSION, damaged, require_known

ADAPTER = "directcopy.adapter."
EXTRA = "directcopy.classifier."


def save_encoder(
    encoder: Encoder,
    path: Path,
    extra_tensors: Mapping[str, Tensor] | None = None,
    extra_metadata: Mapping[str, Any] | None = None,
) -> None:
    """The names of the extras begin with `EXTRA`. Metadata other than text is stored as JSON."""
    state = encoder.backbone.state_dict() | dict(extra_tensors or {})
    if encoder.adapter:
        state |= encoder.adapter.state_dict(prefix=ADAPTER)
    reading = {"reading": stored} if (stored := encoder.reading.to_dict()) else {}
    spec = {name: getattr(encoder.spec, name) for name in ("pretrained", "frozen_dim", "precision")}
    facts = {"format_version": FORMAT_VERSION, **description(encoder), "spec": spec, **reading}
    metadata = {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in (facts | dict(extra_metadata or {})).items()
    }
    content = memoryview(save(storable(state), metadata))
    # safetensors writes its metadata in a random order. Equal encoders should be equal files.
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.dumps(json.loads(bytes(content[8:end])), sort_keys=True, separators=(",", ":")).encode()
    with replacing(path) as partial, partial.open("wb") as file:
        file.writelines([content[:8], header.ljust(end - 8), content[end:]])


def has_extra(model: Any, about: str) -> bool:
    """Whether what a user gave as MODEL is a file that was saved with the extra metadata `about`."""
    if not isinstance(model, str | os.PathLike) or not os.path.isfile(user_path(model)):  # noqa: PTH113
        return False
    try:
        with safe_open(user_path(model), "pt") as file:
            return about in (file.metadata() or {})
    except (OSError, SafetensorError):
        return False


def path_to_save(out: Any, kind: str, about: str) -> Path:
    """Refuse, before any long work, a place where a `kind` of model cannot be saved or would do harm."""
    path = user_path(out)
    if path.suffix != ".safetensors":
        raise InputError(f"A {kind} cannot be saved as {path}. End its name with .safetensors.")
    require_writable(path)
    if path.exists() and path.stat().st_size and not has_extra(path, about):
        raise InputError(f"{path} exists, and is no {kind}. Name another file to write, or remove it.")
    return path


def storable(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """As safetensors takes them. A weight that several layers share is copied for each."""
    weights = {key: value.detach().cpu().contiguous() for key, value in state.items()}
    uses = Counter(value.untyped_storage().data_ptr() for value in weights.values())
    return {
        key: value.clone() if uses[value.untyped_storage().data_ptr()] > 1 else value
        for key, value in weights.items()
    }


class Saved(NamedTuple):
    """What an encoder's file says of it. With this, cached vectors need no backbone."""

    spec: Spec
    reading: ReadOptions
    adapter: nn.Linear | None
    digest: str  # of all that decides the backbone's outputs


def load_encoder(path: Path) -> Encoder:
    """On the CPU and in evaluation mode. The random stream is left as it was."""
    return read_encoder(path)[1]()


def read_encoder(path: Path) -> tuple[Saved, Callable[[], Encoder]]:
    """The quick part of `load_encoder`, and a function that does the rest, whatever becomes of the file."""
    with _refusing_damage(path):
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
            require_known(int(metadata["format_version"]), path)
            weights = {key: file.get_tensor(key).clone() for key in file.keys() if not key.startswith(EXTRA)}  # noqa: SIM118
        name, stored = metadata["backbone"], json.loads(metadata["preprocessing"])
        format, size = PixelFormat.from_dict(stored["pixels"]), as_size(stored["size"])
        adapter = None
        if f"{ADAPTER}weight" in weights:
            adapter = linear_layer(weights.pop(f"{ADAPTER}weight"), weights.pop(f"{ADAPTER}bias"))
        # Before format 4, only the tag in a published model's name told of it.
        facts = json.loads(metadata["spec"]) if "spec" in metadata else {"pretrained": "." in name}
        spec = Spec(name, size, format, tuple(stored["mean"]), tuple(stored["std"]), **facts)
        reading = stored_reading(path)

    def build() -> Encoder:
        with _refusing_damage(path):
            with torch.random.fork_rng(devices=[]):
                backbone = (
                    Joined.from_layout(json.loads(metadata["parts"]), size)
                    if "parts" in metadata
                    else build_backbone(name, format.channels, size)
                )
            backbone.load_state_dict(weights)
            encoder = Encoder(backbone, name, size, format, spec.mean, spec.std, adapter, **facts).eval()
        encoder.reading = reading
        return encoder

    return Saved(spec, reading, adapter, _digest(metadata, weights)), build


def _digest(metadata: Mapping[str, str], weights: Mapping[str, Tensor]) -> str:
    described = [metadata.get(key) for key in ("backbone", "preprocessing", "parts", "spec")]
    content = hashlib.sha256(json.dumps([described, list(weights)]).encode())
    for value in weights.values():
        content.update(value.view(-1).view(torch.uint8).numpy().data)
    return content.hexdigest()


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise damaged(path) from error


def stored_reading(path: Path) -> ReadOptions:
    try:
        with safe_open(path, "pt") as file:
            return ReadOptions.from_dict(json.loads(file.metadata().get("reading", "{}")))
    except (OSError, SafetensorError, AttributeError, TypeError, ValueError) as error:
        raise damaged(path) from error


def linear_layer(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), device="meta")
    layer.weight, layer.bias = (nn.Parameter(each.float().contiguous().clone()) for each in (weight, bias))
    return layer


def is_encoder(path: Path) -> bool:
    """Whether `save_encoder` wrote this file."""
    try:
        with safe_open(path, "pt") as file:
            return {"format_version", "preprocessing"} <= set(file.metadata() or ())
    except (OSError, SafetensorError):
        return False
