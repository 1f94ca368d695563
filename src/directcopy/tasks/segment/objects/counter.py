"""A fitted counter: how it finds the objects of an image, and what its file holds beside the encoder."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import product
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from directcopy.data.checksums import image_id
from directcopy.data.decoding.picture import Box
from directcopy.data.raster import Raster
from directcopy.encoder.head_file import StoredHead, tensors_of
from directcopy.tasks.drawing.mask_files import Colour, class_colours
from directcopy.tasks.input_description import InputDescription
from directcopy.tasks.segment.fine import at_points
from directcopy.tasks.segment.grid import Grid, PatchRange, blended
from directcopy.tasks.segment.matching import zoom_of
from directcopy.tasks.segment.memory import PixelPool
from directcopy.tasks.segment.objects.corrections import Corrections, Objects
from directcopy.tasks.segment.objects.features import PatchSpace, has_data, patch_for, with_neighbours
from directcopy.tasks.segment.objects.marks import ObjectMarks
from directcopy.tasks.segment.objects.peaks import Peaks, distinct, find_peaks
from directcopy.tasks.segment.patches import Patches, Window

_BLOCK, _MARGIN = 128, 4  # patches
_KEPT_WINDOWS = 1024


class ObjectRule(NamedTuple):
    """The first three are weights on a patch's features. Objects of about one size are a group."""

    middles: Tensor  # (features, groups): an object's middle is a peak
    classes: Tensor  # (features, classes)
    shapes: Tensor  # (features, 2): the logarithm of a box's width and height over those of `sizes`
    sizes: Tensor  # (groups, classes, 2), in the model's pixels; 0 where a group lacks a class
    widths: Tensor  # of the groups, in patches
    threshold: Tensor  # the lowest peak that is an object
    slope: Tensor  # of the confidence's logit, which is 0 at the threshold


@dataclass(frozen=True)
class Counter:
    kind: ClassVar[str] = "counter"
    version: ClassVar[int] = 2

    width: float
    classes: list[str]
    space: PatchSpace
    rule: ObjectRule
    description: InputDescription
    image_size: tuple[int, int] | None  # that of most of its images
    pool: PixelPool
    corrections: dict[str, Corrections] = field(default_factory=dict)  # by `image_id`

    @property
    def patch(self) -> float:
        return patch_for(self.width)

    @property
    def palette(self) -> dict[str, Colour]:
        return dict(zip(self.classes, class_colours(len(self.classes) + 1)[1:], strict=True))

    def remembering(self, marks: ObjectMarks) -> Self:
        """Return this counter with its marks. Of exact copies, the one with the most objects counts."""
        images = [] if marks.have_guesses else sorted(marks.images, key=lambda image: len(image.x))
        own = {image_id(image.raster.item): Corrections.of(image) for image in images}
        return replace(self, corrections={image: each for image, each in own.items() if image})

    def corrected(self, found: Objects, raster: Raster, checksum: str) -> Objects:
        """Return an image's `found` objects as its marks correct them, if it has any."""
        if not (corrections := self.corrections.get(image_id(raster.item, checksum))):
            return found
        sizes = self.rule.sizes.numpy()
        usual = sizes.sum(0) / (sizes > 0).sum(0).clip(min=1)
        return corrections.applied(found, usual * zoom_of(raster), raster.size)

    def find(self, patches: Patches, raster: Raster, box: Box | None = None) -> Objects:
        """Return the objects whose middles lie in an image, or in a `box` of it."""
        grid, rule, groups = Grid(raster, self.patch), self.rule, len(self.rule.widths)
        weights, windows = torch.cat(rule[:3], 1), patches.regions(grid)

        @lru_cache(_KEPT_WINDOWS)
        def scores(region: PatchRange) -> Tensor:
            window = Window(grid, region)
            features = with_neighbours(self.space.vectors(patches, window))
            return features @ weights * has_data(patches, window)[..., None]

        # A peak belongs to the one block that it lies in. The margins give it the same surroundings in each.
        part, found, details = grid.around(box or (0, 0, *raster.size), _MARGIN), [], []
        for down, across in product(range(0, part.rows, _BLOCK), range(0, part.columns, _BLOCK)):
            start = np.array([part.left + across, part.top + down])
            region = PatchRange(*(start - _MARGIN).tolist(), *[_BLOCK + 2 * _MARGIN] * 2).overlap(part)
            assert region
            peaks = find_peaks((maps := blended(windows, scores, region))[:groups], float(rule.threshold))
            places = peaks.places + region[:2]
            own = ((places >= start) & (places < start + _BLOCK)).all(1)
            found.append(peaks._replace(places=places).select(own))
            details.append(at_points(maps[groups:], *torch.tensor(peaks.places[own] / region[2:]).float().T))
        peaks = Peaks(*map(np.concatenate, zip(*found, strict=True)))
        rows = distinct(peaks, rule.widths.numpy())
        objects = self.described(grid, peaks.select(rows), torch.cat(details)[rows])
        left, top, wide, high = box or (0, 0, *raster.size)
        inside = (
            (left <= objects.x) & (objects.x < left + wide) & (top <= objects.y) & (objects.y < top + high)
        )
        return objects.select(inside).in_order()

    def described(self, grid: Grid, peaks: Peaks, details: Tensor) -> Objects:
        """Give peaks their classes and boxes. `details` are their scores for the classes and the shapes."""
        rule, sizes = self.rule, self.rule.sizes[peaks.groups]
        labels = details[:, :-2].masked_fill(sizes[..., 0] == 0, -torch.inf).argmax(1)
        size = sizes[torch.arange(len(labels)), labels] * details[:, -2:].clamp(-1, 1).exp()
        half, ends = size.numpy() * zoom_of(grid.raster) / 2, np.array(grid.raster.size)
        places = peaks.places.clip(0.5, (grid.columns - 0.5, grid.rows - 0.5))  # no map shows more
        middles = (places * (grid.across, grid.down)).astype(np.int64)
        edges = np.hstack([np.floor(middles - half).clip(0), np.minimum(np.ceil(middles + half), ends)])
        confidence = (rule.slope * (torch.from_numpy(peaks.scores) - rule.threshold)).sigmoid()
        x, y = middles.T
        return Objects(x, y, edges.astype(np.int64), labels.numpy(), confidence.numpy())

    def stored(self) -> StoredHead:
        facts: dict[str, Any] = {"width": self.width, "classes": self.classes, "image_size": self.image_size}
        parts = (tensors_of(name, getattr(self, name)) for name in ("space", "rule", "pool"))
        tensors = {name: tensor.contiguous() for part in parts for name, tensor in part.items()}
        facts |= {"description": self.description.to_dict(), "corrections": self.corrections}
        return StoredHead(facts, tensors)

    @classmethod
    def from_stored(cls, stored: StoredHead) -> Self:
        facts = stored.facts
        return cls(
            facts["width"],
            facts["classes"],
            stored.part("space", PatchSpace),
            stored.part("rule", ObjectRule),
            InputDescription.from_dict(facts["description"]),
            tuple(facts["image_size"]) if facts["image_size"] else None,
            stored.part("pool", PixelPool),
            {image: Corrections(*each) for image, each in facts.get("corrections", {}).items()},
        )
