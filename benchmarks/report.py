"""How long the full report takes once the images are embedded, and how large it is.

    python benchmarks/report.py DATA SCRATCH --prepare-only   # a short run and the pixel cache, once
    python benchmarks/report.py DATA SCRATCH

The targets, for 50,000 images: under a minute after embedding, and under 10 MB. The time includes
fitting the probes, if DATA has labels. The exit status is 1 if a target is missed.
"""

import argparse
import resource
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

import directcopy
from directcopy import progress
from directcopy.artifacts.run_folder import RunFolder
from directcopy.data import open_collection
from directcopy.report import write_report

MOST_SECONDS, MOST_MEGABYTES = 60, 10


class Stopwatch(progress.Listener):
    """Seconds by the first word of each task."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def task(self, description: str, total: float) -> Iterator[progress.Task]:
        began = time.perf_counter()
        yield progress.Task(description, total)
        self.seconds[description.split()[0].rstrip(",")] += time.perf_counter() - began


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

    began = time.perf_counter()
    write_report(run, args.data, quick=True)
    quick = time.perf_counter() - began

    watch, began = Stopwatch(), time.perf_counter()
    with progress.listening(watch):
        megabytes = write_report(run, args.data).stat().st_size / 1e6
    spent = watch.seconds
    rest = time.perf_counter() - began - spent["Embedding"] - spent["Caching"]

    print(
        f"{len(open_collection(args.data)):,} images, backbone {args.backbone} "
        f"({run.encoder().dim} features), {torch.get_num_threads()} threads\n"
        f"quick page             {quick:6.1f} s\n"
        f"embedding, twice       {spent['Embedding']:6.1f} s\n"
        f"everything else        {rest:6.1f} s   (target {MOST_SECONDS})\n"
        f"  probes               {spent['Fitting']:6.1f} s\n"
        f"  searches and map     {spent['Drawing']:6.1f} s\n"
        f"size                   {megabytes:6.1f} MB  (target {MOST_MEGABYTES})\n"
        f"peak memory            {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:6.1f} GB"
    )
    return int(rest >= MOST_SECONDS or megabytes >= MOST_MEGABYTES)


if __name__ == "__main__":
    raise SystemExit(main())
