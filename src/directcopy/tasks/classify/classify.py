"""`classify`."""

import itertools
import os
import re
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from directcopy.core import progress
from directcopy.core.config.choices import TaskName
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike, user_path
from directcopy.core.outputs import Outputs
from directcopy.data import Data
from directcopy.data.boxes.cutting_out import warn_of_unlisted
from directcopy.data.labels import require_classes
from directcopy.data.labels.class_folders import claim_classes_folder, start_classes_folder
from directcopy.data.tables.writing import TABLE_SUFFIXES
from directcopy.encoder.head_file import claim_head, kind_of, save_head
from directcopy.encoder.model import ModelLike
from directcopy.tasks.classify.acceptance import require_percent
from directcopy.tasks.classify.head import Head
from directcopy.tasks.classify.opening import open_session, saved_head, with_task
from directcopy.tasks.classify.results import Classification, classification
from directcopy.tasks.classify.session import TASKS
from directcopy.tasks.classify.sorting import copy_by_class
from directcopy.tasks.classify.tables import classes_table
from directcopy.tasks.context import Flags, open_context
from directcopy.tasks.drawing.maps import claim_map, claim_tile_maps, draw_map, tile_columns


def classify(
    model: ModelLike,
    data: Data,
    labels: Any = None,
    out: PathLike | None = None,
    *,
    task: TaskName | None = None,
    save: PathLike | None = None,
    probabilities: bool = False,
    accept: float | None = None,
    summary: PathLike | None = None,
    by: str | None = None,
    copy_to: PathLike | None = None,
    map: PathLike | None = None,
    overwrite: bool = False,
    device: str = "auto",
    strict: bool = False,
    quiet: bool = False,
    **flags: Unpack[Flags],
) -> Classification:
    """Give every image a class, tags or a number, from a few labels or by a saved classifier.

    Args:
        model: An encoder, or the file of a saved classifier, which needs no labels.
        data: The images. Labels that they have of their own are not read.
        labels: Any data with labels, a DataFrame, a dictionary or Series from path to class, or a list of
            those. Only the tables of `pick` record how their images were chosen, which an audit needs.
        out: A table to write, .csv or .parquet, or an existing folder in which to write a new one.
        task: What a label is: "class", "tags" or "number", as in docs/tags.md. A saved classifier knows.
        save: A .safetensors file in which to keep the classifier, with its encoder.
        probabilities: Give the probability of every class, and not only of the likeliest.
        accept: Mark the guesses that can be taken unseen at this accuracy, in percent. It needs an audit.
        summary: A table to write, with the count and the share of each class.
        by: Give the summary for each "file", each "folder", or each value of a column of `data`.
        copy_to: A folder that gets a folder of copies for each class.
        map: A file that shows the tiles' classes over their whole images: .png or .jpg, or .tif as data.
        overwrite, device, strict, quiet, flags: See `help(directcopy)`.

    Returns:
        A `Classification`, with each image's class and what the labels can tell of the accuracy.

    Example:
        >>> result = directcopy.classify("run", "photos/", labels="labelled/", save="mine.safetensors")
        >>> later = directcopy.classify("mine.safetensors", "next-week/", out="new.csv")
        >>> later.classes == result.classes
        True
    """
    accept = None if accept is None else require_percent(accept)
    if by is not None and summary is None:
        raise InputError("--by divides the rows of a summary. Add --summary FILE.")
    outputs = Outputs(overwrite, model, labels)
    path, drawing = outputs.claim(_table_in(out, data), TABLE_SUFFIXES), claim_map(outputs, map)
    kept, summary_path = claim_head(outputs, save, Head.kind), outputs.claim(summary, TABLE_SUFFIXES)
    with open_context(model, device, strict, quiet, flags, outputs) as opened:
        context = with_task(opened, task)
        label_task = TASKS.get(context.reading.task, TASKS["class"])
        asked = {"accept": accept, "probabilities": probabilities, "copy_to": copy_to, "map": map}
        for name in (name for name in label_task.refused if asked[name]):
            raise InputError(f"--{name.replace('_', '-')} {label_task.refused[name]}. Leave it out.")
        collection = context.open(data)
        if by is not None:
            collection.column(by)  # refuses an unknown column before the long work
            warn_of_unlisted(collection)
        claim_tile_maps(outputs, drawing, collection)
        labelled = None if labels is None else context.read_labels(labels, collection)
        if not (saved := saved_head(context, labelled)):
            if labelled is None:
                kind = kind_of(context.model.name)
                what = f"a {kind}, for another command" if kind else "an encoder, which knows no classes"
                raise InputError(
                    f"{context.model.name} is {what}. Add --labels, or name a classifier that "
                    "`classify --save` wrote."
                )
            if kind_of(context.model.name) != Head.kind:
                require_classes(labelled, label_task.name)
        folder = None if copy_to is None else claim_classes_folder(outputs, copy_to, collection)
        session = open_session(context, collection, labelled, saved)
        with progress.task("Classifying", 1):
            predictions = session.required_predictions()
            table = classes_table(session, probabilities, accept)
            table |= tile_columns(list(table["path"]), session.data)
            result = classification(session, table, accept, path)
        context.write(path, table)
        if summary_path:
            groups = ["all"] * session.count if by is None else session.data.column(by)
            empty = [] if by is None else collection.empty_groups(by)
            context.write(summary_path, label_task.summary(predictions, result.labels, groups, empty))
        if kept and context.group.first:
            save_head(outputs, kept, session.encoder, predictions.head)
        if folder and context.group.first:
            start_classes_folder(folder, collection)
            copy_by_class(session.data, table, folder)
        if drawing:
            legend = list(dict.fromkeys([*result.classes, *result.labels]))  # an audit may name more classes
            numbers = np.array([legend.index(label) for label in result.labels])
            draw_map(context, drawing, session.images.select(np.arange(session.count)), numbers, legend)
        return result


def unused_table(stem: str, folder: Path = Path()) -> Path:
    """Return the first of `stem.csv`, `stem-2.csv` and so on that `folder` does not hold."""
    paths = (folder / f"{stem}{f'-{number}' * (number > 1)}.csv" for number in itertools.count(1))
    return next(path for path in paths if not os.path.lexists(path))


def _table_in(out: PathLike | None, data: Data) -> PathLike | None:
    """Return `out`, or if that is a folder, a new table in it that is named after the data."""
    if out is None or not user_path(out).is_dir():
        return out
    name = Path(os.path.abspath(data)).stem if isinstance(data, str | os.PathLike) else ""  # noqa: PTH100
    return unused_table(re.sub(r"[^\w .-]", "_", name)[:50].strip(". ") or "classes", user_path(out))
