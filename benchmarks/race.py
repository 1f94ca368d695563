"""directcopy against lightly, on one machine and by one measure. Run nothing else meanwhile.

python benchmarks/race.py cifar10    # holds train/<class>/ and test/<class>/; about 80 minutes on two cores

It writes race.json and race.png. docs/performance.md gives the method.
"""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

from plot import draw
from trials import HERE, Record, Result, Trial, labelled_folder

from directcopy.hardware import usable_cores

SMALL, MEDIUM = "small-grid", "medium-grid"
RATES = (("sgd", 0.06), ("sgd", 0.3), ("adamw", 2e-3), ("adamw", 8e-3))
SEARCH_MINUTES, SPEED_MINUTES, PEER_MINUTES = 0.75, 0.15, 15
OUR_MINUTES, HEADLINE_MINUTES, SEEDS = (0.5, 1.25, 5, 10), 5, 3


def best_peer(record: Record, scale: float) -> dict[str, Any]:
    """Methods and rates on our backbone and view size, then changes to the winner. All on validation."""

    def search(settings: list[dict[str, Any]]) -> list[Result]:
        short = {"minutes": SEARCH_MINUTES * scale}
        results = record.side_by_side(Trial("search", "lightly", s | short, "validation") for s in settings)
        return sorted(results, key=lambda result: -result["linear"])

    winner = search(
        [
            {"method": method, "optimizer": optimizer, "lr": lr, "backbone": SMALL, "view_size": 16}
            for method in ("byol", "simsiam", "simclr")
            for optimizer, lr in RATES
        ]
    )[0]
    base = winner["settings"]
    changes: list[dict[str, Any]] = [
        {"view_size": 32},
        {"view_size": 32, "backbone": "resnet18"},
        {"backbone": MEDIUM},
        {"batch_size": 128},
        {"lr": base["lr"] * 3},
        {"temperature": 0.2} if base["method"] == "simclr" else {"lr": base["lr"] / 3},
    ]
    challenger = search([base | change for change in changes])[0]
    return max(winner, challenger, key=lambda result: result["linear"])["settings"]


def fastest_loading(record: Record, settings: dict[str, Any], scale: float) -> Result:
    cores = usable_cores()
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
    level = min((each["seconds"] for each in ours if each["linear"] >= peer["linear"]), default=None)
    return {
        "our_linear": round(statistics.mean(each["linear"] for each in headline), 2),
        "our_linear_by_seed": [each["linear"] for each in headline],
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
