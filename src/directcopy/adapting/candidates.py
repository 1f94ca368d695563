"""What `adapt` chooses between: frozen models, each at some size and some depths, alone or joined."""

import copy
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import torch

from directcopy import progress
from directcopy.adapting.fitting import Pieces
from directcopy.data import PixelFormat
from directcopy.encoder.encoder import Encoder, multiplications, reshaped
from directcopy.encoder.model import ModelLike, locate, open_model
from directcopy.encoder.pretrained import backbone_of, nearest_size, pretrained_encoder
from directcopy.errors import InputError
from directcopy.nn.depths import Depths, Joined, Layout, depth_of, is_transformer
from directcopy.sizes import Size, area, brief, grid

SMALL_SIDE, PAIR_SIDE = 112, 98  # half the usual side is a quarter of the work


@dataclass(eq=False)
class Source:
    """A frozen model: a pretrained one by name, or else one `encoder`, which has one size."""

    name: str
    format: PixelFormat
    encoder: Encoder | None = field(default=None, repr=False)

    @property
    def backbone(self) -> str:
        return self.encoder.name if self.encoder else str(backbone_of(self.name))

    @property
    def is_pretrained(self) -> bool:
        """A run counts if it began from a published model, whose name has a tag."""
        return self.encoder is None or self.encoder.spec.pretrained

    def size_near(self, size: Size | None) -> Size:
        """The nearest that it takes. With no `size`, its usual one."""
        return self.encoder.size if self.encoder else nearest_size(self.backbone, size)

    def frozen(self, size: Size) -> Encoder:
        return (
            reshaped(copy.deepcopy(self.encoder), resize=self.format.resize)
            if self.encoder
            else pretrained_encoder(self.name, size, self.format)
        )


def open_source(model: ModelLike, format: PixelFormat) -> Source:
    """For data in `format`, in which grey has become colour."""
    if not isinstance(model, Encoder) and locate(model) is None:
        return Source(str(model), format)
    opened = open_model(model)
    encoder = opened.encoder
    if encoder.adapter:
        if not encoder.load_start:
            raise InputError(
                f"{opened.name} is adapted already. Give --from its run folder, or a pretrained model."
            )
        progress.note(f"{opened.name} is adapted already, so its frozen start takes its place.")
        encoder = opened.start()
    return Source(opened.name, format, encoder)


@dataclass(eq=False)
class Part:
    """One source at one size, with features from its later depths, the last of which is its own output."""

    source: Source
    size: Size

    @cached_property
    def depths(self) -> Depths:
        frozen = self.source.frozen(self.size)
        count = depth_of(frozen.backbone)
        wanted = (
            (count // 2, count * 3 // 4, count)
            if is_transformer(frozen.backbone)
            else range(count - 2, count + 1)
        )
        mean, std = (frozen.preprocessing[key] for key in ("mean", "std"))
        layout = Layout(
            frozen.name, self.size, frozen.channels, mean, std, sorted({d for d in wanted if d > 0})
        )
        return Depths(frozen.backbone, layout, self.size)

    @cached_property
    def encoder(self) -> Encoder:
        return join([self.depths], self.source.format)

    @cached_property
    def layout(self) -> Layout:
        return self.depths.layout

    def unload(self) -> Layout:
        """Let go of the network, and keep what describes it."""
        layout = self.layout
        for name in ("depths", "encoder"):
            vars(self).pop(name, None)
        return layout

    @cached_property
    def widths(self) -> list[int]:
        blank = self.encoder.mean.new_zeros(1, self.encoder.channels, *grid(self.size))
        with torch.no_grad():
            return [piece.shape[1] for piece in self.depths.pieces(blank)]

    @cached_property
    def cost(self) -> int:
        return multiplications(self.encoder, self.encoder.channels, self.size)

    @property
    def output(self) -> slice:
        """Where its features hold the last depth's first piece: a class token, or a mean over positions."""
        last = len(self.widths) - len(self.widths) // max(1, len(self.layout.depths))
        return slice(sum(self.widths[:last]), sum(self.widths[: last + 1]))


class Candidate(NamedTuple):
    """Parts side by side. With none, it is the `plain` model's own output at its usual size."""

    parts: tuple[Part, ...] = ()
    plain: Source | None = None
    size: Size = 0

    @property
    def name(self) -> str:
        if self.plain:
            return f"{self.plain.name} at {brief(self.size)} px, its own output"
        return " + ".join(
            f"{part.source.name} at {brief(part.size)} px"
            + (f", depths {' '.join(map(str, part.layout.depths))}" if part.layout.depths else "")
            for part in self.parts
        )

    @property
    def sources(self) -> list[Source]:
        return [self.plain] if self.plain else [part.source for part in self.parts]

    def encoder(self) -> Encoder:
        if self.plain:
            return self.plain.frozen(self.size)
        if len(self.parts) == 1:
            return self.parts[0].encoder
        size = _largest(part.size for part in self.parts)
        return join([part.depths.at_size(size) for part in self.parts], self.parts[0].source.format)

    def pieces(self, width: int) -> Pieces:
        """A network that gives only its output weighs as much as all the depths of the others."""
        if self.plain:
            return Pieces([width], [1])
        deep = sum(len(part.widths) for part in self.parts if part.layout.depths) or 1
        weights = [1 if part.layout.depths else deep for part in self.parts for _ in part.widths]
        return Pieces([width for part in self.parts for width in part.widths], weights)


def _largest(sizes: Iterable[Size]) -> Size:
    return max(sizes, key=area)


def join(parts: Sequence[Depths], format: PixelFormat) -> Encoder:
    """Each part standardises the pixels for itself."""
    name = "+".join(part.layout.backbone for part in parts)
    size = _largest(part.layout.size for part in parts)
    return Encoder(Joined(parts), name, size, format, [0.0] * format.channels, [1.0] * format.channels).eval()


def candidates(sources: Sequence[Source], size: Size | None) -> list[Candidate]:
    """Each source alone, and each pair joined. A pair sees smaller images, so that it costs no more."""
    parts: dict[tuple[Source, Size], Part] = {}

    def part(source: Source, side: int) -> Part:
        chosen = source.size_near(size or side)
        return parts.setdefault((source, chosen), Part(source, chosen))

    alone = [Candidate((part(source, SMALL_SIDE),)) for source in sources]
    return alone + [
        Candidate(tuple(part(each, PAIR_SIDE) for each in pair))
        for pair in itertools.combinations(sources, 2)
    ]
