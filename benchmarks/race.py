"""directcopy against lightly, on one machine and by one measure. Run nothing else meanwhile.

python benchmarks/race.py cifar10    # holds train/<class>/ and test/<class>/; about 80 minutes on two cores

It writes race.json and race.png. docs/performance.md gives the method.
"""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

from joblib import cpu_count
from plot import curve, draw
from trials import HERE, Record, Result, Trial, labelled_folder

SMALL, MEDIUM = "small-grid", "medium-grid"
RATES = (("sgd", 0.06), ("sgd", 0.3), ("adamw", 2e-3), ("adamw", 8e-3))
SEARCH_MINUTES, FINAL_MINUTES, SPEED_MINUTES, PEER_MINUTES = 0.75, 2.5, 0.15, 15
OUR_MINUTES, HEADLINE_MINUTES, SEEDS = (0.5, 1.25, 1.75, 5, 10), 5, 3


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
    short = settings | {"minutes": SPEED_MINUTES * scale}
    results = [
        record.run(Trial("workers", "lightly", short | {"workers": w, "threads": t})) for w, t in splits
    ]
    return max(results, key=lambda result: result["images_per_second"])


def speeds(record: Record, backbone: str, view_size: int, scale: float) -> dict[str, float]:
    """Images per second on one network, with two views of one size, in batches of 64."""
    same = {"backbone": backbone, "view_size": view_size, "batch_size": 64, "minutes": SPEED_MINUTES * scale}
    simclr = fastest_loading(record, same | {"method": "simclr"}, scale)
    ours = same | {"views": 2, "size": 32, "report": False}
    results = {
        "lightly simclr": simclr,
        "lightly byol": record.run(Trial("speed", "lightly", simclr["settings"] | {"method": "byol"})),
        "auto": record.run(Trial("speed", "directcopy", ours)),
        "directcopy": record.run(Trial("speed", "directcopy", ours | {"method": "directcopy"})),
    }
    return {name: result["images_per_second"] for name, result in results.items()}


def verdict(ours: list[Result], peer: Result, headline_minutes: float) -> dict[str, Any]:
    headline = [each for each in ours if each["settings"]["minutes"] == headline_minutes]
    level = min((seconds for seconds, linear in curve(ours) if linear >= peer["linear"]), default=None)
    return {
        "our_linear": round(statistics.mean(each["linear"] for each in headline), 2),
        "our_linear_by_seed": [each["linear"] for each in headline],
        "our_seconds": max(each["seconds"] for each in headline),
        "peer_linear": peer["linear"],
        "peer_settings": peer["settings"],
        "peer_seconds": peer["seconds"],
        "our_seconds_to_match": level,
        "times_sooner": level and round(peer["seconds"] / level, 1),
        "our_megabytes": max(each["megabytes"] for each in headline),
        "peer_megabytes": peer["megabytes"],
    }


def race(record: Record, scale: float) -> dict[str, Any]:
    best = best_peer(record, scale)
    speed = {name: speeds(record, name, side, scale) for name, side in ((SMALL, 16), ("resnet18", 32))}
    tuned = fastest_loading(record, best, scale)["settings"]
    peer = record.run(Trial("race", "lightly", tuned | {"minutes": PEER_MINUTES * scale}, "test"))
    ours = [
        record.run(Trial("race", "directcopy", {"minutes": minutes * scale, "seed": seed}, "test"))
        for minutes in OUR_MINUTES
        for seed in range(SEEDS if minutes == HEADLINE_MINUTES else 1)
    ]
    return verdict(ours, peer, HEADLINE_MINUTES * scale) | {"images_per_second": speed}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder or a tar file")
    parser.add_argument("--out", type=Path, default=HERE / "out")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every budget")
    parser.add_argument("--resume", action="store_true", help="keep the trials that are already done")
    args = parser.parse_args()
    record = Record(args.out / "race.json", labelled_folder(args.data, args.out), args.resume)
    record.save(summary=race(record, args.scale))
    draw(record.content, args.out / "race.png")
    print(json.dumps(record.content["summary"], indent=1))
