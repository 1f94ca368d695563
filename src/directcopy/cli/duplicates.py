"""`directcopy duplicates`."""

import argparse

import directcopy
from directcopy.cli.parser import Result, add_model_and_data, add_table, keywords
from directcopy.core.progress import counted, legible

_SHOWN = 10

JSON_KEYS = "out, images, groups and spare, the number of images that could go"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    add_table(parser)


def run(args: argparse.Namespace) -> Result:
    result = directcopy.duplicates(**keywords(args))
    spare = [copy for group in result.groups for copy in group if not copy.keep]
    lines = [
        f"Found {counted(len(result.groups), 'group')} of copies among {counted(result.images, 'image')}, "
        f"and listed them in {args.out}."
    ]
    for keep, *others in result.groups[:_SHOWN]:
        more = f" and {len(others) - 2:,} more" if others[2:] else ""
        lines.append(
            legible(
                f"  keep {keep.path}, of which there is also "
                f"{', '.join(each.path for each in others[:2])}{more}",
                "",
            )
        )
    if spare:
        lines.append(f"{counted(len(spare), 'image')} could go. No file was changed: look before you delete.")
    data = {"out": args.out, "images": result.images, "groups": len(result.groups), "spare": len(spare)}
    return Result(data, "\n".join(lines))
