"""`directcopy outliers`."""

import argparse

import directcopy
from directcopy.cli.parser import Once, Result, add_map, add_model_and_data, add_patch, add_table, keywords
from directcopy.core.progress import counted, legible

_SHOWN = 10

JSON_KEYS = "out, images, threshold, unusual (a count) and unlike; the last three need --normal"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    parser.add_argument(
        "--normal",
        action=Once,
        metavar="DATA",
        help="compare with these good images, which also set a threshold",
    )
    add_table(parser)
    parser.add_argument(
        "--masks",
        metavar="FOLDER",
        help="with --normal, write masks that show where each image is unusual",
    )
    add_patch(parser, "chosen from the images' size")
    add_map(parser)


def run(args: argparse.Namespace) -> Result:
    result = directcopy.outliers(**keywords(args))
    lines = [result.why_unlike] * result.unlike + [
        f"Scored {counted(len(result.paths), 'image')}, in {args.out}. A typical one scores 1. The most "
        "unusual:"
    ]
    lines += [
        f"{score:>7.2f}  {legible(path, '')}"
        for path, score in zip(result.paths[:_SHOWN], result.scores, strict=False)
    ]
    unusual = None if result.threshold is None else len(result.unusual)
    if result.unlike:
        lines.append(
            f"Above the threshold of {result.threshold:.2f}: {counted(len(result.unusual), 'image')}."
        )
    elif args.masks:
        lines.append(
            f"Above {result.threshold:.2f}, which good images seldom are: "
            f"{counted(len(result.unusual), 'image')}. The overlays in {args.masks} show where."
        )
    elif unusual is not None:
        lines.append(
            f"Above {result.threshold:.2f}, which only one normal image in twenty is: "
            f"{counted(unusual, 'image')}."
        )
    data = {"out": args.out, "images": len(result.paths), "threshold": result.threshold, "unusual": unusual}
    return Result(data | {"unlike": result.unlike}, "\n".join(lines))
