"""`directcopy cache`."""

import argparse

from directcopy.cli.parser import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--clear", action="store_true", help="remove all that can be rebuilt; downloaded data sets stay"
    )


def run(args: argparse.Namespace) -> Result:
    from directcopy.data import cache

    lines = [f"Cache folder: {cache.cache_folder()}  (DIRECTCOPY_CACHE moves it)"]
    freed = sum(entry.bytes for entry in cache.clear()) if args.clear else 0
    if args.clear:
        lines.append(f"Freed {cache.human_bytes(freed)}.")
    sizes: dict[tuple[str, str], int] = {}
    for entry in cache.entries():
        sizes[entry.kind, entry.source] = sizes.get((entry.kind, entry.source), 0) + entry.bytes
    lines += [f"{cache.human_bytes(size):>9}  {kind:<10}  {source}" for (kind, source), size in sizes.items()]
    lines.append(f"{cache.human_bytes(sum(sizes.values())):>9}  in all" if sizes else "It is empty.")
    data = {
        "folder": str(cache.cache_folder()),
        "bytes": sum(sizes.values()),
        "entries": [
            {"kind": kind, "source": source, "bytes": size} for (kind, source), size in sizes.items()
        ],
    }
    return Result(data | ({"freed": freed} if args.clear else {}), "\n".join(lines))
