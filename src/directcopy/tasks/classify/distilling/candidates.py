"""The cheap encoders that `distil` tries.

Their sizes come from counted multiplications and a table of costs. Nothing is timed, so a busy machine tries
the same ones.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch

from directcopy.adapting.features import Source, joined_encoder, open_sources
from directcopy.adapting.options import Options
from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.sizes import Size, area, grid, scaled
from directcopy.data import PixelFormat
from directcopy.encoder.encoder import Encoder, multiplications
from directcopy.encoder.model import ModelLike
from directcopy.encoder.networks.backbones import feature_width, is_timm
from directcopy.encoder.networks.depths import Depths, Joined, Layout, is_transformer, later_depths
from directcopy.encoder.networks.student import Pyramid
from directcopy.encoder.pretrained import NoWeights

# The time for a pixel on a CPU, in multiplications of a transformer. The first two that can be had are tried.
NETWORKS = {
    "timm/mobilenetv3_large_100.ra_in1k": 9500,
    "timm/mobilenetv4_conv_small.e2400_r224_in1k": 5500,
    "timm/efficientnet_b0.ra_in1k": 17000,
}
_SHARE = 1 / 22  # of the teacher's time. With decoding, the copy then takes about a twelfth.
_SMALLER, _SMALLEST = 0.6, 64  # the second size as a share of the first, and in pixels


class Candidate(NamedTuple):
    name: str
    encoder: Encoder
    cost: float  # in multiplications of a transformer
    own_width: int  # how many of the features, at their end, come from a network that the teacher trained
    own_cost: float
    general: slice  # the features that `unknown` goes by


def candidates(
    teacher: Encoder, model: ModelLike | None, size: Size | None, turned: bool = False
) -> list[Candidate]:
    """Return each network at the largest size that is cheap enough, and the first also at a smaller one.

    Beside it stands one network that the teacher trained: the last if `turned`, and otherwise the first.
    """
    budget = _SHARE * multiplications(teacher, teacher.channels, teacher.size)
    parts = teacher.backbone.parts[1:] if isinstance(teacher.backbone, Joined) else []
    trained = [part for part in parts if not is_timm(part.layout.backbone)][:: -1 if turned else 1]
    own = [part for part in trained if multiplications(part, teacher.channels, teacher.size) < budget][:1]
    if not (model or size) and budget < _SMALLEST**2 * min(NETWORKS.values()) / 4:
        raise InputError(
            "This classifier's network is so small that a copy would hardly be faster. Use it as it is, or "
            "name a network with --from."
        )
    sources = list(_usual_sources(teacher)) if model is None else _sources(teacher, model)
    plans: dict[tuple[Source, Size], float] = {}
    for source in sources:
        per_pixel = NETWORKS.get(source.name) or _per_pixel(source)
        largest = min(area(teacher.size), budget / per_pixel)
        for share in (1, _SMALLER) if source is sources[0] else (1,):
            pixels = max(largest * share**2, min(_SMALLEST**2, area(teacher.size)))
            taken = source.size_near(size or scaled(teacher.size, (pixels / area(teacher.size)) ** 0.5))
            plans[source, taken] = per_pixel * area(taken)
    return [_candidate(source, taken, cost, teacher, own) for (source, taken), cost in plans.items()]


def _sources(teacher: Encoder, model: ModelLike) -> list[Source]:
    return open_sources([model], teacher.format, Options(precision="auto"))


def _usual_sources(teacher: Encoder) -> Iterator[Source]:
    faults: list[NoWeights] = []
    for at, name in enumerate(NETWORKS):
        try:
            yield from _sources(teacher, name) if at - len(faults) < 2 else ()
        except NoWeights as fault:
            faults.append(fault)
    if len(faults) == len(NETWORKS):
        raise NoWeights(f"{faults[0]} Or name another network with --from.")
    if faults:
        progress.warn(f"{faults[0]} Until then, other networks are tried.")


def _per_pixel(source: Source) -> float:
    frozen = _frozen(source, None)
    return multiplications(frozen, frozen.channels, frozen.size) / area(frozen.size)


def _frozen(source: Source, size: Size | None) -> Encoder:
    """Build the network. A pretrained one takes three bands, and `Depths` turns grey into those."""
    return (source if source.encoder else replace(source, format=PixelFormat.plain(3))).frozen(size)


def _candidate(source: Source, size: Size, cost: float, teacher: Encoder, own: list[Depths]) -> Candidate:
    frozen = _frozen(source, size)
    layout = Layout(frozen.name, size, frozen.channels, frozen.spec.mean, frozen.spec.std)
    if not (pyramid := _pyramid(frozen)):
        layout = layout._replace(depths=later_depths(frozen.backbone, frozen.channels, size), output=True)
    parts = [Depths(pyramid or frozen.backbone, layout, size)]
    parts += [Depths(copy.deepcopy(part.network).cpu(), part.layout, size) for part in own]
    encoder = joined_encoder(parts, size, teacher.format, True, "auto", torch.device("cpu"))
    name, bands = encoder.name, teacher.channels
    own_width = sum(feature_width(part, name, bands, size) for part in parts[1:])
    own_cost = sum(multiplications(part, bands, size) for part in parts[1:])
    general = pyramid.last_means(frozen.channels, size) if pyramid else slice(frozen.width)
    return Candidate(source.name, encoder.to(teacher.device), cost, own_width, own_cost, general)


@torch.no_grad()
def _pyramid(frozen: Encoder) -> Pyramid | None:
    """Return the network as a `Pyramid`, if it is a CNN that then gives the same output as before."""
    if is_transformer(frozen.backbone) or not hasattr(frozen.backbone, "feature_info"):
        return None
    x = torch.linspace(-2, 2, frozen.channels * area(frozen.size)).view(1, -1, *grid(frozen.size))
    try:
        before, pyramid = frozen.backbone(x), Pyramid(copy.deepcopy(frozen.backbone))
        output, *stages = pyramid.pieces(x)
        return pyramid if len(stages) > 3 and torch.cosine_similarity(before, output) > 0.9 else None
    except Exception:  # each of timm's networks that cannot be folded fails in its own way
        return None
