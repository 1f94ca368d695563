"""`directcopy pick`."""

import argparse
import shlex
from collections.abc import Sequence

import directcopy
from directcopy.cli.parser import Result, add_labels, add_model_and_data, add_table, keywords, reading_flags
from directcopy.progress import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    parser.add_argument("--count", required=True, type=int, metavar="N", help="how many to pick")
    add_table(parser)
    add_labels(parser, "the labels so far, to pick the next round")
    parser.add_argument(
        "--audit", action="store_true", help="draw a random sample, to check the classifier by"
    )
    parser.add_argument(
        "--copy-to", metavar="FOLDER", help="also copy them here, to be sorted into class folders"
    )
    parser.add_argument("--sheet", metavar="FILE", help="also draw them, as .png or .jpg")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")


def run(args: argparse.Namespace) -> Result:
    found = directcopy.pick(**keywords(args))
    task = (
        f"Sort the copies in {args.copy_to} into a folder for each class"
        if args.copy_to
        else "Fill in its label column"
    )
    command = next_command("classify", args, [*(args.labels or ()), args.copy_to or args.out])
    how = " at random" if args.audit else ""
    return Result(
        {"out": args.out, "images": found.images, "paths": found.paths},
        f"Picked {len(found.paths):,} of {counted(found.images, 'image')}{how}, and listed them in "
        f"{args.out}.\n{task}, and then run:\n  {command} --out classes.csv",
    )


def next_command(name: str, args: argparse.Namespace, labels: Sequence[str]) -> str:
    """Another command on the same model and data, which reads and embeds the images as this one did."""
    flags = reading_flags(args) | {key: getattr(args, key) for key in ("size", "resize", "precision")}
    words = ["directcopy", name, args.model, args.data]
    for flag, given in (flags | {"labels": list(dict.fromkeys(labels))}).items():
        for value in given if isinstance(given, list) else [] if given is None else [given]:
            words += [f"--{flag}={value}"] if str(value).startswith("-") else [f"--{flag}", str(value)]
    return shlex.join(words)
