"""`directcopy segment`."""

import argparse

import directcopy
from directcopy.cli.parser import (
    Once,
    Result,
    add_model_and_data,
    add_overwrite,
    add_patch,
    add_units,
    keywords,
)
from directcopy.core.progress import counted, legible

JSON_KEYS = "out, images, patch, unlike, unit and classes, each with value, pixels, share and area"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser, whole=True)
    parser.add_argument(
        "--marks",
        action=Once,
        metavar="MARKS",
        help="a table with the columns path, x, y and label, or a folder of partly painted masks",
    )
    parser.add_argument(
        "--out", required=True, metavar="FOLDER", help="the folder for masks, overlays and areas.csv"
    )
    parser.add_argument(
        "--save", metavar="FILE", help="keep the segmenter in this .safetensors file, to use as MODEL"
    )
    add_overwrite(parser)
    add_patch(parser, "chosen from the marks")
    add_units(parser)
    parser.add_argument(
        "--classes",
        metavar="VALUE=NAME,...",
        help="the classes in painted masks, as in 1=soil,2-9=plant,#0000ff=water; all else is unpainted",
    )
    parser.add_argument(
        "--unpainted", metavar="VALUE", help="the value of unpainted pixels in masks, or none"
    )


def run(args: argparse.Namespace) -> Result:
    result = directcopy.segment(**keywords(args))
    pixels, areas = result.pixels.sum(0).tolist(), result.areas.sum(0).tolist()
    unit = result.units[0] if len(set(result.units)) == 1 else ""
    lines = [f"Segmented {counted(len(result.paths), 'image')}, in {args.out}. Look at the overlays there."]
    if result.unlike:
        unlike = sum(map(bool, result._columns["unlike"])) // len(result.classes)
        some = f"{unlike:,} of these images, marked `unlike` in areas.csv,"
        subject = (
            "These images are" if unlike == len(result.paths) else f"{some} {'are' if unlike > 1 else 'is'}"
        )
        lines.insert(0, f"{subject} unlike those that were learned from, so do not trust the areas.")
    classes = {}
    for name, value, count, area in zip(result.classes, result.values, pixels, areas, strict=True):
        share = 100 * count / max(1, sum(pixels))
        classes[name] = {
            "value": value,
            "pixels": count,
            "share": round(share, 4),
            "area": area if unit else None,
        }
        amount = f"{area:,.0f}" if area >= 1000 else f"{area:.4g}"
        size = f"{amount:>18} {legible(unit, '')}" if unit else f"{count:>15,} pixels"
        lines.append(f"{share:>6.1f}% {size}  {legible(name, '')}")
    about = {"out": args.out, "images": len(result.paths), "patch": result.patch, "unit": unit or None}
    return Result(about | {"unlike": result.unlike, "classes": classes}, "\n".join(lines))
