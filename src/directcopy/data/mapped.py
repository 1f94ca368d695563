"""Reading from a mapped file without its whole size adding to this process's memory."""

import mmap

import numpy as np

_ROWS_AT_ONCE = 16  # reading one row can map two megabytes around it


def release(mapped: np.ndarray) -> None:
    """Let go of the pages of a mapped file, which count as this process's memory once they are read."""
    if isinstance(mapped.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        mapped.base.madvise(mmap.MADV_DONTNEED)


def read_rows(mapped: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Copy `mapped[rows]`, for rows that lie far apart, without keeping their pages in memory."""
    copy = np.empty((len(rows), *mapped.shape[1:]), mapped.dtype)
    for at in range(0, len(rows), _ROWS_AT_ONCE):
        copy[at : at + _ROWS_AT_ONCE] = mapped[rows[at : at + _ROWS_AT_ONCE]]
        release(mapped)
    return copy
