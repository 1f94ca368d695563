"""A saved classifier: its encoder's file, which also holds the head's tensors and its classes."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from directcopy.core.errors import InputError
from directcopy.core.sizes import as_size
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.file import EXTRA, has_extra, path_to_save, save_encoder
from directcopy.encoder.spec import Spec
from directcopy.tasks.classify.head import Head

VERSION = 1
_ABOUT = f"{EXTRA}about"


def classifier_path(out: Any) -> Path:
    return path_to_save(out, "classifier", _ABOUT)


def save_classifier(path: Path, encoder: Encoder, head: Head) -> None:
    tensors = {EXTRA + name: value.clone() for name, value in head.tensors().items()}
    save_encoder(encoder, path, tensors, {_ABOUT: {"version": VERSION, "classes": head.classes}})


def is_classifier(model: Any) -> bool:
    """Whether what a user gave as MODEL is a saved classifier."""
    return has_extra(model, _ABOUT)


def load_head(path: Path, spec: Spec | None = None) -> Head:
    """`spec` is the file's own, as a command opened it. It must still see images in the same way."""
    try:
        with safe_open(path, "pt") as file:
            about = json.loads(file.metadata()[_ABOUT])
            fitted_to = json.loads(file.metadata()["preprocessing"])
            names = [name for name in file.keys() if name.startswith(EXTRA)]  # noqa: SIM118
            tensors = {name.removeprefix(EXTRA): file.get_tensor(name).clone() for name in names}
        head = Head.from_tensors(about["classes"], tensors) if about["version"] <= VERSION else None
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged, or is no classifier. Copy it again, or make one with `classify --save`."
        ) from error
    if not head:
        raise InputError(f"{path} was saved by a newer directcopy. Install that one.")
    if spec and (spec.size, spec.format.resize) != (as_size(fitted_to["size"]), fitted_to["resize"]):
        raise InputError(f"{path} was fitted at another --size or --resize. Leave those out.")
    return head
