"""From a collection to an adapted encoder: one recipe, within a budget."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from directcopy.adapting.blend import USUAL, Mixture, blended, choose, cross_validated
from directcopy.adapting.features import Features, Source, features_of, with_networks
from directcopy.adapting.fitting import fit_adapter, usual_strength, whitening
from directcopy.adapting.options import Options
from directcopy.adapting.pairs import USUAL_PRESET, Views, agreement
from directcopy.adapting.plan import (
    FEWEST_IMAGES,
    FEWEST_VIEWS,
    Plan,
    affordable_size,
    plan_work,
    seconds_per_image,
    smaller_size_cost,
)
from directcopy.adapting.sampling import distinct, shuffled
from directcopy.core import progress
from directcopy.core.device import tune_process
from directcopy.core.errors import InputError
from directcopy.core.process_group import ProcessGroup
from directcopy.core.sizes import Size
from directcopy.data import Collection, Skipped
from directcopy.data.warnings import DEGENERATE, are_flat, sameness
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.encoder.embedding.loop import View, embed
from directcopy.encoder.encoder import Encoder, with_adapter
from directcopy.method.adapter import AdapterConfig

MOST_LABELLED = 500
# On a slow or busy machine, these stages stop when this share of the time that is left has gone.
_TRAINING_LIMIT, _VIEWS_LIMIT = 0.55, 0.4
_RESERVE, _MOST_RESERVED_SECONDS = 0.15, 20  # for solving and saving


@dataclass(frozen=True)
class Job:
    collection: Collection
    side: int  # of a typical image
    sources: Sequence[Source]
    labelled: Collection | None
    options: Options
    device: torch.device
    group: ProcessGroup
    ends: float  # by `time.monotonic`
    train: Callable[["Job", Size, float], list[Encoder]]  # `train_networks`
    overruns: list[str] = field(default_factory=list)  # the work that the clock cut short

    def deadline(self, share: float = 1) -> float:
        """Return the moment at which this share of the time that is left for the stages will be gone."""
        now, reserve = time.monotonic(), min(_RESERVE * 60 * self.options.minutes, _MOST_RESERVED_SECONDS)
        return now + share * (self.ends - reserve - now)

    def distinct(self, images: Collection, most: int) -> Collection:
        return distinct(
            shuffled(images, self.options.seed), most, self.sources[0].format, self.options.strict
        )

    def embed(
        self, encoder: Encoder, images: Collection, kind: str, deadline: float, view: View | None = None
    ) -> Embeddings:
        """Embed the images until the deadline, but never fewer than the adapter needs."""
        embedded = embed(
            encoder,
            images,
            self.group,
            strict=self.options.strict,
            view=view,
            deadline=deadline,
            at_least=FEWEST_VIEWS if view else FEWEST_IMAGES,
            title=f"Embedding {kind}",
        )
        if (reached := len(embedded) + len(embedded.skipped)) < len(images):
            self.overruns.append(f"{reached:,} of {len(images):,} {kind} were embedded")
        return embedded


@dataclass(frozen=True)
class Adaptation:
    """Holds the adapted encoder, and all that the report says of it."""

    encoder: Encoder
    model: str  # the names of its sources
    description: str  # with their sizes and depths
    images: int
    reason: str
    preset: str = USUAL_PRESET
    strength: AdapterConfig | None = None  # None if the frozen model is left alone
    mixture: Mixture = USUAL
    scores: dict[Mixture, float] = field(default_factory=dict)  # on the labels, in percent
    agreement: float | None = None
    spectrum: dict[str, Any] = field(default_factory=lambda: {"rho": [], "kept": [], "directions": []})
    embedded: Embeddings | None = None  # the images that the adapter was fitted to
    skipped: list[Skipped] = field(default_factory=list)


def adapt_to(job: Job) -> Adaptation:
    sample = job.distinct(job.collection, FEWEST_IMAGES)
    if len(sample) == 1 < len(job.collection):
        raise InputError(
            f"{job.collection.source} holds only one distinct image. Adapting needs many: add more."
        )
    if len(sample) < FEWEST_IMAGES:
        lack = f"the data has only {progress.counted(len(sample), 'different image')}"
        return _left_alone(job, len(sample), lack, "Add more")

    features, image_seconds, remarks = _at_affordable_size(job)
    labelled, preset = min(len(job.labelled or ()), MOST_LABELLED), job.options.augment or USUAL_PRESET
    plan = plan_work(len(job.collection), labelled, image_seconds, job.options.minutes)
    progress.note("\n".join([f"Adapting {features.description}.", *remarks]))
    features = with_networks(features, job.train(job, features.encoder.size, _TRAINING_LIMIT), job.side)

    wholes, views, viewed = _pairs(job, plan, features.encoder, preset)
    if len(wholes) < FEWEST_IMAGES:
        lack, fix = f"the minutes were enough for only {len(wholes)} different images", "Give more --minutes"
        return _left_alone(job, len(wholes), lack, fix, wholes.skipped)
    given = {name: value for name in ("alpha", "eta") if (value := getattr(job.options, name)) is not None}
    strength, frozen_dim = usual_strength(len(wholes))._replace(**given), features.widths[0]
    tune_process(job.device)  # hands back the memory of embedding
    with progress.task("Fitting the adapter", 1):
        fit = job.group.on_first(
            lambda: fit_adapter(wholes.stored, views, viewed, features.widths, features.weights, strength)
        )
        blocks = [torch.eye(frozen_dim, features.encoder.width), fit.weight]
        blocks += job.group.on_first(lambda: [whitening(fit.sample, *each) for each in features.trained])
    mixture, scores, why = _mixture(job, features.encoder, blocks, fit.sample)
    if job.overruns:
        remarks.append(overrun_warning(job.overruns))
        progress.warn(remarks[-1])
    layer = blended(blocks, fit.sample, mixture)
    return Adaptation(
        with_adapter(features.encoder, layer.to(job.device), frozen_dim, sum(map(len, blocks[2:]))),
        " + ".join(source.name for source in job.sources),
        features.description,
        len(wholes),
        " ".join([why, *remarks]),
        preset,
        strength,
        mixture,
        scores,
        agreement(*(torch.from_numpy(rows[:, :frozen_dim]) for rows in (wholes.stored[viewed], views))),
        fit.spectrum(),
        wholes,
        wholes.skipped,
    )


def overrun_warning(overruns: Sequence[str]) -> str:
    return (
        f"The machine was slower than planned, and --minutes ran out: {', and '.join(overruns)}. To go on "
        "from there to the planned run, give the same command again, with --overwrite."
    )


def _left_alone(job: Job, images: int, lack: str, fix: str, skipped: Sequence[Skipped] = ()) -> Adaptation:
    reason = f"The frozen model is left as it is: {lack}, and the adapter needs {FEWEST_IMAGES}. {fix}."
    progress.warn(reason)
    first = job.sources[0]
    encoder = first.frozen(job.options.size)
    return Adaptation(encoder, first.name, first.name, images, reason, skipped=list(skipped))


def _at_affordable_size(job: Job) -> tuple[Features, float, list[str]]:
    """Return the features, the seconds that an image is expected to take, and what to tell."""

    def at(size: Size | None) -> tuple[Features, float]:
        features = features_of(job.sources, size, job.device)
        seconds = seconds_per_image(features.encoder, job.side, job.group.size)
        return features, job.group.largest(seconds)[0]

    usual, first = at(job.options.size), job.sources[0]
    full, seconds = first.size_near(job.options.size), usual[1] * len(job.collection)
    affordable = affordable_size(full, seconds, job.options.minutes)
    if job.options.size or affordable == full or (smaller := first.size_near(affordable)) == full:
        return *usual, []
    return *at(smaller), [smaller_size_cost(full, smaller, seconds)]


def _pairs(job: Job, plan: Plan, encoder: Encoder, preset: str) -> tuple[Embeddings, np.ndarray, np.ndarray]:
    """Embed whole images and views of some. Return both, and the row of the image that each view is of.

    Most of the time goes to whole images, whose features `embed` then finds in the cache.
    """
    images, seed = shuffled(job.collection, job.options.seed).select(slice(plan.images)), job.options.seed
    views, viewed_keys, deadline = [], [], job.deadline(_VIEWS_LIMIT)
    some = job.distinct(job.collection, plan.views)
    for turn in range(-(-plan.views // len(some))):  # few images come round again
        view = Views(preset, encoder.size, encoder.format.rgb, seed + turn)
        left = some.select(slice(plan.views - turn * len(some)))
        embedded = job.embed(encoder, left, "views", deadline, view)
        views.append(embedded.vectors)
        viewed_keys += embedded.collection.items["key"].tolist()

    wholes = job.embed(encoder, images, "images", job.deadline())
    flat = are_flat(wholes.sketches[:].transpose(0, 2, 3, 1)).mean()
    share, sentence = sameness(wholes.digests, wholes.paths, float(flat))
    if share >= DEGENERATE:
        progress.warn(f"{sentence} They teach nothing: remove them or --exclude them.")
    wholes = wholes.select(np.sort(np.unique(wholes.digests, return_index=True)[1]))
    rows = {key: row for row, key in enumerate(wholes.collection.items["key"].tolist())}
    viewed = np.array([rows.get(key, -1) for key in viewed_keys])
    return wholes, np.concatenate(views)[viewed >= 0], viewed[viewed >= 0]


def _mixture(
    job: Job, encoder: Encoder, blocks: Sequence[Tensor], sample: Tensor
) -> tuple[Mixture, dict[Mixture, float], str]:
    """Return the mixture, the accuracy of each on the labels if there are any, and a sentence on why."""
    usual = USUAL if len(blocks) > 2 else Mixture(USUAL.blend)
    if not job.labelled:
        others = "the adapter's" + " and that of two small networks trained on the images" * bool(
            usual.upright
        )
        return usual, {}, f"Each vector holds the frozen model's own output beside {others}."
    known = job.embed(encoder, job.distinct(job.labelled, MOST_LABELLED), "labelled images", job.ends)
    x, labels = torch.from_numpy(known.vectors), known.collection.labels
    chosen, scores = choose(
        usual, lambda each: cross_validated(blended(blocks, sample, each)(x).detach(), labels)
    )
    verdict = "No other blend is clearly better" if chosen == usual else "That is the best blend"
    why = f"Each vector is {chosen}. {verdict} by cross-validation on {len(known)} labelled images."
    progress.note(why)
    return chosen, scores, why
