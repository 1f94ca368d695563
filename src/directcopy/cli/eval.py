"""`directcopy eval`."""

import argparse
from typing import Any

from directcopy.cli.parser import Result

_MOST_CLASSES_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument("data", metavar="DATA", help="images, some or all of them with labels")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:1 or mps")
    parser.add_argument(
        "--strict", action="store_true", help="refuse unreadable files instead of skipping them"
    )


def run(args: argparse.Namespace) -> Result:
    from directcopy.artifacts.run_folder import RunFolder
    from directcopy.evaluate.evaluation import evaluate

    result = evaluate(RunFolder.open(args.run), args.data, args.device, args.strict)
    return Result(result, table(result, per_class=True))


def table(result: dict[str, Any], per_class: bool) -> str:
    from directcopy.evaluate.verdict import sentence

    start, trained = result["start"], result["trained"]
    titles = {"knn": "kNN", "linear": "linear probe", "balanced": "linear, balanced"}
    rows = [("Accuracy, %", "start", "trained")]
    rows += [(title, f"{start[key]:.1f}", f"{trained[key]:.1f}") for key, title in titles.items()]
    for count in trained["few_labels"]:
        before, after = (
            "{mean:.1f} ± {std:.1f}".format(**side["few_labels"][count]) for side in (start, trained)
        )
        rows.append((f"{count} label{'s' * (count != '1')} per class", before, after))
    if per_class:
        names = sorted(trained["per_class"], key=trained["per_class"].get)
        rows += [
            ("", "", ""),
            (f"Weakest {_MOST_CLASSES_SHOWN} classes" if names[_MOST_CLASSES_SHOWN:] else "By class", "", ""),
        ]
        for name in names[:_MOST_CLASSES_SHOWN]:
            rows.append((name, f"{start['per_class'][name]:.1f}", f"{trained['per_class'][name]:.1f}"))
    width = max(len(row[0]) for row in rows)
    lines = [f"{title:<{width}}  {before:>11}  {after:>11}".rstrip() for title, before, after in rows]
    if result["test_split"] == "drawn":
        lines += ["", "The data has no test split, so a fifth of each class was held out from the probes."]
    return "\n".join([*lines, "", f"Verdict: {result['verdict']}. {sentence(result)}"])
