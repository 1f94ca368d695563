"""`directcopy cluster`."""

import argparse

import directcopy
from directcopy.cli.parser import Result, add_map, add_model_and_data, add_seed, add_table, keywords
from directcopy.core.progress import counted, legible

_SHOWN = 40

JSON_KEYS = "out, images, groups, sizes and typical"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    parser.add_argument(
        "--groups", type=int, metavar="K", help="how many groups to make (default: chosen for you)"
    )
    add_table(parser)
    add_map(parser)
    parser.add_argument("--sheet", metavar="FILE", help="draw each group's typical images, as .png or .jpg")
    add_seed(parser)


def run(args: argparse.Namespace) -> Result:
    clusters = directcopy.cluster(**keywords(args))
    lines = [
        f"Sorted {counted(len(clusters.paths), 'image')} into {counted(len(clusters.sizes), 'group')}, in "
        f"{args.out}.",
        "group   images  the most typical",
    ]
    lines += [
        f"{at:>5}  {size:>7,}  {legible(clusters.typical[at][0], '')}"
        for at, size in enumerate(clusters.sizes[:_SHOWN])
    ]
    lines.append(
        f"Their typical images are drawn in {args.sheet}."
        if args.sheet
        else "To see them, add --sheet groups.png"
    )
    data = {
        "out": args.out,
        "images": len(clusters.paths),
        "groups": len(clusters.sizes),
        "sizes": clusters.sizes,
    }
    return Result(data | {"typical": clusters.typical}, "\n".join(lines))
