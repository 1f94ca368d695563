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
    found = directcopy.check(**keywords(args))
    data = {
        "images": found.images,
        "splits": found.splits,
        "classes": list(found.class_counts),
        "class_counts": found.class_counts,
        "unreadable": [skipped._asdict() for skipped in found.unreadable],
        "duplicates": found.duplicates,
        "leaks": found.leaks,
        "warnings": found.warnings,
    }
    return Result(data, "\n".join([*_summary(found), "", *_problems(found)]))


def _summary(found: "Audit") -> Iterator[str]:
    yield f"Images   {found.images:,}"
    if not found.images:
        return
    yield f"Splits   {_counts(found.splits.items()) or 'none'}"
    yield f"Classes  {_balance(found)}"
    if found.class_counts:
        yield f"         {_counts(sorted(found.class_counts.items(), key=lambda pair: -pair[1]))}"
    yield f"Sizes    {_sizes(found)}"
    yield f"Bands    {_counts(found.bands.most_common())}"
    yield f"Depths   {_counts(found.depths.most_common())}"


def _counts(pairs: Iterable[tuple[object, int]]) -> str:
    words = [f"{name} ({count:,})" for name, count in pairs]
    if len(words) > _SHOWN:
        words[_SHOWN - 3 : -3] = ["..."]
    return ", ".join(words)


def _balance(found: "Audit") -> str:
    counts = found.class_counts.values()
    if not counts:
        return "none; only `eval` needs the images to have labels"
    each = f"{min(counts):,}" if min(counts) == max(counts) else f"{min(counts):,} to {max(counts):,}"
    unlabelled = found.images - sum(counts)
    return f"{len(counts):,}, of {each} images each" + (
        f"; {unlabelled:,} without a label" if unlabelled else ""
    )


def _sizes(found: "Audit") -> str:
    by_area = [
        "{}×{}".format(*size) for size in sorted(found.sizes.elements(), key=lambda s: (s[0] * s[1], s))
    ]
    if len(found.sizes) == 1:
        return f"all {by_area[0]}"
    return f"{by_area[0]} to {by_area[-1]}, median {by_area[len(by_area) // 2]}"


def _problems(found: "Audit") -> Iterator[str]:
    sections = {
        "Unreadable files, which are skipped": [f"{path} {reason}" for path, reason in found.unreadable],
        "Groups of exact duplicates": [_group(paths) for paths in found.duplicates],
        "Of those, groups in both the training data and val or test, which flatter a score": [
            _group(paths) for paths in found.leaks
        ],
    }
    for title, lines in sections.items():
        if lines:
            yield f"{title}: {len(lines):,}"
            yield from (f"  {line}" for line in lines[:_SHOWN])
            if len(lines) > _SHOWN:
                yield f"  and {len(lines) - _SHOWN:,} more: --json lists all"
    yield from found.warnings[found.said :]
    if found.said:
        yield f"Warnings on how the data was read, above: {found.said:,}"
    if not (found.warnings or any(sections.values())):
        yield "No problems found."


def _group(paths: list[str]) -> str:
    return " = ".join(paths if len(paths) <= 4 else [*paths[:2], f"({len(paths) - 3:,} more)", paths[-1]])
