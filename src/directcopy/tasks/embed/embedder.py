"""An encoder as a step of a scikit-learn pipeline, in which every image has exactly one row."""

import os
from typing import Any, Self

import numpy as np
from PIL import Image
from sklearn.base import BaseEstimator, TransformerMixin

from directcopy.core.errors import InputError
from directcopy.data import Data
from directcopy.data.decoding.files import IMAGE_SUFFIXES
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.model import ModelLike
from directcopy.tasks.embed.embed import embed, load

_FEW = 8  # images, which are embedded sooner than they are looked up in the cache


class Embedder(TransformerMixin, BaseEstimator):
    """A scikit-learn transformer that turns images into vectors, for a model of your own.

    Every image gets one row, so none is cut into tiles, and an unreadable one is refused. Vectors are cached,
    so cross-validation embeds each image once.

    Args:
        model: A run folder, a pretrained model's name, or an `Encoder`.
        device: "auto", "cpu", "cuda" or "mps".

    Example:
        >>> embedder = directcopy.Embedder("run").fit()
        >>> embedder.transform(["new.jpg"]).shape == (1, len(embedder.get_feature_names_out()))
        True
    """

    def __init__(self, model: ModelLike, *, device: str = "auto") -> None:
        self.model, self.device = model, device

    def fit(self, X: Data = None, y: Any = None) -> Self:
        """Load the model, and return this transformer. Nothing is learned from `X` or `y`."""
        self.encoder_ = load(self.model)
        return self

    def transform(self, X: Data) -> np.ndarray:
        """Return the vectors of the images `X`, as float32 (images, numbers)."""
        encoder = self.encoder_ if hasattr(self, "encoder_") else self.fit().encoder_
        return embed_rows(encoder, X, self.device).vectors

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns: e0, e1 and so on. `input_features` is ignored."""
        return np.array([f"e{at}" for at in range(self.encoder_.dim)], object)


def embed_rows(encoder: Encoder, X: Data, device: str) -> Embeddings:
    """Embed what scikit-learn calls X, with no image skipped or cut up."""
    if getattr(X, "ndim", None) == 2:  # a table's one column of paths
        if X.shape[1] != 1:
            raise InputError(
                f"X has the shape {X.shape}. Give paths, or images as (N, H, W) or (N, H, W, C)."
            )
        X = np.asarray(X)[:, 0]
    elif getattr(X, "ndim", None) == 3:  # the first axis counts grey images, unless the last holds bands
        X = X[None] if X.shape[2] in (1, 3, 4, encoder.channels) else X[..., None]
    elif isinstance(X, Image.Image):
        X = [X]
    planes = None if encoder.reading.planes in ("max", "bands") else "first"
    whole: Any = {"tile": 0, "planes": planes, "include": (), "exclude": ()}
    embedded = embed(encoder, X, device=device, strict=True, quiet=True, **whole)
    if embedded.collection.uncut and len(embedded) != len(embedded.collection.uncut):
        raise InputError("X holds a video, which has no single vector. Give its frames.")
    return embedded


def vectors_of(encoder: Encoder, X: Data, device: str) -> np.ndarray:
    """Return the vectors of `X`. A few images go straight through the encoder, on its own device."""
    if isinstance(X, Image.Image) or (isinstance(X, str | os.PathLike) and _is_picture(X)):
        X = [X]
    is_list = isinstance(X, list | tuple) and not any(isinstance(each, tuple) for each in X[:_FEW])
    if (is_list or getattr(X, "ndim", None) == 4) and 0 < len(X) <= _FEW and not encoder.reading.band_names:
        return encoder.embed(X)
    return embed_rows(encoder, X, device).vectors


def _is_picture(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith(IMAGE_SUFFIXES)
