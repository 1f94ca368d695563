"""What the commands share: opening the model and the data, and writing a table."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch

from directcopy import progress
from directcopy.config.choices import Precision, Resize
from directcopy.config.layers import request
from directcopy.data import Collection, Data, Reading, ReadingFlags, Skipped, read_data
from directcopy.data.collection import Part, assemble, concatenate
from directcopy.data.decoding import pieces
from directcopy.data.items import piece_named
from directcopy.data.pixels import refuse_skipped
from directcopy.data.sources.labels import label_names
from directcopy.embedding import overwriting, writers
from directcopy.embedding.embeddings import Embeddings
from directcopy.embedding.loop import embed
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.model import Model, ModelLike, open_model
from directcopy.errors import InputError
from directcopy.files import replacing, require_writable, user_path
from directcopy.runtime.device import pick_device, tune_process
from directcopy.runtime.group import ProcessGroup, join
from directcopy.sizes import Size
from directcopy.terminal import speaking

PathLike = str | os.PathLike[str]


class Flags(ReadingFlags, total=False):
    """The keywords of every function that puts DATA through a model. They beat what it remembers."""

    size: Size | str | None
    resize: Resize | None
    precision: Precision | None


@dataclass(frozen=True)
class Work:
    model: Model
    device: torch.device
    group: ProcessGroup
    strict: bool = False
    reading: Reading = field(default_factory=Reading)

    @property
    def encoder(self) -> Encoder:
        return self.model.encoder

    def open(self, data: Data, out: Path | None = None) -> Collection:
        """The data, less an earlier table `out` that lies in it."""
        collection = self.group.on_each(lambda: read_data(data, self.reading, self.encoder.channels))
        return (
            overwriting.without_output(collection, out, overwriting.is_unchanged_table) if out else collection
        )

    def open_other(self, data: Data, out: Path | None = None) -> Collection:
        """Data that is given beside DATA."""
        return replace(self, reading=self.reading.of_all_files()).open(data, out)

    def open_labelled(self, labels: Any, beside: Collection | None = None) -> Collection:
        return open_labelled(labels, self.reading, self.encoder.channels, beside, self.strict)

    def embed(self, collection: Collection, encoder: Encoder | None = None, **options: Any) -> Embeddings:
        return embed(encoder or self.encoder, collection, self.group, strict=self.strict, **options)

    def write(self, out: Path | None, columns: dict[str, Sequence[str] | np.ndarray]) -> None:
        if out and self.group.first:
            overwriting.require_no_labels(out)  # again, since the work may have taken hours
            with replacing(out) as partial:
                writers.write_table(partial, columns)
            overwriting.remember_table(out)


@contextmanager
def working(
    model: ModelLike, device: str | torch.device, strict: bool, quiet: bool, flags: Mapping[str, Any]
) -> Iterator[Work]:
    flags = dict(flags)
    size, resize, precision = (flags.pop(name, None) for name in ("size", "resize", "precision"))
    size = None if size is None else request(None, {"size": size}).settings.size
    with speaking(quiet), pieces.releasing():
        chosen = pick_device(str(device))
        tune_process(chosen)
        group = join(chosen)
        opened = group.on_each(lambda: open_model(model, chosen, size, resize, precision))
        yield Work(opened, chosen, group, strict, opened.encoder.reading.but(flags))


def table_path(out: PathLike | None) -> Path | None:
    """Refuse, before any long work, a table that could not be written or should not be replaced."""
    if out is None:
        return None
    path = user_path(out)
    if path.suffix.lower() not in writers.TABLE_SUFFIXES:
        raise InputError(f"Cannot tell the format of {out}. End its name with .csv or .parquet.")
    require_writable(path)
    overwriting.require_no_labels(path)
    return path


def whole_number(name: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise InputError(f"--{name} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise InputError(f"--{name} must be at least {least}, not {value}.")
    return int(value)


def open_labelled(
    labels: Any, reading: Reading, bands: int | None, beside: Collection | None = None, strict: bool = False
) -> Collection:
    """The images that have a label. `labels` is data, a list of paths of data, or a dictionary by path."""
    if isinstance(labels, Mapping) and beside:
        opened = [_from_dictionary(labels, beside)]
    else:
        paths = isinstance(labels, list | tuple) and all(
            isinstance(each, str | os.PathLike) for each in labels
        )
        opened = [
            read_data(each, reading.of_all_files(), bands, beside)
            for each in (labels if paths and labels else [labels])
        ]
    for each in opened if strict else ():
        empty = np.flatnonzero(each.items["length"] == 0).tolist()
        refuse_skipped([Skipped(each.paths[row], "is missing or empty") for row in empty])
    labelled, spellings = concatenate([each.labelled() for each in opened]), dict[str, str]()
    for name in labelled.classes if len(opened) > 1 else ():
        if len(name) > 1 and (other := spellings.setdefault(name.casefold(), name)) != name:
            progress.warn(f"The labels {other} and {name} count as two classes.")
    return labelled


def _from_dictionary(labels: Mapping[Any, Any], data: Collection) -> Collection:
    """A file's label is that of all its parts."""
    rows: dict[Path, list[int]] = {}
    for row, path in enumerate(data.paths):
        file, piece = piece_named(path) if data.items["piece"][row] else (path, None)
        for name in {path, file, piece._replace(corner=None).name(file) if piece else path}:
            rows.setdefault(Path(name), []).append(row)
    for path, label in labels.items():
        if Path(str(path)) not in rows:
            raise InputError(
                f"The labels name {path}, which is not in the data. Name images as in {data.paths[0]!r}."
            )
        if not (label is None or np.isscalar(label)):
            raise InputError(
                f"The label of {path} is of type {type(label).__name__}. Give a name or a number."
            )
    names = zip(labels, label_names(list(labels.values())), strict=True)
    named = {row: name for path, name in names for row in rows[Path(str(path))]}
    chosen = data.select(list(named))
    part = Part(chosen.paths, chosen.items, list(named.values()), [""] * len(chosen))
    return assemble(Path("the dictionary of labels"), [part])


def require_classes(labelled: Collection) -> None:
    if len(names := set(labelled.label_names())) < 2:
        found = f"only the class {names.pop()}" if names else "no labels"
        raise InputError(
            f"{labelled.source} has {found}, and this needs two classes or more. Fill in a manifest's label "
            "column, or put some images in a folder for each class."
        )
