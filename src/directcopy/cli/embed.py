"""`directcopy embed`."""

import argparse

import directcopy
from directcopy.cli.parser import Result, add_model_and_data, add_overwrite, keywords
from directcopy.core.files import user_path
from directcopy.core.progress import counted
from directcopy.core.shell import quote

JSON_KEYS = "out, images, dim and skipped"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    parser.add_argument(
        "--out", required=True, metavar="FILE", help="the file to write, as .npz, .parquet or .csv"
    )
    parser.add_argument(
        "--thumbnails", action="store_true", help="add small pictures to a .parquet file, for browsing"
    )
    add_overwrite(parser)


def run(args: argparse.Namespace) -> Result:
    embedded, out = directcopy.embed(**keywords(args)), str(user_path(args.out))
    dim, skipped = embedded.stored.shape[1], len(embedded.skipped)
    text = f"Wrote {counted(len(embedded), 'vector')} of {dim} numbers to {out}."
    if skipped:
        text += f" Unreadable files left out: {skipped:,}."
    if args.thumbnails:
        text += (
            "\nTo browse them as a map:\n  pip install embedding-atlas\n  embedding-atlas "
            f"{quote(out)} --x x --y y --image image"
        )
    return Result({"out": out, "images": len(embedded), "dim": dim, "skipped": skipped}, text)
