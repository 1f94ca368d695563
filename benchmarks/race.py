"""directcopy against lightly, on one machine and by one measure. Run nothing else meanwhile.

python benchmarks/race.py cifar10    # holds train/<class>/ and test/<class>/; about 100 minutes on two cores

It writes race.json and race.png.

- Each point is a whole run in a fresh process, with our caches empty and its schedule fitted to its budget.
  Between points, a curve is a straight line in log time. Both encoders go through the linear probe of `eval`.
- lightly uses its own dataset, transforms, heads and losses, in a plain loop (peer.py). It is given our
  backbone, view size, memory layout and precision. It keeps torch's own convolutions and allocator.
- Its setting is the best of 22 on the validation split. BYOL, SimSiam and SimCLR each try two rates of SGD
  and two of AdamW. The winner tries full-size views, ResNet-18, a wider network, a larger batch, a further
  rate and another temperature. Four finalists get a longer trial, and the best of them four ways to share the
  cores. The trials last 45 and 150 seconds on one core, so they may miss a setting that only wins later.
- `--no-search` takes the setting that last won, and tries only the sharing of the cores again. The figures in
  docs/performance.md are made so. The search itself ran on Zen 3 with `small-grid`, which trains the same
  layers.

The untrained `small-mirror` scores 65.3. Our curve reaches lightly's best at 126 s, which is 7.2 times
sooner. That rests on single runs: 0.2 points either way would make it 6.5 or 8. On the same network and views
we train on 2.5 times as many images a second, and on ResNet-18 3.1 times. Training takes up to 1.36 GB, and
lightly 1.05 GB.

`auto`'s settings were chosen on the training images of CIFAR-10, eurosat, histology, solar, flowers, caltech
and the digits. The networks that it never picks have not been scored, and neither have `small-depths`,
`medium-depths` and `medium-grid`.

The points of race.png, as seconds, steps and accuracy. Ours are of `small-mirror`, but the last, which is of
`medium-mirror`. On Zen 5, ten minutes give 4,600 to 5,800 steps, and 81.4, 81.1 and 81.3 for three seeds.

    directcopy   39  415  75.7     97  1,214  77.8    307  4,300  79.7 80.0 79.8    607  5,193  81.0
    lightly     124  1,229  73.0  304  3,060  75.2    904  8,853  78.2
"""

import argparse
import json
import math
import statistics
from itertools import pairwise
from pathlib import Path
from typing import Any

from joblib import cpu_count
from plot import curve, draw
from trials import HERE, Record, Result, Trial, labelled_folder

SMALL, MEDIUM = "small-mirror", "medium-mirror"
RATES = (("sgd", 0.06), ("sgd", 0.3), ("adamw", 2e-3), ("adamw", 8e-3))
SEARCH_MINUTES, FINAL_MINUTES, LOADING_MINUTES = 0.75, 2.5, 0.15
PEER_MINUTES, OUR_MINUTES, HEADLINE_MINUTES, SEEDS = (2, 5, 15), (0.5, 1.5, 5, 10), 5, 3
SPEED_TRIALS = ((SMALL, 16, 0.25), ("resnet18", 32, 0.75))  # backbone, view size, minutes
# What the search found when it was last run.
TUNED = {
    "method": "simclr",
    "optimizer": "sgd",
    "lr": 0.06,
    "temperature": 0.2,
    "backbone": SMALL,
    "view_size": 16,
}


def best_peer(record: Record, scale: float) -> dict[str, Any]:
    """Three rounds on the validation split, starting from our backbone and our view size."""

    def search(settings: list[dict[str, Any]], minutes: float = SEARCH_MINUTES) -> list[Result]:
        trials = [
            Trial("search", "lightly", s | {"minutes": minutes * scale}, "validation") for s in settings
        ]
        return record.side_by_side(trials)

    def best(results: list[Result]) -> Result:
        return max(results, key=lambda result: result["linear"])

    # Every method at every rate.
    grid = search(
        [
            {"method": method, "optimizer": optimizer, "lr": lr, "backbone": SMALL, "view_size": 16}
            for method in ("byol", "simsiam", "simclr")
            for optimizer, lr in RATES
        ]
    )
    winner = best(grid)
    base = winner["settings"]

    # Changes to the winner, one at a time. All that help are kept.
    lowest = base["lr"] == min(lr for optimizer, lr in RATES if optimizer == base["optimizer"])
    changes: list[dict[str, Any]] = [
        {"view_size": 32},
        {"view_size": 32, "backbone": "resnet18"},
        {"backbone": MEDIUM},
        {"batch_size": 128},
        {"lr": base["lr"] * (0.3 if lowest else 3)},
        *([{"temperature": 0.2}] if base["method"] == "simclr" else []),
    ]
    tuned = dict(base)
    for change, result in zip(changes, search([base | change for change in changes]), strict=True):
        if result["linear"] > winner["linear"]:
            tuned |= change

    # Short trials are unfair to whatever starts slowly, so that gets a longer one.
    same_method = [each for each in grid if each["settings"]["method"] == base["method"]]
    other = best([each for each in same_method if each["settings"]["optimizer"] != base["optimizer"]])
    slow = [
        {"view_size": 32},
        {"backbone": MEDIUM},
        {key: other["settings"][key] for key in ("optimizer", "lr")},
    ]
    return best(search([tuned, *(tuned | change for change in slow)], FINAL_MINUTES))["settings"]


def fastest_loading(record: Record, settings: dict[str, Any], scale: float) -> Result:
    cores = cpu_count()
    half = max(1, cores // 2)
    splits = sorted({(0, cores), (half, half), (half, cores), (cores, cores)})
    short = settings | {"minutes": LOADING_MINUTES * scale}
    results = [
        record.run(Trial("workers", "lightly", short | {"workers": w, "threads": t})) for w, t in splits
    ]
    return max(results, key=lambda result: result["images_per_second"])


def speeds(record: Record, backbone: str, view_size: int, minutes: float, scale: float) -> dict[str, Any]:
    """Images per second, and the steps that they rest on: one network, two views, batches of 64."""
    same = {"backbone": backbone, "view_size": view_size, "batch_size": 64, "minutes": minutes * scale}
    simclr = fastest_loading(record, same | {"method": "simclr"}, scale)["settings"] | same
    ours = same | {"views": 2, "size": 32, "report": False}
    results = {
        "lightly simclr": record.run(Trial("speed", "lightly", simclr)),
        "auto": record.run(Trial("speed", "directcopy", ours)),
    }
    return {
        name: {key: each[key] for key in ("images_per_second", "steps")} for name, each in results.items()
    }


def seconds_to_reach(points: list[tuple[float, float]], accuracy: float) -> float | None:
    """Where a curve first gets there, along straight lines in log time. Never before its first point."""
    if points[0][1] >= accuracy:
        return points[0][0]
    for (early, low), (late, high) in pairwise(points):
        if high >= accuracy:
            return early * math.pow(late / early, (accuracy - low) / (high - low))
    return None


def verdict(ours: list[Result], peers: list[Result], headline_minutes: float) -> dict[str, Any]:
    """Both times are read off a curve, since a shorter run of the peer may do as well as its longest."""
    headline, peer = [each for each in ours if each["settings"]["minutes"] == headline_minutes], peers[-1]
    we, they = (seconds_to_reach(curve(each), peer["linear"]) for each in (ours, peers))
    return {
        "our_linear": round(statistics.mean(each["linear"] for each in headline), 2),
        "our_linear_by_seed": [each["linear"] for each in headline],
        "our_seconds": max(each["seconds"] for each in headline),
        "peer_linear": peer["linear"],
        "peer_settings": peer["settings"],
        "peer_seconds": they and round(they, 1),
        "our_seconds_to_match": we and round(we, 1),
        "times_sooner": we and they and round(they / we, 1),
        "our_megabytes": max(each["megabytes"] for each in headline),
        "peer_megabytes": peer["megabytes"],
    }


def race(record: Record, scale: float, search: bool) -> dict[str, Any]:
    ours = []
    for minutes in OUR_MINUTES:
        for seed in range(SEEDS if minutes == HEADLINE_MINUTES else 1):
            report = (minutes, seed) == (HEADLINE_MINUTES, 0)  # for its memory; it comes after the clock
            settings = {"minutes": minutes * scale, "seed": seed, "report": report}
            ours.append(record.run(Trial("race", "directcopy", settings, "test")))
    tuned = fastest_loading(record, best_peer(record, scale) if search else TUNED, scale)["settings"]
    peers = [
        record.run(Trial("race", "lightly", tuned | {"minutes": minutes * scale}, "test"))
        for minutes in PEER_MINUTES
    ]
    speed = {trial[0]: speeds(record, *trial, scale) for trial in SPEED_TRIALS}
    return verdict(ours, peers, HEADLINE_MINUTES * scale) | {"speed": speed}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder or a tar file")
    parser.add_argument("--out", type=Path, default=HERE / "out")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every budget")
    parser.add_argument("--resume", action="store_true", help="keep the trials that are already done")
    parser.add_argument("--no-search", action="store_true", help="give lightly the setting that last won")
    args = parser.parse_args()
    record = Record(args.out / "race.json", labelled_folder(args.data, args.out), args.resume)
    record.save(summary=race(record, args.scale, not args.no_search))
    draw(record.content, args.out / "race.png")
    print(json.dumps(record.content["summary"], indent=1))
