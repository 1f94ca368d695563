"""`directcopy label`."""

import argparse
import json

import directcopy
from directcopy.cli.parser import add_labels, add_model_and_data, keywords
from directcopy.cli.pick import add_task

JSON_KEYS = "address and out"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser, without_model="without one, a model is adapted to DATA first")
    parser.add_argument(
        "--out",
        required=True,
        metavar="FOLDER",
        help="the project's folder; name it again to go on with its labels",
    )
    add_labels(parser, "bring in labels made elsewhere, which never replace the project's own")
    add_task(parser, "what a label is: one class (the default), or any number of tags")
    parser.add_argument(
        "--port",
        type=int,
        metavar="N",
        help="the page's port (default: the project's last one, or a free one)",
    )
    parser.add_argument("--no-browser", action="store_true", help="only print the page's address")
    parser.add_argument(
        "--overwrite", action="store_true", help="let Export replace files that someone has changed since"
    )


def run(args: argparse.Namespace) -> None:
    """The address is the whole result, and is printed while the command still runs."""

    def announce(address: str) -> None:
        as_json = getattr(args, "json", False)
        print(json.dumps({"address": address, "out": args.out}) if as_json else address, flush=True)

    directcopy.label(**keywords(args), announce=announce)
