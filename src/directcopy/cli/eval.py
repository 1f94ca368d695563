"""`directcopy eval`."""

import argparse
from dataclasses import asdict
from typing import TYPE_CHECKING

import directcopy
from directcopy.cli.parser import Once, Result, add_model_and_data, keywords
from directcopy.core.progress import legible

if TYPE_CHECKING:
    from directcopy.tasks.evaluate.evaluation import Evaluation

_MOST_CLASSES_SHOWN = 20

JSON_KEYS = (
    "trained, start, verdict, gain, margin, p_value, train_images, test_images, test_groups, test_split, "
    "skipped, sampled, against, adapted, folds, majority and too_small"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser, "images, some or all of them with labels")
    parser.add_argument(
        "--against",
        action=Once,
        metavar="MODEL",
        help="compare with this model, and not with the one that MODEL started from",
    )


def run(args: argparse.Namespace) -> Result:
    result = directcopy.evaluate(**keywords(args), record=True)
    return Result(asdict(result), table(result, per_class=True))


def table(result: "Evaluation", per_class: bool) -> str:
    from directcopy.tasks.evaluate.evaluation import caveats, sentence

    start, trained = asdict(result.start), asdict(result.trained)
    titles = {"knn": "kNN", "linear": "linear probe", "balanced": "linear, balanced"}
    rows = [
        (
            "Accuracy, %",
            *(("other", "this") if result.against else ("start", "adapted" if result.adapted else "trained")),
        )
    ]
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
            rows.append(
                (legible(name, ""), f"{start['per_class'][name]:.1f}", f"{trained['per_class'][name]:.1f}")
            )
    width = max(len(row[0]) for row in rows)
    lines = [f"{title:<{width}}  {before:>11}  {after:>11}".rstrip() for title, before, after in rows]
    return "\n".join([*lines, "", *caveats(result), "", f"Verdict: {result.verdict}. {sentence(result)}"])
