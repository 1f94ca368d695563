"""Accuracy against wall-clock time, from the record of a race.

python benchmarks/plot.py benchmarks/out/race.json race.png
"""

import json
import sys
from itertools import groupby
from pathlib import Path
from statistics import mean
from typing import Any

from matplotlib.figure import Figure

OURS, PEER = "#1b6ca8", "#c2571a"
NAMES = {"byol": "BYOL", "simsiam": "SimSiam", "simclr": "SimCLR"}


def curve(runs: list[dict[str, Any]]) -> list[tuple[float, float]]:
    """Seconds and accuracy for each budget, as means over its seeds."""
    budgets = [list(seeds) for _, seeds in groupby(sorted(runs, key=_budget), _budget)]
    return [(mean(run["seconds"] for run in same), mean(run["linear"] for run in same)) for same in budgets]


def draw(record: dict[str, Any], path: Path) -> None:
    raced = [trial for trial in record["trials"] if trial["stage"] == "race"]
    figure = Figure(figsize=(7.2, 4.2), layout="constrained")
    axes = figure.add_subplot(xscale="log")
    method = NAMES[record["summary"]["peer_settings"]["method"]]
    for library, colour, label in (
        ("directcopy", OURS, "directcopy, no settings"),
        ("lightly", PEER, f"lightly, its best setting ({method})"),
    ):
        runs = [trial for trial in raced if trial["library"] == library]
        x, y = zip(*curve(runs), strict=True)
        axes.plot(x, y, "o-", color=colour, label=label)
        axes.plot([run["seconds"] for run in runs], [run["linear"] for run in runs], "_", color=colour)
        for point in zip(x, y, strict=True):
            axes.annotate(
                f"{point[1]:.1f}", point, (0, 7), textcoords="offset points", ha="center", color=colour
            )
    axes.axhline(record["summary"]["peer_linear"], color=PEER, linestyle=":", linewidth=1)
    low, high = axes.get_xlim()
    ticks = [tick for tick in (5, 10, 20, 30, 60, 120, 300, 600, 900, 1800) if low <= tick <= high]
    axes.set_xticks(ticks, [f"{tick} s" if tick < 60 else f"{tick // 60} min" for tick in ticks])
    axes.minorticks_off()
    axes.margins(y=0.12)
    axes.set_xlabel("wall-clock time, with start-up and decoding; each point is a whole run")
    axes.set_ylabel("linear-probe test accuracy (%)")
    machine = record["machine"]
    axes.set_title(f"{record['data']} on {machine['cores']} cores ({machine['processor']})", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(path, dpi=130)


def _budget(trial: dict[str, Any]) -> float:
    return trial["settings"]["minutes"]


if __name__ == "__main__":
    draw(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]))
