"""How good `cluster`, `duplicates` and `outliers` are.

    python benchmarks/answers.py COLLECTIONS [--only groups copies lookalikes faults] [--resnet]

It uses the encoders that `benchmarks/adapt.py` left, beside frozen DINOv2-S. With --resnet, `copies` and
`lookalikes` use ResNet-18 at 64 pixels instead, which needs no earlier run but suggests fewer crops.
The commands get a whole collection, both splits, and its labels serve only as the oracle and for scoring.

With --resnet, most missed copies are pairs that the small encoder does not suggest. Of 60 versions of a
magnet with another spot of 4 pixels each, none is called spare. Of 150 magnets one is, which is the same tile
under another exposure. Comparing two images of 3 megapixels takes 2 s on one core.
"""

import argparse
import itertools
import shutil
import tempfile
from functools import partial
from pathlib import Path

import frozen_peer
import numpy as np
from PIL import Image, ImageEnhance
from scipy.optimize import linear_sum_assignment
from shared import OUT, RUNS, collection, table
from sklearn.cluster import KMeans
from sklearn.metrics import roc_auc_score
from sklearn.metrics.cluster import contingency_matrix
from sklearn.preprocessing import normalize

import directcopy
from directcopy.encoder.pretrained import RESNET, pretrained_encoder

SEEDS = range(5)
COPIES, PARTS = 240, 60
KINDS = ("resized", "recompressed", "brightened", "cropped", "mirrored", "all at once")


def opened(collections: Path, name: str) -> tuple[directcopy.Encoder, Path, list[str], np.ndarray]:
    encoder, folder = directcopy.load(RUNS / name), collection(collections, name)
    found = directcopy.embed(encoder, folder, quiet=True)
    return encoder, folder, list(found.paths), np.array(found.labels)


def summary(values: object, places: int = 1) -> list[str]:
    return [
        f"{np.mean(each):.{places}f} ± {np.std(each, ddof=1):.{places}f}" for each in np.transpose(values)
    ]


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
    if every or kind == "brightened":
        image = ImageEnhance.Brightness(image).enhance(rng.uniform(0.85, 1.15))
    return image, int(rng.integers(20, 60)) if every or kind == "recompressed" else 90


def listed(data: object, name: str, resnet: bool) -> list[set[str]]:
    encoder = pretrained_encoder(RESNET, 64) if resnet else RUNS / name
    return [
        {each.path for each in group} for group in directcopy.duplicates(encoder, data, quiet=True).groups
    ]


def copies(collections: Path, resnet: bool) -> str:
    folder = collection(collections, "flowers")
    paths = sorted(path.relative_to(folder).as_posix() for path in folder.glob("*/*/*.jpg"))
    found, made, before = {kind: [] for kind in KINDS}, {}, listed(folder, "flowers", resnet)
    rng = np.random.default_rng(0)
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
        after = listed(scratch, "flowers", resnet)
    for copy, (original, kind) in made.items():
        found[kind].append(any({copy, original} <= group for group in after))
    originals = [{made.get(path, [path])[0] for path in group} for group in after]
    false, total = [each for each in originals if len(each) > 1 and each not in before], len(after)
    rows = [[kind, f"{sum(hits)} of {len(hits)}"] for kind, hits in found.items()]
    shutil.rmtree(OUT / "own-copies", ignore_errors=True)
    (place := OUT / "own-copies").mkdir(parents=True)
    for number, group in enumerate(before):
        for at, path in enumerate(sorted(group)):
            shutil.copy(folder / path, place / f"{number}-{at}.jpg")
    return (
        f"{table(['copies', 'found'], rows)}\n{len(false)} of {total} groups join different originals, "
        "apart from "
        f"{len(before)} that the collection has of its own. Those are in out/own-copies, to be looked at.\n"
    )


def lookalikes(collections: Path, resnet: bool) -> str:
    """Different images, of which none should be called spare."""
    rng, magnets = np.random.default_rng(0), collection(collections.parent / "masks", "magnets")
    sound = np.asarray(Image.open(min((magnets / "good").iterdir())).convert("L"), float)
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(PARTS):
            part, (top, left) = sound + rng.normal(0, 2, sound.shape), rng.integers(np.array(sound.shape) - 4)
            spot = part[top : top + 4, left : left + 4]
            spot += 30 if spot.mean() < 128 else -30
            Image.fromarray(part.clip(0, 255).astype(np.uint8)).save(f"{scratch}/{number}.jpg", quality=90)
        cases = {
            "one magnet, each time with another spot": list(Path(scratch).iterdir()),
            "magnets": sorted([*magnets.glob("good/*"), *magnets.glob("test/images/*")]),
            "solar": sorted(collection(collections, "solar").glob("*/*/*.jpg")),
        }
        rows = [
            [name, len(files), sum(len(each) - 1 for each in listed(files, "solar", resnet))]
            for name, files in cases.items()
        ]
    return table(["different images", "images", "called spare"], rows)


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
    parts = {each.__name__: each for each in (groups, copies, lookalikes, faults)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("collections", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--resnet", action="store_true")
    args = parser.parse_args()
    parts |= {name: partial(parts[name], resnet=args.resnet) for name in ("copies", "lookalikes")}
    for name in args.only:
        print(parts[name](args.collections), flush=True)


if __name__ == "__main__":
    main()
