"""From a collection to an adapted encoder, within a budget."""

from typing import Any, NamedTuple

import numpy as np
import torch

from directcopy import progress
from directcopy.adapting import measures
from directcopy.adapting.adapter import Solution, Strength
from directcopy.adapting.choosing import MOST_LABELLED, choose
from directcopy.adapting.fitting import Statistics, gather_statistics
from directcopy.adapting.job import Adaptation, Job
from directcopy.adapting.views import Views
from directcopy.data.misgivings import DEGENERATE, are_flat, sameness
from directcopy.embedding.embeddings import Embeddings
from directcopy.embedding.loop import embed
from directcopy.encoder.encoder import Encoder, with_adapter
from directcopy.errors import InputError
from directcopy.runtime.device import tune_process

FEWEST_IMAGES, MOST_IMAGES = 100, 5000
RACED = 128
VIEWED, VIEWED_GENTLY = 384, 128  # neighbours do most of the work, and need no further forward pass
_VIEWS_SHARE = 0.2  # of the budget that is left after the race
_RESERVE, _MOST_RESERVED_SECONDS = 0.15, 20  # for solving and saving
_ENOUGH_FOR_GENTLE = 900
_SHOWN_DIRECTIONS = 3


def adapt_to(job: Job) -> Adaptation:
    sample = job.sample(job.collection, RACED)
    if len(sample) == 1 < len(job.collection):
        raise InputError(
            f"{job.collection.source} holds only one distinct image. Adapting needs many: add more."
        )
    if len(sample) < FEWEST_IMAGES:
        plain, few = job.plain(job.sources[0]), progress.counted(len(sample), "different image")
        return _left_alone(Adaptation(plain, plain, len(sample)), f"the data has only {few}", "Add more")
    found = choose(job, sample)
    for part in {part for each in found.scores for part in each.parts} - set(found.winner.parts):
        part.unload()
    tune_process(job.device)  # hands their memory back
    progress.note(f"Chose {found.winner.name}, with `{found.preset}` views.\n{found.reason}")
    return _fit(job, found)


def _left_alone(found: Adaptation, lack: str, fix: str) -> Adaptation:
    found.winner, found.strength, found.encoder = found.start, None, found.start.encoder()
    found.reason = f"The frozen model is left as it is: {lack}, and the adapter needs {FEWEST_IMAGES}. {fix}."
    progress.warn(found.reason)
    return found


class _Pairs(NamedTuple):
    wholes: Embeddings
    views: np.ndarray
    viewed: np.ndarray  # the row of `wholes` that each view is of


def _fit(job: Job, found: Adaptation) -> Adaptation:
    assert found.strength
    encoder = found.winner.encoder().to(job.device)
    pairs = _pairs(job, encoder, found.preset, VIEWED_GENTLY if found.strength.gentle else VIEWED)
    found.skipped = pairs.wholes.skipped
    if len(pairs.wholes) < FEWEST_IMAGES:
        lack = f"the budget was enough for only {len(pairs.wholes)} images"
        return _left_alone(found, lack, "Give more --minutes: what was computed is kept")
    given = {key: value for key in ("alpha", "eta") if (value := getattr(job, key)) is not None}
    usual = found.strength._replace(**given)
    if usual.gentle:  # the fewer the images, the less their sums can be trusted
        usual = usual._replace(eps=round(usual.eps * max(1, _ENOUGH_FOR_GENTLE / len(pairs.wholes)), 2))
    tune_process(job.device)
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
    found.encoder = with_adapter(encoder, layer.to(job.device))
    found.embedded, found.images = pairs.wholes, len(pairs.wholes)
    found.spectrum = _spectrum(statistics, solution)
    return found


def _pairs(job: Job, encoder: Encoder, preset: str, wanted: int) -> _Pairs:
    """Most of the time goes to whole images, whose features `embed` then finds in the cache."""
    ends = max(job.share(1 - _RESERVE), job.ends - _MOST_RESERVED_SECONDS)
    until = ends - _VIEWS_SHARE * (ends - job.share(0))
    shuffled = job.shuffled(job.collection).select(slice(MOST_IMAGES))
    wholes = embed(encoder, shuffled, job.group, strict=job.strict, deadline=until, title="Embedding images")
    flat = are_flat(wholes.sketches[:].transpose(0, 2, 3, 1)).mean()
    share, sentence = sameness(wholes.digests, wholes.paths, float(flat))
    if share >= DEGENERATE:
        progress.warn(f"{sentence} They teach nothing: remove them or --exclude them.")
    wholes = wholes.select(np.sort(np.unique(wholes.digests, return_index=True)[1]))
    views, viewed = [np.empty((0, encoder.width), np.float32)], [np.arange(0)]
    while (
        len(wholes) >= FEWEST_IMAGES and (left := wanted - sum(map(len, viewed))) > 0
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
    known = embed(
        encoder, job.sample(job.labelled, MOST_LABELLED), job.group, title="Embedding labelled images"
    )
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
