"""`directcopy train`."""

import argparse

from directcopy.cli.parser import DATA_HELP, Result, reading_flags
from directcopy.cli.settings import add_settings_flags, asked_for
from directcopy.core.progress import duration
from directcopy.core.shell import quote

JSON_KEYS = "steps, epochs, images, seconds, images_per_second, effective_rank and skipped"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    parser.add_argument("--out", metavar="RUN", required=True, help="the run folder to write")
    parser.add_argument("--resume", action="store_true", help="go on from RUN's checkpoint, if it has one")
    parser.add_argument("--overwrite", action="store_true", help="replace a run that is in RUN")
    add_settings_flags(parser)


def run(args: argparse.Namespace) -> Result:
    asked = asked_for(args)
    from directcopy.tasks.fit.train import train_in

    summary = train_in(args.out, args.data, asked, args.resume, args.overwrite, reading_flags(args)).summary
    rank = f", effective rank {summary['effective_rank']:.1f}" if summary["effective_rank"] else ""
    return Result(
        summary,
        f"Trained for {summary['steps']:,} steps in {duration(summary['seconds'])} on {summary['images']:,} "
        f"images ({summary['images_per_second']:,.0f} images/s{rank}). The run is in {args.out}.\n"
        f"To score it: directcopy eval {quote(args.out)} LABELLED_IMAGES",
    )
