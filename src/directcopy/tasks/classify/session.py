"""An encoder, a collection's vectors, their neighbours and their labels, kept from one refit to the next."""

import copy
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial

import numpy as np
import torch

from directcopy.core.errors import InputError
from directcopy.data import Collection
from directcopy.data.labels import FIRST, LATER, Label, Labels
from directcopy.encoder.embedding.embeddings import Embeddings, StoredRows
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.model import Model
from directcopy.tasks.classify import audit, selection
from directcopy.tasks.classify.examples import Examples, SessionImages
from directcopy.tasks.classify.head import Head
from directcopy.tasks.classify.joining import join
from directcopy.tasks.classify.novelty import NoveltyDetector, fit_novelty_detector, novel_images
from directcopy.tasks.classify.predictions import FittedPredictions, Novelty, Predictions, SavedPredictions
from directcopy.tasks.classify.regression import NumberTask
from directcopy.tasks.classify.tags import TagTask
from directcopy.tasks.classify.task import ClassTask
from directcopy.tasks.input_description import InputDescription
from directcopy.vectors.anchor_graph import WITHOUT_LABELS, AnchorGraph, fit_anchor_graph
from directcopy.vectors.grouping import merge_groups

TASKS = {task.name: task for task in (ClassTask(), TagTask(), NumberTask())}
_SEEDS = 16  # labelled images


class Session:
    """A collection that is being labelled. Threads may share it: a refit never holds up `relabel`.

    Images are known by their numbers in `images`. The data's own are the first `count`, and labelled images
    from elsewhere follow. Given a `saved` classifier, labels only check it, and nothing is fitted. The `task`
    says what a label is, and is "class" unless it names another.
    """

    def __init__(
        self, model: Model | Encoder, images: Embeddings, saved: Head | None = None, task: str = "class"
    ) -> None:
        self.task = saved.task if saved else task if task in TASKS else "class"
        self._model, self.spec, self.images, self.saved = model, model.spec, images, saved
        self.data, self.count, self.labels = images.collection, len(images), Labels()
        self.earlier_input: InputDescription | None = None  # of a classifier that goes on learning here
        self._lock = threading.RLock()  # over all that follows
        self._indexed = SessionImages.of(images, self.count)
        self._graph: AnchorGraph | None = None
        self._novelty: _NoveltyCache | None = None
        self._predictions: Predictions | None = None

    @cached_property
    def encoder(self) -> Encoder:
        """The encoder to save with the classifier, which must cut new images as these were cut."""
        return self._to_save(self._model.encoder if isinstance(self._model, Model) else self._model)

    def _to_save(self, encoder: Encoder) -> Encoder:
        encoder = copy.copy(encoder)
        encoder.reading = self.data.reading.of_all_files().remembered()
        return encoder

    def take_up(self, encoder: Encoder, vectors: StoredRows) -> None:
        """Go on with another encoder's `vectors` of the same pixels. The labels stay as they are."""
        images = replace(self.images, stored=vectors)
        graph = fit_anchor_graph(vectors, encoder.spec.block_starts, self._indexed.distinct)
        with self._lock:
            vars(self).update(  # in one step, since Export copies a session without its lock
                encoder=self._to_save(encoder),
                spec=encoder.spec,
                images=images,
                _indexed=self._indexed._replace(embedded=images),
                _graph=graph,
                _novelty=None,
                _predictions=None,
            )

    def join(self, labelled: Collection, embed: Callable[[Collection], Embeddings]) -> Labels:
        """Return the labels of `labelled` by image number, adding those of its images that are new here."""
        with self._lock:
            images, labels = join(labelled, self.images, embed, self.task)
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
                self._graph = fit_anchor_graph(self.images.stored, self.spec.block_starts, distinct)
            return self._graph

    def predictions(self) -> Predictions | None:
        """Return what the labels make of every image, or None unless two of them differ."""
        with self._lock:
            labels = self.labels
            if self._predictions is None or self._predictions.labels is not labels:
                if self.saved:
                    self._predictions = SavedPredictions(TASKS[self.task], self.saved, self._indexed, labels)
                elif len((examples := Examples.of(labels, self._indexed)).classes) > 1:
                    self._novelty = self._novelty or _NoveltyCache(self.graph(), self._indexed)
                    novelty = cache(partial(self._novelty.given, examples.rows))
                    self._predictions = FittedPredictions(
                        TASKS[self.task],
                        self.graph(),
                        novelty,
                        self._indexed,
                        labels,
                        examples,
                        earlier_input=self.earlier_input,
                    )
                else:
                    self._predictions = None
            return self._predictions

    def required_predictions(self) -> Predictions:
        if not (predictions := self.predictions()):
            raise InputError(
                "The labelled images that can be read, and that differ, have fewer than two classes or other "
                "labels among them. Give different labels to at least two images."
            )
        return predictions

    def offered(self) -> np.ndarray:
        """Return the data's images that can be picked: one for each picture that no person has seen."""
        indexed = self._indexed
        return np.setdiff1d(indexed.population.order, indexed.original[list(self.labels)])  # type: ignore[no-any-return]

    def pick(self, count: int, seed: int = 0) -> np.ndarray:
        """Return the images most worth labelling, at most `count`, the most telling first."""
        with self._lock:
            offered, seen, predictions = self.offered(), np.array(list(self.labels), int), self.predictions()
            graph, population = self.graph(), self._indexed.population
        reserved = population.reserved()
        reserved = reserved[np.isin(reserved, offered)][: max(0, len(offered) - count)]
        if not len(offered := np.setdiff1d(offered, reserved)):
            return offered
        doubt = 1 - predictions.confidence[offered] if predictions else np.ones(len(offered))
        weights = (doubt.astype(float) ** 2 + 1e-6) * population.copies[offered]
        return selection.facility_location(graph, offered, weights, min(count, len(offered)), seen, seed)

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

    def audit(self, count: int, skipped: bool = True) -> dict[int, Label]:
        """Return the audit's next images, at most `count`, each with the blank label for a person to fill in.

        Args:
            skipped: Ask again about the images that a person left blank.
        """
        indexed = self._indexed
        return audit.next_images(indexed.population, indexed.of_own_pictures(self.labels), count, skipped)

    def neighbours(self, image: int, count: int) -> np.ndarray:
        """Return the data's images that are most like `image`, the nearest first."""
        places = self.graph().places(slice(None))[WITHOUT_LABELS]
        similarity = torch.stack([each.points @ each.points[image] for each in places]).sum(0)[: self.count]
        nearest = similarity.topk(min(count + 1, self.count)).indices.numpy()
        return nearest[nearest != image][:count]  # type: ignore[no-any-return]

    def side_by_side(self, images: np.ndarray) -> np.ndarray:
        """Return the same images, in an order in which like ones follow one another."""
        return selection.side_by_side(self.graph(), np.asarray(images, int))


class _NoveltyCache:
    """Finds which images are familiar. The same labelled images always give the same answer.

    A fit is slow, so it starts from a few seeds that seldom change: the labelled images whose pixels have the
    lowest hashes. A second fit adds the labelled images that the first finds novel. Most new labels change
    neither set, and so cost no fit.
    """

    def __init__(self, graph: AnchorGraph, images: SessionImages) -> None:
        self._graph, self._images = graph, images
        self._fitted, self._applied = lru_cache(4)(self._fit), lru_cache(2)(self._apply)

    @cached_property
    def _groups(self) -> np.ndarray:
        """The images' groups, in which anchors that are near-copies are together too."""
        anchored, groups = self._graph.anchored, self._images.groups.copy()
        groups[anchored] = len(groups) + merge_groups(self._images.near_copies(anchored), groups[anchored])
        return groups

    def given(self, labelled: np.ndarray) -> Novelty:
        labelled = self._images.original[labelled]
        seeds = frozenset(labelled[self._images.embedded.digests[labelled].argsort()[:_SEEDS]].tolist())
        is_novel = novel_images(self._fitted(seeds), self._graph.places(labelled))
        return self._applied(seeds.union(labelled[is_novel].tolist()))

    def _fit(self, seeds: frozenset[int]) -> NoveltyDetector:
        return fit_novelty_detector(self._graph, np.array(sorted(seeds)), self._groups)

    def _apply(self, seeds: frozenset[int]) -> Novelty:
        detector = self._fitted(seeds)
        return Novelty(detector, novel_images(detector, self._graph.places(slice(None))))
