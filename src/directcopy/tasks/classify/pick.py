"""`pick`."""

from typing import Any, Unpack

from directcopy.core.config.choices import TaskName
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike
from directcopy.core.outputs import Outputs
from directcopy.data import Data
from directcopy.data.items import iter_items
from directcopy.data.labels import Labels
from directcopy.data.labels.class_folders import claim_picks_folder
from directcopy.data.tables.writing import TABLE_SUFFIXES
from directcopy.encoder.model import ModelLike
from directcopy.tasks.classify.opening import open_session, require_teachable, saved_head, with_task
from directcopy.tasks.classify.results import Picks
from directcopy.tasks.classify.sorting import copy_picks
from directcopy.tasks.classify.tables import labels_table
from directcopy.tasks.context import Flags, open_context, whole_number
from directcopy.tasks.drawing.sheet import COLUMNS, MOST_ROWS, PICTURE_SUFFIXES, Cell, write_sheet


def pick(
    model: ModelLike,
    data: Data,
    count: int,
    out: PathLike | None = None,
    *,
    labels: Any = None,
    task: TaskName | None = None,
    audit: bool = False,
    copy_to: PathLike | None = None,
    sheet: PathLike | None = None,
    seed: int = 0,
    overwrite: bool = False,
    device: str = "auto",
    strict: bool = False,
    quiet: bool = False,
    **flags: Unpack[Flags],
) -> Picks:
    """Choose the images that are most worth labelling.

    Args:
        model, data: An encoder, and the images. See `help(directcopy)`.
        count: How many images to pick.
        out: A table to write, .csv or .parquet, with a blank `label` column.
        labels: The labels so far, as for `classify`. The picks then favour images that are in doubt.
        task: What those labels are, as for `classify`.
        audit: Take a random sample instead, whose labels measure the classifier's accuracy. With an earlier
            audit among the `labels`, this fills its gaps and enlarges it.
        copy_to: A folder to copy the images into, to be sorted into a folder for each class.
        sheet: A .png or .jpg file that shows the images, each with its row in the table.
        seed: Another number gives other picks. An audit's order never changes.
        overwrite, device, strict, quiet, flags: See `help(directcopy)`.

    Returns:
        `Picks`, with the images' paths and the table to fill in.

    Example:
        >>> picks = directcopy.pick("run", "photos/", 20, out="to-label.csv")
        >>> len(picks.paths)
        20
    """
    count, seed = whole_number("count", count, 1), whole_number("seed", seed, 0)
    outputs = Outputs(overwrite, labels)
    path, drawing = outputs.claim(out, TABLE_SUFFIXES), outputs.claim(sheet, PICTURE_SUFFIXES)
    if sheet is not None and count > COLUMNS * MOST_ROWS:
        raise InputError(
            f"A sheet holds {COLUMNS * MOST_ROWS} images. Give a smaller --count, or use --copy-to."
        )
    with open_context(model, device, strict, quiet, flags, outputs) as opened:
        context = with_task(opened, task)
        collection = context.open(data)
        _require_enough(count, len(collection), "images")
        folder = None if copy_to is None else claim_picks_folder(outputs, copy_to, collection)
        labelled = None if labels is None else context.read_labels(labels, collection)
        if not audit and (head := saved_head(context)):
            require_teachable(head, context.model.name)
        session = open_session(context, collection, labelled)
        if audit:
            picked = session.audit(count)
            _require_enough(count, len(picked), "different images that the audit has no answer for")
        else:
            _require_enough(
                count, len(session.offered()), "different images that have not been labelled or passed"
            )
            picked = session.offer(count, seed)
        table, images = labels_table(session, Labels(picked)), session.data.select(list(picked))
        context.write(path, table)
        if folder and context.group.first:
            copy_picks(images, table, folder)
        if drawing and context.group.first:
            shown = enumerate(
                zip(iter_items(images.items), images.paths, strict=True), 2
            )  # line 1 is the header
            write_sheet(
                outputs,
                drawing,
                [Cell(item, f"row {row}", name) for row, (item, name) in shown],
                context.spec.format,
            )
        return Picks(list(images.paths), session.count, table)


def _require_enough(count: int, there: int, what: str) -> None:
    if count > there:
        raise InputError(f"Cannot pick {count:,} of {there:,} {what}. Give a smaller --count.")
