"""`classify` as scikit-learn estimators."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from directcopy.core.device import pick_device
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike, user_path
from directcopy.core.outputs import Outputs
from directcopy.data import Data
from directcopy.data.labels import join_tags, split_tags
from directcopy.data.labels.reading import labelled_as, require_classes
from directcopy.data.tables.class_names import are_measurements
from directcopy.data.tables.number_labels import number_names
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.head_file import claim_head, load_head, save_head
from directcopy.encoder.model import ModelLike, open_model
from directcopy.tasks.classify.head import Head, HeadOutput
from directcopy.tasks.classify.links import Range
from directcopy.tasks.classify.opening import go_on_from, require_every_class, require_teachable
from directcopy.tasks.classify.session import Session
from directcopy.tasks.context import open_context
from directcopy.tasks.embed.embedder import embed_rows, vectors_of


class _Labelled(NamedTuple):
    """`y`, as a session takes it."""

    task: str
    names: list[str]  # a label for each image, or "" for none
    finish: Callable[[Head], Head]  # gives a fitted head the caller's own names


class _Estimator(BaseEstimator):
    """What `Classifier` and `Regressor` share: all but how they read `y` and what they predict."""

    _tasks: ClassVar[tuple[str, ...]]

    def __init__(self, model: ModelLike, *, device: str = "auto") -> None:
        self.model, self.device = model, device

    def fit(self, X: Data, y: Any, unlabelled: Data = None, groups: Any = None) -> Self:
        """Learn from some labelled images.

        Args:
            X: The images.
            y: For each image a class, a row of 0 and 1 for its tags, or for a `Regressor` its number. None,
                NaN and "" are no label. So is -1, except as a number, or if -1 and 1 are the only classes.
            unlabelled: More images of the same kind, as any data. They improve the answers, and help to tell
                which images belong to none of them.
            groups: For each image, its patient, slide or the like. A group is left out whole when the labels
                choose the classifier's settings.

        Returns:
            This estimator.
        """
        return self._learn(self.model, None, X, y, unlabelled, groups)

    def partial_fit(self, X: Data, y: Any, unlabelled: Data = None, groups: Any = None) -> Self:
        """Add corrections, further labels or new classes to what the estimator knows, and return it.

        `X`, `y`, `unlabelled` and `groups` are as for `fit`. A new label for an image replaces its old one.
        """
        if not hasattr(self, "encoder_"):
            return self.fit(X, y, unlabelled, groups)
        require_teachable(self._head, "This classifier")
        return self._learn(self.encoder_, self._head, X, y, unlabelled, groups)

    def _read(self, y: Any, earlier: Head | None) -> _Labelled:
        raise NotImplementedError

    def _learn(
        self, model: ModelLike, earlier: Head | None, X: Data, y: Any, unlabelled: Data, groups: Any
    ) -> Self:
        task, values, finish = self._read(y, earlier)
        with open_context(model, self.device, False, True, {}) as context:
            given = self._embed(X) if earlier else embed_rows(context.encoder, X, self.device)
            of_group = [None] * len(given) if groups is None else _column(groups, "groups")
            if not len(given) == len(values) == len(of_group):
                name, count = ("y", len(values)) if len(values) != len(given) else ("groups", len(of_group))
                raise InputError(
                    f"X has {len(given):,} images, but {name} has {count:,} entries. Give one for each."
                )
            labelled = labelled_as(given.collection, values, _texts(of_group), task)
            if not earlier:
                require_classes(labelled, task)
            if unlabelled is None:
                session = Session(context.encoder, given, task=task)
            else:
                # X holds whole images, and not tiles, if any is larger than a tile.
                tile = context.reading.tile * int(given.sizes.max() <= context.reading.tile)
                names = given.collection.reading.band_names
                reading = replace(context.reading, tile=tile, band_names=names)
                session = Session(
                    context.encoder,
                    context.embed(replace(context, reading=reading).open(unlabelled)),
                    task=task,
                )
            session.relabel(session.join(labelled, context.embed))
            if earlier and earlier.memory:
                go_on_from(session, earlier, "earlier")
            head = session.required_predictions().head
        return self._fitted(session.encoder, finish(head))

    def _fitted(self, encoder: Encoder, head: Head) -> Self:
        self.encoder_, self._head = encoder, head
        return self

    def unknown(self, X: Data) -> np.ndarray:
        """Return, for each of the images `X`, whether it is unlike all that the classifier knows."""
        return self._predict(X).unknown

    def unlike(self, X: Data) -> str:
        """Say how the batch `X` is unlike the classifier's own images, or return "" if it is like them."""
        images = self._embed(X)
        return self._head.unlike(images, self._head.places(images.stored))

    def _embed(self, X: Data) -> Embeddings:
        check_is_fitted(self, "encoder_")
        images = embed_rows(self.encoder_, X, self.device)
        self._head.input.require_collection(images.collection, "This classifier")
        return images

    def _predict(self, X: Data) -> HeadOutput:
        check_is_fitted(self, "encoder_")
        if self._head.input.band_names or self._head.input.levels:  # the shortcut would not check these
            return self._head.predict(self._embed(X).vectors)
        return self._head.predict(vectors_of(self.encoder_, X, self.device))

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the classifier and its encoder to one .safetensors file at `path`.

        Without `overwrite`, the only file that it replaces is a classifier as directcopy saved it.
        """
        check_is_fitted(self, "encoder_")
        claim_head(outputs := Outputs(overwrite), path, Head.kind)
        save_head(outputs, user_path(path), self.encoder_, self._head)

    @classmethod
    def load(cls, path: PathLike, *, device: str = "auto") -> Self:
        """Return the classifier that `save` or `classify --save` wrote to `path`, on `device`."""
        head = load_head(user_path(path), Head)
        if head.task not in cls._tasks:
            other = Regressor if head.task in Regressor._tasks else Classifier
            raise InputError(f"{path} was saved with --task {head.task}. Open it with {other.__name__}.load.")
        return cls(path, device=device)._fitted(open_model(path, pick_device(device)).encoder, head)


class Classifier(ClassifierMixin, _Estimator):
    """The classifier of `directcopy classify`, as a scikit-learn estimator.

    Images are given as paths, PIL images or arrays. So that the rows of a result stay in step with the
    images, none is cut into tiles, and an unreadable one is refused.

    Args:
        model: A run folder, a pretrained model's name, or an `Encoder`.
        device: "auto", "cpu", "cuda" or "mps".

    Attributes:
        classes_: The classes, sorted, and of the labels' own type. For tags, the columns of `y`: a
            DataFrame's titles, or else 0, 1 and so on.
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

    _tasks = ("class", "tags")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _read(self, y: Any, earlier: Head | None) -> _Labelled:
        y = y.toarray() if hasattr(y, "toarray") else y
        shape = np.array(y, object).shape
        if earlier.task == "tags" if earlier else len(shape) == 2 and shape[1] > 1:
            return _read_tags(y, earlier)
        return _read_classes(y, earlier)

    def _fitted(self, encoder: Encoder, head: Head) -> Self:
        self.classes_ = np.array(head.classes)
        return super()._fitted(encoder, head)

    def predict(self, X: Data) -> np.ndarray:
        """Return the likeliest of `classes_` for each of the images `X`, or for tags a matrix of 0 and 1."""
        chances = self.predict_proba(X)
        return (chances > 0.5).astype(int) if self._head.task == "tags" else self.classes_[chances.argmax(1)]

    def predict_proba(self, X: Data) -> np.ndarray:
        """Return the probability of each of `classes_` for each of the images `X`, as (images, classes).

        Unless they are tags, each row adds up to 1, even for an image that `unknown` marks.
        """
        chances = self._predict(X).probabilities.astype(float)
        return chances if self._head.task == "tags" else chances / chances.sum(1, keepdims=True)


class Regressor(RegressorMixin, _Estimator):
    """What `directcopy classify --task number` does, as a scikit-learn estimator.

    It takes images as `Classifier` does, and has the same methods for saving and for learning more.

    Args:
        model: A run folder, a pretrained model's name, or an `Encoder`.
        device: "auto", "cpu", "cuda" or "mps".

    Attributes:
        encoder_: The `Encoder`.

    Example:
        >>> from pathlib import Path
        >>> files = sorted(Path("labelled").glob("*/*.jpg"))
        >>> sizes = [file.stat().st_size / 1000 for file in files]
        >>> regressor = directcopy.Regressor("run").fit(files, sizes, unlabelled="photos/")
        >>> low, high = regressor.predict_range(["new.jpg"]).T
        >>> bool(low <= regressor.predict(["new.jpg"]) <= high)
        True
    """

    _tasks = ("number",)

    def _read(self, y: Any, earlier: Head | None) -> _Labelled:
        if getattr(y, "dtype", None) == np.float32:  # or 0.1 would have 17 digits
            y = np.asarray(y).astype(str).astype(float)
        texts = _texts([float(value) if isinstance(value, bool) else value for value in _column(y, "y")])
        return _Labelled("number", number_names(texts), lambda head: head)

    def predict(self, X: Data) -> np.ndarray:
        """Return a number for each of the images `X`. It has no more decimals than the labels had."""
        return self._numbers(X)[:, 0]

    def predict_range(self, X: Data) -> np.ndarray:
        """Return for each of the images `X` a low and a high, which hold the truth nine times in ten.

        They are NaN from fewer than nine labels.
        """
        return self._numbers(X)[:, 1:]

    def _numbers(self, X: Data) -> np.ndarray:
        outputs, link = self._predict(X).probabilities, self._head.link
        assert isinstance(link, Range)
        return link.rounded(outputs)


def _read_classes(y: Any, earlier: Head | None) -> _Labelled:
    values, known = _column(y, "y"), earlier.classes if earlier else []
    if -1 not in known and (earlier or set(values) - {None} != {-1, 1}):
        values = [None if value == -1 else value for value in values]
    spelling = {name: name for name in known}  # so that 1.0 is the class 1
    values = [spelling.get(value, value) for value in values]
    try:
        classes = sorted({*known, *values} - {None})
    except TypeError as error:
        raise InputError("y mixes names with numbers. Give labels of one type.") from error
    if not earlier and are_measurements([str(name) for name in classes if isinstance(name, float)]):
        raise InputError("y seems to hold measurements. Use `Regressor`, or give classes as strings.")
    if earlier and not earlier.memory:
        require_every_class(earlier, set(_texts(values)), "This classifier")
    by_name = dict(zip(_texts(classes), classes, strict=True))
    return _Labelled(
        "class", _texts(values), lambda head: head.renamed([by_name[str(name)] for name in head.classes])
    )


def _read_tags(y: Any, earlier: Head | None) -> _Labelled:
    """Read a matrix of 0 and 1. Its tags are a DataFrame's titles, or the known ones, or 0, 1 and so on."""
    known, matrix = earlier.classes if earlier else [], np.array(y, object)
    if matrix.ndim != 2 or (matrix.shape[1] < len(known) and not hasattr(y, "columns")):
        raise InputError(f"y has the shape {matrix.shape}. Give a column of 0 and 1 for each of `classes_`.")
    tags = y.columns.tolist() if hasattr(y, "columns") else [*known, *range(len(known), matrix.shape[1])]
    names = _texts(tags)
    if len(set(names)) < len(names) or any(split_tags(name) != [name] for name in names):
        raise InputError(
            "Give each column of y a title of its own, which has none of ; , | and is not `none`."
        )
    if lacking := sorted(set(_texts(known)) - set(names)):
        raise InputError(f"y has no column for the tag {lacking[0]}. Give one for each of `classes_`.")
    cells = _column(y.stack(future_stack=True) if hasattr(y, "columns") else matrix.ravel(), "y")
    labels = []
    for row in np.array(cells, object).reshape(matrix.shape).tolist():
        if not (set(row) <= {0, 1} or set(row) <= {None, -1}):
            raise InputError(
                f"y has the row {row!s:.60}. Give 0 or 1 for each tag, or only -1 or NaN for an image with "
                "no label."
            )
        labels.append(join_tags(compress(names, row)) if row[0] in (0, 1) else "")
    tags = [*known, *(tag for tag in tags if str(tag) not in _texts(known))]
    return _Labelled("tags", labels, lambda head: head.with_tags(tags))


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
