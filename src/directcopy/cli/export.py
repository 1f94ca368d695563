"""`directcopy export`."""

import argparse
from dataclasses import asdict

import directcopy
from directcopy.cli.parser import Result, add_labels, add_model, add_overwrite, add_reading, keywords
from directcopy.cli.pick import add_task
from directcopy.core import progress

JSON_KEYS = "files, difference and code"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_reading(parser)
    add_overwrite(parser)
    parser.add_argument(
        "--format",
        required=True,
        choices=("timm", "torchvision", "onnx"),
        help="the library that is to load it; only onnx can hold every encoder",
    )
    parser.add_argument(
        "--out",
        required=True,
        metavar="PATH",
        help="the folder, or the .onnx, .safetensors, .pt or .pth file, to write",
    )
    parser.add_argument("--script", metavar="FILE.py", help="write the Python lines that use it to this file")
    add_labels(parser, "fit a classifier to these labels, and export that")
    add_task(parser)
    parser.add_argument(
        "--int8",
        action="store_true",
        help="store a transformer's weights in 8 bits, for a much smaller ONNX file",
    )


def run(args: argparse.Namespace) -> Result:
    done = directcopy.export(**keywords(args))
    how = (
        f"with a cosine of at least {1 - done.difference:.3f}"
        if args.int8
        else f"to within {done.difference:.1g}"
    )
    written = f"Wrote {', '.join(done.files)}.\nIn {args.format} it gives the encoder's outputs {how}."
    if args.script:
        return Result(asdict(done), written)
    progress.note(f"{written} To load it:\n")
    return Result(asdict(done), done.code)
