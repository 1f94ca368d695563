"""Which candidate to adapt, and how hard: by the kind of images, and then by a race."""

import time
from typing import Literal

import numpy as np

from directcopy.adapting import measures
from directcopy.adapting.candidates import Candidate, Part, candidates
from directcopy.adapting.fitting import CAUTIOUS, GENTLE, STRONG
from directcopy.adapting.job import Adaptation, Job
from directcopy.adapting.race import FEWEST_RACED, SMALL_SYMBOLS, OutOfTime, Race
from directcopy.data import Collection
from directcopy.errors import InputError

Kind = Literal["familiar", "alike", "strange"]

MOST_LABELLED = 200
_RACE_SHARE, _LEARNING_SHARE = 0.45, 0.6  # of the budget that is left
_LEAST_LEARNING_SECONDS = 20
_SAYING = {
    "familiar": "{model} knows images like these well ({evidence}), so its own output is adapted gently.",
    "alike": "These images are much alike ({evidence}), so several depths are adapted with care.",
    "strange": "These images are strange to {model} ({evidence}), so several depths are adapted.",
}


def choose(job: Job, sample: Collection) -> Adaptation:
    field, plain = candidates(job.sources, job.size), job.plain(job.sources[0])
    race = Race(sample, job.group, job.device, job.seed, job.share(_RACE_SHARE))
    kind, agreement, reason = _look(job, race, [each.parts[0] for each in field if len(each.parts) == 1])
    usual = None  # the choice that needs no race
    if kind == "familiar":
        usual = plain
        if race.preset == "symbols" and not job.augment:  # small photos
            race.preset = "photos"
    elif learned := _learned(job, race):
        usual = Candidate((*field[0].parts, learned))
        field = [field[0], Candidate((learned,)), usual]
        reason += " They are small and have an up, as symbols do, so a network trained on them is joined in."

    if job.labelled:
        labelled = job.sample(job.labelled, MOST_LABELLED)
        usual = usual or field[-1]
        scores = race.run(sorted([*field, plain], key=lambda each: each != usual), labelled)
        winner = list(scores)[measures.clear_winner(list(scores.values()), 0)] if scores else usual
        if winner != usual:
            reason = f"It is the best by cross-validation on {len(labelled)} labelled images."
    else:
        scores = race.run([] if kind == "familiar" else field, None)
        winner = usual or max(scores, key=lambda each: scores[each].mean())
        if not usual and len(scores) > 1:
            reason += " This candidate is the best at telling which image a view was cut from."
    return Adaptation(
        winner,
        job.plain(next((each for each in winner.sources if each in job.sources), job.sources[0])),
        len(race.sample),
        reason,
        round(agreement, 3),
        race.preset,
        "cross-validated accuracy, %" if job.labelled else "views traced to their image, %",
        {
            each: round(100 * float(np.mean(scores[each])), 1) if each in scores else None
            for each in (*field, plain)
        },
        GENTLE if winner.plain else CAUTIOUS if kind == "alike" else STRONG,
    )


def _look(job: Job, race: Race, parts: list[Part]) -> tuple[Kind, float, str]:
    """Choose the views, and see how the first model takes to the images."""
    first = parts[0]
    try:
        race.fit_sample_to_time(first)
        race.preset = job.augment or race.suitable_views(min(parts, key=lambda part: part.cost), job.side)
        whole, view = (each[:, first.output] for each in race.features(first))
    except OutOfTime:
        raise InputError(
            f"--minutes is too short to try even one candidate, {first.source.name}, on {FEWEST_RACED} "
            "images. "
            "Give at least twice as long: what was computed is kept."
        ) from None
    agreement, spread, kind = measures.agreement(whole, view), measures.spread(whole), "strange"
    # A CNN's outputs are never negative, so only a transformer's spread says much.
    tokens, pretrained = first.depths.of_tokens, first.source.is_pretrained
    if pretrained and (
        agreement >= measures.FAMILIAR_AGREEMENT or (tokens and spread >= measures.FAMILIAR_SPREAD)
    ):
        kind = "familiar"
    elif (
        tokens
        and race.preset == "photos"
        and agreement < measures.ALIKE_AGREEMENT
        and spread < measures.ALIKE_SPREAD
    ):
        kind = "alike"
    evidence = f"views agree to {agreement:.2f}, and images spread to {spread:.2f}"
    return kind, agreement, _SAYING[kind].format(model=first.source.name, evidence=evidence)  # type: ignore[return-value]


def _learned(job: Job, race: Race) -> Part | None:
    """Of small upright images, such as digits, a network trained for minutes knows more than any other."""
    seconds = job.group.on_first(lambda: job.share(_LEARNING_SHARE) - time.monotonic())
    if (
        not job.learn
        or race.preset != "symbols"
        or job.side > SMALL_SYMBOLS
        or seconds < _LEAST_LEARNING_SECONDS
    ):
        return None
    source = job.learn(seconds / 60, race.preset)
    race.deadline = job.share(_RACE_SHARE)
    return Part(source, source.size_near(None))
