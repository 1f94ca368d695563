"""`export`."""

import copy
import os
from contextlib import suppress
from typing import Unpack

import numpy as np
from torch import Tensor

from directcopy import progress
from directcopy.analysis.arrays import seeded_rows
from directcopy.analysis.classifier import Head
from directcopy.api.work import Flags, PathLike, Work, require_classes, working
from directcopy.data import Collection, Data, open_collection
from directcopy.data.items import WHOLE_FILE, each
from directcopy.data.preprocess import prepare_all
from directcopy.encoder.encoder import Encoder, as_input
from directcopy.encoder.model import ModelLike
from directcopy.errors import InputError
from directcopy.exporting import Export, Extras, check_request, write_export
from directcopy.files import user_path

_CHECKED_IMAGES, _CHECKED_FILES = 16, 4


def export(
    model: ModelLike,
    out: PathLike,
    *,
    format: str,
    labels: Data = None,
    int8: bool = False,
    quiet: bool = False,
    **flags: Unpack[Flags],
) -> Export:
    """Write an encoder for "timm", "torchvision" or "onnx", once it has passed a check in that library.

    Args:
        labels: Labelled images. The ONNX file then also gives the probability of each class.
        int8: Store a transformer's weights in 8 bits, in ONNX.
    """
    user_path(out)
    with working(model, "cpu", False, quiet, flags) as work:
        encoder = copy.deepcopy(work.encoder).eval() if work.encoder.training else work.encoder
        target = check_request(encoder, format, os.fspath(out), labels is not None or int8)
        extras, shown = Extras(int8=int8), None
        if labels is not None:
            require_classes(shown := work.open_labelled(labels))
            found = work.embed(shown)
            require_classes(found.collection)
            classes, numbers = np.unique(found.labels, return_inverse=True)
            extras = extras._replace(head=Head(found.vectors, numbers), classes=tuple(classes.tolist()))
        shown = shown or _own_images(work)
        if int8:
            extras = extras._replace(samples=_samples(encoder, shown))
        return write_export(encoder, format, target, extras._replace(files=_files(encoder, shown)))


def _files(encoder: Encoder, collection: Collection | None) -> list[str]:
    """A few that are whole files, and that the encoder takes."""
    if not collection:
        return []
    some = collection.select(seeded_rows(len(collection), _CHECKED_FILES))
    some = some.select(np.array([item.offset == WHOLE_FILE and not item.piece for item in each(some.items)]))
    with suppress(InputError):
        return list(some.items["file"][prepare_all(some, encoder.size, encoder.format).readable])
    return []


def _own_images(work: Work) -> Collection | None:
    with suppress(InputError), progress.listening(progress.Silence()):
        source = work.model.run and work.model.run.about().get("data")
        return open_collection(source, reading=work.reading.remembered()) if source else None
    return None


def _samples(encoder: Encoder, collection: Collection | None) -> Tensor | None:
    """How much int8 loses depends on the images, so it is checked on real ones where there are any."""
    if collection:
        some = collection.select(seeded_rows(len(collection), _CHECKED_IMAGES))
        if len(images := prepare_all(some, encoder.size, encoder.format).images):
            return as_input(images, encoder)
    progress.note("With no images at hand, int8 is checked on smooth noise.")
    return None
