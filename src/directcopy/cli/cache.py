"""`directcopy cache`."""

import argparse

import directcopy
from directcopy.cli.parser import Result

JSON_KEYS = "folder, bytes, entries and, after --clear, freed"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--clear",
        action="store_true",
        help="remove all that can be rebuilt, but not downloaded data sets and models",
    )


def run(args: argparse.Namespace) -> Result:
    from directcopy.data.cache import human_bytes

    contents = directcopy.cache(clear=args.clear)
    lines = [f"Cache folder: {contents.folder}  (DIRECTCOPY_CACHE moves it)"]
    if args.clear:
        lines.append(f"Freed {human_bytes(contents.freed)}.")
    lines += [f"{human_bytes(size):>9}  {kind:<10}  {source}" for kind, source, size in contents.entries]
    lines.append(f"{human_bytes(contents.bytes):>9}  in all" if contents.entries else "It is empty.")
    data = {
        "folder": str(contents.folder),
        "bytes": contents.bytes,
        "entries": [each._asdict() for each in contents.entries],
    }
    return Result(data | ({"freed": contents.freed} if args.clear else {}), "\n".join(lines))
