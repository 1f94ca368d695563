"""What the commands share: their model, their device, their way of reading data, and their outputs."""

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
from directcopy.core.outputs import Outputs
from directcopy.core.process_group import ProcessGroup, join
from directcopy.core.sizes import Size
from directcopy.core.terminal import speaking
from directcopy.data import Collection, Data, ReadFlags, ReadOptions, read_data
from directcopy.data.decoding import regions
from directcopy.data.labels import read_labels
from directcopy.data.sampling import sampled
from directcopy.data.tables import writing
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.encoder.embedding.loop import cached, embed
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.model import Model, ModelLike, open_model
from directcopy.encoder.run_folder import EVALUATION, REPORT
from directcopy.encoder.spec import Spec


class Flags(ReadFlags, total=False):
    """The keywords of every function that puts DATA through a model. They override the model's own."""

    size: Size | str | None
    resize: Resize | None
    precision: Precision | None


@dataclass(frozen=True)
class Context:
    """An opened model, with all that a command needs to put data through it."""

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
        """The encoder's description, which is known without building its network."""
        return self.model.spec

    def open(self, data: Data, measure: bool = True) -> Collection:
        """List the images of `data`, leaving out this command's earlier outputs. See `Model.measure`."""
        reading = replace(self.reading, sample=0)  # earlier outputs take no place in a sample
        collection = self.group.on_each(lambda: read_data(data, reading, self.spec.format.channels))
        files = collection.items["file"]
        if earlier := self.outputs.reads_data(collection.source, files):
            collection = collection.select(np.array([file not in earlier for file in files]))
        collection = sampled(collection, self.reading.sample)
        if measure:
            self.group.on_each(lambda: self.model.measure(collection))
        return collection

    def open_other(self, data: Data, measure: bool = True) -> Collection:
        """List images that are given beside DATA, to which `--include` and `--exclude` do not apply."""
        return replace(self, reading=self.reading.of_all_files()).open(data, measure)

    def read_labels(self, labels: Any, beside: Collection | None = None) -> Collection:
        labelled = read_labels(labels, self.reading, self.spec.format.channels, beside, self.strict)
        self.outputs.reads(labels, list(labelled.items["file"]))
        return labelled

    def embed(self, collection: Collection, encoder: Encoder | None = None, **options: Any) -> Embeddings:
        """Return the vectors of `collection`, from the cache if it has them."""
        self.model.measure(collection)
        saved = None if encoder or options.get("view") or self.group.size > 1 else self.model.saved
        if saved and (embeddings := cached(saved, self.device, collection, options.get("judging", False))):
            return embeddings
        return embed(
            encoder or self.encoder, collection, self.group, strict=self.strict, saved=saved, **options
        )

    def write(self, out: Path | None, columns: dict[str, Sequence[str] | np.ndarray]) -> None:
        """Write a table to the claimed file `out`, if there is one."""
        if out and self.group.first:
            with self.outputs.writing(out) as partial:
                writing.write_table(partial, columns)


@contextmanager
def open_context(
    model: ModelLike,
    device: str | torch.device,
    strict: bool,
    quiet: bool,
    flags: Mapping[str, Any],
    outputs: Outputs | None = None,
) -> Iterator[Context]:
    """Open `model` for one command, and protect its files from the command's `outputs`."""
    flags, outputs = dict(flags), outputs or Outputs()
    outputs.reads(model)
    size, resize, precision = (flags.pop(name, None) for name in ("size", "resize", "precision"))
    size = None if size is None else request(None, {"size": size}).settings.size
    with speaking(quiet), regions.releasing():
        chosen = pick_device(str(device))
        tune_process(chosen)
        group = join(chosen)
        opened = group.on_each(lambda: open_model(model, chosen, size, resize, precision))
        if run := opened.run:
            outputs.reads([run.path / name for name in run.existing() if name not in (REPORT, EVALUATION)])
        yield Context(opened, chosen, group, strict, opened.reading.but(flags), outputs)


def whole_number(name: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise InputError(f"--{name} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise InputError(f"--{name} must be at least {least}, not {value}.")
    return int(value)
