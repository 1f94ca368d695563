"""Pictures of the marks over their images, in which a person can see how they were understood."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from PIL import Image

from directcopy.core import progress
from directcopy.core.outputs import OutputFolder
from directcopy.data.raster import Raster, blocks
from directcopy.tasks.drawing.legend import draw_legend
from directcopy.tasks.drawing.mask_files import Colour, unique_names
from directcopy.tasks.drawing.overlays import Overlay
from directcopy.tasks.segment.marks import Marks, marks_need
from directcopy.tasks.segment.patches import Patches

MARKED = "marked"
_MOST_DRAWN = 50  # images


def draw_marks(marks: Marks, colours: Mapping[str, Colour], patches: Patches, folder: OutputFolder) -> None:
    by_label = [colours[name] for name in marks.classes]

    def draw(at: int, overlay: Overlay) -> None:
        _, x, y, labels, _ = marks.images[at]
        overlay.add_dots(x, y, [by_label[label] for label in labels])

    write_marked(
        [image.raster for image in marks.images], draw, draw_legend(marks.classes, by_label), patches, folder
    )


def write_marked(
    rasters: Sequence[Raster],
    draw: Callable[[int, Overlay], None],
    legend: Image.Image,
    patches: Patches,
    folder: OutputFolder,
) -> None:
    """Write a picture for each marked image, in place of those of any earlier run. `draw` adds its marks."""
    names = [f"{MARKED}/{name}.jpg" for name in unique_names([r.name for r in rasters[:_MOST_DRAWN]])]
    folder.claim(names)
    for name in folder.names:
        if name.startswith(f"{MARKED}/") and folder.is_ours(name):
            folder.remove(name)
    for at, name in enumerate(names):
        with marks_need(rasters[at].name):
            draw(at, overlay := plain_overlay(rasters[at], patches, legend))
        with folder.writing(name) as partial:
            overlay.save(partial)
    progress.note(f"The pictures in {folder.path / MARKED} show the marks as they were understood.")


def plain_overlay(raster: Raster, patches: Patches, legend: Image.Image) -> Overlay:
    """Return an image with nothing drawn on it yet."""
    overlay = Overlay(raster, {}, legend)
    for box in blocks(raster, 2048):
        overlay.add(box, raster.read(box, patches.format).values, np.zeros((1, 1), np.uint8))
    return overlay
