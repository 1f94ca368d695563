"""Does the health monitor stop the runs that collapse, and only those?

    python benchmarks/health.py cifar10/train

Each run goes to its end with stopping turned off, and the monitor is then replayed over its log. The
judge that it is held against uses labels, which the monitor never sees: kNN accuracy on held-out images.
"""

import argparse
import tempfile

import numpy as np
import torch

import directcopy
from directcopy.data import PixelFormat, load_pixels, open_collection
from directcopy.encoder.run_folder import RunFolder
from directcopy.tasks.evaluate.knn import knn_predict
from directcopy.training.health import HealthSample, Monitor

COMMON = {"backbone": "tiny", "size": 16, "stop_on_collapse": False, "report": False, "quiet": True}
AUTO = {"optimizer": "muon"}
# With a target of its own, the rank would not count in runs as short as these.
PAPER = {"recipe": "paper-cifar10", "batch_size": 64, "own_target": False, "sum_views": False}
RUNS = {
    "auto": AUTO,
    "auto, directcopy": AUTO | {"method": "directcopy"},
    "directcopy": PAPER,
    "directpred": PAPER | {"method": "directpred"},
    "directpred, freq 5": PAPER | {"method": "directpred", "freq": 5},
    "linear": PAPER | {"method": "linear"},
    "byol": PAPER | {"method": "byol"},
    "simsiam": PAPER | {"method": "simsiam"},
    "auto, balance 0": AUTO | {"balance": 0},
    "directcopy, τ 0, ε 0": PAPER | {"tau": 0, "eps": 0},
    "directcopy, τ 0, ε 10": PAPER | {"tau": 0, "eps": 10},
    "directcopy, τ 0": PAPER | {"tau": 0},
    "directcopy, decay 0.5": PAPER | {"weight_decay": 0.5},
    "directpred, τ 0, ε 10": PAPER | {"method": "directpred", "tau": 0, "eps": 10},
    "directpred, decay 0.2": PAPER | {"method": "directpred", "weight_decay": 0.2},
    "directset 2, τ 0, decay 0.1": PAPER | {"alpha": 2, "tau": 0, "weight_decay": 0.1},
    "linear, τ 0, decay 0.1": PAPER | {"method": "linear", "tau": 0, "weight_decay": 0.1},
    "byol, decay 0.5": PAPER | {"method": "byol", "weight_decay": 0.5},
    "simsiam, decay 0.5": PAPER | {"method": "simsiam", "weight_decay": 0.5},
}


def stopped_at(run: RunFolder) -> int | None:
    monitor, rows = Monitor(run.settings(), run.about()["images"]), run.metrics()
    for row in rows:
        numbers = (
            np.nan if row[name] is None else row[name] for name in ("loss", "spread", "effective_rank")
        )
        if monitor.observe(row["step"], HealthSample(*numbers, {}), row is rows[-1]):
            return row["step"]
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="labelled RGB images")
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", help="a folder for the runs; those already in it are not trained again")
    args = parser.parse_args()
    pixels = load_pixels(open_collection(args.data).training(), 16, PixelFormat.plain(3))
    rows = np.random.default_rng(0).permutation(len(pixels))[:10_000]
    images, y = pixels.images[rows], torch.from_numpy(pixels.labels[rows])

    def knn(encoder: directcopy.Encoder) -> float:
        x = torch.from_numpy(encoder.embed(images))
        return 100 * (knn_predict(x[2000:], y[2000:], x[:2000], [50])[0] == y[:2000]).float().mean().item()

    print(
        "| run | kNN, start | kNN, end | least spread | least rank | last rank | monitor |\n"
        + "| --- " * 7
        + "|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        for name, settings in RUNS.items():
            out = f"{args.keep or scratch}/{name}"
            encoder = directcopy.train(
                args.data, out, resume=True, steps=args.steps, seed=args.seed, **COMMON, **settings
            )
            run = RunFolder.open(out)
            spreads, ranks = (
                [row[key] or 0 for row in run.metrics()] for key in ("spread", "effective_rank")
            )
            step = stopped_at(run)
            print(
                f"| {name} | {knn(run.start()):.1f} | {knn(encoder):.1f} | {min(spreads):.3f} "
                f"| {min(ranks):.1f} | {ranks[-1]:.1f} | {f'stops at {step}' if step else 'goes on'} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
