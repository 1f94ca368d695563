"""From a collection to an adapted encoder, within a budget."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from directcopy import progress
from directcopy.adapting import measures
from directcopy.adapting.adapter import Solution, Strength
from directcopy.adapting.candidates import Candidate, Part, Source, candidates
from directcopy.adapting.fitting import GENTLE, STRONG, Statistics, gather_statistics
from directcopy.adapting.race import FEWEST_RACED, OutOfTime, Race
from directcopy.adapting.views import Views
from directcopy.data import Collection, Skipped
from directcopy.data.preprocess import prepare_batch
from directcopy.embedding.embeddings import Embeddings
from directcopy.embedding.loop import embed
from directcopy.encoder.encoder import Encoder, with_adapter
from directcopy.errors import InputError
from directcopy.runtime.group import ProcessGroup

FEWEST_IMAGES, MOST_IMAGES = 100, 5000
RACED, VIEWED, MOST_LABELLED = 128, 384, 200
_RACE_SHARE, _LEARNING_SHARE, _VIEWS_SHARE = 0.45, 0.6, 0.25  # of the budget that is left
_RESERVE = 0.06  # of the budget, for solving and saving
_SMALL_SYMBOLS, _LEAST_LEARNING_SECONDS = 64, 20
_SHOWN_DIRECTIONS = 3


@dataclass(frozen=True)
class Job:
    """What was asked for. None leaves the choice to `adapt`."""

    collection: Collection
    side: int  # of a typical image
    sources: Sequence[Source]
    labelled: Collection | None
    device: torch.device
    group: ProcessGroup
    ends: float  # by `time.monotonic`
    seed: int = 0
    size: int | None = None
    augment: str | None = None
    alpha: float | None = None
    eta: float | None = None
    strict: bool = False
    # Trains a network from scratch, given minutes and a preset. None if the user named the models.
    learn: Callable[[float, str], Source] | None = None

    def share(self, share: float) -> float:
        """The moment at which this share of the time that is left will be gone."""
        return time.monotonic() + share * (self.ends - time.monotonic())


@dataclass
class Adaptation:
    """The result, and all that the report says of it."""

    winner: Candidate
    start: Candidate
    reason: str = ""
    images: int = 0  # that were looked at
    agreement: float | None = None
    preset: str = "photos"
    measure: str = ""
    scores: dict[Candidate, float | None] = field(default_factory=dict)
    encoder: Encoder | None = None
    strength: Strength | None = None
    spectrum: dict[str, Any] = field(default_factory=lambda: {"rho": [], "kept": [], "directions": []})
    embedded: Embeddings | None = None  # the images that it was fitted to, by the backbone alone
    skipped: list[Skipped] = field(default_factory=list)


def adapt_to(job: Job) -> Adaptation:
    order = np.random.default_rng(job.seed).permutation(len(job.collection))[:MOST_IMAGES]
    shuffled, sample = job.collection.select(order), _readable(job, job.collection.select(order), RACED)
    start = _plain(job.sources[0], job.size)
    if len(sample) == 1 < len(job.collection) and _is_one_image(job):
        raise InputError(
            f"{job.collection.source} holds only one distinct image. Adapting needs many: add more."
        )
    if len(sample) < FEWEST_IMAGES:
        return _left_alone(
            Adaptation(start, start, images=len(sample)),
            f"there are only {progress.counted(len(sample), 'different image')}, and the adapter needs "
            f"{FEWEST_IMAGES}",
        )
    found = _choose(job, sample, start)
    found.start = _plain(
        next((each for each in found.winner.sources if each in job.sources), job.sources[0]), job.size
    )
    progress.note(f"Chose     {found.winner.name}\n{found.reason}")
    return _fit(job, shuffled, found)


def _plain(source: Source, size: int | None) -> Candidate:
    return Candidate(plain=source, size=source.size_near(size))


def _readable(job: Job, images: Collection, most: int) -> Collection:
    """The first of `images` that can be read and differ from one another."""
    rows: dict[int, int] = {}
    for at in range(0, len(images), 64):
        some = images.select(slice(at, at + 64))
        found = prepare_batch(32, job.sources[0].format, (some.items, list(some.paths)))
        rows = (
            dict(zip(found.digests.tolist(), (at + np.flatnonzero(found.readable)).tolist(), strict=True))
            | rows
        )
        if len(rows) >= most:
            break
    return images.select(sorted(rows.values())[:most])


def _is_one_image(job: Job) -> bool:
    return len(_readable(job, job.collection, 2)) == 1


def _left_alone(found: Adaptation, why: str) -> Adaptation:
    found.winner, found.encoder = found.start, found.start.encoder()
    found.reason = f"The frozen model is left as it is: {why}."
    progress.warn(found.reason)
    return found


def _choose(job: Job, sample: Collection, start: Candidate) -> Adaptation:
    field, race = (
        candidates(job.sources, job.size),
        Race(sample, job.group, job.device, job.seed, job.share(_RACE_SHARE)),
    )
    singles = [candidate.parts[0] for candidate in field if len(candidate.parts) == 1]
    judge = singles[0]
    try:
        _fit_sample_to_budget(race, judge)
        if job.augment:
            race.preset = job.augment
        else:
            race.choose_views(min(singles, key=lambda part: part.cost), job.side)
        whole, view = (each[:, judge.output] for each in race.features(judge))
    except OutOfTime:
        raise InputError(
            f"--minutes is too short to try even one candidate, {field[0].name}, on {FEWEST_RACED} images. "
            "Give at least twice as long: what was computed is kept."
        ) from None
    found = Adaptation(
        start,
        start,
        images=len(race.sample),
        agreement=round(measures.agreement(whole, view), 3),
        preset=race.preset,
    )
    spread = measures.spread(whole)
    # Only a transformer's class token is centred enough for its spread to mean anything.
    spread_counts = judge.depths.of_tokens
    familiar = judge.source.encoder is None and (
        measures.agreement(whole, view) >= measures.FAMILIAR_AGREEMENT
        or (spread_counts and spread >= measures.FAMILIAR_SPREAD)
    )
    evidence = f"its views agree to {found.agreement:.2f}, and the images spread to {spread:.2f}"

    learned = None
    if familiar:
        found.preset = job.augment or ("overhead" if race.preset == "overhead" else "photos")
        found.reason = (
            f"These are images of a kind that {judge.source.name} knows well ({evidence}), so it is "
            "adapted gently."
        )
        usual, field = start, [start, *field]
    else:
        found.reason = (
            f"These images are strange to {judge.source.name} ({evidence}), so features from several "
            "depths are adapted."
        )
        usual, field = field[-1], [*field, start]
        if learned := _learned(job, race):
            usual = Candidate((*field[0].parts, learned))
            field = [field[0], Candidate((learned,)), usual, start]
            found.reason += " They are small symbols, so a network that was trained on them is joined in."

    labelled = job.labelled and _readable(
        job,
        job.labelled.select(np.random.default_rng(job.seed).permutation(len(job.labelled))),
        MOST_LABELLED,
    )
    by_rule = not labelled and (familiar or learned)
    scores = race.run(field[1:2] if by_rule and familiar else field, labelled)
    if by_rule or not scores:
        found.winner = usual
    elif labelled:
        raced = list(scores)
        found.winner = raced[
            measures.clear_winner(list(scores.values()), raced.index(usual) if usual in scores else 0)
        ]
        if found.winner != usual:
            found.reason = f"It is clearly the best by cross-validation on {len(labelled)} labelled images."
    else:
        found.winner = max(scores, key=lambda candidate: scores[candidate].mean())
        found.reason += " This candidate is the best at telling which image a view was cut from."
    found.measure = "cross-validated accuracy, %" if labelled else "views traced to their image, %"
    found.scores = {
        each: round(100 * float(scores[each].mean()), 1) if each in scores else None for each in field
    }
    return found


def _fit_sample_to_budget(race: Race, part: Part) -> None:
    """A short budget races on fewer images: as many as the first part gets through in a fifth of its time."""
    deadline, race.deadline = race.deadline, time.monotonic() + (race.deadline - time.monotonic()) / 5
    reached = len(race.embedded(part.encoder, race.sample))
    race.sample, race.deadline = race.sample.select(slice(max(reached, FEWEST_RACED))), deadline


def _learned(job: Job, race: Race) -> Part | None:
    """Of small upright images, such as digits, a network trained for minutes knows more than any other."""
    seconds = job.group.on_first(lambda: job.share(_LEARNING_SHARE) - time.monotonic())
    if (
        not job.learn
        or race.preset != "symbols"
        or job.side > _SMALL_SYMBOLS
        or seconds < _LEAST_LEARNING_SECONDS
    ):
        return None
    source = job.learn(seconds / 60, race.preset)
    race.deadline = job.share(_RACE_SHARE)
    return Part(source, source.size_near(None))


class _Pairs(NamedTuple):
    wholes: Embeddings
    views: np.ndarray
    viewed: np.ndarray  # the row of `wholes` that each view is of


def _fit(job: Job, shuffled: Collection, found: Adaptation) -> Adaptation:
    encoder = found.winner.encoder().to(job.device)
    pairs = _pairs(job, shuffled, encoder, found.preset)
    found.skipped = pairs.wholes.skipped
    if len(pairs.wholes) < FEWEST_IMAGES:
        return _left_alone(
            found,
            f"the budget was enough for only {len(pairs.wholes)} images, and the adapter needs "
            f"{FEWEST_IMAGES}. Give more --minutes: what was computed is kept",
        )
    usual = GENTLE if found.winner.plain else STRONG
    usual = usual._replace(
        **{key: value for key in ("alpha", "eta") if (value := getattr(job, key)) is not None}
    )
    with progress.task("Fitting the adapter", 1):
        statistics = gather_statistics(
            pairs.wholes.stored,
            pairs.views,
            pairs.viewed,
            found.winner.pieces(encoder.width),
            usual,
            job.group,
        )
        found.strength = _strength(job, encoder, statistics, usual)
        layer, solution = statistics.layer(found.strength)
    if not solution.gains.max() > 0:
        highest = float(solution.rho[0].clamp(min=0))
        raise InputError(
            f"Nothing is left of the features: the most shared direction has ρ = {highest:.2f}, so --eta "
            "must be "
            f"below {highest**2 / 4:.3f}, and --alpha not so small that ρ^(1/2α) is zero."
        )
    found.encoder, found.embedded = with_adapter(encoder, layer.to(job.device)), pairs.wholes
    found.spectrum = _spectrum(statistics, solution)
    return found


def _pairs(job: Job, shuffled: Collection, encoder: Encoder, preset: str) -> _Pairs:
    """Most of the time goes to whole images, whose features `embed` then finds in the cache."""
    ends = job.share(1 - _RESERVE)
    until = job.share((1 - _RESERVE) * (1 - _VIEWS_SHARE))
    wholes = embed(encoder, shuffled, job.group, strict=job.strict, deadline=until, title="Embedding images")
    wholes = wholes.select(np.sort(np.unique(wholes.digests, return_index=True)[1]))
    views, viewed = [np.empty((0, encoder.width), np.float32)], [np.arange(0)]
    while (
        len(wholes) >= FEWEST_IMAGES and (left := VIEWED - sum(map(len, viewed))) > 0
    ):  # few images come round again
        some = wholes.collection.select(slice(left))
        view = Views(preset, encoder.size, encoder.format.rgb, job.seed + len(views) - 1)
        found = embed(encoder, some, job.group, view=view, deadline=ends, title="Embedding views")
        views.append(found.vectors)
        viewed.append(np.flatnonzero(np.isin(some.items["key"], found.collection.items["key"])))
        if len(found) < len(some):
            break
    if 0 < sum(map(len, viewed)) < FEWEST_IMAGES // 2:
        wholes = wholes.select(np.concatenate(viewed))
    return _Pairs(wholes, np.concatenate(views), np.concatenate(viewed))


def _strength(job: Job, encoder: Encoder, statistics: Statistics, usual: Strength) -> Strength:
    """With labels, another α or η may clearly beat the usual ones."""
    if not job.labelled:
        return usual
    alphas = [usual.alpha * factor for factor in ((1,) if job.alpha else (1, 0.5, 2, 8))]
    etas = [usual.eta] if job.eta is not None else [usual.eta, 0.1]
    options = [usual._replace(alpha=alpha, eta=eta) for alpha in alphas for eta in etas]
    order = np.random.default_rng(job.seed).permutation(len(job.labelled))[:MOST_LABELLED]
    known = embed(encoder, job.labelled.select(order), job.group, title="Embedding labelled images")
    x, labels = torch.from_numpy(known.vectors), known.collection.labels
    scores = [measures.cross_validated(statistics.layer(each)[0](x).detach(), labels) for each in options]
    return options[measures.clear_winner(scores, 0)]


def _spectrum(statistics: Statistics, solution: Solution) -> dict[str, Any]:
    """For the report: ρ and λ, and the directions that carry most of what is kept and of what is dropped."""
    kept = solution.gains >= 0.1 * solution.gains.max()
    # How much of the features' variance lies along each direction.
    variances = (solution.directions @ statistics.moments.C).square().sum(1)
    dropped = variances.masked_fill(kept, -1).argsort(descending=True)[
        : min(_SHOWN_DIRECTIONS, int((~kept).sum()))
    ]
    shown = [*range(min(_SHOWN_DIRECTIONS, int(kept.sum()))), *dropped.tolist()]
    axes = torch.nn.functional.normalize(solution.directions[shown].float() @ statistics.basis.T).double()
    return {
        "rho": solution.rho.round(decimals=4).tolist(),
        "kept": (solution.gains / solution.gains.max()).round(decimals=4).tolist(),
        "directions_kept": int(kept.sum()),
        "directions": [
            {
                "kept": bool(kept[at]),
                "rho": round(float(solution.rho[at]), 4),
                "axis": axis.round(decimals=5).tolist(),
            }
            for at, axis in zip(shown, axes, strict=True)
        ],
    }
