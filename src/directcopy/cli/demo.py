"""`directcopy demo`."""

import argparse

from directcopy.cli.eval import table
from directcopy.cli.parser import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="RUN", help="the run folder (default: a new directcopy-demo folder)")
    parser.add_argument("--overwrite", action="store_true", help="replace a run that is in RUN")
    parser.add_argument("--steps", type=int, help="train for this many steps instead of 50 seconds")


def run(args: argparse.Namespace) -> Result:
    from directcopy.demo import run_demo

    folder, result = run_demo(args.out, args.overwrite, args.steps)
    return Result(
        result,
        f"{table(result, per_class=False)}\n\n"
        f"To see what it learned, open {folder.path / 'report.html'}\n"
        "To do the same with your own images: directcopy train YOUR_FOLDER --out run",
    )
