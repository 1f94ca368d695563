"""From a collection to an adapted encoder: one recipe, within a budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from directcopy.adapting import blend as blending
from directcopy.adapting.budget import Deadline, affordable_size, seconds_to_embed, smaller_size_cost
from directcopy.adapting.features import Features, Source, features_of
from directcopy.adapting.fitting import AdapterFit, fit_adapter, usual_strength
from directcopy.adapting.options import Options
from directcopy.adapting.pairs import USUAL_PRESET, Views, agreement
from directcopy.adapting.sampling import distinct, shared_layout, shuffled
from directcopy.core import progress
from directcopy.core.device import tune_process
from directcopy.core.errors import InputError
from directcopy.core.process_group import ProcessGroup
from directcopy.core.sizes import Size
from directcopy.data import Collection, Skipped
from directcopy.data.preprocess import prepare_all
from directcopy.data.warnings import DEGENERATE, are_flat, sameness
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.encoder.embedding.loop import View, embed
from directcopy.encoder.encoder import Encoder, with_adapter
from directcopy.method.adapter import AdapterConfig

FEWEST_IMAGES, MOST_IMAGES, MOST_LABELLED = 100, 5000, 500
VIEWS = 256  # neighbours do most of the work, and need no further forward pass
_FEWEST_VIEWS = 32
# Images this small get a network of their own, if they share this much of a layout. That measure is 0.00 for
# pieces of a scene (eurosat, histology), 0.2 for CIFAR-10, and 0.4 to 0.8 for digits, clothes and cells.
SMALL_SIDE, _LEAST_LAYOUT = 64, 0.05
_TRAINING_SHARE, _USUAL_TRAINING_SECONDS, _LEAST_TRAINING_SECONDS = 0.4, 45, 20
_VIEWS_SHARE = 0.25  # of the time that is left for embedding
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
    budget: Deadline
    # Trains a network from scratch, given minutes. None if the user named the models.
    train: Callable[[float], Source] | None = None

    def distinct(self, images: Collection, most: int) -> Collection:
        return distinct(
            shuffled(images, self.options.seed), most, self.sources[0].format, self.options.strict
        )

    def embed(
        self, encoder: Encoder, images: Collection, title: str, deadline: float, view: View | None = None
    ) -> Embeddings:
        strict = self.options.strict
        return embed(encoder, images, self.group, strict=strict, view=view, deadline=deadline, title=title)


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
    blend: float = 0
    scores: dict[float, float] = field(default_factory=dict)  # of each blend on the labels, in percent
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

    features, size, seconds, remarks = _at_affordable_size(job)
    preset, sources = job.options.augment or USUAL_PRESET, list(job.sources)
    if trained := _trained(job, sample, seconds):
        sources.append(trained)
        features = features_of(sources, size, job.device)
    progress.note("\n".join([f"Adapting {features.description}.", *remarks]))
    if trained:
        remarks.append("The images are small, so a network that was trained on them is joined in.")

    wholes, views, viewed = _pairs(job, features.encoder, preset)
    if len(wholes) < FEWEST_IMAGES:
        lack, fix = f"the budget was enough for only {len(wholes)} images", "Give more --minutes"
        return _left_alone(job, len(wholes), lack, fix, wholes.skipped)
    given = {name: value for name in ("alpha", "eta") if (value := getattr(job.options, name)) is not None}
    strength, frozen_dim = usual_strength(len(wholes))._replace(**given), features.widths[0]
    tune_process(job.device)  # hands back the memory of embedding
    with progress.task("Fitting the adapter", 1):
        fit = job.group.on_first(
            lambda: fit_adapter(wholes.stored, views, viewed, features.widths, features.weights, strength)
        )
    blend, scores, why = _blend(job, features, fit)
    layer = blending.blended(fit.weight, fit.sample, frozen_dim, blend)
    return Adaptation(
        with_adapter(features.encoder, layer.to(job.device), frozen_dim),
        " + ".join(source.name for source in sources),
        features.description,
        len(wholes),
        " ".join([why, *remarks]),
        preset,
        strength,
        blend,
        scores,
        agreement(*(torch.from_numpy(rows[:, :frozen_dim]) for rows in (wholes.stored[viewed], views))),
        fit.spectrum(),
        wholes,
        wholes.skipped,
    )


def _left_alone(job: Job, images: int, lack: str, fix: str, skipped: Sequence[Skipped] = ()) -> Adaptation:
    reason = f"The frozen model is left as it is: {lack}, and the adapter needs {FEWEST_IMAGES}. {fix}."
    progress.warn(reason)
    first = job.sources[0]
    encoder = first.frozen(job.options.size)
    return Adaptation(encoder, first.name, first.name, images, reason, skipped=list(skipped))


def _at_affordable_size(job: Job) -> tuple[Features, Size | None, float, list[str]]:
    """The features, their size, the seconds that the collection takes at full size, and what to tell."""
    size, first = job.options.size, job.sources[0]
    features, full = features_of(job.sources, size, job.device), first.size_near(size)
    seconds = seconds_to_embed(features.encoder, len(job.collection), job.group)
    affordable = affordable_size(full, seconds, job.options.minutes)
    if size or affordable == full or (smaller := first.size_near(affordable)) == full:
        return features, size, seconds, []
    remarks = [smaller_size_cost(full, smaller, seconds)]
    return features_of(job.sources, smaller, job.device), smaller, seconds, remarks


def _trained(job: Job, sample: Collection, embedding_seconds: float) -> Source | None:
    """For small images of one thing each, a network that is trained on them and knows where their parts lie.

    It gets about as long as embedding the collection takes. Pieces of a scene, such as a satellite's, have
    no layout to learn.
    """
    wanted = max(embedding_seconds, _USUAL_TRAINING_SECONDS)
    seconds = job.group.on_first(lambda: min(wanted, _TRAINING_SHARE * job.budget.seconds_left))
    if not job.train or job.side > SMALL_SIDE or seconds < _LEAST_TRAINING_SECONDS:
        return None
    if shared_layout(prepare_all(sample, 32, job.sources[0].format).images) < _LEAST_LAYOUT:
        return None
    return job.train(seconds / 60)


def _pairs(job: Job, encoder: Encoder, preset: str) -> tuple[Embeddings, np.ndarray, np.ndarray]:
    """Embed whole images and views of some. Return both, and the row of the image that each view is of.

    Most of the time goes to whole images, whose features `embed` then finds in the cache.
    """
    budget = Deadline(max(job.budget.after(1 - _RESERVE), job.budget.ends - _MOST_RESERVED_SECONDS))
    images, seed = shuffled(job.collection, job.options.seed).select(slice(MOST_IMAGES)), job.options.seed
    views, viewed_keys, deadline = [], [], budget.after(_VIEWS_SHARE)
    some = job.distinct(job.collection, VIEWS)
    for turn in range(-(-VIEWS // len(some))):  # few images come round again
        view = Views(preset, encoder.size, encoder.format.rgb, seed + turn)
        embedded = job.embed(
            encoder, some.select(slice(VIEWS - turn * len(some))), "Embedding views", deadline, view
        )
        views.append(embedded.vectors)
        viewed_keys += embedded.collection.items["key"].tolist()
        if len(viewed_keys) < _FEWEST_VIEWS:
            raise InputError(
                f"--minutes is too short to put even {_FEWEST_VIEWS} images through {job.sources[0].name}. "
                "Give at least ten times as long."
            )

    wholes = job.embed(encoder, images, "Embedding images", budget.ends)
    flat = are_flat(wholes.sketches[:].transpose(0, 2, 3, 1)).mean()
    share, sentence = sameness(wholes.digests, wholes.paths, float(flat))
    if share >= DEGENERATE:
        progress.warn(f"{sentence} They teach nothing: remove them or --exclude them.")
    wholes = wholes.select(np.sort(np.unique(wholes.digests, return_index=True)[1]))
    rows = {key: row for row, key in enumerate(wholes.collection.items["key"].tolist())}
    viewed = np.array([rows.get(key, -1) for key in viewed_keys])
    return wholes, np.concatenate(views)[viewed >= 0], viewed[viewed >= 0]


def _blend(job: Job, features: Features, fit: AdapterFit) -> tuple[float, dict[float, float], str]:
    """Return the blend, each blend's accuracy on the labels if there are any, and a sentence on why."""
    usual = blending.USUAL_BLEND
    if not job.labelled:
        return usual, {}, "Each vector holds the frozen model's own output beside the adapter's."
    some = job.distinct(job.labelled, MOST_LABELLED)
    known = job.embed(features.encoder, some, "Embedding labelled images", job.budget.ends)
    x, labels = torch.from_numpy(known.vectors), known.collection.labels
    frozen_dim = features.widths[0]
    layers = (blending.blended(fit.weight, fit.sample, frozen_dim, blend) for blend in blending.BLENDS)
    right = [blending.cross_validated(layer(x).detach(), labels) for layer in layers]
    chosen = blending.BLENDS[blending.clear_winner(right, blending.BLENDS.index(usual))]
    scores = {
        blend: round(100 * float(hits.mean()), 1) for blend, hits in zip(blending.BLENDS, right, strict=True)
    }
    verdict = "No other blend is clearly better" if chosen == usual else "That is the best blend"
    why = (
        f"The adapter's output makes {chosen:.0%} of each vector, and the frozen model's own the rest. "
        f"{verdict} by cross-validation on {len(known)} labelled images."
    )
    progress.note(why)
    return chosen, scores, why
