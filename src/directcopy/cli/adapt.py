"""`directcopy adapt`."""

import argparse
import shlex
from typing import get_args

import directcopy
from directcopy.cli.parser import Result, add_device, add_labels, add_reading, keywords
from directcopy.config.choices import Preset
from directcopy.progress import counted, duration
from directcopy.runtime.launch import is_first_process


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", help="a folder, archive, array file, manifest or data set name"
    )
    parser.add_argument("--out", metavar="RUN", required=True, help="the run folder to write")
    parser.add_argument("--overwrite", action="store_true", help="replace a run that is in RUN")
    parser.add_argument(
        "--from",
        dest="from_",
        action="append",
        metavar="MODEL",
        help="a pretrained model or a run (default: DINOv2-S); if repeated, the models are joined",
    )
    add_labels(parser, "labelled images to choose the blend by; without them no label is read")
    parser.add_argument("--minutes", type=float, default=5, help="the most that it may take (default: 5)")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    add_device(parser)
    add_reading(parser, "at which the models see the images (default: the model's own, if --minutes allow)")
    parser.add_argument(
        "--strict", action="store_true", help="refuse unreadable files instead of skipping them"
    )
    chosen = parser.add_argument_group("chosen for you, unless you give them")
    chosen.add_argument("--augment", choices=get_args(Preset), help="what kind of images these are")
    chosen.add_argument("--alpha", type=float, help="the paper's α: the smaller, the harder it adapts")
    chosen.add_argument("--eta", type=float, help="the paper's η: directions with ρ² ≤ 4η are dropped")


def run(args: argparse.Namespace) -> Result:
    from directcopy.adapting.saving import summary_of
    from directcopy.encoder.run_folder import RunFolder

    directcopy.adapt(**keywords(args))
    if not is_first_process():
        return Result({}, "")
    data, out, summary = args.data, args.out, summary_of(RunFolder.open(args.out))
    done = f"Adapted {summary['model']} to" if summary["adapted"] else f"Made {summary['model']} ready for"
    run, images = shlex.quote(out), shlex.quote(data)
    return Result(
        summary,
        f"{done} {counted(summary['images'], 'image')} in {duration(summary['seconds'])}. The run is in "
        f"{out}.\n"
        f"To choose images to label: directcopy pick {run} {images} --count 50 --out labels.csv\n"
        f"To see whether it helped:  directcopy eval {run} LABELLED_IMAGES",
    )
