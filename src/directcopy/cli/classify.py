"""`directcopy classify`."""

import argparse
import itertools
import os
import shlex
from collections import Counter
from typing import TYPE_CHECKING, Any

import directcopy
from directcopy.cli.parser import Result, add_labels, add_map, add_model_and_data, add_table, keywords
from directcopy.cli.pick import next_command
from directcopy.core.progress import counted, legible

if TYPE_CHECKING:
    from directcopy import Classification
    from directcopy.tasks.classify.estimates import Interval

_SHOWN, _SHOWN_CONFUSIONS = 12, 5

JSON_KEYS = (
    "out, images, labelled, class_counts, unknown, expected_accuracy, margin, estimate_from, confusions, "
    "suspects, gain and, after an audit, shares, recall and baseline"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    add_labels(parser, "a filled-in table, or a folder for each class (a saved classifier needs none)")
    add_table(parser)
    parser.add_argument(
        "--save", metavar="CLASSIFIER", help="keep the classifier in this .safetensors file, to use as MODEL"
    )
    parser.add_argument(
        "--probabilities", action="store_true", help="add a column with the probability of each class"
    )
    parser.add_argument("--copy-to", metavar="FOLDER", help="copy the images into a folder for each class")
    add_map(parser)


def run(args: argparse.Namespace) -> Result:
    found = directcopy.classify(**keywords(args))
    counts, unknown = dict(Counter(found.labels).most_common()), int(found.unknown.sum())
    source = f"from {counted(found.labelled, 'label')}" if args.labels else f"with {args.model}"
    paragraphs = [
        [
            f"Classified {counted(len(found.paths), 'image')} {source}, in {args.out}.",
            *_classes(found, counts),
        ],
        [f"Marked `unknown`, for being unlike the images that the classifier knows: {unknown:,}."]
        * bool(unknown),
        _accuracy(found, args),
        _gain(found),
        _suspects(found),
        _kept(args),
    ]
    data = {
        "out": args.out,
        "images": len(found.paths),
        "labelled": found.labelled,
        "class_counts": counts,
        "unknown": unknown,
        "expected_accuracy": found.expected_accuracy,
        "margin": found.margin,
        "estimate_from": found.estimate_from,
        "confusions": [each._asdict() for each in found.confusions],
        "suspects": [each._asdict() for each in found.suspects],
        "gain": found.gain._asdict() if found.gain else None,
    }
    text = "\n\n".join("\n".join(legible(line, "") for line in lines) for lines in paragraphs if lines)
    return Result(data | _audited(found), text)


def _audited(found: "Classification") -> dict[str, Any]:
    if not (found.shares and found.recall and found.baseline):
        return {}
    by_class = {"shares": found.shares, "recall": found.recall}
    return {"baseline": found.baseline._asdict()} | {
        key: {name: each._asdict() for name, each in figures.items()} for key, figures in by_class.items()
    }


def _span(figure: "Interval") -> str:
    digits = 1 if figure.value < 10 or figure.high - figure.low < 10 else 0
    return "{1:.{0}f}% ({2:.{0}f} to {3:.{0}f})".format(digits, *figure)


def _classes(found: "Classification", counts: dict[str, int]) -> list[str]:
    if (shares := found.shares) and (recall := found.recall):
        names = sorted(shares, key=lambda name: -shares[name].value)
        lines = [f"{'images':>9}  {'true share':<22}{'recall':<22}class"] + [
            f"{counts.get(name, 0):>9,}  {_span(shares[name]):<22}"
            f"{'too few audited' if recall[name][1:] == (0, 100) else _span(recall[name]):<22}{name}"
            for name in names[:_SHOWN]
        ]
    else:
        names = list(counts)
        lines = [f"{counts[name]:>9,}  {name}" for name in names[:_SHOWN]]
    return lines + [f"{'':>9}  and {len(names) - _SHOWN:,} more classes"] * (len(names) > _SHOWN)


def _accuracy(found: "Classification", args: argparse.Namespace) -> list[str]:
    guesses = sum(not given for given in found._columns["given"])
    audit = _audit_command(args, guesses)
    if found.expected_accuracy is None:
        if not guesses:
            return []
        why = found.no_estimate if args.labels else "None of these images has been checked."
        return [why, "To measure the accuracy, label a random sample, and add it as --labels:", audit]
    figure = f"{found.expected_accuracy:.0f}% ± {found.margin:.0f}"
    if found.baseline:
        lines = [
            f"By the audit, {figure} of the guesses are right. Always answering the commonest class would "
            f"score {_span(found.baseline)}."
        ]
    elif not guesses:
        lines = [f"Every image has a label. Each left out in turn, {figure} of them are guessed as labelled."]
    else:
        lines = [
            f"Expect an accuracy of {figure}, if the {found.estimate_from} are typical of their classes. To "
            "be sure, label a random sample:",
            audit,
        ]
    mistakes = [
        f"  {each.label} taken for {each.guess}: {each.count:,}"
        for each in found.confusions[:_SHOWN_CONFUSIONS]
    ]
    return lines + (["Its commonest mistakes on those labels:", *mistakes] if mistakes else [])


def _audit_command(args: argparse.Namespace, guesses: int) -> str:
    """It asks for no more images than have no label, and names no table that exists."""
    names = itertools.chain(["audit.csv"], (f"audit-{number}.csv" for number in itertools.count(2)))
    out = next(name for name in names if not os.path.lexists(name))
    return (
        f"  {next_command('pick', args, args.labels or [])} --audit --count {min(100, guesses)} --out {out}"
    )


def _gain(found: "Classification") -> list[str]:
    if not (gain := found.gain):
        return []
    verdict = {"better": "Adapting helped.", "worse": "Adapting did harm.", "same": "That is within chance."}
    return [
        f"Of {counted(gain.labels, 'label')}, each left out in turn, adapting puts {gain.better:,} right "
        f"that the frozen model alone gets wrong, and {gain.worse:,} the other way round. "
        f"{verdict[gain.verdict]}"
    ]


def _suspects(found: "Classification") -> list[str]:
    if not found.suspects:
        return []
    return [f"Worth a second look, since the other labels speak against them: {len(found.suspects):,}"] + [
        f"  {each.path} is labelled {each.label}, but looks like {each.looks_like}"
        for each in found.suspects[:_SHOWN]
    ]


def _kept(args: argparse.Namespace) -> list[str]:
    lines = [f"Copied the images into {args.copy_to}."] if args.copy_to else []
    if args.save:
        lines += [
            "Saved the classifier. For new images, run:",
            f"  directcopy classify {shlex.quote(args.save)} NEW_IMAGES --out new.csv",
        ]
    return lines
