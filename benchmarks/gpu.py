"""Everything that needs a GPU, for a machine that may be lost after 25 minutes. It needs no network.

python benchmarks/gpu.py [cifar10] [--stage NAME] [--results FOLDER]    # without data, on the demo's digits

paper   paper-cifar10 for 100 epochs, with DirectCopy, DirectPred and the linear predictor side by side
auto    the default recipe for 60 seconds
adapt   `adapt` and `embed` beside frozen DINOv2-S
tests   the GPU tests, which compare weights with the CPU's
step    where the time of a step goes

A command lasts nine minutes at most. It ends with status 75 if work is left: start it again to go on.
Results gather in gpu.json, and what is already there is not run again.

The goal of `auto` is 89.5%. On an H100, with `loss = "unigrad"`, its step takes 30 ms in batches of 256, and
700 steps scored 73.1 on the validation split. DirectPred's compiled step takes 17.0 ms. Without DINOv2's
weights, `adapt` and its peer get random ones, and nothing is scored.
"""

import argparse
import json
import os
import shutil
import sys
import time
from pathlib import Path

import gpu_paper
import gpu_stages
import torch
from gpu_lease import COMMAND_SECONDS, POLL_SECONDS, Job, Lease
from trials import HERE, Record, labelled_folder

from directcopy.core.config.layers import Request
from directcopy.core.device import pick_device
from directcopy.core.files import replacing
from directcopy.encoder.run_folder import METRICS, RunFolder
from directcopy.tasks.evaluate.studies.trial import Trial

# The stages in their order, each with the seconds that must be left for it to begin.
STAGES = {"paper": 30, "auto": 120, "adapt": 90, "tests": 120, "step": 60}
METHODS = ("directcopy", "directpred", "linear")
NOT_FINISHED = 75


class Command:
    def __init__(self, args: argparse.Namespace, device: torch.device, began: float) -> None:
        self.args, out = args, args.out / "gpu"
        data = labelled_folder(args.data or _digits(args.out), args.out)
        self.bench = gpu_stages.Bench(data, out, device, args.tiny, args.cuda_graph, not args.data)
        self.record = Record(out / "gpu.json", data, resume=True)
        self.found = self.record.content
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
        about = {"device": name, "tiny": args.tiny, "epochs": args.epochs, "precision": args.precision}
        if changed := [key for key, value in about.items() if self.found.get(key, value) != value]:
            sys.exit(f"{self.record.path} has {changed[0]} = {self.found[changed[0]]}. Give another --out.")
        if began >= self.found.setdefault("lease_began", began) + 60 * args.lease:
            self.found["lease_began"] = began  # a machine that has outlived its lease gets another
        self.lease = Lease(began, 60 * args.minutes, self.found["lease_began"] + 60 * args.lease)
        self.found |= about
        self.save()

    def save(self) -> None:
        self.record.save()
        if results := self.args.results:
            results.mkdir(parents=True, exist_ok=True)
            curves = {f"{run.parent.name}.jsonl": run for run in self.bench.out.glob(f"paper-*/{METRICS}")}
            for name, file in (curves | {"gpu.json": self.record.path}).items():
                with replacing(results / name) as partial:
                    shutil.copyfile(file, partial)

    def statuses(self, stage: str) -> set[str | None]:
        found = self.found.get(stage, {})
        rows = [found.get(name, {}) for name in self.args.methods] if stage == "paper" else [found]
        return {row.get("status") for row in rows}

    def is_over(self, stage: str) -> bool:
        return self.statuses(stage) <= set(gpu_paper.OVER)

    def run(self) -> int:
        """Returns the exit status. What failed or was dropped is tried again only if its stage is named."""
        stages = [self.args.stage] if self.args.stage else list(STAGES)
        for stage in stages:
            if self.statuses(stage) == {"finished"} or (self.is_over(stage) and not self.args.stage):
                continue
            if self.lease.left() > self.lease.scaled(STAGES[stage]):
                self.paper() if stage == "paper" else self.short(stage)
            if not self.is_over(stage):
                return NOT_FINISHED
        return int(any("failed" in self.statuses(stage) for stage in stages))

    def paper(self) -> None:
        asked = {"recipe": "paper-cifar10", "epochs": self.args.epochs, "precision": self.args.precision}
        asked |= {"compile": "auto", "stop_on_collapse": False} | self.bench.settings
        asked["checkpoint_every"] = 40 if self.args.tiny else 4000  # a kill loses a minute or so
        trials = [
            Trial(name, Request(asked | {"method": name}), RunFolder(self.bench.out / f"paper-{name}"))
            for name in self.args.methods
        ]
        gpu_paper.SideBySide(trials, self.lease, self.found.setdefault("paper", {}), self.save).run(
            self.bench.data
        )

    def short(self, stage: str) -> None:
        job, status = Job(self.bench.out / f"{stage}.json", getattr(gpu_stages, stage), self.bench), "stopped"
        try:
            while job.alive and self.lease.left() > 0:
                time.sleep(POLL_SECONDS)
            if not job.alive:
                status = "failed" if job.process.exitcode else "finished"
        finally:
            job.end()
            self.found[stage] = {"status": status} | job.found()
            self.save()


def _digits(out: Path) -> Path:
    from directcopy.data.digits import write_digits

    if not (folder := out / "digits").exists():
        write_digits(unfinished := out / "digits-unfinished")
        unfinished.rename(folder)
    return folder


def main(words: list[str] | None = None) -> int:
    began = Lease.now()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?", help="a folder or a tar file")
    parser.add_argument("--stage", choices=STAGES, help="without it, all of them, in this order")
    parser.add_argument("--results", type=Path, help="a folder that is kept a copy of all results so far")
    parser.add_argument("--minutes", type=float, default=COMMAND_SECONDS / 60, help="of a command, or inf")
    parser.add_argument("--lease", type=float, default=25, help="minutes from the first command on, or inf")
    parser.add_argument(
        "--methods", nargs="+", choices=METHODS, default=METHODS, help="the last is dropped first"
    )
    parser.add_argument("--epochs", type=float, default=gpu_paper.EPOCHS, help="of `paper`")
    parser.add_argument("--precision", default="auto", help="of `paper`; the recipe's own is float32")
    parser.add_argument("--cuda-graph", action="store_true", help="in `paper` and `auto`")
    parser.add_argument("--out", type=Path, default=HERE / "out", help="for the runs")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--tiny", action="store_true", help="with --device cpu, a rehearsal without a GPU")
    args = parser.parse_args(words)
    if not (args.minutes > 0 and args.lease > 0):
        parser.error("--minutes and --lease must be above 0.")
    device = pick_device(args.device)
    if device.type == "cpu" and args.device == "auto":
        print("Skipped: there is no CUDA or MPS device.")
        return 0
    command = Command(args, device, began)
    status = command.run()
    print(json.dumps(command.found, indent=1, ensure_ascii=False))
    if status == NOT_FINISHED:
        left = (command.lease.lost - Lease.now()) / 60
        print(f"Not finished, with {left:.1f} minutes of the lease left. Start it again.", file=sys.stderr)
    return status


if __name__ == "__main__":
    os.environ |= {"HF_HUB_OFFLINE": "1", "USE_HUB_KERNELS": "0"}  # the stages use what is here
    sys.exit(main())
