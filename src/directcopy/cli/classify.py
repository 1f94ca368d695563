"""`directcopy classify`."""

import argparse
import math
import os
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import directcopy
from directcopy.cli.parser import Result, add_labels, add_map, add_model_and_data, add_overwrite, keywords
from directcopy.cli.pick import add_task, next_command
from directcopy.core.progress import counted, legible
from directcopy.core.shell import quote

if TYPE_CHECKING:
    from directcopy import Classification
    from directcopy.tasks.classify.estimates import Estimate, Interval
    from directcopy.tasks.classify.mean_errors import Amount

_SHOWN, _SHOWN_TAGS, _SHOWN_CONFUSIONS = 12, 30, 5

JSON_KEYS = (
    "out, images, labelled, class_counts, unknown, unlike, new_images, expected_accuracy, margin, "
    "estimate_from, unanswered, confusions, suspects, more_labels, gain, after an audit shares, recall, "
    "baseline and beats_baseline, with --accept accepted and acceptance, with --sample sampled_from, "
    "for tags precision, and for numbers mean_error, baseline_error, in_range and unit"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    add_labels(parser, "a filled-in table, or a folder for each class (a saved classifier needs none)")
    add_task(parser)
    help = "the table to write, as .csv or .parquet, or an existing folder in which to write a new one"
    parser.add_argument("--out", required=True, metavar="FILE", help=help)
    add_overwrite(parser)
    parser.add_argument(
        "--save", metavar="CLASSIFIER", help="keep the classifier in this .safetensors file, to use as MODEL"
    )
    parser.add_argument(
        "--probabilities", action="store_true", help="add a column with the probability of each class"
    )
    help = "mark the guesses that can be taken unseen at this accuracy, as far as an audit can promise it"
    parser.add_argument("--accept", type=percent, metavar="PERCENT", help=help)
    parser.add_argument(
        "--summary", metavar="FILE", help="also write each class's count and share, as a table"
    )
    parser.add_argument(
        "--by", metavar="COLUMN", help="give the summary for each file, folder or value of a column of DATA"
    )
    parser.add_argument("--copy-to", metavar="FOLDER", help="copy the images into a folder for each class")
    add_map(parser)


def percent(text: str) -> float:
    return float(text.removesuffix("%"))


def run(args: argparse.Namespace) -> Result:
    result = directcopy.classify(**keywords(args))
    report, unknown = _REPORTS[result.task](result, args), int(result.unknown.sum())
    source = f"from {counted(result.labelled, 'label')}" if result._is_fitted else f"with {args.model}"
    out = str(result.out) if os.path.isdir(args.out) else args.out  # noqa: PTH112
    paragraphs = [
        [result.why_unlike] * result.unlike,
        [f"Classified {counted(len(result.paths), 'image')} {source}, in {out}.", *report.answers],
        [f"These counts are of a random sample. There are {result.sampled_from or 0:,} images in all."]
        * bool(result.sampled_from),
        [f"Marked `unknown`, for being unlike the images that the classifier knows: {unknown:,}."]
        * bool(unknown),
        report.trust,
        [result.more_labels.advice] if result.more_labels else [],
        _acceptance(result, args),
        _mistakes(result),
        _suspects(result),
        _written(result, args),
    ]
    keys = ["unlike", "new_images", "expected_accuracy", "margin", "estimate_from", "unanswered"]
    keys += ["confusions", "suspects", "more_labels", "gain", *report.keys]
    keys += ["shares", "recall", "baseline", "beats_baseline"] * bool(result.shares)
    keys += ["sampled_from"] * bool(result.sampled_from)
    data = {
        "out": out,
        "images": len(result.paths),
        "labelled": result.labelled,
        "class_counts": report.counts,
    }
    data |= {"unknown": unknown} | {key: _plain(getattr(result, key)) for key in keys}
    if result.acceptance:
        promise = {key: getattr(result.acceptance, key) for key in ("threshold", "more", "advice")}
        data |= {"accepted": int(result.acceptance.accepted.sum()), "acceptance": promise}
    text = "\n\n".join("\n".join(legible(line, "") for line in lines) for lines in paragraphs if lines)
    return Result(data, text)


class _Report(NamedTuple):
    """What is said in one way for classes, and in others for tags and numbers."""

    counts: dict[str, int]
    answers: list[str]  # lines on the answers
    trust: list[str]  # and on how far to trust them
    keys: Sequence[str] = ()  # further ones, of --json


def _of_classes(result: "Classification", args: argparse.Namespace) -> _Report:
    counts = dict(Counter(result.labels).most_common())
    return _Report(counts, _classes(result, counts), _accuracy(result, args))


def _of_tags(result: "Classification", args: argparse.Namespace) -> _Report:
    from directcopy.data.labels import split_tags

    counts = dict(Counter(tag for label in result.labels for tag in split_tags(label)).most_common())
    trust = _accuracy(result, args)
    if result.new_images or result.expected_accuracy is not None:
        trust.insert(0, "An image counts as right only if all its tags are.")
    return _Report(counts, _classes(result, counts, "tag", _SHOWN_TAGS), trust, ["precision"])


def _of_numbers(result: "Classification", args: argparse.Namespace) -> _Report:
    unit, numbers = f" {result.unit}".rstrip(), sorted(result.labels)
    answers = [
        f"The numbers run from {numbers[0]:.12g} to {numbers[-1]:.12g}{unit}, and the middle one is "
        f"{numbers[len(numbers) // 2]:.12g}.",
        "The labels are too few for ranges, so `low` and `high` are empty. Label at least nine images."
        if result.low is None or math.isnan(result.low[0])
        else "For these images, `low` and `high` may miss the truth more often than one time in ten."
        if result.unlike or (result.in_range and result.in_range.high < 90)
        else "Nine times in ten, the truth lies from `low` to `high`.",
    ]
    if not result._by_groups:
        answers += ["The labels are from so few files or groups that these figures hold only within those."]

    def amount(figure: "Amount") -> str:
        digits = max(0, 1 - math.floor(math.log10(figure.value / 2 or 1)))
        value, low, high = (f"{each or 0:,.{digits}f}" for each in figure)
        return f"{value}{unit}" + f" ({low} to {high})" * (figure.high is not None)

    trust = [result.no_estimate] * bool(result.no_estimate)
    if result.mean_error and result.baseline_error:
        basis = _ERROR_BASES.get(
            result.estimate_from, "On your labels, each left out in turn, the mean error is"
        )
        trust += [
            f"{basis} {amount(result.mean_error)}.",
            f"Always answering the median would be off by {amount(result.baseline_error)}.",
        ]
    if result.in_range:
        trust += [f"The ranges held the truth for {_span(result.in_range)} of the audit."]
    if result.estimate_from == "audit":
        trust += _gaps(result, result.unanswered, args)
    else:
        trust += [
            "Only a random sample can tell the error on these images. Label one, and add it as --labels:",
            _audit_command(result, args, 100),
        ]
    return _Report({}, answers, trust, ["mean_error", "baseline_error", "in_range", "unit"])


_REPORTS = {"class": _of_classes, "tags": _of_tags, "number": _of_numbers}
_ERROR_BASES = {
    "audit": "The audit puts the mean error on new images at",
    None: "By its own audit, its mean error on new images of the same kind is",
}


def _plain(value: Any) -> Any:
    """Return `value` with its named tuples as dictionaries."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return value._asdict() if hasattr(value, "_asdict") else value


def _span(figure: "Interval") -> str:
    digits = 1 if figure.value < 10 or figure.high - figure.low < 10 else 0
    return "{1:.{0}f}% ({2:.{0}f} to {3:.{0}f})".format(digits, *figure)


def _classes(
    result: "Classification", counts: dict[str, int], noun: str = "class", shown: int = _SHOWN
) -> list[str]:
    if shares := result.shares:
        names = sorted(shares, key=lambda name: -shares[name].value)
        rates = {title: each for title in ("precision", "recall") if (each := getattr(result, title))}
        lines = [f"  {'true share':<22}{'images':>9}  {''.join(f'{title:<25}' for title in rates)}{noun}"] + [
            f"  {_span(shares[name]):<22}{counts.get(name, 0):>9,}  "
            + "".join(
                f"{'too few audited' if rate[name][1:] == (0, 100) else _span(rate[name]):<25}"
                for rate in rates.values()
            )
            + name
            for name in names[:shown]
        ]
    else:
        names = list(counts)
        lines = [f"{counts[name]:>9,}  {name}" for name in names[:shown]]
    return lines + [f"  and {len(names) - shown:,} more"] * (len(names) > shown)


def _accuracy(result: "Classification", args: argparse.Namespace) -> list[str]:
    estimate = result._estimate
    if estimate and estimate.source == "audit":
        return _audited(result, estimate, args)
    figure = _span(estimate.accuracy) if estimate and estimate.accuracy else ""
    if all(result._columns["given"]):
        return [f"Every image has a label. Each left out in turn, {figure} are guessed as labelled."] * bool(
            figure
        )
    if estimate:
        lines = [f"Expect an accuracy of {figure}, if the {estimate.source} are typical of their classes."]
        lines += [f"That range allows for {counted(estimate.blank, 'pick')} with no label."] * bool(
            estimate.blank
        )
    elif result.new_images:
        lines = [
            f"By its own audit, its accuracy on new images of the same kind is {_span(result.new_images)}."
        ]
        lines += [result.no_estimate] * bool(args.labels)
    else:
        lines = [result.no_estimate if args.labels else "None of these images has been checked."]
    advice = "To measure the accuracy on these images, label a random sample, and add it as --labels:"
    return [*lines, advice, _audit_command(result, args, 100)]


def _audited(result: "Classification", estimate: "Estimate", args: argparse.Namespace) -> list[str]:
    basis = f"The audit of {counted(estimate.labels, 'image')}"
    lines = [
        f"{basis} puts the accuracy on new images at {_span(estimate.new_images)}."
        if estimate.new_images
        else f"{basis} cannot speak for new images. That takes one of the whole collection, over "
        "many files or groups."
    ]
    if estimate.accuracy:
        lines += [f"Of the guesses in this table, {_span(estimate.accuracy)} are right."]
    if estimate.baseline:
        lines += [f"Always answering the commonest class would score {_span(estimate.baseline)}."]
    if estimate.beats_baseline is False:
        lines += ["As far as the audit can tell, the classifier is no better than that."]
    return lines + _gaps(result, estimate.blank, args)


def _gaps(result: "Classification", count: int, args: argparse.Namespace) -> list[str]:
    said = (
        f"The ranges allow for {counted(count, 'image')} of the audit with no blind answer. "
        "To narrow them, go on with it:"
    )
    return [said, _audit_command(result, args, count)] if count else []


def _audit_command(result: "Classification", args: argparse.Namespace, count: int) -> str:
    """Return the command that asks for `count` more images of the audit, or for all that are left."""
    from directcopy.tasks.classify.classify import unused_table

    command = next_command("pick", args, args.labels or [])
    count = min(count, result._unaudited)
    return (
        f"  {command} --audit --count {count} --out {unused_table('audit')}"
        if count
        else "  (No image is left.)"
    )


def _acceptance(result: "Classification", args: argparse.Namespace) -> list[str]:
    if not (acceptance := result.acceptance):
        return []
    return [acceptance.advice] + ([_audit_command(result, args, acceptance.more)] if acceptance.more else [])


def _mistakes(result: "Classification") -> list[str]:
    lines = [
        f"  {label} taken for {guess}: {count:,}"
        for label, guess, count in result.confusions[:_SHOWN_CONFUSIONS]
    ]
    return ["Its commonest mistakes:", *lines] if lines else []


def _suspects(result: "Classification") -> list[str]:
    if not result.suspects:
        return []
    return [f"Worth a second look, since the other labels speak against them: {len(result.suspects):,}"] + [
        f"  {suspect.path} is labelled {suspect.label}, but looks like {suspect.looks_like}"
        for suspect in result.suspects[:_SHOWN]
    ]


def _written(result: "Classification", args: argparse.Namespace) -> list[str]:
    lines = [f"Wrote the summary in {args.summary}."] if args.summary else []
    lines += [f"Copied the images into {args.copy_to}."] if args.copy_to else []
    if args.save:
        kind = "new boxes" if "right" in result._columns else "a folder"
        lines += [
            f"Saved the classifier. Put {kind} in place of NEW_IMAGES, and this writes a new table for it:",
            f"  directcopy classify {quote(args.save)} NEW_IMAGES --out .",
        ]
    return lines
