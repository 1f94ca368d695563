"""`evaluate`."""

import json
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Unpack

import torch

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike
from directcopy.core.outputs import Outputs
from directcopy.data import Data
from directcopy.data.labels.class_folders import with_record
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.encoder.encoder import Encoder, content_key, with_adapter
from directcopy.encoder.file import linear_layer
from directcopy.encoder.model import ModelLike, open_model
from directcopy.encoder.networks.depths import Joined
from directcopy.encoder.run_folder import CONFIG, EVALUATION
from directcopy.tasks.context import Context, Flags, open_context
from directcopy.tasks.evaluate.evaluation import Evaluation, evaluate_vectors
from directcopy.tasks.evaluate.leaks import folds_of, leaks
from directcopy.tasks.evaluate.splits import Split, require_labels


def evaluate(
    model: ModelLike,
    data: Data,
    out: PathLike | None = None,
    *,
    against: ModelLike | None = None,
    record: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    strict: bool = False,
    quiet: bool = False,
    **flags: Unpack[Flags],
) -> Evaluation:
    """Test whether adapting or training helped, by scoring an encoder beside the one that it started from.

    Args:
        model: The encoder. See `help(directcopy)`.
        data: Images, of which some or all have labels. docs/evaluation.md says how they are split.
        out: A file for the result, as JSON.
        against: Another model to compare with, in place of the start.
        record: Leave the result in the run folder for its report, as the command `eval` does.
        overwrite, device, strict, quiet, flags: See `help(directcopy)`.

    Returns:
        An `Evaluation`, with both encoders' accuracies and a verdict.

    Example:
        >>> result = directcopy.evaluate("run", "labelled/")
        >>> result.verdict in ("better", "same", "worse")
        True
    """
    outputs = Outputs(overwrite, against)
    path = outputs.claim(out)
    with open_context(model, device, strict, quiet, flags, outputs) as context:
        other = (
            None
            if against is None
            else open_model(against, context.device, None, flags.get("resize"), flags.get("precision"))
        )
        start, run = other.encoder if other else context.model.start(), context.model.run
        collection = with_record(context.open(data))
        if other:
            other.measure(collection)
        require_labels(collection.labels, collection.source)
        if run and (about := run.about()).get("status") != "finished":
            why = about.get("diagnosis") or "This run has not finished."
            progress.warn(f"{why} What is scored here is its last kept checkpoint.")
        if not (other or context.encoder.load_start):
            progress.note(
                f"{context.model.name} has no start to be compared with. --against names another model."
            )

        after, before = embed_both(context, context.embed(collection.labelled(), judging=True), start)
        folds = folds_of(after)
        for flaw in flaws(context, after, folds, compared=other is None):
            progress.warn(flaw)
        result = replace(
            compare(context, after, before, folds, start.spec.block_starts),
            against=other.name if other else None,
        )
        if context.group.first and path:
            outputs.write_text(path, json.dumps(asdict(result), indent=1) + "\n")
        if context.group.first and record and run and not other:
            with suppress(OSError):  # a run may be read-only
                named = f"{collection.source.name} {collection.reading.flags()}".strip()
                of = {"encoder": content_key(context.encoder), "data": named}
                run.write_json(EVALUATION, asdict(result) | of)
        return result


def embed_both(context: Context, after: Embeddings, start: Encoder) -> tuple[Embeddings, Embeddings]:
    """Return `after`, and the same images as embedded by `start`. For equal encoders they are one object."""
    if content_key(start) == content_key(context.encoder):
        return after, after
    start = _within(context.encoder, start) or start
    before = context.embed(after.collection, start, judging=True, title="Embedding, to compare")
    if len(before) != len(after):
        raise InputError(
            f"{before.skipped[0].path} {before.skipped[0].reason}, but was read before. Try again."
        )
    return after, before


def _within(adapted: Encoder, start: Encoder) -> Encoder | None:
    """Return an encoder that reads `start`'s vectors from the adapted one's cached features, if it can."""
    if not (isinstance(adapted.backbone, Joined) and adapted.spec.frozen_dim == start.dim) or start.adapter:
        return None
    first = adapted.backbone.parts[0]
    layout, ours, theirs = first.layout, first.network.state_dict(), start.backbone.state_dict()
    stated = {"backbone": layout.backbone, "mean": tuple(layout.mean), "std": tuple(layout.std)}
    same = (
        start.spec == replace(adapted.spec, frozen_dim=0, trained_dim=0, **stated)
        and (layout.size, layout.channels) == (start.size, start.channels)
        and ours.keys() == theirs.keys()
        and all(ours[name].equal(theirs[name]) for name in ours)
    )
    columns = linear_layer(torch.eye(start.dim, adapted.width), torch.zeros(start.dim))
    return with_adapter(adapted, columns.to(adapted.device)) if same else None


def compare(
    context: Context, after: Embeddings, before: Embeddings, folds: list[Split], starts: tuple[int, ...] = ()
) -> Evaluation:
    """Score the vectors `after` beside those `before`, whose later blocks have these `starts`."""
    collection, start = after.collection, None if before is after else before.stored
    both = context.encoder.spec.block_starts, starts
    result = evaluate_vectors(
        after.stored, start, collection.labels, collection.classes, folds, context.device, both
    )
    return replace(result, skipped=len(after.skipped), adapted=context.encoder.adapter is not None)


def flaws(context: Context, embedded: Embeddings, folds: list[Split], compared: bool = True) -> list[str]:
    """Return the reasons why the scores may mislead. `compared` says that the other encoder is the start."""
    labels, said = embedded.collection.labels, leaks(embedded, folds)
    unseen = sorted(set(labels[folds[0].test].tolist()) - set(labels[folds[0].known].tolist()))
    if unseen and not folds[0].drawn:
        names = ", ".join(embedded.collection.classes[label] for label in unseen[:5])
        said.append(
            f"{len(unseen)} class(es) have test images only, so no probe can get them right: {names}."
        )
    if (
        compared
        and _batches_seen(context.encoder)
        and _batches_seen(context.model.start()) == 0
        and _began_at_random(context)
    ):
        said.append(
            "This run's start has no batch-norm statistics of its data, as an earlier release left it. So "
            "several points of the difference are those statistics, and not learning. Train again for a "
            "fair verdict."
        )
    return said


def _batches_seen(encoder: Encoder) -> int:
    return sum(int(value) for name, value in encoder.named_buffers() if name.endswith("num_batches_tracked"))


def _began_at_random(context: Context) -> bool:
    run = context.model.run
    return bool(run and CONFIG in run.existing() and run.settings().from_scratch)
