"""An adapted encoder's features: each frozen model's output and later depths, then the trained networks'."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

import torch

from directcopy.adapting.options import Options
from directcopy.core import progress
from directcopy.core.config.choices import Precision
from directcopy.core.errors import InputError
from directcopy.core.sizes import Size, area, brief, grid, shown
from directcopy.data import PixelFormat
from directcopy.encoder.encoder import Encoder, reshaped, with_precision
from directcopy.encoder.model import ModelLike, locate, open_model
from directcopy.encoder.networks.depths import Depths, Joined, Layout, later_depths
from directcopy.encoder.networks.student import Student
from directcopy.encoder.pretrained import NoWeights, backbone_of, fetch, nearest_size, pretrained_encoder

_THUMBNAIL = 48  # pixels


@dataclass(frozen=True, eq=False)
class Source:
    """A frozen model: a pretrained one by name, or else one `encoder`, which has one size."""

    name: str
    format: PixelFormat
    precision: Precision
    encoder: Encoder | None = field(default=None, repr=False)

    def size_near(self, size: Size | None) -> Size:
        """Return the nearest size that the model takes. With no `size`, its usual one."""
        return self.encoder.size if self.encoder else nearest_size(str(backbone_of(self.name)), size)

    def frozen(self, size: Size | None) -> Encoder:
        if self.encoder:
            encoder = reshaped(copy.deepcopy(self.encoder), resize=self.format.resize).cpu().eval()
        else:
            encoder = pretrained_encoder(self.name, self.size_near(size), self.format)
        return with_precision(encoder, self.precision)


def open_sources(models: Sequence[ModelLike], format: PixelFormat, options: Options) -> list[Source]:
    """Open the models for data in `format`, where grey is colour. Raise `NoWeights` if one is unusable."""
    sources = [_open(model, format, options.precision or "auto") for model in models]
    for source in sources:
        bands = source.encoder.channels if source.encoder else 3
        if bands != format.channels and not {bands, format.channels} <= {1, 3}:
            raise NoWeights(f"These images have {format.channels} bands, and {source.name} takes {bands}.")
        if not source.encoder:
            fetch(source.name)
        elif options.size not in (None, source.encoder.size):
            progress.warn(
                f"--size does not apply to {source.name}, which takes {shown(source.encoder.size)}."
            )
    return sources


def _open(model: ModelLike, format: PixelFormat, precision: Precision) -> Source:
    if not isinstance(model, Encoder) and locate(model) is None:
        return Source(str(model), format, precision)
    opened = open_model(model)
    encoder = opened.encoder
    if isinstance(encoder.backbone, Student):
        raise InputError(f"{opened.name} is distilled. Give --from a run folder, or a pretrained model.")
    if encoder.adapter:
        if not encoder.load_start:
            raise InputError(
                f"{opened.name} is adapted already. Give --from its run folder, or a pretrained model."
            )
        progress.note(f"{opened.name} is adapted already, so its frozen start takes its place.")
        encoder = opened.start()
    return Source(opened.name, format, precision, encoder)


@dataclass(frozen=True, eq=False)
class Features:
    """An `encoder` whose output is made of pieces. The first piece is the first source's own output."""

    encoder: Encoder
    widths: list[int]  # of the pieces
    weights: list[float]  # of the pieces, in the adapter's inputs
    description: str
    trained: Sequence[tuple[int, int]] = ()  # where each trained network's columns start and end


def features_of(sources: Sequence[Source], size: Size | None, device: torch.device) -> Features:
    frozen = [source.frozen(size) for source in sources]
    largest, format = max((model.size for model in frozen), key=area), sources[0].format
    parts, widths, weights, names = [], list[int](), list[float](), []
    for source, model in zip(sources, frozen, strict=True):
        depths = later_depths(model.backbone, model.channels, model.size)
        layout = Layout(model.name, model.size, model.channels, model.spec.mean, model.spec.std, depths, True)
        parts.append(Depths(model.backbone, layout, largest).eval())
        with torch.no_grad():
            regions = parts[-1].regions(torch.zeros(1, format.channels, *grid(largest)))
        widths += [region.shape[1] for region in regions]
        weights += [1 / len(regions)] * len(regions)
        names.append(f"{source.name} at {brief(model.size)} px")
    encoder = joined_encoder(parts, largest, format, frozen[0].spec.pretrained, sources[0].precision, device)
    return Features(encoder, widths, weights, " + ".join(names))


def with_networks(features: Features, networks: Sequence[Encoder], side: int) -> Features:
    """Join on the trained `networks`. Of these, only the first is among the adapter's inputs.

    Its weight there fades as the images' `side` grows. On thumbnails it shows the adapter which of a
    pretrained model's features matter. On larger images it would lead the adapter away from their details.
    """
    if not networks:
        return features
    frozen: Any = features.encoder
    parts, spec = list(frozen.backbone.parts), frozen.spec
    for each in networks:
        layout = Layout(each.name, each.size, each.channels, each.spec.mean, each.spec.std)
        parts.append(Depths(each.backbone, layout._replace(trained_width=each.width), spec.size))
    encoder = joined_encoder(parts, spec.size, spec.format, spec.pretrained, spec.precision, frozen.device)
    weights = [min(1, (_THUMBNAIL / side) ** 4), *[0] * (len(networks) - 1)]
    names = [f"{each.name} at {brief(each.size)} px" for each in networks]
    return Features(
        encoder,
        features.widths + [each.width for each in networks],
        features.weights + weights,
        " + ".join([features.description, *names]),
        list(pairwise(accumulate([frozen.width, *(each.width for each in networks)]))),
    )


def joined_encoder(
    parts: Sequence[Depths],
    size: Size,
    format: PixelFormat,
    pretrained: bool,
    precision: Precision,
    device: torch.device,
) -> Encoder:
    """Return one encoder whose features are those of the `parts`, side by side."""
    whole = Joined(parts).to(device)
    mean, std = [0.0] * format.channels, [1.0] * format.channels  # each part standardises for itself
    encoder = Encoder(whole, whole.name, size, format, mean, std, pretrained=pretrained, precision=precision)
    return encoder.eval().to(device)
