"""An encoder, a collection's vectors, their neighbours and their labels, kept from one refit to the next."""

import copy
import threading
from collections.abc import Callable
from functools import cache, cached_property, partial

import numpy as np
import torch

from directcopy.core.errors import InputError
from directcopy.data import Collection
from directcopy.data.labels import FIRST, LATER, Label, Labels
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.model import Model
from directcopy.tasks.classify import selection
from directcopy.tasks.classify.head import Head
from directcopy.tasks.classify.joining import join
from directcopy.tasks.classify.novelty import fit_novelty_detector, novel_images
from directcopy.tasks.classify.predictions import (
    Examples,
    Novelty,
    Predictions,
    SessionImages,
    fitted,
    of_saved,
)
from directcopy.vectors.anchor_graph import AnchorGraph, fit_anchor_graph
from directcopy.vectors.grouping import merge_groups


class Session:
    """A refit reads and hashes nothing. Threads may share a session: a refit never holds up `relabel`.

    Images are known by their numbers in `images`. The data's own are the first `count`, and labelled images
    from elsewhere follow. Given a `saved` classifier, labels only check it, and nothing is fitted.
    """

    def __init__(self, model: Model | Encoder, images: Embeddings, saved: Head | None = None) -> None:
        self._model, self.spec, self.images, self.saved = model, model.spec, images, saved
        self.data, self.count, self.labels = images.collection, len(images), Labels()
        self._lock = threading.RLock()  # over all that follows
        self._indexed = SessionImages.of(images, self.count)
        self._graph: AnchorGraph | None = None
        self._novelty: _NoveltyCache | None = None
        self._predictions: Predictions | None = None

    @cached_property
    def encoder(self) -> Encoder:
        """To be saved with the classifier, which must cut new images as these were cut."""
        encoder = copy.copy(self._model.encoder if isinstance(self._model, Model) else self._model)
        encoder.reading = self.data.reading.of_all_files().remembered()
        return encoder

    def join(self, labelled: Collection, embed: Callable[[Collection], Embeddings]) -> Labels:
        """The labels of `labelled`, by image number. Those of its images that are new here are added."""
        with self._lock:
            images, labels = join(labelled, self.images, embed)
            if images is not self.images:
                self.images, self._indexed = images, SessionImages.of(images, self.count)
                self._graph = self._novelty = self._predictions = None
            return labels

    def relabel(self, labels: Labels) -> None:
        self.labels = labels

    def graph(self) -> AnchorGraph:
        with self._lock:
            if self._graph is None:
                distinct = self._indexed.distinct
                self._graph = fit_anchor_graph(self.images.stored, self.spec.frozen_dim, distinct)
            return self._graph

    def predictions(self) -> Predictions | None:
        """What the labels make of every image. None if they name fewer than two classes."""
        with self._lock:
            labels = self.labels
            if self._predictions is None or self._predictions.labels is not labels:
                if self.saved:
                    self._predictions = of_saved(self.saved, self._indexed, labels)
                elif len((examples := Examples.of(labels, self._indexed)).classes) > 1:
                    self._novelty = self._novelty or _NoveltyCache(self.graph(), self._indexed)
                    novelty = cache(partial(self._novelty.given, examples.rows))
                    self._predictions = fitted(self.graph(), novelty, self._indexed, labels, examples)
                else:
                    self._predictions = None
            return self._predictions

    def required_predictions(self) -> Predictions:
        if not (predictions := self.predictions()):
            raise InputError(
                "The labelled images that can be read, and that differ, are of fewer than two classes. Label "
                "at least one image for each of two classes."
            )
        return predictions

    answers, required_answers, landscape = predictions, required_predictions, graph

    def offered(self, audit: bool = False) -> np.ndarray:
        """The data's images that can be picked: one for each picture that has no label.

        A picture that a person left blank is not offered again, except to an audit, which must be fair.
        """
        indexed = self._indexed
        seen = [image for image, label in self.labels.items() if label.name or not audit]
        own = indexed.distinct[indexed.distinct < self.count]
        return np.setdiff1d(own, indexed.original[seen])  # type: ignore[no-any-return]

    def pick(self, count: int, seed: int = 0) -> np.ndarray:
        """The images most worth labelling, at most `count`, the most telling first."""
        with self._lock:
            offered, seen, predictions = self.offered(), np.array(list(self.labels), int), self.predictions()
            graph = self.graph()
        if not (count := min(count, len(offered))):
            return offered[:0]
        doubt = 1 - predictions.confidence if predictions else None
        return selection.facility_location(graph, offered, count, seen, doubt, seed)

    def offer(self, count: int, seed: int = 0) -> dict[int, Label]:
        """Return the images of `pick`, each with the blank label that a person is to fill in."""
        is_first, picked = not self.labels.classes, self.pick(count, seed).tolist()
        start = 1 + max(
            (label.position for label in self.labels.values() if label.chosen == FIRST), default=0
        )
        return {
            image: Label("", FIRST, position=position) if is_first else Label("", LATER)
            for position, image in enumerate(picked, start)
        }

    def audit(self, count: int, seed: int = 0) -> dict[int, int]:
        """A random sample in a random order: for each image, the number of images that it was drawn from."""
        with self._lock:
            offered, predictions = self.offered(audit=True), self.predictions()
        if not (count := min(count, len(offered))):
            return {}
        guesses, confidence = (
            (predictions.guesses[offered], predictions.confidence[offered])
            if predictions
            else (offered, offered)
        )
        drawn = offered[selection.audit_sample(guesses, confidence, count, seed)]
        return dict.fromkeys(drawn.tolist(), len(offered))

    def neighbours(self, image: int, count: int) -> np.ndarray:
        """The data's images that are most like `image`, the nearest first."""
        places = self.graph().places(slice(None))
        similarity = torch.stack([each.points @ each.points[image] for each in places]).sum(0)[: self.count]
        nearest = similarity.topk(min(count + 1, self.count)).indices.numpy()
        return nearest[nearest != image][:count]  # type: ignore[no-any-return]

    def side_by_side(self, images: np.ndarray) -> np.ndarray:
        """The same images, in an order in which like ones follow one another."""
        return selection.side_by_side(self.graph(), np.asarray(images, int))


class _NoveltyCache:
    """Finds which images are familiar, and keeps the answer for as long as further labels leave it true."""

    def __init__(self, graph: AnchorGraph, images: SessionImages) -> None:
        self._graph, self._images = graph, images
        self._last: tuple[np.ndarray, Novelty] | None = None

    @cached_property
    def _groups(self) -> np.ndarray:
        """The images' groups, in which anchors that are near-copies are together too."""
        anchored, groups = self._graph.anchored, self._images.groups.copy()
        groups[anchored] = len(groups) + merge_groups(self._images.near_copies(anchored), groups[anchored])
        return groups

    def given(self, labelled: np.ndarray) -> Novelty:
        if last := self._last:
            earlier, novelty = last
            is_fitted = np.isin(earlier, labelled).all() and novelty.familiar.limit.isfinite()
            if is_fitted and not novelty.is_novel[np.setdiff1d(labelled, earlier)].any():
                return novelty
        familiar = fit_novelty_detector(self._graph, labelled, self._groups)
        novelty = Novelty(familiar, novel_images(familiar, self._graph.places(slice(None))))
        self._last = labelled, novelty
        return novelty
