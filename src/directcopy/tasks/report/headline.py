"""The sentence at the top of the page."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from directcopy.tasks.evaluate.evaluation import Evaluation, sentence
from directcopy.tasks.report.charts import Metrics


class Evidence(NamedTuple):
    result: Evaluation | None
    origin: Literal["images", "eval", "too few labels", "no labels", "no images"]
    flaws: Sequence[str] = ()  # why the scores may mislead
    data: str = ""  # what a stored result was measured on


class Headline(NamedTuple):
    tone: Literal["good", "bad", "neutral"]
    sentence: str


def headline(about: dict[str, Any], metrics: Metrics, untouched: bool, evidence: Evidence) -> Headline:
    status, result, adapted = about.get("status"), evidence.result, about.get("command") == "adapt"
    if status in ("collapsed", "diverged"):
        kept = "the weights that it started from" if untouched else "the last healthy checkpoint"
        return Headline("bad", f"Training {status}, so this page shows {kept}.")
    if untouched:
        score = f", and its linear accuracy is {result.trained.linear:.1f}%" if result else ""
        what = (
            "The saved encoder is the one that the run started from"
            if about
            else "This is the model as it came"
        )
        return Headline("neutral", f"{what}{score}.")
    if result:
        said = sentence(result)
        if result.verdict == "same":
            return Headline("neutral", said)
        return Headline("good" if result.verdict == "better" else "bad", said)
    lacking = {"no images": "the images", "too few labels": "more labels"}.get(evidence.origin, "labels")
    unknown = f"without {lacking} this page cannot tell whether it helped"
    health = metrics[-1].get("health") if metrics else None
    if adapted:
        return Headline("neutral", f"The encoder is adapted, but {unknown}.")
    if health == "healthy":
        return Headline("neutral", f"Training looked healthy at its last reading, but {unknown}.")
    if health:
        return Headline("bad", f"The run looked {health} at its last reading, and {unknown}.")
    return Headline("neutral", f"Training left no readings of its health, and {unknown}.")
