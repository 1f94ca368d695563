"""`directcopy adapt`."""

import argparse
from typing import get_args

import directcopy
from directcopy.cli.parser import (
    DATA_HELP,
    Result,
    add_device,
    add_labels,
    add_reading,
    add_seed,
    add_strict,
    keywords,
)
from directcopy.core.config.choices import Preset
from directcopy.core.launch import is_first_process
from directcopy.core.progress import counted, duration
from directcopy.core.shell import quote

JSON_KEYS = "model, size, images, seconds, adapted, overran, reason, agreement and candidates"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    parser.add_argument("--out", metavar="RUN", required=True, help="the run folder to write")
    parser.add_argument("--overwrite", action="store_true", help="replace a run that is in RUN")
    parser.add_argument(
        "--from",
        dest="from_",
        action="append",
        metavar="MODEL",
        help="the model to adapt (default: facebook/dinov2-small); repeat it to join several",
    )
    add_labels(parser, "labels that decide how much each part of a vector counts")
    parser.add_argument(
        "--minutes",
        type=float,
        default=5,
        help="the longest that it may take, apart from the download and the report (default: 5)",
    )
    add_seed(parser)
    add_device(parser)
    add_reading(parser, "the size at which the model sees each image (default: its own, if --minutes allow)")
    add_strict(parser)
    chosen = parser.add_argument_group("chosen for you, unless you give them")
    chosen.add_argument(
        "--augment",
        choices=get_args(Preset),
        help="what kind of images these are, which decides how their views differ",
    )
    chosen.add_argument("--alpha", type=float, help="the paper's α; a smaller one adapts harder")
    chosen.add_argument("--eta", type=float, help="the paper's η; a larger one drops more features")
    chosen.add_argument("--steps", type=int, help="the training steps of each small network; 0 trains none")


def run(args: argparse.Namespace) -> Result:
    from directcopy.adapting.saving import summary_of
    from directcopy.encoder.run_folder import RunFolder

    directcopy.adapt(**keywords(args))
    if not is_first_process():
        return Result({}, "")
    data, out, summary = args.data, args.out, summary_of(RunFolder.open(args.out))
    done = f"Adapted {summary['model']} to" if summary["adapted"] else f"Made {summary['model']} ready for"
    run, images = quote(out), quote(data)
    return Result(
        summary,
        f"{done} {counted(summary['images'], 'image')} in {duration(summary['seconds'])}. The run is in "
        f"{out}.\n"
        f"To choose images to label: directcopy pick {run} {images} --count 50 --out labels.csv\n"
        f"To see whether it helped:  directcopy eval {run} LABELLED_IMAGES",
    )
