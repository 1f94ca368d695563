"""`directcopy embed`."""

import argparse

from directcopy.cli.parser import Result
from directcopy.files import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument("data", metavar="DATA", help="the images; all splits are read")
    parser.add_argument("--out", required=True, metavar="FILE", help="a .npz, .parquet or .csv file")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:1 or mps")
    parser.add_argument(
        "--strict", action="store_true", help="refuse unreadable files instead of skipping them"
    )


def run(args: argparse.Namespace) -> Result:
    from directcopy.artifacts.run_folder import RunFolder
    from directcopy.embeddings.embedding import embed

    out = user_path(args.out)
    done = embed(RunFolder.open(args.run), args.data, out, args.device, args.strict)
    count = f"{done['images']:,} vector{'s' * (done['images'] != 1)}"
    skipped = f" Unreadable files left out: {done['skipped']:,}." if done["skipped"] else ""
    return Result(done, f"Wrote {count} of {done['dim']} numbers to {done['out']}.{skipped}")
