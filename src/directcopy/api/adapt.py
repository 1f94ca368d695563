"""`adapt`."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple, Unpack

from directcopy import __version__, progress
from directcopy.adapting.candidates import Source, open_source
from directcopy.adapting.job import Adaptation, Job
from directcopy.adapting.run import adapt_to
from directcopy.api.report import write_adapted_report
from directcopy.api.train import train_in
from directcopy.api.work import PathLike, whole_number
from directcopy.config.choices import Resize
from directcopy.config.layers import request
from directcopy.data import (
    Collection,
    Data,
    PixelFormat,
    Reading,
    ReadingFlags,
    cache_folder,
    read_data,
    survey,
)
from directcopy.data.decoding import pieces
from directcopy.data.items import hash64, listing_key
from directcopy.data.misgivings import losses
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.file import save_encoder
from directcopy.encoder.lock import locked
from directcopy.encoder.model import ModelLike, reading_of
from directcopy.encoder.pretrained import DINOV2, RESNET, NoWeights, fetch
from directcopy.encoder.run_folder import ADAPTATION, CONFIG, ENCODER, SKIPPED, START, RunFolder
from directcopy.errors import InputError
from directcopy.files import user_path
from directcopy.labels import read_labels, require_classes
from directcopy.runtime.device import pick_device, tune_process
from directcopy.runtime.group import join
from directcopy.sizes import Size, as_size, shown, sides
from directcopy.terminal import speaking
from directcopy.training.run import train_run


class Adapted(NamedTuple):
    encoder: Encoder
    summary: dict[str, Any]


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
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
    strict: bool = False,
    quiet: bool = False,
    **reading: Unpack[ReadingFlags],
) -> Encoder:
    """The best encoder for `data` that can be made from pretrained ones, with the run written to `out`.

    Args:
        from_: The models to choose among. By default DINOv2-S and ResNet-18.
        labels: Labelled images, as for `classify`, to choose by. Without them no label is read.
        minutes: The most that it may take, not counting a download.
        size, augment, alpha, eta: Each is chosen for you, unless it is given.
    """
    options = {"minutes": minutes, "size": size, "augment": augment, "alpha": alpha, "eta": eta, "seed": seed}
    with speaking(quiet):
        return adapt_and_report(
            data,
            out,
            from_,
            labels,
            options | {"device": device, "strict": strict, "resize": resize},
            overwrite,
            reading,
        ).encoder


def adapt_and_report(
    data: Data,
    out: PathLike | None,
    models: Any,
    labels: Any,
    options: dict[str, Any],
    overwrite: bool,
    flags: Mapping[str, Any],
) -> Adapted:
    _check(options)
    first = next(iter(models), None) if isinstance(models, list | tuple) else models
    reading = (Reading() if first is None else reading_of(first)).but(flags)
    began, device = time.monotonic(), pick_device(str(options["device"]))
    tune_process(device)
    group, run = join(device), None if out is None else RunFolder(user_path(out).absolute())
    with ExitStack() as held:
        if run:
            group.on_first(lambda: held.enter_context(locked(run, resume=False, overwrite=overwrite)))
        held.enter_context(pieces.releasing())
        whole = group.on_each(lambda: read_data(data, reading))
        collection, labelled = whole.training(), None if labels is None else _choosing_labels(labels, whole)
        found = group.on_each(lambda: survey(collection))
        format = found.format.as_rgb() if found.format.channels in (1, 3) else found.format
        format = replace(format, resize=options["resize"] or "squash")
        fetching = time.monotonic()
        sources, obstacle = group.on_each(lambda: _sources(models, format))
        began += time.monotonic() - fetching
        for source in sources:
            if options["size"] and source.encoder and source.encoder.size != options["size"]:
                progress.warn(
                    f"--size does not apply to {source.name}, which takes {shown(source.encoder.size)}."
                )
        if sources:
            job = Job(
                collection, found.side, sources, labelled, device, group, began + 60 * options["minutes"],
                learn=None if models else partial(_learn, collection, format, options),
                **{key: options[key] for key in ("seed", "size", "augment", "alpha", "eta", "strict")},
            )  # fmt: skip
            adaptation = adapt_to(job)
            assert adaptation.encoder
            encoder, summary = adaptation.encoder.cpu().eval(), _summary(adaptation, time.monotonic() - began)
            encoder.reading = whole.reading.remembered()
            for loss in losses(found.sizes, encoder.size, format.resize):
                progress.warn(loss)
            if run:
                group.on_first(lambda: _write(run, adaptation, summary, job, options))
            encoder.load_start = run.start if run else adaptation.start.encoder
            return Adapted(encoder, summary)
    progress.warn(
        f"{obstacle}\nSo a small network is trained from scratch instead, as `directcopy train` does it."
    )
    return _train_instead(collection, out, options, overwrite, obstacle, began)


def _check(options: dict[str, Any]) -> None:
    """It also turns NumPy's numbers into Python's."""
    for name, above in (("minutes", True), ("alpha", True), ("eta", False)):
        value = options[name]
        if value is None and name != "minutes":
            continue
        if not (
            isinstance(value, Real)
            and math.isfinite(value)
            and (float(value) > 0 or (value == 0 and not above))
        ):
            raise InputError(
                f"--{name} cannot be {value!r}. Give a number {'above 0' if above else 'of 0 or more'}."
            )
        options[name] = float(value)
    if not isinstance(options["augment"], str | None):
        raise InputError("--augment is the name of a preset here, such as overhead.")
    if (options["eta"] or 0) >= 0.25:
        raise InputError("With --eta of 1/4 or more every direction dies (Theorem 1). Give a smaller one.")
    if options["size"] is not None:
        options["size"] = as_size(options["size"])
        whole_number("size", min(sides(options["size"])), 28)
    options["seed"] = whole_number("seed", options["seed"], 0)
    request(None, _for_training(options))


def _for_training(options: dict[str, Any]) -> dict[str, Any]:
    return {key: options[key] for key in ("minutes", "size", "resize", "augment", "seed", "device", "strict")}


def _choosing_labels(labels: Any, data: Collection) -> Collection:
    """Never those of test images: nor of validation images, if they are what `eval` would score on."""
    labelled = read_labels(labels, data.reading, None, data).labelled()
    held_out = "test" if (labelled.splits == "test").any() else "val"
    tested = set(data.items["key"][data.splits == "test"].tolist())
    untested = [key not in tested for key in labelled.items["key"].tolist()]
    labelled = labelled.select((labelled.splits != held_out) & untested) if len(labelled) else labelled
    require_classes(labelled)
    return labelled


def _sources(models: Any, format: PixelFormat) -> tuple[list[Source], str]:
    """Those that can be used, and if there are none, why not."""
    named = list(models) if isinstance(models, list | tuple) else [] if models is None else [models]
    sources, obstacle = [], ""
    for model in named or (DINOV2, RESNET):
        source = open_source(model, format)
        bands = source.encoder.channels if source.encoder else 3
        try:
            if bands != format.channels and not {bands, format.channels} <= {1, 3}:
                raise NoWeights(
                    f"These images have {format.channels} bands, and {source.name} takes {bands}."
                )
            if not source.encoder:
                fetch(source.name)
            sources.append(source)
        except NoWeights as error:
            if named:
                raise InputError(f"{error} Or leave out --from.") from error
            obstacle = obstacle or str(error)
    if sources and obstacle:
        progress.warn(f"{obstacle}\nGoing on with {sources[0].name} alone.")
    return sources, obstacle


def _learn(
    collection: Collection, format: PixelFormat, options: dict[str, Any], minutes: float, preset: str
) -> Source:
    """In the cache folder, so that an `adapt` that was killed goes on from its checkpoint."""
    key = hash64(
        repr(
            (listing_key(collection.items), options["seed"], options["minutes"], preset, format.resize)
        ).encode()
    )
    run = RunFolder(cache_folder() / "trained" / f"{key:016x}")
    # Small batches: in so short a time, more steps count for more than better ones.
    settings = {
        "minutes": minutes,
        "augment": preset,
        "batch_size": 32,
        "resize": format.resize,
        "seed": options["seed"],
        "report": False,
    }
    asked = request(None, ({} if CONFIG in run.existing() else settings) | {"device": options["device"]})
    progress.note(
        "These are small symbols, which pretrained models know little of. Training a network on them."
    )
    with progress.only_tasks():
        return Source(
            "a network trained on these images",
            format,
            train_run(collection, run.path, asked, resume=True).encoder,
        )


def _train_instead(
    collection: Collection,
    out: PathLike | None,
    options: dict[str, Any],
    overwrite: bool,
    why: str,
    began: float,
) -> Adapted:
    outcome = train_in(out, collection, request(None, _for_training(options)), False, overwrite, {})
    s = outcome.settings
    summary = {"model": s.backbone, "size": s.size, "images": outcome.summary["images"]}
    summary |= {"seconds": round(time.monotonic() - began, 1), "agreement": None, "candidates": []}
    return Adapted(
        outcome.encoder, summary | {"adapted": False, "reason": f"It was trained from scratch. {why}"}
    )


def _summary(found: Adaptation, seconds: float) -> dict[str, Any]:
    assert found.encoder
    return {
        "model": " + ".join(source.name for source in found.winner.sources),
        "size": found.encoder.size,
        "images": found.images,
        "seconds": round(seconds, 1),
        "agreement": found.agreement,
        "candidates": [
            {"name": each.name, "score": score, "chosen": each == found.winner}
            for each, score in found.scores.items()
        ],
        "adapted": found.strength is not None,
        "reason": found.reason,
    }


def _write(
    run: RunFolder,
    found: Adaptation,
    summary: dict[str, Any],
    job: Job,
    options: dict[str, Any],
) -> None:
    """An earlier run goes only now, when the new one is ready."""
    assert found.encoder
    strength = found.strength._asdict() if found.strength else {}
    settings = {
        "model": found.winner.name,
        "augment": found.preset,
        **strength,
        "minutes": options["minutes"],
        "seed": job.seed,
    }
    tune_process(job.device)  # hands back the memory of the fit
    start = found.start.encoder()
    start.reading = found.encoder.reading
    run.clear()
    run.record(
        directcopy=__version__,
        command="adapt",
        data=str(job.collection.source),
        images=summary["images"],
        status="saving",
    )
    save_encoder(start, run.path / START)
    del start
    save_encoder(found.encoder, run.path / ENCODER)
    run.write_json(SKIPPED, [each._asdict() for each in found.skipped])
    told = {
        "reason": found.reason,
        "start": found.start.name,
        "measure": found.measure,
        "candidates": summary["candidates"],
    }
    run.write_json(ADAPTATION, told | {"settings": settings} | found.spectrum)
    run.record(status="finished", summary=summary)
    write_adapted_report(run, found.encoder, found.embedded, len(job.collection))
