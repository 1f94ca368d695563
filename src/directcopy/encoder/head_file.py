"""A fitted head, such as a classifier or a segmenter, saved in one file with its encoder.

A new kind of head is one class that follows `StorableHead`. Nothing here lists the kinds.
"""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

from torch import Tensor

from directcopy.core.errors import InputError
from directcopy.core.files import PathLike, user_path
from directcopy.core.outputs import Outputs
from directcopy.core.sizes import as_size
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.file import EXTRA, checksum, read_metadata, read_tensors, write_encoder
from directcopy.encoder.spec import Spec
from directcopy.encoder.versions import READ_ERRORS, refusing_damage

_FACTS = f"{EXTRA}about"
_KIND_BY_KEY = {_FACTS: "classifier", f"{EXTRA}segmenter": "segmenter"}  # for files that state no kind
Part = TypeVar("Part")


class StoredHead(NamedTuple):
    facts: dict[str, Any]  # as JSON; `kind` and `version` are added to the head's own
    tensors: dict[str, Tensor]

    def part(self, name: str, part_type: Callable[..., Part]) -> Part:
        """Rebuild the named tuple that was given to `tensors_of`."""
        keys = [key for key in self.tensors if key.startswith(f"{name}.")]
        return part_type(**{key.removeprefix(f"{name}."): self.tensors[key] for key in keys})


class StorableHead(Protocol):
    kind: ClassVar[str]
    version: ClassVar[int]  # of what `stored` returns; `from_stored` also reads all earlier ones

    def stored(self) -> StoredHead: ...

    @classmethod
    def from_stored(cls, stored: StoredHead) -> Self: ...


HeadType = TypeVar("HeadType", bound=StorableHead)


def tensors_of(name: str, part: Any) -> dict[str, Tensor]:
    """Return the fields of a named tuple of tensors, under the keys `name.field`."""
    return {f"{name}.{field}": tensor for field, tensor in part._asdict().items()}


def claim_head(outputs: Outputs, out: PathLike | None, kind: str) -> Path | None:
    """Refuse, before any long work, a place where this `kind` of head may not be saved."""
    return outputs.claim(out, (".safetensors",), kind)


def save_head(outputs: Outputs, path: Path, encoder: Encoder, head: StorableHead) -> None:
    facts, tensors = head.stored()
    facts = json.loads(json.dumps(facts | {"kind": head.kind, "version": head.version}))
    facts["checksum"] = checksum(facts, tensors)
    with outputs.writing(path) as partial:
        write_encoder(encoder, partial, {EXTRA + name: tensors[name] for name in tensors}, {_FACTS: facts})


def kind_of(model: Any) -> str | None:
    """Return the kind of head in what a user gave as MODEL, or None if it has none."""
    return facts_of(model).get("kind")


def facts_of(model: Any) -> dict[str, Any]:
    """Return what the head in MODEL states of itself, without reading its tensors."""
    if not isinstance(model, str | os.PathLike):
        return {}
    with refusing_damage(path := user_path(model)):
        return _facts(path)


def load_head(path: Path, head_type: type[HeadType], spec: Spec | None = None) -> HeadType:
    """Read a file's head. `spec` is its encoder's as a command opened it, which must see images as before."""
    try:
        facts, fitted_to = _facts(path), json.loads(read_metadata(path)["preprocessing"])
        if facts["kind"] != head_type.kind:
            raise InputError(f"{path} holds a {facts['kind']}. Name a saved {head_type.kind}.")
        if facts["version"] > head_type.version:
            raise InputError(f"{path} was saved by a newer directcopy. Install that one.")
        if spec and (spec.size, spec.format.resize) != (as_size(fitted_to["size"]), fitted_to["resize"]):
            raise InputError(f"{path} was fitted at another --size or --resize. Leave those out.")
        tensors = read_tensors(path, extra=True)
        if "checksum" in facts and facts.pop("checksum") != checksum(facts, tensors):
            raise ValueError("the checksum differs")
        return head_type.from_stored(StoredHead(facts, tensors))
    except InputError:
        raise
    except READ_ERRORS as error:
        kind = head_type.kind
        raise InputError(f"{path} is damaged, or is no {kind}. Copy it again, or save it anew.") from error


def _facts(path: Path) -> dict[str, Any]:
    metadata = read_metadata(path)
    keys = [key for key in _KIND_BY_KEY if key in metadata]
    return {"kind": _KIND_BY_KEY[keys[0]], **json.loads(metadata[keys[0]])} if keys else {}
