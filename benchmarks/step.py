"""Where the time of a training step goes. Nothing is compiled. Every figure is a ratio within this run.

python benchmarks/step.py cifar10/train

At a width of 2,048, a `DirectCopy` update takes 15 ms, and the eigendecomposition that DirectPred needs takes
533 ms on Zen 3.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import torch

import directcopy
from directcopy.core.config.layers import request
from directcopy.core.device import autocast, pick_device
from directcopy.core.process_group import ProcessGroup
from directcopy.data import load_pixels, open_collection
from directcopy.encoder.networks.winograd import fast_convolutions
from directcopy.encoder.run_folder import RunFolder
from directcopy.training import health
from directcopy.training.batches import Batches
from directcopy.training.run import train_run
from directcopy.training.step import Learner

RECIPES = {
    "auto": ({}, 60),
    "auto, a longer budget": ({"backbone": "medium-mirror"}, 40),
    "paper-cifar10": ({"recipe": "paper-cifar10"}, 1),
}


def milliseconds(
    jobs: dict[str, Callable[[int], object]], rounds: int, device: torch.device
) -> dict[str, float]:
    """Medians. The jobs take turns, so that a busy moment hits them all alike."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for turn in range(rounds + 1):
        for name, job in jobs.items():
            began = time.perf_counter()
            job(turn)
            if device.type != "cpu":
                torch.accelerator.synchronize(device)
            times[name].append(1000 * (time.perf_counter() - began))
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def measure(data: str, name: str, flags: dict, rounds: int, device: torch.device) -> str:
    with tempfile.TemporaryDirectory() as out:
        encoder = train_run(data, out, request(None, flags | {"steps": 0, "device": device})).encoder
        s = RunFolder(Path(out)).settings()
    pixels = load_pixels(open_collection(data).training(), s.stored_size, encoder.format)
    learner, batches = Learner(encoder, s, device), Batches(pixels, s, device, ProcessGroup())
    views = learner.views(*batches[0][0][:2])
    loss, z = learner.step(batches[0], 0.5)

    def bare(fast: bool) -> None:
        convolutions = fast_convolutions(device, learner.precision) if fast else nullcontext()
        with autocast(device, learner.precision), convolutions:
            outputs = learner.model.online(views)
            if learner.model.target is not None:
                learner.model.target(views)
        outputs.square().mean().backward()
        learner.model.zero_grad()

    ms = milliseconds(
        {
            "step": lambda turn: learner.step(batches[turn], 0.5),
            "data": lambda turn: learner.views(*batches[turn][0][:2]),
            "bare": lambda _: bare(fast=False),
            "bare, fast": lambda _: bare(fast=True),
            "monitor": lambda _: health.read(loss, z, learner.model.correlation.F),
        },
        rounds * (4 if device.type == "cuda" else 1),
        device,
    )
    return (
        f"{name} ({s.backbone}, {learner.precision}): {ms['step']:.1f} ms a step; "
        f"loading and augmentation {ms['data'] / ms['step']:.1%}; "
        f"health monitor {ms['monitor'] / s.log_every / ms['step']:.2%}; "
        f"{ms['bare'] / ms['step']:.0%} of the speed of a bare forward and backward pass, "
        f"and {ms['bare, fast'] / ms['step']:.0%} if that has our convolutions too"
    )


def predictor_against_eigh(device: torch.device, width: int = 2048, rows: int = 256) -> str:
    predictor, z = directcopy.DirectCopy(width).to(device), torch.randn(16, rows, width, device=device)
    for batch in z:
        predictor.update(batch)
    ms = milliseconds(
        {"update": lambda turn: predictor.update(z[turn]), "eigh": lambda _: torch.linalg.eigh(predictor.F)},
        7,
        device,
    )
    update, eigh = ms.values()
    return f"width {width}, {rows} rows: update {update:.1f} ms, eigh {eigh:.0f} ms, {eigh / update:.0f}×"


def measure_all(data: str, device: torch.device) -> None:
    for name, (flags, rounds) in RECIPES.items():
        print(measure(data, name, flags, rounds, device))
    if device.type != "mps":  # which has no eigh
        print(predictor_against_eigh(device))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    measure_all(args.data, pick_device(args.device))
