"""`adapt`, which fits a pretrained model to a collection."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from directcopy.adapting.features import Source, open_sources
from directcopy.adapting.options import Options
from directcopy.adapting.run import Job, adapt_to
from directcopy.adapting.sampling import choosing_labels
from directcopy.adapting.saving import record_training, save_run
from directcopy.core import progress
from directcopy.core.config.choices import Precision, Resize
from directcopy.core.device import pick_device, tune_process
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike, user_path
from directcopy.core.process_group import join
from directcopy.core.sizes import Size
from directcopy.core.terminal import speaking
from directcopy.data import (
    Data,
    PixelFormat,
    ReadFlags,
    ReadOptions,
    read_data,
    survey,
)
from directcopy.data.decoding import regions
from directcopy.data.warnings import losses
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.lock import locked
from directcopy.encoder.model import ModelLike, reading_of
from directcopy.encoder.pretrained import DINOV2, NoWeights
from directcopy.encoder.run_folder import RunFolder
from directcopy.tasks.fit.networks import train_networks
from directcopy.tasks.fit.train import train_in
from directcopy.tasks.report.report import write_adapted_report

_PLANNED_FOR_TRAINING = 0.8  # of the minutes, where there is no model to adapt


def adapt(
    data: Data,
    out: PathLike | None = None,
    *,
    from_: ModelLike | Sequence[ModelLike] | None = None,
    labels: Any = None,
    minutes: float = 5,
    size: Size | str | None = None,
    resize: Resize | None = None,
    augment: str | None = None,
    alpha: float | None = None,
    eta: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: Precision | None = None,
    overwrite: bool = False,
    strict: bool = False,
    quiet: bool = False,
    **reading: Unpack[ReadFlags],
) -> Encoder:
    """Fit a pretrained model and two small networks to unlabelled images. docs/adapt.md says how.

    Args:
        data: The images. If they have splits, only `train` and `unlabeled` are read.
        out: The run folder to write.
        from_: The model to adapt, by default DINOv2-S. The features of several models are joined.
        labels: Labelled images, as for `classify`, which decide how much each part of a vector counts.
        minutes: The longest that it may take, apart from the download and the report.
        size, resize: The size at which the model sees each image, and how an image is brought to it.
        augment: The kind of images: "photos", "overhead", "symbols" or "colour".
        alpha, eta: The paper's α and η. A smaller α, or a larger η, drops more of the features.
        steps: For each of the two small networks, if `minutes` leave time for them. 0 trains none.
        seed: Another number gives other random choices.
        precision: The number format in which the encoder embeds images, now and later. By default "auto".
        overwrite: Replace a run that is in `out`.
        device, strict, quiet, reading: See `help(directcopy)`.

    Returns:
        The `Encoder`, on the CPU.

    Example:
        >>> encoder = directcopy.adapt("photos/", out="adapted")
        >>> vectors = encoder.embed(["new.jpg"])
    """
    options = Options(minutes, size, resize, augment, alpha, eta, seed, device, precision, strict, steps)  # type: ignore[arg-type]
    named: list[Any] = list(from_) if isinstance(from_, list | tuple) else [] if from_ is None else [from_]
    with speaking(quiet):
        return adapt_in(out, data, named, labels, options.checked(), overwrite, reading)


def adapt_in(
    out: PathLike | None,
    data: Data,
    named: Sequence[Any],
    labels: Any,
    options: Options,
    overwrite: bool,
    reading: ReadFlags,
    format: PixelFormat | None = None,
) -> Encoder:
    """Adapt the models that are `named`, or else the default one. The `format` is by default the data's."""
    run = None if out is None else RunFolder(user_path(out).absolute())
    with regions.releasing(), ExitStack() as lock:
        began, chosen = time.monotonic(), pick_device(options.device)
        tune_process(chosen)
        group, how = join(chosen), (reading_of(named[0]) if named else ReadOptions()).but(reading)
        if run:
            inputs = data, *named, *(labels if isinstance(labels, list | tuple) else [labels])
            group.on_first(lambda: lock.enter_context(locked(run, False, overwrite, *inputs)))
        whole = group.on_each(lambda: read_data(data, how))
        images, labelled = whole.training(), None if labels is None else choosing_labels(labels, whole)
        facts = group.on_each(lambda: survey(images))
        format = format or (facts.format.as_rgb() if facts.format.channels in (1, 3) else facts.format)
        format, fetching = replace(format, resize=options.resize or "squash"), time.monotonic()
        sources, obstacle = group.on_each(lambda: _sources(named, format, options))
        began += time.monotonic() - fetching
        ends = began + 60 * options.minutes
        if not sources:
            progress.warn(f"{obstacle}\nSo a small network is trained from scratch, as `train` does it.")
            lock.close()  # training takes the folder itself
            asked = options.for_training().but({"minutes": _PLANNED_FOR_TRAINING * options.minutes})
            encoder = train_in(out, images, asked, False, overwrite, {}, ends).encoder
            if run:
                group.on_first(lambda: record_training(run, obstacle, time.monotonic() - began))
            return encoder

        job = Job(images, facts.side, sources, labelled, options, chosen, group, ends, train_networks)
        adaptation = adapt_to(job)
        encoder = adaptation.encoder
        encoder.reading = whole.reading.remembered()
        encoder.load_start = run.start if run else partial(sources[0].frozen, options.size)
        for loss in losses(facts.sizes, encoder.size, format.resize, images):
            progress.warn(loss)
        if run:
            group.on_first(lambda: save_run(run, job, adaptation, time.monotonic() - began))
            group.on_first(lambda: write_adapted_report(run, encoder, adaptation.embedded, len(images)))
        return encoder.cpu()


def _sources(named: Sequence[Any], format: PixelFormat, options: Options) -> tuple[list[Source], str]:
    """Open the models to adapt. If the default one cannot be used, return none, and the reason."""
    try:
        return open_sources(named or [DINOV2], format, options), ""
    except NoWeights as error:
        if named:
            raise InputError(f"{error} Or leave out --from.") from error
        return [], str(error)
