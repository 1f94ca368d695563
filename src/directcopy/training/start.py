"""The weights that a run starts from. This is the one place that reads the setting `init`."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from directcopy.core import progress
from directcopy.core.config.schema import Settings
from directcopy.core.errors import InputError
from directcopy.core.files import user_path
from directcopy.data import PixelFormat
from directcopy.encoder import pretrained
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.file import is_encoder
from directcopy.encoder.model import open_model
from directcopy.encoder.networks.backbones import feature_width, random_backbone, timm_config
from directcopy.encoder.networks.student import Student
from directcopy.encoder.weights import load_weights, read_weights


@dataclass(frozen=True)
class InitialWeights:
    """Says where a run's starting weights come from. With no field set, they are random."""

    from_hub: bool = False
    model: str | None = None  # the hub's model, if it was named; otherwise that of the backbone
    file: Path | None = None
    weights: dict[str, Tensor] = field(default_factory=dict)
    encoder: Encoder | None = None  # one of ours, which brings its own backbone and preprocessing

    @property
    def backbone(self) -> str | None:
        return self.encoder.name if self.encoder else self.model and pretrained.backbone_of(self.model)

    @property
    def is_pretrained(self) -> bool:
        return self.encoder.spec.pretrained if self.encoder else self.from_hub

    def statistics(self, backbone: str) -> dict[str, Any]:
        """Return the `mean` and `std` that the weights were made for, where those are known."""
        if self.encoder:
            return self.encoder.preprocessing
        return timm_config(backbone) if self.from_hub or self.file else {}

    def build(self, s: Settings, format: PixelFormat) -> tuple[nn.Module, PixelFormat]:
        """Return the backbone, and the pixel format that it takes, for data that has `format`."""
        stem = next((value for value in self.weights.values() if value.ndim == 4), None)
        if self.encoder:
            format = self.encoder.format
        elif format.channels == 1 and (self.from_hub or (stem is not None and stem.shape[1] == 3)):
            format = format.as_rgb()
        format = replace(format, resize=s.resize)
        if self.from_hub:
            backbone = pretrained.pretrained_backbone(self.model or s.backbone, format.channels, s.size)
        else:
            backbone = random_backbone(s, format.channels)
        if self.file:
            load_weights(backbone, s.backbone, self.weights, self.file)
        for size in {s.size, s.view_size}:
            feature_width(backbone, s.backbone, format.channels, size)
        return backbone, format


def open_start(s: Settings) -> InitialWeights:
    """Open the weights that the setting `init` names. A wrong one is refused before any long work."""
    if s.from_scratch:
        return InitialWeights()
    if s.init == "pretrained":
        return InitialWeights(from_hub=True)
    path = user_path(s.init)
    if not os.path.exists(path):  # noqa: PTH110
        if pretrained.backbone_of(s.init):
            return InitialWeights(from_hub=True, model=s.init)
        raise InputError(
            f"There is no file or pretrained model {s.init}.{pretrained.nearest_name(s.init)} "
            f"Give --init random, pretrained, a name such as {pretrained.DINOV2}, a weights file or a run."
        )
    if path.is_file() and not is_encoder(path):
        return InitialWeights(file=path, weights=read_weights(path))
    model = open_model(path)
    encoder = model.encoder
    if isinstance(encoder.backbone, Student):
        raise InputError(f"{path} is distilled. Give --init a run folder, or a pretrained model.")
    if encoder.adapter:
        if not model.run:
            raise InputError(f"{path} has an adapter, which `train` cannot keep. Give --init its run folder.")
        progress.note(f"An adapter only fits frozen weights, so training begins from the start of {path}.")
        encoder = model.start()
    return InitialWeights(file=path, weights=encoder.backbone.state_dict(), encoder=encoder)
