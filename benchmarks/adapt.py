"""What `adapt` gains over its frozen model, and what its trained networks add to its adapter.

    python benchmarks/adapt.py COLLECTIONS [--only eurosat solar] [--seeds 3] [--resume]
    python benchmarks/adapt.py COLLECTIONS --only radar --seeds 1 --minutes 1.5 5 10 --plot FILE
    python benchmarks/adapt.py COLLECTIONS --timed

COLLECTIONS holds a folder or a tar file for each collection, with {train,test}/<class>/. `fashion` is drawn
from Debian's dataset-fashion-mnist. `adapt` reads the training split without labels, the labels are drawn
from that split, and the test split is scored. Each run is the one that two cores would plan, and gets no
deadline, so the figures depend on neither the cores nor the load. It is compared with the same run without
networks (`--steps 0`), and with the frozen block of its vectors. The first seed's runs stay in out/runs, for
the benchmarks of the classifier and of the answers.

`--timed` runs whole commands from an empty cache instead. The peer is in frozen_peer.py, and its time is
worked out from its speed on 128 of the files. On 1,000 images each of eurosat, histology, plankton, caltech
and flowers, int8's accuracies lie between 0.3 below float32's and 0.6 above (seed 0, Zen 5).

The peer's crop helps on solar. By ridge regression from five labels a class, over 40 draws on training
images, the peer scores 71.0, and DINOv2-S in int8 71.1 on that crop. On whole images it scores 67.3 in int8
and in float32, and 68.0 at 308 pixels.

These did not pay, on the training images of radar, knees, eurosat, histology, malaria and the demo's digits,
from five labels a class (seed 0). At a share of a half, a turned network alone is 26 points behind an upright
one on the digits, and 8 ahead on radar. One block for both networks loses 6 more on the digits than two. An
adapter on a trained block is no better than whitening it, and a round of self-training adds 0.1 to 0.8, but 4
on the digits. With its full weight among the adapter's inputs, the upright network costs eurosat 2 points.
With a sixteenth of that, the digits lose 21.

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
import itertools
import json
import math
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import frozen_peer
import numpy as np
from PIL import Image
from shared import CACHE, OUT, RUNS, collection, command, process, table
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import normalize

import directcopy
from directcopy.adapting.run import Job
from directcopy.core.device import working_cores
from directcopy.tasks.classify import fitting
from directcopy.vectors.anchor_graph import fit_anchor_graph

TUNED_ON = ("radar", "knees", "eurosat", "histology", "malaria", "plankton", "caltech", "fashion")
LEFT_OUT = ("aerial", "flowers", "solar")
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


def accuracies(vectors: np.ndarray, starts: Sequence[int], names: np.ndarray, is_train: np.ndarray) -> Scores:
    train, test = np.flatnonzero(is_train), np.flatnonzero(~is_train)
    classes = np.unique(names[train])
    labels = np.where(np.isin(names, classes), np.searchsorted(classes, names), -1)
    graph, unit = fit_anchor_graph(vectors, starts, train), normalize(vectors - vectors[train].mean(0))

    def classifier(rows: np.ndarray) -> Any:
        fit = fitting.fit(graph, rows, labels[rows], calibrated=False)
        return fit.weights.logits(graph.places(test)).argmax(1).numpy()

    def ridge(rows: np.ndarray) -> Any:
        return Ridge().fit(unit[rows], np.eye(len(classes))[labels[rows]]).predict(unit[test]).argmax(1)

    def logistic(rows: np.ndarray) -> Any:
        return LogisticRegression(max_iter=1000).fit(vectors[rows], labels[rows]).predict(vectors[test])

    return {
        f"{predict.__name__}, {count or 'all'}": 100
        * float(np.mean([predict(rows) == labels[test] for rows in draws(labels, train, count)]))
        for predict in (classifier, ridge, logistic)
        for count in ((2, 5, 20, None) if predict is classifier else (5, 20, None))
    }


def scored(encoder: directcopy.Encoder, folder: Path, frozen: bool = False) -> Scores:
    found = directcopy.embed(encoder, folder, quiet=True)
    truth = np.array(found.labels), np.array(found.splits) == "train"
    if frozen:
        return accuracies(found.vectors[:, : encoder.spec.frozen_dim], (), *truth)
    return accuracies(found.vectors, encoder.spec.block_starts, *truth)


def one_run(folder: Path, seed: int, minutes: float) -> dict[str, Any]:
    """Score a run, the same without its networks, and its frozen block."""
    adapt = partial(
        directcopy.adapt, folder, seed=seed, minutes=minutes * (2**0.75 / working_cores()), quiet=True
    )
    with patch.object(Job, "deadline", return_value=math.inf):
        plain = adapt(steps=0)
        whole = adapt(RUNS / folder.name if (seed, minutes) == (0, 5) else None, overwrite=True)
    row = {"adapt": scored(whole, folder), "adapter": scored(plain, folder)}
    return row | ({"frozen": scored(plain, folder, frozen=True)} if (seed, minutes) == (0, 5) else {})


def timed(folder: Path) -> list[object]:
    with tempfile.TemporaryDirectory() as name:
        run, cache = Path(name, "run"), Path(name, "cache")
        adapted = command("adapt", folder, "--out", run, cache=cache)
        embedded = command("embed", run, folder, "--out", run / "vectors.npz", cache=cache)
    peer = process([sys.executable, frozen_peer.__file__, folder], {}).result
    paths = sorted(path.relative_to(folder).as_posix() for path in folder.glob("*/*/*"))
    splits, names = np.array([path.split("/")[:2] for path in paths]).T
    theirs = accuracies(frozen_peer.vectors(folder, paths, OUT), (), names, splits == "train")
    return [
        f"{adapted.seconds:.0f} + {embedded.seconds:.0f}" + ", overran" * adapted.result["overran"],
        round(peer["loading"] + embedded.result["images"] / peer["speed"]),
        max(adapted.megabytes, embedded.megabytes),
        round(theirs["ridge, 5"], 1),
    ]


def compared(results: dict[str, list[dict[str, Any]]], before: str) -> str:
    """Return a table of the means over the seeds, from those `before` to `adapt`'s."""

    def means(kind: str) -> np.ndarray:
        return np.array(
            [np.mean([[*s[kind].values()] for s in seeds if kind in s], 0) for seeds in results.values()]
        )

    theirs, ours = means(before), means("adapt")
    rows: list[list[object]] = [
        [f"{name} ({len(seeds)})", *map("{:.1f} → {:.1f}".format, a, b)]
        for (name, seeds), a, b in zip(results.items(), theirs, ours, strict=True)
    ]
    for title, names in (("tuned on", TUNED_ON), ("left out", LEFT_OUT), ("all", results)):
        if len(gains := (ours - theirs)[[name in names for name in results]]):
            rows.append([f"mean gain, {title}", *map("{:+.1f}".format, gains.mean(0))])
    rows.append(["least gain", *map("{:+.1f}".format, (ours - theirs).min(0))])
    return table([f"{before} → `adapt` (seeds)", *next(iter(results.values()))[0]["adapt"]], rows)


def plot(results: dict[float, dict[str, list[dict[str, Any]]]], path: Path) -> None:
    from matplotlib.figure import Figure

    names = list(results[max(results)])
    figure = Figure(figsize=(3.8 * len(names), 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for count, colour in (("all", "#1b6ca8"), ("20", "#c2571a"), ("5", "#009e73")):
            for kind, style in (("adapt", "o-"), ("adapter", ":")):
                scores = [
                    np.mean([s[kind][f"classifier, {count}"] for s in each[name]])
                    for each in results.values()
                ]
                axes.plot(
                    list(results), scores, style, color=colour, label=count if kind == "adapt" else None
                )
        axes.set(xscale="log", title=name, xlabel="--minutes, on two cores", ylabel="test accuracy (%)")
        axes.set_xticks(list(results), map("{:g}".format, results))
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    title = "labels a class (dotted: without the trained networks)"
    figure.legend(
        *axes.get_legend_handles_labels(), title=title, loc="outside lower center", ncols=3, frameon=False
    )
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("collections", type=Path)
    parser.add_argument("--only", nargs="+", default=TUNED_ON + LEFT_OUT)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--minutes", type=float, nargs="+", default=[5], help="for `adapt`")
    parser.add_argument("--plot", type=Path, help="draw the accuracy against the minutes")
    parser.add_argument("--timed", action="store_true", help="time whole commands instead")
    parser.add_argument("--resume", action="store_true", help="keep the results in out/")
    parser.add_argument("--cache", type=Path, default=CACHE, help="where vectors and networks are kept")
    args = parser.parse_args()
    RUNS.mkdir(parents=True, exist_ok=True)
    folders = {
        name: fashion() if name == "fashion" else collection(args.collections, name) for name in args.only
    }
    if args.timed:
        rows = [[name, *timed(folder)] for name, folder in folders.items()]
        return print(
            table(["", "adapt + embed, s", "the peer's embedding, s", "peak MB", "the peer's ridge, 5"], rows)
        )
    os.environ["DIRECTCOPY_CACHE"] = str(args.cache)
    results: dict[float, dict[str, list[dict[str, Any]]]] = {minutes: {} for minutes in args.minutes}
    for seed, minutes, name in itertools.product(range(args.seeds), args.minutes, folders):
        record = OUT / f"adapt-{name}-{minutes:g}-{seed}.json"
        if not (args.resume and record.exists()):
            record.write_text(json.dumps(one_run(folders[name], seed, minutes)))
            print(record.stem, record.read_text(), file=sys.stderr, flush=True)
        results[minutes].setdefault(name, []).append(json.loads(record.read_text()))
    for minutes, each in results.items():
        print(f"--minutes {minutes:g}", compared(each, "adapter"), sep="\n")
    if 5 in results:
        print(compared(results[5], "frozen"))
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
