"""`evaluate`."""

import json
from contextlib import suppress
from dataclasses import asdict, replace

import numpy as np

from directcopy import progress
from directcopy.analysis.evaluation import Evaluation, evaluate_vectors
from directcopy.analysis.splits import Split, make_split, require_labels
from directcopy.api.session import PathLike, Session, session
from directcopy.data import Data
from directcopy.embedding.embeddings import Embeddings
from directcopy.embedding.overwriting import require_no_labels
from directcopy.encoder.encoder import Encoder, content_key
from directcopy.encoder.model import ModelLike, open_model
from directcopy.encoder.run_folder import EVALUATION
from directcopy.errors import InputError
from directcopy.files import require_writable, user_path, write_text


def evaluate(
    model: ModelLike,
    data: Data,
    out: PathLike | None = None,
    *,
    against: ModelLike | None = None,
    record: bool = False,
    device: str = "auto",
    strict: bool = False,
    quiet: bool = False,
) -> Evaluation:
    """Score an encoder on labelled images, beside the weights that it started from or `against` another.

    Args:
        out: A file for the result, as JSON.
        record: Leave the result in the run folder for its report, as the command does.
    """
    if out is not None:
        require_writable(user_path(out))
        require_no_labels(user_path(out))
    with session(model, device, strict, quiet) as work:
        other = None if against is None else open_model(against, work.device)
        start, run = other.encoder if other else work.model.start(), work.model.run
        collection = work.open(data)
        require_labels(collection.labels, collection.source)
        if run and (about := run.about()).get("status") != "finished":
            why = about.get("diagnosis") or "This run has not finished."
            progress.warn(f"{why} What is scored here is its last kept checkpoint.")
        if not (other or work.encoder.load_start):
            progress.note(
                f"{work.model.name} has no start to be compared with. --against names another model."
            )

        after, before = embed_both(work, work.embed(collection.labelled(), judging=True), start)
        split = split_of(after)
        _warn_of_flaws(after, split)
        result = replace(compare(work, after, before, split), against=other.name if other else None)
        if work.group.first and out is not None:
            write_text(user_path(out), json.dumps(asdict(result), indent=1) + "\n")
        if work.group.first and record and run and not other:
            with suppress(OSError):  # a run may be read-only
                of = {"encoder": content_key(work.encoder), "data": collection.source.name}
                run.write_json(EVALUATION, asdict(result) | of)
        return result


def embed_both(work: Session, after: Embeddings, start: Encoder) -> tuple[Embeddings, Embeddings]:
    """The same images by `start` too. If that is the same encoder, the two are one object."""
    if content_key(start) == content_key(work.encoder):
        return after, after
    before = work.embed(after.collection, start, judging=True, title="Embedding, to compare")
    if len(before) != len(after):
        raise InputError(
            f"{before.skipped[0].path} {before.skipped[0].reason}, but was read before. Try again."
        )
    return after, before


def split_of(embedded: Embeddings) -> Split:
    return make_split(embedded.collection.labels, embedded.collection.splits, embedded.digests)


def compare(work: Session, after: Embeddings, before: Embeddings, split: Split) -> Evaluation:
    collection, start = after.collection, None if before is after else before.stored
    result = evaluate_vectors(after.stored, start, collection.labels, collection.classes, split, work.device)
    return replace(result, skipped=len(after.skipped), adapted=work.encoder.adapter is not None)


def leaked(embedded: Embeddings, split: Split) -> int:
    """How many test images are also among those that the probes learn from."""
    return int(np.isin(embedded.digests[split.test], embedded.digests[split.known]).sum())


def _warn_of_flaws(embedded: Embeddings, split: Split) -> None:
    labels = embedded.collection.labels
    if unseen := sorted(set(labels[split.test].tolist()) - set(labels[split.known].tolist())):
        names = ", ".join(embedded.collection.classes[label] for label in unseen[:5])
        progress.warn(
            f"{len(unseen)} class(es) have test images only, so no probe can get them right: {names}."
        )
    if copies := leaked(embedded, split):
        progress.warn(
            f"{copies:,} test images are also among the training images, which flatters the scores."
        )
