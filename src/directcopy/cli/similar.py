"""`directcopy similar`."""

import argparse

from directcopy import progress
from directcopy.cli.parser import Result
from directcopy.errors import InputError
from directcopy.files import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument("data", metavar="DATA", help="the images to search")
    parser.add_argument("--query", required=True, metavar="IMAGE", help="a file, or a path within DATA")
    parser.add_argument("--top", type=int, default=10, metavar="K", help="how many to list (default: 10)")
    parser.add_argument("--sheet", metavar="FILE", help="also draw them, as .png or .jpg")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:1 or mps")
    parser.add_argument(
        "--strict", action="store_true", help="refuse unreadable files instead of skipping them"
    )


def run(args: argparse.Namespace) -> Result:
    if args.top < 1:
        raise InputError(f"--top must be at least 1, not {args.top}.")
    from directcopy.artifacts.run_folder import RunFolder
    from directcopy.embeddings.search import similar
    from directcopy.embeddings.sheet import MOST_MATCHES

    sheet = None if args.sheet is None else user_path(args.sheet)
    matches = similar(
        RunFolder.open(args.run), args.data, args.query, args.top, sheet, args.device, args.strict
    )
    if sheet:
        progress.note(f"Drew the query and the nearest {min(len(matches), MOST_MATCHES)} in {sheet}.")
    lines = [f"{similarity:.4f}  {_printable(path)}" for path, similarity in matches]
    return Result({"results": [match._asdict() for match in matches]}, "\n".join(lines))


def _printable(path: str) -> str:
    """One line, with nothing that a terminal would obey."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in path)
