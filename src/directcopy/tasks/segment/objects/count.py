"""The function `count`, and its result."""

from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike, user_path
from directcopy.core.outputs import OutputFolder, Outputs
from directcopy.data import Data
from directcopy.data.tables.frames import Columns, frame
from directcopy.encoder.head_file import claim_head, kind_of, load_head, save_head
from directcopy.encoder.model import ModelLike
from directcopy.tasks.context import Flags, open_context
from directcopy.tasks.drawing.legend import draw_legend
from directcopy.tasks.drawing.overlays import Overlay
from directcopy.tasks.segment.comparing import compare, matched
from directcopy.tasks.segment.marked_pictures import MARKED, write_marked
from directcopy.tasks.segment.objects.counter import Counter
from directcopy.tasks.segment.objects.folder import CountFolder, object_columns
from directcopy.tasks.segment.objects.learning import Check
from directcopy.tasks.segment.objects.marks import AREA, ObjectMarks, read_object_marks
from directcopy.tasks.segment.objects.session import CountSession, open_counting
from directcopy.tasks.segment.result_folder import open_folder
from directcopy.tasks.segment.segment import for_pixels

if TYPE_CHECKING:
    import pandas

_NARROWEST, _WIDEST = 3, 2000  # pixels
_POOR, _FEWEST = 0.6, 5  # an F1 score, and marked objects
_AREA_COLOUR, _UNMARKED_COLOUR, _NO_CLASS_COLOUR = (0, 255, 255), (255, 0, 255), (128, 128, 128)


@dataclass(frozen=True)
class Counts:
    """The objects that `count` found.

    Attributes:
        out: The folder that was written.
        classes, paths: The names of the classes, and each image's path.
        counts: An array (images, classes).
        width: The width at which objects were looked for, in pixels. Small ones far apart are narrower.
        partly_marked: The marked images in which many objects seemed to have no mark.
        unlike: Whether any images are unlike those that were learned from. `counts.csv` then says which.

    Example:
        >>> result = directcopy.count("facebook/dinov2-small", "slides/", marks="clicks.csv", out="counted")
        >>> boxes = result.to_frame()
    """

    out: Path
    classes: list[str]
    paths: list[str] = field(repr=False)
    counts: np.ndarray = field(repr=False)
    width: float
    partly_marked: list[str]
    unlike: bool
    _columns: Columns = field(repr=False)

    def to_frame(self) -> "pandas.DataFrame":
        """Return these images' rows of `objects.csv` as a pandas DataFrame."""
        return frame(self._columns)


def count(
    model: ModelLike,
    data: Data,
    marks: Any = None,
    out: PathLike | None = None,
    *,
    width: float | None = None,
    save: PathLike | None = None,
    units: str | None = None,
    overwrite: bool = False,
    device: str = "auto",
    strict: bool = False,
    quiet: bool = False,
    **flags: Unpack[Flags],
) -> Counts:
    """Find, classify and count the objects in all images, from those that are marked in a few.

    Args:
        model: An encoder, or the file of a saved counter, which needs no marks.
        data: The images, of any size.
        marks: A table or DataFrame with the columns path, x, y and perhaps label, or boxes. It has every
            object of its images. See docs/count.md.
        out: The folder that gets `objects.csv`, `counts.csv`, `overlays/` and `marked/`.
        width: An object's usual width in pixels. By default it is that of the boxes, or a guess from clicks.
        save: A .safetensors file in which to keep the counter, with its encoder.
        units: What x and y count: "pixels", "fraction", "percent" or "calibrated".
        overwrite, device, strict, quiet, flags: See `help(directcopy)`.

    Returns:
        `Counts`, with the number of objects of each class in each image.

    Example:
        >>> result = directcopy.count("facebook/dinov2-small", "slides/", marks="clicks.csv", out="counted")
        >>> result.counts.shape == (len(result.paths), len(result.classes))
        True
    """
    if out is None:
        raise InputError('Name a folder for the results, as in count(model, data, marks, out="counted").')
    is_number = isinstance(width, Real) and not isinstance(width, bool)
    if width is not None and not (is_number and _NARROWEST <= width <= _WIDEST):
        raise InputError(f"--width cannot be {width!r}. Give {_NARROWEST} to {_WIDEST:,} pixels.")
    outputs = Outputs(overwrite, model, marks)
    save_path, is_counter = claim_head(outputs, save, Counter.kind), kind_of(model) == Counter.kind
    saved = load_head(user_path(model), Counter) if is_counter else None  # type: ignore[arg-type]
    if marks is None and not saved:
        raise InputError("The model knows no objects. Add --marks, or name a file that `count --save` wrote.")
    if saved and (marks is not None or width not in (None, saved.width)):
        raise InputError(
            f"{model} is a fitted counter, which takes no --marks or --width. Leave those out, or fit "
            "another from a model such as facebook/dinov2-small, with the earlier marks and the new ones."
        )
    with (
        open_context(
            model, device, strict, quiet, for_pixels(flags, "objects", "--width"), outputs
        ) as context,
        open_folder(outputs, out) as folder,
    ):
        collection = context.open(data, measure=False)
        given = None if saved else read_object_marks(marks, collection, units)
        marked = [image.raster for image in given.images] if given else []
        outputs.reads([raster.item.file for raster in marked])
        session = open_counting(context, collection, flags, saved, marked)
        results = CountFolder(folder, session.images, (saved or given).classes)  # type: ignore[union-attr]
        if given:
            given = given._replace(images=matched(given.images, session.patches, "The counter"))
            counter = session.fit(given, float(width or session.guess_width(given)), stated=bool(width))
            counter = counter.remembering(given)
            _draw_marks(session, counter, given, folder)
            partly = _say_how_it_went(session.check, given, folder)
        else:
            assert saved
            counter, partly = saved, []
            advice = "Do not trust their counts. Fit another, with --marks for a few of them."
            compare(counter, counter.pool, counter.space.sample, session.patches, session.images, advice)
        if save_path:
            save_head(outputs, save_path, session.patches.encoder, counter)
        counts = _fill(results, session, counter, partly)
        session.images.warn_of_skipped()
        return counts


def write_counts(session: CountSession, counter: Counter, outputs: Outputs, out: PathLike) -> Counts:
    """Write the results for all of a session's images into the folder `out`."""
    with open_folder(outputs, out) as folder:
        return _fill(CountFolder(folder, session.images, counter.classes), session, counter, [])


def _fill(folder: CountFolder, session: CountSession, counter: Counter, partly_marked: list[str]) -> Counts:
    results = folder.fill(counter, session.patches)
    return Counts(
        folder.folder.path,
        counter.classes,
        [result.path for result in results],
        np.array([result.counts for result in results]),
        counter.width,
        partly_marked,
        any(result.unlike for result in results),
        object_columns(results),
    )


def _draw_marks(session: CountSession, counter: Counter, marks: ObjectMarks, folder: OutputFolder) -> None:
    """Draw the marks as they were understood, and any objects that seem to lack one."""
    check, unmarked = session.check, session.unclicked(counter, marks)
    colours = [*counter.palette.values(), _NO_CLASS_COLOUR]
    shown = counter.palette | ({AREA: _AREA_COLOUR} if any(image.areas for image in marks.images) else {})
    shown |= {"(not marked)": _UNMARKED_COLOUR} if check.unmarked else {}

    def draw(at: int, overlay: Overlay) -> None:
        image = marks.images[at]
        middles, of_marks = np.column_stack([image.x, image.y]), [colours[label] for label in image.labels]
        overlay.add_boxes(np.hstack([middles - image.sizes / 2, middles + image.sizes / 2]), of_marks)  # type: ignore[operator]
        areas = np.reshape(image.areas or [], (-1, 2, 2)).cumsum(1).reshape(-1, 4)
        overlay.add_boxes(areas, [_AREA_COLOUR] * len(areas))
        overlay.add_boxes(unmarked[at].edges, [_UNMARKED_COLOUR] * len(unmarked[at].x))
        overlay.add_dots(image.x, image.y, of_marks)

    legend = draw_legend(list(shown), list(shown.values()))
    write_marked([image.raster for image in marks.images], draw, legend, session.patches, folder)


def _say_how_it_went(check: Check, marks: ObjectMarks, folder: OutputFolder) -> list[str]:
    """Say how well the marks were learned, and return the images that are only partly marked."""
    objects = progress.counted(sum(len(image.x) for image in marks.images), "object")
    empty = sum(not len(image.x) and image.areas is not None for image in marks.images)
    images = progress.counted(len(marks.images), "image") + f" ({empty:,} taken to be empty)" * bool(empty)
    progress.note(f"Learned from {objects} in {images}.")
    partly = [marks.images[at].raster.name for at in check.unmarked]
    said = (
        f"With each part of the marks left out in turn, {check.found} of {check.marked} were found, and "
        f"{progress.counted(check.extra, 'thing')} with no mark."
    )
    if all(image.areas is None for image in marks.images):
        partly = [image.raster.name for image in marks.images]
        progress.warn(f"No image is completely marked. Finish one on the page, or add a box labelled {AREA}.")
    elif partly:
        names = ", ".join(partly)
        progress.warn(
            f"Only some objects seem to be marked in {names:.200}, so their like was not learned as "
            f"background. The pictures in {folder.path / MARKED} show some that have no mark. Mark them "
            f"all, or add a box labelled {AREA} within which all are marked."
        )
    elif check.marked < _FEWEST:
        progress.warn(f"Do not trust counts from only {objects}. Mark every object in an image or two.")
    elif 2 * check.found < _POOR * (check.marked + check.found + check.extra):
        progress.warn(f"{said} Do not trust the counts. Mark more images, or give another --width.")
    else:
        progress.note(said)
    return partly
