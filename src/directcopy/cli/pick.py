"""`directcopy pick`."""

import argparse
from collections.abc import Sequence
from typing import get_args

import directcopy
from directcopy.cli.parser import (
    Result,
    add_labels,
    add_model_and_data,
    add_seed,
    add_table,
    keywords,
    reading_flags,
)
from directcopy.core.config.choices import TaskName
from directcopy.core.progress import counted
from directcopy.core.shell import command_line

JSON_KEYS = "out, images and paths"
_HOW_TO_LABEL = {  # in folders, and in a table
    "class": ("a folder for each class", ""),
    "tags": (
        "a folder for each tag, copying those that have several, with a folder called none for the rest",
        " with each image's tags, as in cars;trees, or with none if it has no tag",
    ),
    "number": ("folders that are named after their numbers", " with each image's number"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    parser.add_argument("--count", required=True, type=int, metavar="N", help="how many images to pick")
    add_table(parser)
    add_labels(parser, "the labels so far")
    add_task(parser)
    parser.add_argument(
        "--audit",
        action="store_true",
        help="take a random sample, to measure the accuracy; an audit among --labels is continued",
    )
    parser.add_argument(
        "--copy-to",
        metavar="FOLDER",
        help="also copy the images here, to be sorted into a folder for each class",
    )
    parser.add_argument(
        "--sheet", metavar="FILE", help="also draw the images in one picture, as .png or .jpg"
    )
    add_seed(parser)


def add_task(
    parser: argparse.ArgumentParser,
    help: str = "what a label is: one class (the default), any number of tags, or a grade or measurement",
) -> None:
    parser.add_argument("--task", choices=get_args(TaskName), help=help)


def run(args: argparse.Namespace) -> Result:
    from directcopy.tasks.classify.classify import unused_table

    picks = directcopy.pick(**keywords(args))
    folders, cells = _HOW_TO_LABEL[args.task or "class"]
    task = (
        f"Sort the copies in {args.copy_to} into {folders}"
        if args.copy_to
        else f"Fill in its label column{cells}"
    )
    command = next_command("classify", args, [*(args.labels or ()), args.copy_to or args.out])
    how = " at random" if args.audit else ""
    return Result(
        {"out": args.out, "images": picks.images, "paths": picks.paths},
        f"Picked {len(picks.paths):,} of {counted(picks.images, 'image')}{how}, and listed them in "
        f"{args.out}.\n{task}, and then run:\n  {command} --out {unused_table('classes')}",
    )


def next_command(name: str, args: argparse.Namespace, labels: Sequence[str]) -> str:
    """Return another command on the same model and data, which reads the images as this one did."""
    flags = reading_flags(args) | {key: getattr(args, key) for key in ("size", "resize", "precision", "task")}
    words = ["directcopy", name, args.model, args.data]
    for flag, given in (flags | {"labels": list(dict.fromkeys(labels))}).items():
        for value in given if isinstance(given, list) else [] if given is None else [given]:
            words += [f"--{flag}={value}"] if str(value).startswith("-") else [f"--{flag}", str(value)]
    return command_line(*words)
