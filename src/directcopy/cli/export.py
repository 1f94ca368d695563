"""`directcopy export`."""

import argparse

from directcopy.cli.parser import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument(
        "--format", required=True, choices=("timm", "torchvision", "onnx"), help="onnx holds every backbone"
    )
    parser.add_argument(
        "--out", required=True, metavar="PATH", help="a folder, or a .onnx, .safetensors, .pt or .pth file"
    )


def run(args: argparse.Namespace) -> Result:
    from directcopy import progress
    from directcopy.artifacts.run_folder import RunFolder
    from directcopy.export.exporting import export

    done = export(RunFolder.open(args.run).encoder(), args.format, args.out)
    progress.note(
        f"Wrote {', '.join(done['files'])}.\n"
        f"In {args.format} it gives the encoder's outputs to within {done['difference']:.1g}. To load it:\n"
    )
    return Result(done, done["code"])
