"""A whole encoder in one safetensors file.

The backbone's weights keep their own names, and an adapter's begin with `ADAPTER`. Tensors whose names begin
with `EXTRA` belong to what is built on the encoder, and are passed over. The metadata's `checksum` covers
all the rest.

Format 4 is the same with no trained blocks, and format 3 has no `spec` at all. Format 2 also has a square
size, a squash and no `reading`. Format 1 has no adapter and no parts either.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from directcopy.core.files import replacing
from directcopy.core.sizes import as_size
from directcopy.data import PixelFormat, ReadOptions
from directcopy.encoder.encoder import Encoder, description
from directcopy.encoder.networks.backbones import build_backbone
from directcopy.encoder.networks.depths import Joined
from directcopy.encoder.networks.student import Student
from directcopy.encoder.spec import Spec
from directcopy.encoder.versions import FORMAT_VERSION, damaged, refusing_damage, require_known

ADAPTER = "directcopy.adapter."
EXTRA = "directcopy.classifier."
_ZERO_TAIL = 2**14  # bytes; more than any bias or scale that starts as zeros


def save_encoder(encoder: Encoder, path: Path) -> None:
    with replacing(path) as partial:
        write_encoder(encoder, partial, {}, {})


def write_encoder(
    encoder: Encoder, path: Path, extra_tensors: Mapping[str, Tensor], extra_metadata: Mapping[str, Any]
) -> None:
    """Write the file in place. The names of the extras begin with `EXTRA`."""
    weights = storable(encoder.backbone.state_dict())
    adapter = storable(encoder.adapter.state_dict(prefix=ADAPTER)) if encoder.adapter else {}
    reading = {"reading": stored} if (stored := encoder.reading.to_dict()) else {}
    spec = {
        name: getattr(encoder.spec, name) for name in ("pretrained", "frozen_dim", "trained_dim", "precision")
    }
    facts = {"format_version": FORMAT_VERSION, **description(encoder), "spec": spec, **reading}
    metadata = {key: value if isinstance(value, str) else json.dumps(value) for key, value in facts.items()}
    metadata["checksum"] = checksum([_backbone_digest(metadata, weights), metadata], adapter)
    metadata |= {key: json.dumps(value) for key, value in extra_metadata.items()}
    content = memoryview(save(storable(weights | adapter | dict(extra_tensors)), metadata))
    # safetensors writes its metadata in a random order. Equal encoders should be equal files.
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.dumps(json.loads(bytes(content[8:end])), sort_keys=True, separators=(",", ":")).encode()
    with path.open("wb") as file:
        file.writelines([content[:8], header.ljust(end - 8), content[end:]])


def storable(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors as safetensors takes them: on the CPU, contiguous, and sharing no memory."""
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
    parts: int  # how many `parts_of` gives


def load_encoder(path: Path) -> Encoder:
    """Return the file's encoder, on the CPU and in evaluation mode. The random stream is left as it was."""
    return read_encoder(path)[1]()


def read_encoder(path: Path) -> tuple[Saved, Callable[[], Encoder]]:
    """Read and check the file. Return what it says, and a function for the slow work of building it."""
    with refusing_damage(path):
        metadata = {key: text for key, text in read_metadata(path).items() if not key.startswith(EXTRA)}
        require_known(int(metadata["format_version"]), path)
        weights, expected = read_tensors(path), metadata.pop("checksum", None)
        of_adapter = {key: weights.pop(key) for key in list(weights) if key.startswith(ADAPTER)}
        digest = _backbone_digest(metadata, weights)
        if (expected != checksum([digest, metadata], of_adapter)) if expected else _ends_in_zeros(path):
            raise damaged(path)
        name, stored = metadata["backbone"], json.loads(metadata["preprocessing"])
        format, size = PixelFormat.from_dict(stored["pixels"]), as_size(stored["size"])
        parameters = {key.removeprefix(ADAPTER): value for key, value in of_adapter.items()}
        adapter = linear_layer(**parameters) if parameters else None
        # Before format 4, only the tag in a published model's name told of it.
        facts = json.loads(metadata["spec"]) if "spec" in metadata else {"pretrained": "." in name}
        spec = Spec(name, size, format, tuple(stored["mean"]), tuple(stored["std"]), **facts)
        reading, layouts = stored_reading(path), json.loads(metadata.get("parts", "[]"))

    def build() -> Encoder:
        with refusing_damage(path):
            with torch.random.fork_rng(devices=[]):
                backbone = (
                    Student.from_layout(json.loads(metadata["student"]), size)
                    if "student" in metadata
                    else Joined.from_layout(layouts, size)
                    if layouts
                    else build_backbone(name, format.channels, size)
                )
            backbone.load_state_dict(weights)
            encoder = Encoder(backbone, name, size, format, spec.mean, spec.std, adapter, **facts).eval()
        encoder.reading = reading
        return encoder

    return Saved(spec, reading, adapter, digest, 1 + any("trained_width" in each for each in layouts)), build


def read_metadata(path: Path) -> dict[str, str]:
    """Return the metadata of a safetensors file, or nothing if `path` is none."""
    with suppress(OSError, SafetensorError, ValueError):
        if path.is_file():
            with safe_open(path, "pt") as file:
                return file.metadata() or {}
    return {}


def read_tensors(path: Path, extra: bool = False) -> dict[str, Tensor]:
    """Return copies of the encoder's tensors, or else of the `extra` ones without their prefix."""
    with safe_open(path, "pt") as file:
        keys = [key for key in file.keys() if key.startswith(EXTRA) == extra]  # noqa: SIM118
        return {key.removeprefix(EXTRA): file.get_tensor(key).clone() for key in keys}


def checksum(facts: Any, tensors: Mapping[str, Tensor]) -> str:
    """Return the SHA-256 of some JSON `facts`, and of the tensors' names and values."""
    content = hashlib.sha256(json.dumps([facts, sorted(tensors)], sort_keys=True).encode())
    for name in sorted(tensors):
        content.update(tensors[name].contiguous().flatten().view(torch.uint8).numpy().data)
    return content.hexdigest()


def _backbone_digest(metadata: Mapping[str, str], weights: Mapping[str, Tensor]) -> str:
    return checksum([metadata.get(key) for key in ("backbone", "preprocessing", "parts", "spec")], weights)


def _ends_in_zeros(path: Path) -> bool:
    """Return whether the file ends as an interrupted copy does. Files without a checksum tell no more."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _ZERO_TAIL))
        return not any(file.read())


def stored_reading(path: Path) -> ReadOptions:
    """Return how the images of the file's encoder were read."""
    if not (metadata := read_metadata(path)):
        raise damaged(path)
    with refusing_damage(path):
        return ReadOptions.from_dict(json.loads(metadata.get("reading", "{}")))


def linear_layer(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), device="meta")
    layer.weight, layer.bias = (nn.Parameter(each.float().contiguous().clone()) for each in (weight, bias))
    return layer


def is_encoder(path: Path) -> bool:
    return {"format_version", "preprocessing"} <= read_metadata(path).keys()
