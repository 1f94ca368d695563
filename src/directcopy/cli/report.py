"""`directcopy report`."""

import argparse

from directcopy.cli.parser import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument(
        "data", metavar="DATA", nargs="?", help="images, with or without labels (default: the run's own)"
    )
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:1 or mps")


def run(args: argparse.Namespace) -> Result:
    from directcopy.artifacts.run_folder import RunFolder
    from directcopy.report import write_report

    page = write_report(RunFolder.open(args.run), args.data, device=args.device)
    return Result({"report": str(page)}, f"Wrote {page}. Open it in a browser.")
