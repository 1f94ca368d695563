"""`directcopy count`."""

import argparse

import directcopy
from directcopy.cli.parser import Once, Result, add_model_and_data, add_overwrite, add_units, keywords
from directcopy.core.progress import counted, legible

JSON_KEYS = "out, images, width, partly_marked, unlike and classes, each with its count"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser, whole=True)
    help = "every object of a few images: a table of path, x, y and any label, or boxes"
    parser.add_argument("--marks", action=Once, metavar="MARKS", help=help)
    help = "the folder for objects.csv, counts.csv and overlays"
    parser.add_argument("--out", required=True, metavar="FOLDER", help=help)
    help = "an object's usual width (default: from the marks)"
    parser.add_argument("--width", type=float, metavar="PIXELS", help=help)
    help = "keep the counter in this .safetensors file, to use as MODEL"
    parser.add_argument("--save", metavar="FILE", help=help)
    add_overwrite(parser)
    add_units(parser)


def run(args: argparse.Namespace) -> Result:
    result = directcopy.count(**keywords(args))
    totals = dict(zip(result.classes, result.counts.sum(0).tolist(), strict=True))
    found = f"{counted(sum(totals.values()), 'object')} in {counted(len(result.paths), 'image')}"
    lines = [f"Found {found}. Look at the overlays in {args.out}."]
    if result.unlike:
        lines.insert(0, "Do not trust the counts that counts.csv marks as `unlike` what was learned from.")
    if result.partly_marked:
        lines.insert(0, "The counts are rough, since some marked images seem to have objects with no mark.")
    lines += [f"{total:>9,}  {legible(name, '')}" for name, total in totals.items()]
    about = {"out": args.out, "images": len(result.paths), "width": result.width, "unlike": result.unlike}
    classes = {name: {"count": total} for name, total in totals.items()}
    return Result(about | {"partly_marked": result.partly_marked, "classes": classes}, "\n".join(lines))
