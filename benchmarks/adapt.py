"""`adapt` against frozen DINOv2-S, in accuracy and in time.

    python benchmarks/adapt.py COLLECTIONS [--only eurosat solar] [--seeds 3] [--resume]

COLLECTIONS holds a folder or a tar file for each collection, with {train,test}/<class>/. `fashion` is drawn
from Debian's dataset-fashion-mnist. `adapt` reads the training split without labels, the labels are drawn
from that split, and the test split is scored. The first seed starts with an empty cache, and is the one that
is timed. Later seeds reuse its whole images, whose features depend on no seed. The first seed's runs stay in
out/runs, for the benchmarks of the classifier and of the answers.

The peer's time is worked out from its speed on 128 of the files. On 1,000 images each of eurosat, histology,
plankton, caltech and flowers, int8's accuracies lie between 0.3 below float32's and 0.6 above (seed 0, Zen
5).

The peer's lead on solar comes from its crop. By ridge regression from five labels a class, over 40 draws on
training images, the peer scores 71.0, and DINOv2-S in int8 71.1 on that crop. On whole images it scores 67.3
in int8 and in float32, and 68.0 at 308 pixels. `adapt` scores 66.6.

Training the last blocks does not beat the adapter, so `adapt` does not offer it. These single runs are cross-
validated on training images, with κ = 0.1 and the adapted block alone, from 1, 5 and all labels a class:

    1,000 of eurosat: the class token of DINOv2-S at 70 pixels      52.1  73.4  87.3
      with the adapter                                              69.8  83.0  90.3
      with its last two blocks trained by DirectCopy for 4 minutes  59.6  82.4  91.3
      with both                                                     71.6  86.7  91.0
    the demo's digits: DINOv2-S at 112 pixels                       21.7  41.1  79.8
      the network that `adapt` trains on them, alone                23.7  55.4  94.6
      the two joined and adapted                                    48.9  79.5  95.6
"""

import argparse
import gzip
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import frozen_peer
import numpy as np
from PIL import Image
from shared import CACHE, OUT, RUNS, collection, command, process, table
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import normalize

import directcopy
from directcopy.tasks.classify import fitting
from directcopy.vectors.anchor_graph import fit_anchor_graph

TUNED_ON = ("eurosat", "histology", "malaria", "plankton", "caltech")
UNSEEN = ("aerial", "flowers", "solar", "fashion")
FASHION, FASHION_IMAGES = Path("/usr/share/datasets/fashion-mnist"), {"train": 700, "t10k": 300}
DRAWS = 10

Scores = dict[str, float]


def fashion() -> Path:
    """A seeded sample, as files."""
    if not (folder := OUT / "fashion").is_dir():
        for split, count in FASHION_IMAGES.items():
            images, labels = (
                np.frombuffer(gzip.decompress((FASHION / f"{split}-{name}-ubyte.gz").read_bytes()), np.uint8)
                for name in ("images-idx3", "labels-idx1")
            )
            images, labels = images[16:].reshape(-1, 28, 28), labels[8:]
            for row in np.random.default_rng(0).choice(len(labels), count, replace=False):
                file = folder / split.replace("t10k", "test") / str(labels[row]) / f"{row}.png"
                file.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(images[row]).save(file)
    return folder


def draws(labels: np.ndarray, train: np.ndarray, count: int | None) -> Iterator[np.ndarray]:
    """Rows with `count` labels a class, or all that a class has. They are the same for every encoder."""
    rng, members = (
        np.random.default_rng(0),
        [train[labels[train] == each] for each in np.unique(labels[train])],
    )
    for _ in range(DRAWS if count else 1):
        yield np.concatenate([rng.permutation(each)[:count] for each in members])


def accuracies(vectors: np.ndarray, frozen_dim: int, names: np.ndarray, is_train: np.ndarray) -> Scores:
    train, test = np.flatnonzero(is_train), np.flatnonzero(~is_train)
    classes = np.unique(names[train])
    labels = np.where(np.isin(names, classes), np.searchsorted(classes, names), -1)
    graph, unit = (
        fit_anchor_graph(vectors, frozen_dim, train),
        normalize(vectors - vectors[train].mean(0)),
    )

    def ours(rows: np.ndarray, smoothing: float | None = None) -> Any:
        fit = fitting.fit(graph, rows, labels[rows], smoothing=smoothing)
        return fit.weights.logits(graph.places(test)).argmax(1).numpy()

    def ridge(rows: np.ndarray) -> Any:
        return Ridge().fit(unit[rows], np.eye(len(classes))[labels[rows]]).predict(unit[test]).argmax(1)

    def logistic(rows: np.ndarray) -> Any:
        return LogisticRegression(max_iter=1000).fit(vectors[rows], labels[rows]).predict(vectors[test])

    def mean(predict: Callable[[np.ndarray], Any], count: int | None) -> float:
        return 100 * float(np.mean([predict(rows) == labels[test] for rows in draws(labels, train, count)]))

    return {
        "`Classifier`, 2": mean(ours, 2),
        "5": mean(ours, 5),
        "all": mean(ours, None),
        "5, no neighbours": mean(lambda rows: ours(rows, 0), 5),
        "ridge, 5": mean(ridge, 5),
        "logistic, 5": mean(logistic, 5),
    }


def one_seed(folder: Path, seed: int, args: argparse.Namespace) -> dict[str, Any]:
    cache, run = args.cache or CACHE, RUNS / folder.name if seed == 0 else OUT / "later-seed"
    timed = seed == 0 and not args.cache
    flags = ("--seed", seed, "--minutes", args.minutes, "--overwrite")
    adapted = command("adapt", folder, "--out", run, *flags, cache=cache)
    row: dict[str, Any] = {"summary": adapted.result}
    if timed:
        embedded = command("embed", run, folder, "--out", run / "vectors.npz", cache=cache)
        peer = process([sys.executable, frozen_peer.__file__, folder], {}).result
        row["times"] = [
            f"{adapted.seconds:.0f} + {embedded.seconds:.0f}",
            round(peer["loading"] + embedded.result["images"] / peer["speed"]),
            max(adapted.megabytes, embedded.megabytes),
        ]
    os.environ["DIRECTCOPY_CACHE"] = str(cache)
    encoder = directcopy.load(run)
    found = directcopy.embed(encoder, folder, quiet=True)
    truth = np.array(found.labels), np.array(found.splits) == "train"
    row["adapt"] = accuracies(found.vectors, encoder.spec.frozen_dim, *truth)
    if seed == 0:
        row["peer"] = accuracies(frozen_peer.vectors(folder, found.paths, OUT), 0, *truth)
    return row


def tables(results: dict[str, list[dict[str, Any]]]) -> str:
    measures = list(next(iter(results.values()))[0]["peer"])
    peer = np.array([list(seeds[0]["peer"].values()) for seeds in results.values()])
    by_seed = [[list(seed["adapt"].values()) for seed in seeds] for seeds in results.values()]
    ours = np.array([np.mean(each, 0) for each in by_seed])
    rows: list[list[object]] = [
        [name, *(f"{a:.1f} → {b:.1f}" for a, b in zip(before, after, strict=True))]
        for name, before, after in zip(results, peer, ours, strict=True)
    ]
    rows.append(["mean gain", *(f"{each:+.1f}" for each in (ours - peer).mean(0))])
    rows.append(["least gain", *(f"{each:+.1f}" for each in (ours - peer).min(0))])
    ranges = np.max([np.ptp(each, axis=0) for each in by_seed], 0)
    rows.append(["widest range over seeds", *(f"{each:.1f}" for each in ranges)])
    times = [[name, *first["times"]] for name, (first, *_) in results.items() if "times" in first]
    titles = ["", "adapt + embed, s", "the peer's embedding, s", "peak MB"]
    return f"{table(['peer → `adapt`', *measures], rows)}\n{table(titles, times) if times else ''}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("collections", type=Path)
    parser.add_argument("--only", nargs="+", default=TUNED_ON + UNSEEN)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=5, help="for `adapt`")
    parser.add_argument("--resume", action="store_true", help="keep the results in out/")
    parser.add_argument("--cache", type=Path, help="use this cache as it is, and time nothing")
    args = parser.parse_args()
    RUNS.mkdir(parents=True, exist_ok=True)
    if not (args.resume or args.cache):
        shutil.rmtree(CACHE, ignore_errors=True)
    results = {}
    for name in args.only:
        record = OUT / f"adapt-{name}.json"
        seeds = results[name] = json.loads(record.read_text()) if args.resume and record.exists() else []
        for seed in range(len(seeds), args.seeds):
            folder = fashion() if name == "fashion" else collection(args.collections, name)
            seeds.append(one_seed(folder, seed, args))
            print(name, seed, json.dumps(seeds[-1]), file=sys.stderr, flush=True)
            record.write_text(json.dumps(seeds, indent=1))
    print(tables(results))


if __name__ == "__main__":
    main()
