"""How good the answers are, with the encoders that `benchmarks/adapt.py` left, beside frozen DINOv2-S.

    python benchmarks/answers.py COLLECTIONS [--only labels groups copies faults]

The commands get a whole collection, both splits, and its labels serve only as the oracle and for scoring.
"""

import argparse
import itertools
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import frozen_peer
import numpy as np
from PIL import Image, ImageEnhance
from scipy.optimize import linear_sum_assignment
from shared import OUT, collection, table
from sklearn.cluster import KMeans
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.metrics.cluster import contingency_matrix
from sklearn.preprocessing import normalize

import directcopy

SEEDS = range(5)
COPIES = 40  # for each seed
KINDS = ("resized", "recompressed", "cropped", "mirrored", "all at once")


def opened(collections: Path, name: str) -> tuple[directcopy.Encoder, Path, list[str], np.ndarray]:
    os.environ["DIRECTCOPY_CACHE"] = str(OUT / f"cache-{name}")
    encoder, folder = directcopy.load(OUT / f"{name}-0"), collection(collections, name)
    found = directcopy.embed(encoder, folder, quiet=True)
    return encoder, folder, list(found.paths), np.array(found.labels)


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    bins = (confidence * 10).astype(int).clip(max=9)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def summary(values: object, places: int = 1) -> list[str]:
    return [
        f"{np.mean(each):.{places}f} ± {np.std(each, ddof=1):.{places}f}" for each in np.transpose(values)
    ]


def scored(
    encoder: directcopy.Encoder, folder: Path, truth: np.ndarray, given: dict[str, str]
) -> list[float]:
    """On the images that were given no label: accuracy, the accuracy that was expected, and calibration."""
    found = directcopy.classify(encoder, folder, given, quiet=True)
    rest = ~np.isin(found.paths, list(given))
    right = (np.array(found.labels) == truth)[rest]
    return [
        100 * right.mean(),
        found.expected_accuracy,
        100 * calibration_error(found.confidence[rest], right),
    ]


def labels(collections: Path) -> str:
    rows = []
    for name in ("eurosat", "histology"):
        encoder, folder, paths, truth = opened(collections, name)
        peer, results = frozen_peer.vectors(folder, paths, OUT), []
        peer = normalize(peer - peer.mean(0))
        classified = partial(scored, encoder, folder, truth)
        for seed in SEEDS:
            rng, known = np.random.default_rng(seed), dict(zip(paths, truth.tolist(), strict=True))
            picked = {
                path: known[path]
                for path in directcopy.pick(encoder, folder, 50, seed=seed, quiet=True).paths
            }
            more = directcopy.pick(encoder, folder, 50, labels=picked, seed=seed, quiet=True).paths
            drawn, rest = np.split(rng.permutation(len(paths)), [50])
            flipped, wrong = rng.choice(paths, len(paths) // 20, replace=False).tolist(), dict(known)
            for path in flipped:
                wrong[path] = rng.choice(sorted(set(truth.tolist()) - {known[path]}))
            suspects = directcopy.classify(encoder, folder, wrong, quiet=True).suspects[: len(flipped)]
            results.append(
                [
                    100 * RidgeClassifier().fit(peer[drawn], truth[drawn]).score(peer[rest], truth[rest]),
                    classified({paths[row]: truth[row] for row in drawn})[0],
                    *classified(picked),
                    classified(picked | {paths[row]: truth[row] for row in drawn})[0],
                    classified(picked | {path: known[path] for path in more})[0],
                    100 * len({each.path for each in suspects} & set(flipped)) / len(flipped),
                ]
            )
        rows.append(summary(results))
    measures = (
        *("frozen DINOv2-S, 50 random labels", "`classify`, 50 random labels", "`pick` 50, then `classify`"),
        *("the accuracy that it says to expect", "its calibration error", "with 50 more, at random"),
        *("with 50 more, by `pick`", "flipped labels among as many flagged"),
    )
    return table(["percent", "eurosat", "histology"], list(map(list, zip(measures, *rows, strict=True))))


def groups(collections: Path) -> str:
    def matched(found: np.ndarray, truth: np.ndarray) -> float:
        counts = contingency_matrix(truth, found)
        return 100 * counts[linear_sum_assignment(counts, maximize=True)].sum() / len(truth)

    rows = []
    for name in ("eurosat", "histology"):
        encoder, folder, paths, truth = opened(collections, name)
        peer, count = normalize(frozen_peer.vectors(folder, paths, OUT)), len(set(truth))
        results = [
            [
                matched(KMeans(count, n_init=10, random_state=seed).fit_predict(peer), truth),
                matched(
                    directcopy.cluster(encoder, folder, groups=count, seed=seed, quiet=True).groups, truth
                ),
            ]
            for seed in SEEDS
        ]
        rows.append(
            [name, *summary(results), count, len(directcopy.cluster(encoder, folder, quiet=True).sizes)]
        )
    return table(
        ["matched accuracy", "k-means on frozen DINOv2-S", "`cluster`", "classes", "groups if not told"], rows
    )


def changed(image: Image.Image, kind: str, rng: np.random.Generator) -> tuple[Image.Image, int]:
    """A copy, and the JPEG quality to save it at."""
    every = kind == "all at once"
    if every or kind == "cropped":
        kept = rng.uniform(0.6, 0.95, 2) * image.size
        corner = rng.random(2) * (image.size - kept)
        image = image.crop(tuple(np.r_[corner, corner + kept].round()))
    if every or kind == "resized":
        image = image.resize(
            tuple((rng.uniform(0.4, 0.9) * np.array(image.size)).round().astype(int).tolist())
        )
    if every or kind == "mirrored":
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    if every:
        image = ImageEnhance.Brightness(image).enhance(rng.uniform(0.85, 1.15))
    return image, int(rng.integers(20, 60)) if every or kind == "recompressed" else 90


def copies(collections: Path) -> str:
    encoder, folder, paths, _ = opened(collections, "flowers")
    found, false, total = {kind: [] for kind in KINDS}, [], 0
    before = [
        {each.path for each in group} for group in directcopy.duplicates(encoder, folder, quiet=True).groups
    ]
    for seed in SEEDS:
        rng, made = np.random.default_rng(seed), {}
        with tempfile.TemporaryDirectory() as scratch:
            for split in ("train", "test"):
                Path(scratch, split).symlink_to(folder.resolve() / split)
            Path(scratch, "unlabeled").mkdir()
            for (at, path), kind in zip(
                enumerate(rng.choice(paths, COPIES, replace=False).tolist()), itertools.cycle(KINDS)
            ):
                image, quality = changed(Image.open(folder / path).convert("RGB"), kind, rng)
                image.save(Path(scratch, f"unlabeled/{at}.jpg"), quality=quality)
                made[f"unlabeled/{at}.jpg"] = path, kind
            listed = [
                {each.path for each in group}
                for group in directcopy.duplicates(encoder, scratch, quiet=True).groups
            ]
        for copy, (original, kind) in made.items():
            found[kind].append(any({copy, original} <= group for group in listed))
        originals = [{made.get(path, [path])[0] for path in group} for group in listed]
        false += [each for each in originals if len(each) > 1 and each not in before]
        total += len(listed)
    rows = [
        [kind, f"{100 * np.mean(hits):.1f}"]
        for kind, hits in {**found, "all kinds": np.ravel([*found.values()])}.items()
    ]
    shutil.rmtree(OUT / "own-copies", ignore_errors=True)
    (place := OUT / "own-copies").mkdir()
    for number, group in enumerate(before):
        for at, path in enumerate(sorted(group)):
            shutil.copy(folder / path, place / f"{number}-{at}.jpg")
    return (
        f"{table(['copies', 'found, %'], rows)}\n{len(false)} of {total} groups join different originals, "
        "apart from "
        f"{len(before)} that the collection has of its own. Those are in out/own-copies, to be looked at.\n"
    )


def faults(collections: Path) -> str:
    encoder, folder, paths, truth = opened(collections, "solar")
    peer, results = normalize(frozen_peer.vectors(folder, paths, OUT)), []
    tested = np.char.startswith(paths, "test/")
    sound = np.random.default_rng(0).choice(np.flatnonzero(~tested & (truth == "sound")), 300, replace=False)
    for seed in SEEDS:
        normal = np.random.default_rng(seed).choice(sound, len(sound) * 4 // 5, replace=False)
        found = directcopy.outliers(
            encoder, folder / "test", normal=[folder / paths[row] for row in normal], quiet=True
        )
        faulty, flagged = np.char.startswith(found.paths, "defective"), found.scores > found.threshold
        theirs = roc_auc_score(truth[tested] == "defective", -(peer[tested] @ peer[normal].T).max(1))
        results.append(
            100
            * np.array(
                [theirs, roc_auc_score(faulty, found.scores), flagged[faulty].mean(), flagged[~faulty].mean()]
            )
        )
    titles = [
        "solar",
        "AUROC, nearest neighbour on frozen DINOv2-S",
        "AUROC, `outliers --normal`",
        "faulty flagged",
        "sound flagged",
    ]
    return table(titles, [["percent", *summary(results)]])


def main() -> None:
    parts = {each.__name__: each for each in (labels, groups, copies, faults)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("collections", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    for name in args.only:
        print(parts[name](args.collections), flush=True)


if __name__ == "__main__":
    main()
