"""The vectors of a collection, which stay in the cache until they are asked for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from directcopy.data import Collection, Skipped

BLOCK_BYTES = 4_000_000


@dataclass(frozen=True, eq=False)
class StoredRows:
    """Stands for an array that may be larger than memory: it has a `shape`, and takes rows as an index."""

    read: Callable[[np.ndarray], np.ndarray]
    records: np.ndarray
    row_shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.row_shape

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.read(self.records[rows])

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the rows themselves, so that the pickle outlives the cache."""
        return StoredRows, (partial(np.take, self[:], axis=0), np.arange(len(self)), self.row_shape)

    def select(self, rows: np.ndarray) -> "StoredRows":
        return replace(self, records=self.records[rows])

    def remembering(self) -> "StoredRows":
        """Return the same rows, each of which stays in memory once it has been read."""
        kept, is_kept = np.empty(self.shape, self[:0].dtype), np.zeros(len(self), bool)

        def read(rows: np.ndarray) -> np.ndarray:
            new = rows[~is_kept[rows]]
            kept[new], is_kept[new] = self[new], True
            return kept[rows]  # type: ignore[no-any-return]

        return StoredRows(read, np.arange(len(self)), self.row_shape)

    def followed_by(self, other: "StoredRows") -> "StoredRows":
        def read(rows: np.ndarray) -> np.ndarray:
            first = self[rows[in_first := rows < len(self)]]
            values = np.empty((len(rows), *self.row_shape), first.dtype)
            values[in_first], values[~in_first] = first, other[rows[~in_first] - len(self)]
            return values

        return StoredRows(read, np.arange(len(self) + len(other)), self.row_shape) if len(other) else self

    def blocks(self) -> Iterator[np.ndarray]:
        step = max(1, BLOCK_BYTES // (4 * self.row_shape[0]))
        return (self[at : at + step] for at in range(0, len(self), step))


@dataclass(frozen=True, eq=False, repr=False)
class Embeddings:
    """The result of `embed`: a row for each readable image, in the data's order.

    Attributes:
        skipped: The unreadable files, each with `path` and `reason`.

    Its other public attributes are `vectors`, `paths`, `labels` and `splits`.

    Example:
        >>> embeddings = directcopy.embed("run", "labelled/")
        >>> len(embeddings.vectors) == len(embeddings.paths) == len(embeddings.splits)
        True
        >>> forests = embeddings.vectors[[label == "Forest" for label in embeddings.labels]]
    """

    collection: Collection
    stored: StoredRows  # float32 (n, dim)
    sketches: StoredRows  # uint8 (n, bands, 16, 16): tiny copies, for finding duplicates
    digests: np.ndarray  # uint64: a hash of the pixels that the network was given
    sizes: np.ndarray  # (n, 2): the originals' width and height
    skipped: list[Skipped] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.collection)

    def __repr__(self) -> str:
        return f"Embeddings({len(self):,} images, {self.stored.shape[1]} numbers each)"

    def __getstate__(self) -> dict[str, Any]:
        """Leave `vectors` out of a pickle, since `stored` holds them too."""
        return {name: value for name, value in vars(self).items() if name != "vectors"}

    @cached_property
    def vectors(self) -> np.ndarray:
        """The encoder's outputs, as float32 (images, numbers). They are not normalised."""
        return self.stored[:]

    @property
    def paths(self) -> Sequence[str]:
        """Each image's path within the data."""
        return self.collection.paths

    @property
    def labels(self) -> list[str]:
        """Each image's class, or "" if it has none."""
        return self.collection.label_names()

    @property
    def splits(self) -> list[str]:
        """Each image's split, such as "train", or "" if it is in none."""
        return self.collection.splits.tolist()  # type: ignore[no-any-return]

    def select(self, rows: np.ndarray) -> "Embeddings":
        return Embeddings(
            self.collection.select(rows),
            self.stored.select(rows),
            self.sketches.select(rows),
            self.digests[rows],
            self.sizes[rows],
            self.skipped,
        )
