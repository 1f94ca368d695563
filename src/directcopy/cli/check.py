"""`directcopy check DATA`."""

import argparse
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import directcopy
from directcopy.cli.parser import DATA_HELP, Result, add_reading, keywords

if TYPE_CHECKING:
    from directcopy.data.inspection import Audit

_SHOWN = 10

JSON_KEYS = "images, splits, classes, class_counts, unreadable, duplicates, leaks and warnings"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    add_reading(parser, "the size at which a model will see each image (default: 224)", embeds=False)


def run(args: argparse.Namespace) -> Result:
    result = directcopy.check(**keywords(args))
    data = {
        "images": result.images,
        "splits": result.splits,
        "classes": list(result.class_counts),
        "class_counts": result.class_counts,
        "unreadable": [skipped._asdict() for skipped in result.unreadable],
        "duplicates": result.duplicates,
        "leaks": result.leaks,
        "warnings": result.warnings,
    }
    return Result(data, "\n".join([*_summary(result), "", *_problems(result)]))


def _summary(result: "Audit") -> Iterator[str]:
    yield f"Images   {result.images:,}"
    if not result.images:
        return
    yield f"Splits   {_counts(result.splits.items()) or 'none'}"
    yield f"Classes  {_balance(result)}"
    if result.class_counts:
        yield f"         {_counts(sorted(result.class_counts.items(), key=lambda pair: -pair[1]))}"
    yield f"Sizes    {_sizes(result)}"
    yield f"Bands    {_counts(result.bands.most_common())}"
    yield f"Depths   {_counts(result.depths.most_common())}"


def _counts(pairs: Iterable[tuple[object, int]]) -> str:
    words = [f"{name} ({count:,})" for name, count in pairs]
    if len(words) > _SHOWN:
        words[_SHOWN - 3 : -3] = ["..."]
    return ", ".join(words)


def _balance(result: "Audit") -> str:
    counts = result.class_counts.values()
    if not counts:
        return "none; only `eval` needs the images to have labels"
    each = f"{min(counts):,}" if min(counts) == max(counts) else f"{min(counts):,} to {max(counts):,}"
    unlabelled = result.images - sum(counts)
    return f"{len(counts):,}, of {each} images each" + (
        f"; {unlabelled:,} without a label" if unlabelled else ""
    )


def _sizes(result: "Audit") -> str:
    by_area = [
        "{}×{}".format(*size) for size in sorted(result.sizes.elements(), key=lambda s: (s[0] * s[1], s))
    ]
    if len(result.sizes) == 1:
        return f"all {by_area[0]}"
    return f"{by_area[0]} to {by_area[-1]}, median {by_area[len(by_area) // 2]}"


def _problems(result: "Audit") -> Iterator[str]:
    sections = {
        "Unreadable files, which are skipped": [f"{path} {reason}" for path, reason in result.unreadable],
        "Groups of exact duplicates": [_group(paths) for paths in result.duplicates],
        "Of those, groups in both the training data and val or test, which flatter a score": [
            _group(paths) for paths in result.leaks
        ],
    }
    for title, lines in sections.items():
        if lines:
            yield f"{title}: {len(lines):,}"
            yield from (f"  {line}" for line in lines[:_SHOWN])
            if len(lines) > _SHOWN:
                yield f"  and {len(lines) - _SHOWN:,} more: --json lists all"
    yield from result.warnings[result.said :]
    if result.said:
        yield f"Warnings on how the data was read, above: {result.said:,}"
    if not (result.warnings or any(sections.values())):
        yield "No problems found."


def _group(paths: list[str]) -> str:
    return " = ".join(paths if len(paths) <= 4 else [*paths[:2], f"({len(paths) - 3:,} more)", paths[-1]])
