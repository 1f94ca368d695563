"""`directcopy reproduce`."""

import argparse

import directcopy
from directcopy.cli.parser import Result, reading_flags
from directcopy.cli.settings import add_settings_flags, asked_for
from directcopy.core.files import user_path
from directcopy.tasks.evaluate.studies.definitions import PAPER_SEEDS, STUDIES

JSON_KEYS = "study and results"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", choices=STUDIES, metavar="STUDY", help=f"what to vary: {', '.join(STUDIES)}")
    parser.add_argument("--data", required=True, help="labelled images, or a name such as cifar10")
    parser.add_argument("--out", metavar="DIR", required=True, help="the folder for the runs and the results")
    parser.add_argument(
        "--seeds",
        type=int,
        default=PAPER_SEEDS,
        metavar="N",
        help="how many runs of each setting (default: %(default)s)",
    )
    parser.add_argument(
        "--paper-probe",
        action="store_true",
        help="also score as the authors did, which peeks at the test set",
    )
    parser.add_argument("--overwrite", action="store_true", help="discard the runs that are in DIR")
    add_settings_flags(parser)


def run(args: argparse.Namespace) -> Result:
    asked, out = asked_for(args).asked, user_path(args.out)
    options = {name: getattr(args, name) for name in ("seeds", "paper_probe", "overwrite")}
    results = directcopy.reproduce(
        args.study, args.data, out, config=args.config, **options, **asked, **reading_flags(args)
    )
    return Result(
        {"study": args.study, "results": results.rows},
        f"{results.markdown}\nWrote results.csv, results.md and results.png in {out}.",
    )
