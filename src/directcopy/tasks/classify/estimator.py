"""The classifier as a scikit-learn estimator."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from directcopy.core.device import pick_device
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike, user_path
from directcopy.core.outputs import Outputs
from directcopy.data import Data
from directcopy.data.labels.reading import labelled_as, require_classes
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.head_file import claim_head, load_head, save_head
from directcopy.encoder.model import ModelLike, open_model
from directcopy.tasks.classify.head import Head, HeadOutput
from directcopy.tasks.classify.opening import go_on_from, require_every_class
from directcopy.tasks.classify.session import Session
from directcopy.tasks.context import open_context
from directcopy.tasks.embed.embedder import embed_rows, vectors_of


class Classifier(ClassifierMixin, BaseEstimator):
    """The classifier of `directcopy classify`, as a scikit-learn estimator.

    Images are given as paths, PIL images or arrays. So that the rows of a result stay in step with the
    images, none is cut into tiles, and an unreadable one is refused.

    Args:
        model: A run folder, a pretrained model's name, or an `Encoder`.
        device: "auto", "cpu", "cuda" or "mps".

    Attributes:
        classes_: The classes, sorted, and of the labels' own type.
        encoder_: The `Encoder`.

    Example:
        >>> from pathlib import Path
        >>> files = sorted(Path("labelled").glob("*/*.jpg"))
        >>> classifier = directcopy.Classifier("run")
        >>> classifier = classifier.fit(files, [file.parent.name for file in files], unlabelled="photos/")
        >>> classifier.predict(["new.jpg"]).shape
        (1,)
        >>> classifier.predict_proba(["new.jpg"]).sum().round(3)
        np.float64(1.0)
        >>> foreign = classifier.unknown(["new.jpg"])
        >>> classifier.save("mine.safetensors")
        >>> classifier = directcopy.Classifier.load("mine.safetensors")
        >>> warning = classifier.unlike("next-week/")
        >>> classifier = classifier.partial_fit(["new.jpg"], ["Forest"])
    """

    def __init__(self, model: ModelLike, *, device: str = "auto") -> None:
        self.model, self.device = model, device

    def fit(self, X: Data, y: Any, unlabelled: Data = None, groups: Any = None) -> Self:
        """Learn the classes of some labelled images.

        Args:
            X: The images.
            y: A name or a number for each image. None, NaN, "" and -1 are no label, except that -1 and
                1 alone are two classes.
            unlabelled: More images of the same kind, as any data. They improve the classes, and help to tell
                which images belong to none of them.
            groups: For each image, its patient, slide or the like. A group is left out whole when the labels
                choose the classifier's settings.

        Returns:
            This classifier.
        """
        return self._learn(self.model, None, X, y, unlabelled, groups)

    def partial_fit(self, X: Data, y: Any, unlabelled: Data = None, groups: Any = None) -> Self:
        """Add corrections or new classes to what the classifier knows, and return it.

        `X`, `y`, `unlabelled` and `groups` are as for `fit`. A new label for an image replaces its old one.
        """
        if not hasattr(self, "classes_"):
            return self.fit(X, y, unlabelled, groups)
        return self._learn(self.encoder_, self._head, X, y, unlabelled, groups)

    def _learn(
        self, model: ModelLike, earlier: Head | None, X: Data, y: Any, unlabelled: Data, groups: Any
    ) -> Self:
        values, known = _column(y, "y"), earlier.classes if earlier else []
        if -1 not in known and (earlier or set(values) - {None} != {-1, 1}):
            values = [None if value == -1 else value for value in values]
        spelling = {name: name for name in known}  # so that 1.0 is the class 1
        values = [spelling.get(value, value) for value in values]
        try:
            classes = sorted({*known, *values} - {None})
        except TypeError as error:
            raise InputError("y mixes names with numbers. Give labels of one type.") from error
        if earlier and not earlier.memory:
            require_every_class(earlier, set(_texts(values)), "This classifier")
        with open_context(model, self.device, False, True, {}) as context:
            given = self._embed(X) if earlier else embed_rows(context.encoder, X, self.device)
            of_group = [None] * len(given) if groups is None else _column(groups, "groups")
            if not len(given) == len(values) == len(of_group):
                name, count = ("y", len(values)) if len(values) != len(given) else ("groups", len(of_group))
                raise InputError(
                    f"X has {len(given):,} images, but {name} has {count:,} entries. Give one for each."
                )
            labelled = labelled_as(given.collection, _texts(values), _texts(of_group))
            if not earlier:
                require_classes(labelled)
            if unlabelled is None:
                session = Session(context.encoder, given)
            else:
                # X holds whole images, and not tiles, if any is larger than a tile.
                tile = context.reading.tile * int(given.sizes.max() <= context.reading.tile)
                names = given.collection.reading.band_names
                reading = replace(context.reading, tile=tile, band_names=names)
                session = Session(
                    context.encoder, context.embed(replace(context, reading=reading).open(unlabelled))
                )
            session.relabel(session.join(labelled, context.embed))
            if earlier and earlier.memory:
                go_on_from(session, earlier, "earlier")
            head = session.required_predictions().head
        by_name = dict(zip(_texts(classes), classes, strict=True))
        return self._fitted(session.encoder, head.renamed([by_name[str(name)] for name in head.classes]))

    def _fitted(self, encoder: Encoder, head: Head) -> Self:
        self.encoder_, self._head, self.classes_ = encoder, head, np.array(head.classes)
        return self

    def predict(self, X: Data) -> np.ndarray:
        """Return the likeliest of `classes_` for each of the images `X`."""
        numbers = self.predict_proba(X).argmax(1)
        return self.classes_[numbers]  # type: ignore[no-any-return]

    def predict_proba(self, X: Data) -> np.ndarray:
        """Return the probability of each of `classes_` for each of the images `X`, as (images, classes).

        Each row adds up to 1, even for an image that `unknown` marks.
        """
        chances = self._predict(X).probabilities.astype(float)
        return chances / chances.sum(1, keepdims=True)  # type: ignore[no-any-return]

    def unknown(self, X: Data) -> np.ndarray:
        """Return, for each of the images `X`, whether it is unlike all that the classifier knows."""
        return self._predict(X).unknown

    def unlike(self, X: Data) -> str:
        """Say how the batch `X` is unlike the classifier's own images, or return "" if it is like them."""
        images = self._embed(X)
        return self._head.unlike(images, self._head.places(images.stored))

    def _embed(self, X: Data) -> Embeddings:
        check_is_fitted(self, "classes_")
        images = embed_rows(self.encoder_, X, self.device)
        self._head.input.require_collection(images.collection, "This classifier")
        return images

    def _predict(self, X: Data) -> HeadOutput:
        check_is_fitted(self, "classes_")
        if self._head.input.band_names or self._head.input.levels:  # the shortcut would not check these
            return self._head.predict(self._embed(X).vectors)
        return self._head.predict(vectors_of(self.encoder_, X, self.device))

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the classifier and its encoder to one .safetensors file at `path`.

        Without `overwrite`, the only file that it replaces is a classifier as directcopy saved it.
        """
        check_is_fitted(self, "classes_")
        claim_head(outputs := Outputs(overwrite), path, Head.kind)
        save_head(outputs, user_path(path), self.encoder_, self._head)

    @classmethod
    def load(cls, path: PathLike, *, device: str = "auto") -> Self:
        """Return the classifier that `save` or `classify --save` wrote to `path`, on `device`."""
        head = load_head(user_path(path), Head)
        return cls(path, device=device)._fitted(open_model(path, pick_device(device)).encoder, head)


def _column(values: Any, name: str) -> list[Any]:
    """Return plain Python values, with None for a missing one."""
    if hasattr(values, "notna"):  # pandas has missing values of its own
        values = values.astype(object).where(values.notna(), None)
    column = np.array(values.tolist() if hasattr(values, "tolist") else values, object)
    if column.ndim == 0 or column.size != len(column):
        raise InputError(f"{name} has the shape {column.shape}. Give one name or number for each image.")
    plain = [value.item() if isinstance(value, np.generic) else value for value in column.ravel().tolist()]
    for value in plain:
        if not isinstance(value, str | int | float | None):
            raise InputError(f"{name} holds a value of type {type(value).__name__}. Give names or numbers.")
    return [None if value != value or value == "" else value for value in plain]


def _texts(values: Sequence[Any]) -> list[str]:
    return ["" if value is None else str(value) for value in values]
