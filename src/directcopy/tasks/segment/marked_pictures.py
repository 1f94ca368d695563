"""Pictures of the marks over their images, in which a person can see how they were understood."""

from collections.abc import Mapping

import numpy as np

from directcopy.core import progress
from directcopy.core.outputs import OutputFolder
from directcopy.data.raster import blocks
from directcopy.tasks.drawing.legend import draw_legend
from directcopy.tasks.drawing.mask_files import Colour, unique_names
from directcopy.tasks.drawing.overlays import Overlay
from directcopy.tasks.segment.marks import Marks, marks_need
from directcopy.tasks.segment.patches import Patches

MARKED = "marked"
_MOST_DRAWN = 50  # images


def draw_marks(marks: Marks, colours: Mapping[str, Colour], patches: Patches, folder: OutputFolder) -> None:
    """Write a picture for each marked image, in place of those of any earlier run."""
    by_label, images = [colours[name] for name in marks.classes], marks.images[:_MOST_DRAWN]
    names = [f"{MARKED}/{name}.jpg" for name in unique_names([image.raster.name for image in images])]
    legend = draw_legend(marks.classes, by_label)
    folder.claim(names)
    for name in folder.names:
        if name.startswith(f"{MARKED}/") and folder.is_ours(name):
            folder.remove(name)
    for name, (raster, x, y, labels, _) in zip(names, images, strict=True):
        overlay = Overlay(raster, {}, legend)
        for box in blocks(raster, 2048):
            with marks_need(raster.name):
                overlay.add(box, raster.read(box, patches.format).values, np.zeros((1, 1), np.uint8))
        overlay.add_dots(x, y, [by_label[label] for label in labels])
        with folder.writing(name) as partial:
            overlay.save(partial)
    progress.note(f"The pictures in {folder.path / MARKED} show the marks as they were understood.")
