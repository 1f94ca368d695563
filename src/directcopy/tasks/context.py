"""What the commands share: opening the model and the data, and writing a table."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch

from directcopy.core.config.choices import Precision, Resize
from directcopy.core.config.layers import request
from directcopy.core.device import pick_device, tune_process
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike, replacing, require_writable, user_path
from directcopy.core.outputs import Outputs
from directcopy.core.process_group import ProcessGroup, join
from directcopy.core.sizes import Size
from directcopy.core.terminal import speaking
from directcopy.data import Collection, Data, ReadFlags, ReadOptions, overwriting, read_data
from directcopy.data.decoding import pieces
from directcopy.data.labels import read_labels
from directcopy.data.tables import writing
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.encoder.embedding.loop import cached, embed
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.model import Model, ModelLike, open_model
from directcopy.encoder.spec import Spec


class Flags(ReadFlags, total=False):
    """The keywords of every function that puts DATA through a model. They beat what it remembers."""

    size: Size | str | None
    resize: Resize | None
    precision: Precision | None


@dataclass(frozen=True)
class Context:
    model: Model
    device: torch.device
    group: ProcessGroup
    strict: bool = False
    reading: ReadOptions = field(default_factory=ReadOptions)
    outputs: Outputs = field(default_factory=Outputs)

    @property
    def encoder(self) -> Encoder:
        return self.model.encoder

    @property
    def spec(self) -> Spec:
        """Unlike `encoder`, it builds nothing."""
        return self.model.spec

    def open(self, data: Data, out: Path | None = None) -> Collection:
        """The data, less an earlier table `out` that lies in it."""
        collection = self.group.on_each(lambda: read_data(data, self.reading, self.spec.format.channels))
        return (
            overwriting.without_output(collection, out, overwriting.is_unchanged_table) if out else collection
        )

    def open_other(self, data: Data, out: Path | None = None) -> Collection:
        """Data that is given beside DATA."""
        return replace(self, reading=self.reading.of_all_files()).open(data, out)

    def read_labels(self, labels: Any, beside: Collection | None = None) -> Collection:
        return read_labels(labels, self.reading, self.spec.format.channels, beside, self.strict)

    def embed(self, collection: Collection, encoder: Encoder | None = None, **options: Any) -> Embeddings:
        saved = None if encoder or options.get("view") or self.group.size > 1 else self.model.saved
        if saved and (found := cached(saved, self.device, collection, options.get("judging", False))):
            return found
        return embed(
            encoder or self.encoder, collection, self.group, strict=self.strict, saved=saved, **options
        )

    def write(self, out: Path | None, columns: dict[str, Sequence[str] | np.ndarray]) -> None:
        if out and self.group.first:
            overwriting.require_no_labels(out)  # again, since the work may have taken hours
            with replacing(out) as partial:
                writing.write_table(partial, columns)
            overwriting.remember_table(out)


@contextmanager
def open_context(
    model: ModelLike, device: str | torch.device, strict: bool, quiet: bool, flags: Mapping[str, Any]
) -> Iterator[Context]:
    flags = dict(flags)
    size, resize, precision = (flags.pop(name, None) for name in ("size", "resize", "precision"))
    size = None if size is None else request(None, {"size": size}).settings.size
    with speaking(quiet), pieces.releasing():
        chosen = pick_device(str(device))
        tune_process(chosen)
        group = join(chosen)
        opened = group.on_each(lambda: open_model(model, chosen, size, resize, precision))
        yield Context(opened, chosen, group, strict, opened.reading.but(flags))


def table_path(out: PathLike | None, labels: Any = None) -> Path | None:
    """Refuse, before any long work, a table that could not be written or should not be replaced."""
    if out is None:
        return None
    path = user_path(out)
    if path.suffix.lower() not in writing.TABLE_SUFFIXES:
        raise InputError(f"Cannot tell the format of {out}. End its name with .csv or .parquet.")
    require_writable(path)
    overwriting.require_no_labels(path)
    overwriting.require_no_input(path, labels)
    return path


def whole_number(name: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise InputError(f"--{name} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise InputError(f"--{name} must be at least {least}, not {value}.")
    return int(value)
