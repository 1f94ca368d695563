"""`export`."""

import copy
import os
from contextlib import suppress
from typing import Unpack

import numpy as np
from torch import Tensor

from directcopy.core import progress
from directcopy.core.config.choices import TaskName
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike, user_path
from directcopy.core.outputs import Outputs
from directcopy.data import Collection, Data, open_collection
from directcopy.data.items import WHOLE_FILE, iter_items
from directcopy.data.labels import require_classes
from directcopy.data.labels.labels import note
from directcopy.data.preprocess import prepare_all
from directcopy.encoder.encoder import Encoder, as_input
from directcopy.encoder.head_file import kind_of
from directcopy.encoder.model import ModelLike
from directcopy.tasks.classify.opening import open_session, saved_head, with_task
from directcopy.tasks.context import Context, Flags, open_context
from directcopy.tasks.export.script import Extras
from directcopy.tasks.export.writing import Export, check_request, write_export
from directcopy.vectors.arrays import seeded_rows

_CHECKED_IMAGES, _CHECKED_FILES = 16, 4


def export(
    model: ModelLike,
    out: PathLike,
    *,
    format: str,
    labels: Data = None,
    task: TaskName | None = None,
    int8: bool = False,
    script: PathLike | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    **flags: Unpack[Flags],
) -> Export:
    """Write an encoder or a classifier for use without directcopy, once it has passed a check in that form.

    Args:
        model: An encoder, or a saved classifier. A classifier's ONNX file also gives the probability of each
            class, and whether an image belongs to none.
        out: The file to write, or a folder: a path that has no suffix, ends in "/" or is a folder already. In
            a folder the weights are called `model`.
        format: "timm", "torchvision" or "onnx".
        labels: Labelled images, to fit a classifier to first. As in `classify`, it also learns from the
            images that the labels were picked from, or else from the run's own.
        task: What those labels are, as for `classify`.
        int8: Store a transformer's linear layers in 8 bits, a quarter of their size. This needs ONNX.
        script: A .py file in which to write the Python lines that use the export.
        overwrite, quiet, flags: See `help(directcopy)`.

    Returns:
        An `Export`, with the files' paths and the Python lines that use them.

    Example:
        >>> exported = directcopy.export("facebook/dinov2-small", "for-timm/", format="timm")
        >>> exported.difference < 1e-4
        True
    """
    user_path(out)
    outputs = Outputs(overwrite)
    script_path = outputs.claim(script, [".py"])
    with open_context(model, "cpu", False, quiet, flags, outputs) as opened:
        context = with_task(opened, task)
        encoder = copy.deepcopy(context.encoder).eval() if context.encoder.training else context.encoder
        labelled = None if labels is None else context.read_labels(labels)
        head = saved_head(context, labelled)
        target = check_request(encoder, format, os.fspath(out), bool(head or labelled is not None or int8))
        if labelled is not None and not head:
            if kind_of(context.model.name) is None:  # a classifier's own classes count too
                require_classes(labelled, context.reading.task)
            session = open_session(context, _collection_of(labelled, context), labelled)
            head = session.required_predictions().head
        extras, shown = Extras(head, int8), labelled
        shown = shown or _own_images(context)
        if int8:
            extras = extras._replace(samples=_samples(encoder, shown))
        extras = extras._replace(files=_files(encoder, shown))
        exported = write_export(outputs, encoder, format, target, extras)
    if script_path:
        outputs.write_text(script_path, f"{exported.code}\n")
        exported.files.append(str(script_path))
    return exported


def _collection_of(labelled: Collection, context: Context) -> Collection:
    """Return the unlabelled images to learn from: those that the labels were picked from, or the run's."""
    for origin in dict.fromkeys(note(labelled, "found_in")[note(labelled, "offered") != ""].tolist()):
        if origin:
            return context.open(origin)
    if own := _own_images(context):
        progress.note(f"The classifier also learns from the run's own images, in {own.source}.")
        return own
    progress.note(
        "The classifier learns from the labelled images alone. To let unlabelled ones help, run "
        "`classify --save`, and export that file."
    )
    return labelled


def _files(encoder: Encoder, collection: Collection | None) -> list[str]:
    """Return a few image files that the encoder can read, to check the export on."""
    if not collection:
        return []
    some = collection.select(seeded_rows(len(collection), _CHECKED_FILES))
    some = some.select(
        np.array([item.offset == WHOLE_FILE and not item.region for item in iter_items(some.items)])
    )
    with suppress(InputError):
        return list(some.items["file"][prepare_all(some, encoder.size, encoder.format).readable])
    return []


def _own_images(context: Context) -> Collection | None:
    with suppress(InputError), progress.listening(progress.Silence()):
        source = context.model.run and context.model.run.about().get("data")
        return open_collection(source, reading=context.reading.remembered()) if source else None
    return None


def _samples(encoder: Encoder, collection: Collection | None) -> Tensor | None:
    """Return some real images to check int8 on, since how much it loses depends on them."""
    if collection:
        some = collection.select(seeded_rows(len(collection), _CHECKED_IMAGES))
        if len(images := prepare_all(some, encoder.size, encoder.format).images):
            return as_input(images, encoder)
    progress.note("With no images at hand, int8 is checked on smooth noise.")
    return None
