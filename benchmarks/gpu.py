"""Everything that needs a GPU, in stages of under ten minutes each. It needs no network.

python benchmarks/gpu.py [cifar10] [--stage NAME]    # without data, on the demo's digits

tests   the GPU tests, which compare weights with the CPU's
step    where the time of a step goes
auto    the default recipe for 10, 30 and 60 seconds
paper   paper-cifar10 for 100 epochs, with DirectCopy, DirectPred and the linear predictor

Results gather in gpu.json, and what is already there is not run again. `--stage paper` stops in time, with
a checkpoint and status 75, and goes on when it is started again.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from step import RECIPES, measure, predictor_against_eigh
from trials import HERE, Record, labelled_folder

import directcopy
from directcopy.config.layers import Request
from directcopy.data.digits import write_digits
from directcopy.encoder.run_folder import RunFolder
from directcopy.runtime.device import pick_device
from directcopy.runtime.group import ALONE
from directcopy.studies.published import PUBLISHED
from directcopy.studies.trial import PEEKING, Trial, train_and_score

STAGES = ("tests", "step", "auto", "paper")
SECONDS = (60, 10, 30)  # the one with a goal comes first
METHODS, EPOCHS = ("directcopy", "directpred", "linear"), 100
TINY = {"backbone": "tiny", "size": 16, "batch_size": 16, "stop_on_collapse": False}
NOT_FINISHED = 75


class Stages:
    def __init__(self, args: argparse.Namespace, device: torch.device) -> None:
        self.args, self.device, self.out = args, device, args.out / "gpu"
        self.shared: dict[str, Any] = {"device": str(device), "report": False, "cuda_graph": args.cuda_graph}
        self.shared |= TINY if args.tiny else {}
        if not args.data and not (args.out / "digits").exists():
            write_digits(args.out / "digits")
        self.data = labelled_folder(args.data or args.out / "digits", args.out)
        self.record = Record(self.out / "gpu.json", self.data, resume=True)
        self.record.save(device=torch.cuda.get_device_name(device) if device.type == "cuda" else str(device))

    def keep(self, stage: str, name: str, result: Any) -> None:
        self.record.save(**{stage: self.record.content.get(stage, {}) | {name: result}})

    def has(self, stage: str, name: str) -> bool:
        return name in self.record.content.get(stage, {})

    def tests(self) -> None:
        if self.has("tests", "passed"):
            return
        command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", HERE.parent / "tests" / "gpu"]
        if self.args.tiny:
            command += ["-k", "takes_the_cpus_steps and not compile"]
        elif find_spec("xdist"):
            command += ["--numprocesses", "auto", "--maxprocesses", "8"]
        if subprocess.run(command, env=os.environ | {"DIRECTCOPY_TEST_DEVICE": str(self.device)}).returncode:
            sys.exit("The GPU tests failed.")
        self.keep("tests", "passed", True)

    def step(self) -> None:
        for name, (flags, rounds) in RECIPES.items():
            if not self.has("step", name):
                flags, rounds = (flags | TINY, 1) if self.args.tiny else (flags, max(rounds, 10))
                self.keep("step", name, measure(str(self.data / "train"), name, flags, rounds, self.device))
        if self.device.type != "mps" and not self.has("step", "eigh"):  # MPS has none
            self.keep("step", "eigh", predictor_against_eigh(self.device, 32 if self.args.tiny else 2048))

    def auto(self) -> None:
        for seconds in SECONDS:
            if self.has("auto", f"{seconds} s"):
                continue
            run, began = RunFolder(self.out / f"auto-{seconds}s"), time.monotonic()
            own = {"minutes": seconds / (6000 if self.args.tiny else 60)}
            own |= {} if self.args.data else {"augment": "symbols"}
            directcopy.train(self.data, run.path, overwrite=True, **self.shared, **own)
            whole, s = time.monotonic() - began, run.settings()
            found = directcopy.evaluate(run.path, self.data, device=str(self.device))
            result = {"linear": found.trained.linear, "knn": found.trained.knn, "start": found.start.linear}
            result |= {"backbone": s.backbone, "batch_size": s.batch_size, "whole_seconds": round(whole, 1)}
            self.keep("auto", f"{seconds} s", result | run.about()["summary"])

    def paper(self) -> None:
        """The runs share the device, so that one's start, scoring or eigh leaves it busy with another's."""
        asked = {"recipe": "paper-cifar10", "precision": self.args.precision, "checkpoint_every": 10_000}
        asked |= self.shared | {"epochs": 1 if self.args.tiny else EPOCHS, "stop_on_collapse": False}
        trials = [
            Trial(name, Request(asked | {"method": name}), RunFolder(self.out / f"paper-{name}"))
            for name in self.args.methods
        ]
        waiting = [trial for trial in trials if not trial.result(paper_probe=True)]
        spawn = multiprocessing.get_context("spawn")
        workers = [spawn.Process(target=_paper_run, args=(trial, self.data)) for trial in waiting]
        deadline = time.monotonic() + 60 * self.args.minutes if self.args.stage else None
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join(deadline and max(0, deadline - time.monotonic()))
        late = [worker for worker in workers if worker.is_alive()]
        for worker in late:
            worker.terminate()  # training takes that as a request to save and stop
        for worker in late:
            worker.join()
        for trial in trials:
            if row := trial.result(paper_probe=True):
                published = PUBLISHED["paper-cifar10"][trial.setting][EPOCHS].accuracy
                own = {name: row.get(name) for name in ("status", "linear", "knn", PEEKING, "effective_rank")}
                own["precision"] = trial.run.settings().precision
                self.keep("paper", trial.setting, own | {"published_on_the_original_cifar10": published})
        if any(worker.exitcode for worker in workers if worker not in late):
            sys.exit("A run of the paper's recipe failed.")
        if late:
            print("The stage `paper` is not finished. Start it again to go on.", file=sys.stderr)
            sys.exit(NOT_FINISHED)


def _paper_run(trial: Trial, data: Path) -> None:
    torch.set_num_threads(1)
    with suppress(KeyboardInterrupt):
        train_and_score(trial, data, True, ALONE)


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?", help="a folder or a tar file")
    parser.add_argument("--stage", choices=STAGES, help="without it, all of them, to their end")
    parser.add_argument("--minutes", type=float, default=9, help="when `--stage paper` stops")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS, help="of `paper`")
    parser.add_argument("--precision", default="auto", help="of `paper`; the recipe's own is float32")
    parser.add_argument("--cuda-graph", action="store_true", help="in `auto` and `paper`")
    parser.add_argument("--out", type=Path, default=HERE / "out")
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--tiny", action="store_true", help="with --device cpu, tries this script without a GPU"
    )
    args = parser.parse_args(words)
    device = pick_device(args.device)
    if device.type == "cpu" and args.device == "auto":
        print("Skipped: there is no CUDA or MPS device.")
        return
    stages = Stages(args, device)
    try:
        for name in [args.stage] if args.stage else STAGES:
            getattr(stages, name)()
    finally:
        print(json.dumps(stages.record.content, indent=1, ensure_ascii=False))


if __name__ == "__main__":
    main()
