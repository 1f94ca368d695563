"""`classify`."""

from typing import Any, Unpack

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike
from directcopy.core.outputs import Outputs
from directcopy.data import Data
from directcopy.data.labels import require_classes
from directcopy.data.labels.class_folders import claim_classes_folder, start_classes_folder
from directcopy.data.tables.writing import TABLE_SUFFIXES
from directcopy.encoder.model import ModelLike
from directcopy.tasks.classify.file import save_classifier
from directcopy.tasks.classify.opening import open_session, saved_head
from directcopy.tasks.classify.results import Classification, classification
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
    save: PathLike | None = None,
    probabilities: bool = False,
    copy_to: PathLike | None = None,
    map: PathLike | None = None,
    overwrite: bool = False,
    device: str = "auto",
    strict: bool = False,
    quiet: bool = False,
    **flags: Unpack[Flags],
) -> Classification:
    """Give every image a class, learned from a few labels or by a classifier that was saved.

    Args:
        model: An encoder, or the file of a saved classifier, which needs no labels.
        data: The images. Labels that they have of their own are not read.
        labels: Any data with labels, a DataFrame, a dictionary or Series from path to class, or a list of
            those. Only the tables of `pick` record how their images were chosen, which an audit needs.
        out: A table to write, .csv or .parquet.
        save: A .safetensors file in which to keep the classifier, with its encoder.
        probabilities: Give the probability of every class, and not only of the likeliest.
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
    outputs = Outputs(overwrite, model, labels)
    path, drawing = outputs.claim(out, TABLE_SUFFIXES), claim_map(outputs, map)
    kept = outputs.claim(save, (".safetensors",), "classifier")
    with open_context(model, device, strict, quiet, flags, outputs) as context:
        collection = context.open(data)
        claim_tile_maps(outputs, drawing, collection)
        labelled = None if labels is None else context.read_labels(labels, collection)
        if not (saved := saved_head(context, labelled)):
            if labelled is None:
                raise InputError(
                    f"{context.model.name} is an encoder, which knows no classes. Add --labels, or name a "
                    "classifier that `classify --save` wrote."
                )
            require_classes(labelled)
        folder = None if copy_to is None else claim_classes_folder(outputs, copy_to, collection)
        session = open_session(context, collection, labelled, saved)
        with progress.task("Classifying", 1):
            head = session.required_answers().head
            table = classes_table(session, probabilities)
            table |= tile_columns(list(table["path"]), session.data)
            found = classification(session, table)
        if (estimate := session.required_answers().estimate) and estimate.blank:
            progress.warn(
                f"The accuracy leaves out {progress.counted(estimate.blank, 'picked image')} with no label. "
                "If the hard images were skipped, the true accuracy is lower. Fill in every row to be sure."
            )
        context.write(path, table)
        if kept and context.group.first:
            save_classifier(kept, session.encoder, head)
        if folder and context.group.first:
            start_classes_folder(folder, collection)
            copy_by_class(session.data, table, folder)
        if drawing:
            legend = list(dict.fromkeys([*found.classes, *found.labels]))  # an audit may name further classes
            numbers = np.array([legend.index(label) for label in found.labels])
            draw_map(context, drawing, session.images.select(np.arange(session.count)), numbers, legend)
        return found
