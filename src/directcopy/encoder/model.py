"""Opening what a user names as MODEL: a run folder, an encoder's file, a pretrained model or an encoder."""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from directcopy.core import progress
from directcopy.core.config.choices import Precision, Resize
from directcopy.core.errors import InputError, did_you_mean
from directcopy.core.files import user_path
from directcopy.core.sizes import Size, shown
from directcopy.data import Collection, ReadOptions
from directcopy.data.surveys import with_ranges
from directcopy.encoder.encoder import Encoder, reshaped, with_precision
from directcopy.encoder.file import Saved, is_encoder, read_encoder, stored_reading
from directcopy.encoder.networks.backbones import is_timm
from directcopy.encoder.networks.depths import Joined
from directcopy.encoder.pretrained import DINOV2, backbone_of, nearest_name, nearest_size, pretrained_encoder
from directcopy.encoder.run_folder import ENCODER, RunFolder
from directcopy.encoder.spec import Spec

# A run folder, an encoder's file, a pretrained model's name, or an encoder.
ModelLike = str | os.PathLike[str] | Encoder


@dataclass(eq=False)
class Model:
    """Holds an opened MODEL. A saved encoder is built on first use, since importing timm takes seconds."""

    name: str  # as the user gave it
    _encoder: Encoder | Callable[[], Encoder]
    run: RunFolder | None = None
    saved: Saved | None = None  # if the encoder is exactly that of a file
    needs_range: bool = False

    @property
    def encoder(self) -> Encoder:
        if not isinstance(encoder := self._encoder, Encoder):
            encoder = self._encoder = encoder()
        return encoder

    @property
    def spec(self) -> Spec:
        return (self.saved or self.encoder).spec

    @property
    def reading(self) -> ReadOptions:
        return (self.saved or self.encoder).reading

    @property
    def dim(self) -> int:
        return self.saved.adapter.out_features if self.saved and self.saved.adapter else self.encoder.dim

    def measure(self, images: Collection) -> None:
        """Give a model that was opened by name the range of the first data's 16-bit and float values."""
        if self.needs_range:
            self.needs_range = False
            self.encoder.spec = replace(self.spec, format=with_ranges(self.spec.format, images))

    def start(self) -> Encoder:
        """Return the encoder that this one was made from, or this one if its past is unknown."""
        load = self.encoder.load_start
        return load().to(self.encoder.device) if load else self.encoder


def open_model(
    model: ModelLike,
    device: torch.device | None = None,
    size: Size | None = None,
    resize: Resize | None = None,
    precision: Precision | None = None,
) -> Model:
    """Open a MODEL, with another `size`, `resize` or `precision` if given. A path wins over a name."""
    device, name, run = device or torch.device("cpu"), str(model), None
    by_name = not isinstance(model, Encoder) and locate(model) is None
    if isinstance(model, Encoder):
        name, encoder = model.name, model if model.device == device else copy.deepcopy(model).to(device)
    elif (path := locate(model)) is None:
        encoder = pretrained_encoder(name, nearest_size(str(backbone_of(name)), size)).to(device)
    else:
        opened = _saved_model(name, path, device)
        if not (size or resize or precision):
            return opened
        encoder, run = opened.encoder, opened.run
    if size and size != encoder.size and _was_rounded_from(size, encoder):
        size = encoder.size
        progress.note(f"The nearest size that {name} takes is {shown(size)}.")
    return Model(name, with_precision(reshaped(encoder, size, resize), precision), run, needs_range=by_name)


def _was_rounded_from(size: Size, encoder: Encoder) -> bool:
    """Return whether a pretrained network in the encoder has the size that it gets when given `size`."""
    networks = [(encoder.name, encoder.size)] * encoder.spec.pretrained
    if isinstance(encoder.backbone, Joined):
        networks = [(part.layout.backbone, part.layout.size) for part in encoder.backbone.parts]
    return any(is_timm(name) and nearest_size(name, size) == taken for name, taken in networks)


def _saved_model(name: str, path: Path, device: torch.device) -> Model:
    run = None if path.is_file() else RunFolder.open(path)
    saved, build = read_encoder(run.file(ENCODER) if run else path)
    load_start = partial(RunFolder.start, RunFolder(path.absolute())) if run else None

    def encoder() -> Encoder:
        built = build().to(device)
        built.load_start = load_start
        return built

    return Model(name, encoder, run, saved)


def reading_of(model: ModelLike) -> ReadOptions:
    """Return how a run cut its files, for a new run that starts from it. Other models cut none."""
    if isinstance(model, Encoder):
        return model.reading.of_all_files()
    path = user_path(model)
    file = path / ENCODER if os.path.isdir(path) else path  # noqa: PTH112
    return stored_reading(file).of_all_files() if is_encoder(file) else ReadOptions()


def locate(model: str | os.PathLike[str]) -> Path | None:
    """Return the path of `model`, or None if it is a pretrained model's name."""
    if not isinstance(model, str | os.PathLike):
        raise InputError(
            f"The model is of type {type(model).__name__}. Give a run folder, an Encoder, or a pretrained "
            f"model's name such as {DINOV2}."
        )
    path = user_path(model)
    if model != "" and os.path.exists(path):  # noqa: PTH110  (Path's own raises for a name that is too long)
        return path
    if backbone_of(str(model)):
        return None
    beside = [str(other) for other in path.parent.glob("*")] if os.path.isdir(path.parent) else []  # noqa: PTH112
    hint = did_you_mean(str(model), beside[:1000]) or nearest_name(str(model))
    raise InputError(
        f"There is no run folder or pretrained model {model}.{hint} Name a folder that `adapt` or `train` "
        f"wrote, {DINOV2}, or a model in timm.list_pretrained()."
    )
