"""Training a run, from a request to a finished run folder."""

import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from directcopy import __version__
from directcopy.core import progress
from directcopy.core.config.layers import Request, to_toml
from directcopy.core.config.schema import Settings
from directcopy.core.device import is_untried, pick_device, pick_precision, tune_process, tuned_convolutions
from directcopy.core.errors import InputError, import_extra
from directcopy.core.files import user_path, write_text
from directcopy.core.process_group import ProcessGroup, join
from directcopy.data import Collection, Data, PixelFormat, Pixels, load_pixels, open_collection, survey
from directcopy.data.decoding import regions
from directcopy.data.mapped import read_rows
from directcopy.data.warnings import DEGENERATE, HOPELESS, are_flat, losses, sameness
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.file import save_encoder
from directcopy.encoder.lock import locked
from directcopy.encoder.networks.backbones import timm_config
from directcopy.encoder.run_folder import CHECKPOINT, CONFIG, SKIPPED, START, RunFolder
from directcopy.training import checkpoint, resuming
from directcopy.training.announce import announce
from directcopy.training.batches import Batches, fingerprint
from directcopy.training.device_check import checked_device
from directcopy.training.loop import Loop, Watcher
from directcopy.training.memory import require_room, within_memory
from directcopy.training.plan import Facts, expected_steps, plan, require_divisible, with_statistics
from directcopy.training.start import open_start
from directcopy.training.step import Learner

_CALIBRATION_IMAGES = 256


class Outcome(NamedTuple):
    encoder: Encoder
    summary: dict[str, Any]
    finished: bool  # False if the deadline came first


class _Beginning(NamedTuple):
    """What the first process settles for all of them."""

    settings: Settings
    backbone: nn.Module
    format: PixelFormat
    statistics: dict[str, Any]  # the `mean` and `std` that come with the weights
    pretrained: bool
    state: dict[str, Any] | None = None  # a checkpoint


def train_run(
    data: Data,
    out: str | Path,
    request: Request,
    *,
    resume: bool = False,
    overwrite: bool = False,
    watcher: Watcher | None = None,
    deadline: float | None = None,
) -> Outcome:
    """Train a run in the folder `out`.

    With a `deadline`, by `time.monotonic`, a budget in minutes is planned as steps, so that the weights do
    not depend on the clock. The deadline only stops the run, which can then be resumed.
    """
    run = RunFolder(user_path(out))
    device = check_request(request)
    group = join(device)
    with ExitStack() as held:
        collection = group.on_each(lambda: open_collection(data).training())
        inputs = collection.source, *request.inputs
        group.on_first(lambda: held.enter_context(locked(run, resume, overwrite, *inputs)))
        held.enter_context(regions.releasing())
        # The caller's random stream is as it was afterwards.
        held.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        held.enter_context(torch.enable_grad())
        if resume:
            request = group.on_first(lambda: resuming.request_to_resume(run, request))
        s, backbone, format, statistics, pretrained, state = group.on_first(
            lambda: (
                _resumed(run, request)
                if resume and CHECKPOINT in run.existing()
                else _fresh(request, collection, device, group, in_steps=deadline is not None)
            )
        )
        device = pick_device(s.device)
        tune_process(device)
        require_divisible(s, group.size)
        group.on_each(lambda: require_room(s, backbone, format.channels, len(collection), device, group.size))

        pixels = group.on_each(lambda: load_pixels(collection, s.stored_size, format, strict=s.strict))
        group.require_same_images(fingerprint(pixels))
        s = with_statistics(s, request, pixels, statistics)
        assert s.mean and s.std  # noqa: PT018
        encoder = Encoder(backbone, s.backbone, s.size, format, s.mean, s.std, pretrained=pretrained)
        encoder.reading = collection.reading.remembered()
        if state:
            group.on_first(lambda: resuming.require_same_data(run, len(pixels), fingerprint(pixels)))
        degenerate = "" if s.steps == 0 else _degenerate(collection, pixels, resumed=bool(state))

        held.enter_context(tuned_convolutions())
        held.enter_context(within_memory(s, device))
        if is_untried(device) and s.steps != 0:
            device = checked_device(encoder, s, Batches(pixels, s, torch.device("cpu"), group)[0][0], device)
        torch.manual_seed(s.seed + 1)  # every process draws the same projector
        loop = Loop(Learner(encoder, s, device), Batches(pixels, s, device, group), run, group, degenerate)
        if state:
            loop.load_state_dict(state)
        else:
            _prepare_start(loop, replacing=group.on_first(lambda: bool(run.existing())))
            group.on_first(lambda: _begin_folder(run, s, request, encoder, collection, pixels))
        announce(loop, request)
        if group.first and loop.spent < 1:
            resuming.reopen(run, s, request)
        loop.train(watcher, deadline or math.inf)
        summary, finished = _summary(loop, pixels), loop.spent == 1
        group.on_first(lambda: run.record(status="finished" if finished else "training", summary=summary))
    return Outcome(encoder.cpu().eval().requires_grad_(), summary, finished)


def check_request(request: Request) -> torch.device:
    """Refuse what can be refused without looking at the data."""
    s = request.settings
    device = pick_device(s.device)
    pick_precision(device, s.precision)
    if "backbone" in request:
        timm_config(s.backbone)
    if s.tensorboard:
        import_extra("tensorboard", "tensorboard", "--tensorboard")
    return device


def _fresh(
    request: Request, collection: Collection, device: torch.device, group: ProcessGroup, in_steps: bool
) -> _Beginning:
    start, surveyed = open_start(request.settings), survey(collection)
    cores = torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 0
    typical = float(np.median(surveyed.sizes[:, 0] / surveyed.sizes[:, 1]))
    s = plan(request, Facts(len(collection), surveyed.side, device, group.size, start, cores, typical))
    if in_steps and s.minutes:
        s = s.model_copy(update={"minutes": None, "steps": expected_steps(s, device, group.size)})
    for loss in losses(surveyed.sizes, s.size, s.resize, collection):
        progress.warn(loss)
    torch.manual_seed(s.seed)
    return _Beginning(s, *start.build(s, surveyed.format), start.statistics(s.backbone), start.is_pretrained)


def _resumed(run: RunFolder, request: Request) -> _Beginning:
    encoder = RunFolder.open(run.path).start()
    s = resuming.resumed_settings(run, request)
    state, pretrained = checkpoint.load(run), encoder.spec.pretrained
    return _Beginning(s, encoder.backbone, encoder.format, encoder.preprocessing, pretrained, state)


def _degenerate(collection: Collection, pixels: Pixels, resumed: bool) -> str:
    """Warn of data with little to learn from, and return the warning. Refuse data with next to nothing."""
    if pixels.digests.min() == pixels.digests.max():
        raise InputError(
            f"{collection.source} holds only one distinct image. Learning needs several: add more."
        )
    flat = are_flat(read_rows(pixels.images, np.arange(0, len(pixels), 1 + len(pixels) // 400))).mean()
    share, sentence = sameness(pixels.digests, pixels.paths, float(flat))
    fix = "Remove them or --exclude them: `directcopy check` lists the copies."
    if share >= HOPELESS and not resumed:
        raise InputError(f"{sentence} Nearly every batch would hold nothing to learn from. {fix}")
    if share < DEGENERATE:
        return ""
    progress.warn(f"{sentence} They teach nothing, and can make training collapse. {fix}")
    return f"{sentence} {fix}"


def _prepare_start(loop: Loop, replacing: bool) -> None:
    s = loop.settings
    if s.from_scratch and not s.frozen_statistics:
        steps = math.ceil(_CALIBRATION_IMAGES / s.batch_size)
        loop.learner.calibrate(loop.batches[step] for step in range(steps))
    if replacing and loop.spent < 1:  # the old run stays until the new one has shown that it can take a step
        loop.learner.rehearse(loop.batches[0])


def _begin_folder(
    run: RunFolder, s: Settings, request: Request, encoder: Encoder, collection: Collection, pixels: Pixels
) -> None:
    run.clear()
    run.record(
        directcopy=__version__,
        data=str(collection.source),
        images=len(pixels),
        fingerprint=fingerprint(pixels),
        status="training",
    )
    write_text(run.path / CONFIG, to_toml(s, request.planned))
    run.write_json(SKIPPED, [skipped._asdict() for skipped in pixels.skipped])
    save_encoder(encoder, run.path / START)
    if pixels.skipped:
        progress.note(f"The skipped files are listed in {run.path / SKIPPED}.")


def _summary(loop: Loop, pixels: Pixels) -> dict[str, Any]:
    seen = loop.step * loop.settings.batch_size
    return {
        "steps": loop.step,
        "epochs": round(loop.epoch, 3),
        "images": len(pixels),
        "seconds": round(loop.seconds, 3),
        "images_per_second": round(seen / loop.seconds, 1) if seen else 0.0,
        "effective_rank": round(loop.rank, 2) if loop.rank is not None and math.isfinite(loop.rank) else None,
        "skipped": len(pixels.skipped),
    }
