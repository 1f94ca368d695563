"""`directcopy classify`."""

import argparse
from collections import Counter

import directcopy
from directcopy.cli.parser import Result, add_labels, add_map, add_model_and_data, add_table, keywords
from directcopy.progress import counted, legible

_SHOWN = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    add_labels(parser, "a filled-in manifest, or a folder for each class", required=True)
    add_table(parser)
    add_map(parser, "the classes")


def run(args: argparse.Namespace) -> Result:
    found = directcopy.classify(**keywords(args))
    counts = dict(Counter(found.labels).most_common())
    lines = [
        f"Classified {counted(len(found.paths), 'image')} from {counted(found.labelled, 'label')}, in "
        f"{args.out}."
    ]
    lines += [f"{count:>9,}  {legible(name, '')}" for name, count in list(counts.items())[:_SHOWN]]
    if len(counts) > _SHOWN:
        lines.append(f"{'':>9}  and {len(counts) - _SHOWN:,} more classes")
    if found.expected_accuracy is None:
        lines.append("To estimate the accuracy, give at least two labels for each class.")
    else:
        lines.append(
            f"Expect an accuracy of {found.expected_accuracy:.0f}% ± {found.margin:.0f}, by leaving out "
            "one label, or one group of like ones, at a time."
        )
    if found.suspects:
        lines.append(
            f"Worth a second look, since the other labels speak against them: {len(found.suspects):,}"
        )
        lines += [
            legible(f"  {each.path} is labelled {each.label}, but looks like {each.looks_like}", "")
            for each in found.suspects[:_SHOWN]
        ]
    data = {"out": args.out, "images": len(found.paths), "labelled": found.labelled, "class_counts": counts}
    data |= {"expected_accuracy": found.expected_accuracy, "margin": found.margin}
    return Result(data | {"suspects": [each._asdict() for each in found.suspects]}, "\n".join(lines))
