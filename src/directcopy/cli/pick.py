"""`directcopy pick`."""

import argparse
import shlex

import directcopy
from directcopy.cli.parser import Result, add_labels, add_model_and_data, add_table, keywords
from directcopy.progress import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    parser.add_argument("--count", required=True, type=int, metavar="N", help="how many to pick")
    add_table(parser)
    add_labels(parser, "the labels so far, to pick the next round")
    parser.add_argument(
        "--copy-to", metavar="FOLDER", help="also copy them here, to be sorted into class folders"
    )
    parser.add_argument("--seed", type=int, default=0, help="default: 0")


def run(args: argparse.Namespace) -> Result:
    found = directcopy.pick(**keywords(args))
    task = (
        f"Sort the copies in {args.copy_to} into a folder for each class"
        if args.copy_to
        else "Fill in its label column"
    )
    labels = [
        word for each in (*(args.labels or ()), args.copy_to or args.out) for word in ("--labels", each)
    ]
    command = shlex.join(["directcopy", "classify", args.model, args.data, *labels, "--out", "classes.csv"])
    return Result(
        {"out": args.out, "images": found.images, "paths": found.paths},
        f"Picked {len(found.paths):,} of {counted(found.images, 'image')}, and listed them in "
        f"{args.out}.\n{task}, and then run:\n  {command}",
    )
