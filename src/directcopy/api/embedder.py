"""An encoder as a step of a scikit-learn pipeline."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from directcopy.api.embed import embed, load
from directcopy.data import Data
from directcopy.encoder.model import ModelLike
from directcopy.errors import InputError


class Embedder(TransformerMixin, BaseEstimator):
    """Images to vectors, with a row for each: an unreadable one is refused, not skipped.

    `fit` only loads the model, and learns nothing. Vectors are cached, so cross-validation embeds once.
    """

    def __init__(self, model: ModelLike, *, device: str = "auto") -> None:
        self.model, self.device = model, device

    def fit(self, X: Data = None, y: Any = None) -> Self:
        self.encoder_ = load(self.model)
        return self

    def transform(self, X: Data) -> np.ndarray:
        if getattr(X, "ndim", None) == 2:  # a table's one column of paths
            if X.shape[1] != 1:
                raise InputError(
                    f"X has the shape {X.shape}. Give paths, or images as (N, H, W) or (N, H, W, C)."
                )
            X = np.asarray(X)[:, 0]
        elif getattr(X, "ndim", None) == 3:  # here the first axis always counts the images
            X = X[..., None]
        encoder = self.encoder_ if hasattr(self, "encoder_") else self.fit().encoder_
        planes = None if encoder.reading.planes in ("max", "bands") else "first"
        whole: Any = {"tile": 0, "planes": planes, "include": (), "exclude": ()}
        found = embed(encoder, X, device=self.device, strict=True, quiet=True, **whole)
        if found.collection.uncut and len(found) != len(found.collection.uncut):
            raise InputError("X holds a video, which has no single vector. Give its frames.")
        return found.vectors

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array([f"e{at}" for at in range(self.encoder_.dim)], object)
