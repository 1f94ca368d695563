"""How close `embed` comes to the backbone's bare speed, and how its memory grows with the images.

python benchmarks/embed.py FOLDER [--backbone small] [--formats npz parquet csv] [--cpu-time]

FOLDER holds images, such as CIFAR-10's 50,000 for training. It is embedded whole, and so is a tenth of
it, each time in a fresh process and from the pixel cache. Linux only: the peak memory is the kernel's.
"""

import argparse
import io
import json
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

import torch

import directcopy
from directcopy.cli import main as command
from directcopy.data import load_pixels, open_collection
from directcopy.runtime.device import tune_process

Clock = Callable[[], float]


@torch.inference_mode()
def bare_speed(encoder: directcopy.Encoder, clock: Clock, seconds: float = 1.5) -> float:
    """Images a second through the backbone alone, on a ready tensor, at the best of three batch sizes."""
    tune_process(torch.device("cpu"))
    speeds = []
    for batch in (16, 64, 256):
        x = torch.randn(batch, encoder.channels, encoder.size, encoder.size)
        x = x.contiguous(memory_format=torch.channels_last)
        encoder.backbone(x)
        start, count = clock(), 0
        while (elapsed := clock() - start) < seconds:
            count += len(encoder.backbone(x))
        speeds.append(count / elapsed)
    return max(speeds)


def measure(run: Path, data: Path, out: Path, clock: Clock) -> tuple[int, float, float]:
    """Images, seconds and peak megabytes of the whole command. Only imports are left out of the time."""
    import_module("directcopy.embedding.embedding")
    start = clock()
    with redirect_stdout(io.StringIO()) as printed:
        command(["embed", str(run), str(data), "--out", str(out), "--device", "cpu", "--json"])
    seconds = clock() - start
    kibibytes = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return json.loads(printed.getvalue())["images"], seconds, kibibytes * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--backbone", default="small")
    parser.add_argument("--formats", nargs="+", default=["npz", "parquet", "csv"])
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; set OMP_NUM_THREADS=1")
    args = parser.parse_args()
    clock = time.process_time if args.cpu_time else time.perf_counter

    with tempfile.TemporaryDirectory() as scratch:
        run, tenth = Path(scratch, "run"), Path(scratch, "tenth")
        for path in open_collection(args.folder).paths[::10]:
            (tenth / path).parent.mkdir(parents=True, exist_ok=True)
            (tenth / path).symlink_to(args.folder.resolve() / path)
        directcopy.train(tenth, run, backbone=args.backbone, steps=0, report=False, quiet=True, device="cpu")
        encoder = directcopy.load(run)
        for data in (tenth, args.folder):
            load_pixels(open_collection(data), encoder.size, encoder.format)

        bare = bare_speed(encoder, clock)
        print(f"{args.backbone}, {encoder.size} px, {encoder.dim} numbers, {torch.get_num_threads()} threads")
        print(f"bare forward: {bare:,.0f} images/s\n")
        print("| format | images | images/s | of bare | peak memory |\n| --- | ---: | ---: | ---: | ---: |")
        for format in args.formats:
            for data in (tenth, args.folder):
                with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                    count, seconds, peak = fresh.submit(
                        measure, run, data, run / f"out.{format}", clock
                    ).result()
                speed = count / seconds
                print(
                    f"| `.{format}` | {count:,} | {speed:,.0f} | {speed / bare:.0%} | {peak:.0f} MB |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
