"""`directcopy reproduce`."""

import argparse

from directcopy.cli.parser import Result
from directcopy.cli.settings import add_settings_flags, asked_for
from directcopy.errors import InputError
from directcopy.files import user_path
from directcopy.studies.definitions import PAPER_SEEDS, STUDIES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", choices=STUDIES, metavar="STUDY", help=", ".join(STUDIES))
    parser.add_argument("--data", required=True, help="labelled images, or a name such as cifar10")
    parser.add_argument(
        "--out", metavar="DIR", required=True, help="for runs and results; finished runs are kept"
    )
    parser.add_argument("--seeds", type=int, default=PAPER_SEEDS, metavar="N", help="default: %(default)s")
    parser.add_argument(
        "--paper-probe", action="store_true", help="add the authors' probe, which peeks at the test set"
    )
    parser.add_argument("--resume", action="store_true", help="accepted as in train; a study always resumes")
    parser.add_argument("--overwrite", action="store_true", help="discard the runs that are in DIR")
    add_settings_flags(parser)


def run(args: argparse.Namespace) -> Result:
    asked = asked_for(args)
    if args.resume and args.overwrite:
        raise InputError("--resume keeps the finished runs and --overwrite discards them. Give one of them.")
    from directcopy.studies.study import reproduce

    out = user_path(args.out)
    results = reproduce(args.study, args.data, out, asked, args.seeds, args.paper_probe, args.overwrite)
    return Result(
        {"study": args.study, "results": results.rows},
        f"{results.markdown}\nWrote results.csv, results.md and results.png in {out}.",
    )
