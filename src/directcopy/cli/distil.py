"""`directcopy distil`."""

import argparse

import directcopy
from directcopy.cli.parser import (
    DATA_HELP,
    Result,
    add_device,
    add_overwrite,
    add_reading,
    add_strict,
    keywords,
)
from directcopy.core.progress import legible
from directcopy.core.shell import quote
from directcopy.core.sizes import brief

JSON_KEYS = "out, model, size, agreement, class_agreement, speedup, speed, images and tried"
_SHOWN, _WEAK = 3, 10  # classes, and the points below the whole agreement at which one is shown


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("classifier", metavar="CLASSIFIER", help="a file that `classify --save` wrote")
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    parser.add_argument("--out", required=True, metavar="NEW", help="the .safetensors file to write")
    parser.add_argument(
        "--from", dest="from_", metavar="MODEL", help="the cheap network (default: try a few)"
    )
    parser.add_argument(
        "--size", metavar="PIXELS", help="its input size; larger is slower, and agrees better"
    )
    add_overwrite(parser)
    add_device(parser)
    add_reading(parser, size=None)
    add_strict(parser)


def run(args: argparse.Namespace) -> Result:
    result = directcopy.distil(**keywords(args))
    data = {key: getattr(result, key) for key in JSON_KEYS.replace(" and", ",").split(", ")}
    data |= {"out": args.out, "tried": [each._asdict() for each in result.tried]}
    ranked = sorted((value, name) for name, value in result.class_agreement.items() if value is not None)
    weak = [f"{name} ({value:.0f}%)" for value, name in ranked[:_SHOWN] if value < result.agreement - _WEAK]
    lines = [
        f"Saved {args.out}: {result.model} at {brief(result.size)} px, taught by {result.images:,} images.",
        f"It is {result.speedup:g} times as fast as {args.classifier}, at about "
        f"{result.speed:,.0f} images a second{' on each core' * result._on_cpu}.",
        f"On images that were left out, it gives the same class for {result.agreement:.1f}%.",
        *[f"It agrees least on {', '.join(weak)}."] * bool(weak),
        "",
        "Agreement is not accuracy: only an audit of the new file can tell that. To use it:",
        f"  directcopy classify {quote(args.out)} NEW_IMAGES --out .",
    ]
    return Result(data, "\n".join(legible(line, "") for line in lines))
