"""How long the full report takes once the images are embedded, and how large it is.

    python benchmarks/report.py DATA SCRATCH --prepare-only   # a short run and the pixel cache, once
    python benchmarks/report.py DATA SCRATCH

The targets, for 50,000 images: under a minute after embedding, and under 10 MB. The time includes
fitting the probes, if DATA has labels. The exit status is 1 if a target is missed.
On a busy machine, set OMP_NUM_THREADS=1 and read the column of CPU time.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

import directcopy
from directcopy import progress
from directcopy.data import open_collection
from directcopy.encoder.run_folder import RunFolder
from directcopy.reporting import write_report

MOST_SECONDS, MOST_MEGABYTES = 60, 10


def clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


class Stopwatch(progress.Listener):
    """Wall and CPU seconds, by the first word of each task."""

    def __init__(self) -> None:
        self.seconds: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))

    @contextmanager
    def task(self, description: str, total: float) -> Iterator[progress.Task]:
        began = clocks()
        yield progress.Task(description, total)
        self.seconds[description.split()[0].rstrip(",")] += clocks() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("scratch", metavar="SCRATCH", type=Path)
    parser.add_argument("--backbone", default="small")
    parser.add_argument("--prepare-only", action="store_true")
    args = parser.parse_args()

    folder = args.scratch / f"report-{args.backbone}"
    if not folder.exists():
        directcopy.train(args.data, folder, backbone=args.backbone, steps=20, report=False, quiet=True)
    if args.prepare_only:
        return 0
    run = RunFolder.open(folder)

    began = clocks()
    write_report(run, args.data, quick=True)
    quick = clocks() - began

    watch, began = Stopwatch(), clocks()
    with progress.listening(watch):
        megabytes = write_report(run, args.data).stat().st_size / 1e6
    spent = watch.seconds
    rest = clocks() - began - spent["Embedding"] - spent["Caching"]

    print(
        f"{len(open_collection(args.data)):,} images, backbone {args.backbone} "
        f"({run.encoder().dim} features), {torch.get_num_threads()} thread(s)\n"
        f"{'seconds':<20}{'wall':>7}{'CPU':>7}"
    )
    for title, (wall, cpu) in {
        "quick page": quick,
        "embedding, twice": spent["Embedding"],
        "everything else": rest,
        "  probes": spent["Fitting"],
        "  searches and map": spent["Drawing"],
    }.items():
        print(f"{title:<20}{wall:7.1f}{cpu:7.1f}")
    print(f"The page has {megabytes:.2f} MB.")
    return int(rest[0] >= MOST_SECONDS or megabytes >= MOST_MEGABYTES)


if __name__ == "__main__":
    raise SystemExit(main())
