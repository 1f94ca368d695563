"""`directcopy report`."""

import argparse
import os
from pathlib import Path

import directcopy
from directcopy.cli.parser import Result, add_device, add_model, add_overwrite, add_reading, keywords
from directcopy.core.files import user_path

JSON_KEYS = "report, the page's path"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "data", metavar="DATA", nargs="?", help="images, with or without labels (default: the run's own)"
    )
    parser.add_argument(
        "--out",
        metavar="FILE",
        help="the page to write (default: report.html, in the run folder if MODEL is one)",
    )
    add_overwrite(parser)
    add_device(parser)
    add_reading(parser)


def run(args: argparse.Namespace) -> Result:
    folder = user_path(args.model) if os.path.isdir(user_path(args.model)) else Path()  # noqa: PTH112
    args.out = args.out or folder / "report.html"
    page = directcopy.report(**keywords(args)).path
    return Result({"report": str(page)}, f"Wrote {page}. Open it in a browser.")
