"""Our approximate search for neighbours, beside faiss and usearch.

    python benchmarks/neighbours.py VECTORS.npy [VECTORS.npy ...] [--count 40000] [--width 384] [--k 12]

VECTORS come from `directcopy embed`, and are mixed to make more. Every vector's neighbours among the
others are sought. With --queries N, those of N new vectors are, as in the kNN probe, where we search all
vectors. Times include building the index. faiss and torch can crash in one process on macOS.

Our search finds 97.1% of the 12 nearest neighbours of 40,000 vectors in 1.6 s on Zen 4. usearch takes 4.8 s
for as many. faiss finds 98.5% in 1.4 s.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import faiss
import numpy as np
from shared import table
from sklearn.preprocessing import normalize
from usearch.index import Index

from directcopy.vectors import neighbours

CHECKED = 500  # queries whose true neighbours are found
Trials = Iterator[tuple[str, np.ndarray, float]]  # a name, the neighbours, and the seconds


def mixed(real: np.ndarray, count: int) -> np.ndarray:
    """Each lies between a real vector and two of its neighbours, plus the step between two others."""
    rng, near = np.random.default_rng(0), neighbours.nearest_others(real, 30).rows
    own, third = rng.integers(len(real), size=(2, count))
    first, second, other = (near[rows, rng.integers(30, size=count)] for rows in (own, own, third))
    shares = rng.dirichlet([1, 1, 1], count).astype(np.float32).T[..., None]
    made = sum(share * real[rows] for share, rows in zip(shares, (own, first, second), strict=True))
    return normalize(made + 0.5 * (real[third] - real[other]))


def timed(work: Callable[[], object]) -> tuple[object, float]:
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def by_faiss(x: np.ndarray, queries: np.ndarray, k: int) -> Trials:
    narrow = 128 if x.shape[1] <= 512 else 256
    for kind, settings in (
        ("IVF128,Flat", ["nprobe=4"]),
        (f"PCA{narrow},IVF128,Flat,RFlat", ["nprobe=6,k_factor_rf=2", "nprobe=8,k_factor_rf=3"]),
        (f"PCA{narrow},IVF128,PQ{narrow // 2}x4fs,RFlat", ["nprobe=16,k_factor_rf=8"]),
    ):
        index = faiss.index_factory(x.shape[1], kind)
        built = timed(partial(index.train, x[:5000]))[1] + timed(partial(index.add, x))[1]
        for setting in settings:
            faiss.ParameterSpace().set_index_parameters(index, setting)
            (_, rows), seconds = timed(partial(index.search, queries, k))
            yield f"faiss {kind} {setting}", rows, built + seconds


def by_usearch(x: np.ndarray, queries: np.ndarray, k: int) -> Trials:
    for effort in (32, 64):
        index = Index(ndim=x.shape[1], metric="cos", dtype="bf16", expansion_add=effort)
        built = timed(partial(index.add, np.arange(len(x)), x))[1]
        for index.expansion_search in (k, 3 * k):
            found, seconds = timed(partial(index.search, queries, k))
            yield f"usearch add={effort} search={index.expansion_search}", found.keys, built + seconds


def by_ours(x: np.ndarray, queries: np.ndarray, k: int) -> Trials:
    if queries is x:
        found, seconds = timed(lambda: neighbours.nearest_others(x, k - 1))
        yield "ours", np.c_[np.arange(len(x)), found.rows], seconds
    else:
        found, seconds = timed(lambda: neighbours.nearest(x, queries, k, fast=True))
        yield "ours, over all vectors", found.rows, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("vectors", type=Path, nargs="+")
    for name, default in (("count", 40_000), ("width", 384), ("k", 12), ("queries", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    real = np.concatenate([np.load(file)[:, -args.width :] for file in args.vectors])
    made, itself = mixed(real, args.count + args.queries), int(not args.queries)
    x = made[: args.count]
    queries, k = made[args.count :] if args.queries else x, args.k + itself
    truth = np.argsort(-queries[:CHECKED] @ x.T, axis=1)[:, itself:k]
    results = []
    for search in (by_ours, by_faiss, by_usearch):
        for name, rows, seconds in search(x, queries, k):
            recall = (truth[:, :, None] == rows[:CHECKED, None]).any(2).mean()
            results.append([name, f"{100 * recall:.1f}", f"{seconds:.1f}"])
    print(table(["search", "recall, %", "seconds"], results))


if __name__ == "__main__":
    main()
