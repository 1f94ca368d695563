"""`directcopy similar`."""

import argparse

import directcopy
from directcopy.cli.parser import Result, add_map, add_model_and_data, add_overwrite, keywords
from directcopy.core.progress import legible

JSON_KEYS = "results, each with path and similarity"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser, "the images to search")
    parser.add_argument(
        "--query",
        required=True,
        action="append",
        metavar="IMAGE",
        help="the image to look for: a file, or a path within DATA; repeat it to find what is like them all",
    )
    parser.add_argument(
        "--top", type=int, default=10, metavar="K", help="how many images to list (default: 10)"
    )
    parser.add_argument("--out", metavar="FILE", help="also list them in a table, as .csv or .parquet")
    parser.add_argument("--sheet", metavar="FILE", help="also draw up to 100 of them, as .png or .jpg")
    add_map(parser)
    add_overwrite(parser)


def run(args: argparse.Namespace) -> Result:
    matches = directcopy.similar(**keywords(args))
    lines = [f"{similarity:.4f}  {legible(path, '')}" for path, similarity in matches]
    return Result({"results": [match._asdict() for match in matches]}, "\n".join(lines))
