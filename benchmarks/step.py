"""Where the time of a training step goes. Every figure is a ratio within this one run.

python benchmarks/step.py cifar10/train
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable

import torch

import directcopy
from directcopy.config.layers import request
from directcopy.data import load_pixels, open_collection
from directcopy.runtime.device import autocast
from directcopy.runtime.group import Group
from directcopy.training import health
from directcopy.training.batches import Batches
from directcopy.training.run import train_run
from directcopy.training.step import Learner

RECIPES = {
    "auto": ({}, 100),
    "paper-cifar10": ({"recipe": "paper-cifar10"}, 3),
}


def milliseconds(jobs: dict[str, Callable[[int], object]], rounds: int) -> dict[str, float]:
    """Medians. The jobs take turns, so that a busy moment hits them all alike."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for turn in range(rounds + 1):
        for name, job in jobs.items():
            began = time.perf_counter()
            job(turn)
            times[name].append(1000 * (time.perf_counter() - began))
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def measure(data: str, name: str, flags: dict, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as out:
        encoder, s, _ = train_run(data, out, request(None, flags | {"steps": 0, "device": "cpu"}))
    device = torch.device("cpu")
    pixels = load_pixels(open_collection(data).training(), s.stored_size, encoder.format)
    learner, batches = Learner(encoder, s, device), Batches(pixels, s, device, Group())
    views = learner.views(*batches[0][0][:2])
    loss, z = learner.step(batches[0], 0.5)

    def bare(_: int) -> None:
        with autocast(device, learner.precision):
            outputs = learner.model.online(views)
            if learner.model.target is not None:
                learner.model.target(views)
        outputs.square().mean().backward()
        learner.model.zero_grad()

    ms = milliseconds(
        {
            "step": lambda turn: learner.step(batches[turn], 0.5),
            "data": lambda turn: learner.views(*batches[turn][0][:2]),
            "bare": bare,
            "monitor": lambda _: health.read(loss, z, learner.model.correlation.F),
        },
        rounds,
    )
    print(
        f"{name} ({s.backbone}, {learner.precision}): {ms['step']:.1f} ms a step; "
        f"loading and augmentation {ms['data'] / ms['step']:.1%}; "
        f"health monitor {ms['monitor'] / s.log_every / ms['step']:.2%}; "
        f"{ms['bare'] / ms['step']:.0%} of the speed of a bare forward and backward pass"
    )


def predictor_against_eigh(width: int = 2048, rows: int = 256) -> None:
    predictor, z = directcopy.DirectCopy(width), torch.randn(16, rows, width)
    for batch in z:
        predictor.update(batch)
    ms = milliseconds(
        {"update": lambda turn: predictor.update(z[turn]), "eigh": lambda _: torch.linalg.eigh(predictor.F)},
        7,
    )
    update, eigh = ms.values()
    print(f"width {width}, {rows} rows: update {update:.1f} ms, eigh {eigh:.0f} ms, {eigh / update:.0f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    data = parser.parse_args().data
    for name, (flags, rounds) in RECIPES.items():
        measure(data, name, flags, rounds)
    predictor_against_eigh()
