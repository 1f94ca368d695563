"""Time and memory on many images.

    python benchmarks/scale.py CIFAR {answers,eval,adapt}

CIFAR is a folder of at least 50,000 small images in train/<class>/. Larger collections are made from its
images, turned. Each figure is of a whole command in a fresh process.

answers  each command on 10,000 and 100,000 cached vectors of 512 numbers
eval     `eval` on 200,000 images with 2,048 features
adapt    `adapt` on 2,000 and on 50,000 images

About half of a first `eval` on CIFAR-10 embeds the 60,000 images, before and after training, and half fits
the probes. `--precision bfloat16` does not shorten it.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from shared import command, table

import directcopy
from directcopy.data import PixelFormat, load_pixels, open_collection
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.file import save_encoder
from directcopy.encoder.networks.backbones import build_backbone


def many(cifar: Path, count: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    pixels = load_pixels(open_collection(cifar / "train"), side, PixelFormat.plain(3))
    order = np.random.default_rng(0).permutation(len(pixels))
    turns = range(-(-count // len(pixels)))
    images = np.concatenate([np.rot90(pixels.images[order], turn, (1, 2)) for turn in turns])
    return images[:count], np.tile(pixels.labels[order], len(turns))[:count]


def answers(cifar: Path, scratch: Path) -> str:
    images, labels = many(cifar, 100_000, 32)
    torch.manual_seed(0)
    network, name = build_backbone("tiny", 3, 32), "tiny"
    # A cheap network, since it is never timed, and a layer that gives it the width of an adapted encoder.
    encoder = Encoder(
        network, name, 32, PixelFormat.plain(3), [0.5] * 3, [0.25] * 3, torch.nn.Linear(64, 512)
    )
    save_encoder(encoder, model := scratch / "encoder.safetensors")
    np.savez(given := scratch / "given.npz", images=images[:50], labels=labels[:50])
    np.save(normal := scratch / "normal.npy", images[:2000])
    commands = {
        "pick": ["--count", 50],
        "classify": ["--labels", given],
        "cluster": [],
        "duplicates": [],
        "outliers": [],
        "outliers --normal": [normal],
    }
    rows = {name: [f"`{name}`"] for name in commands}
    for count in (10_000, 100_000):
        np.save(data := scratch / f"{count}.npy", images[:count])
        command("embed", model, data, "--out", scratch / "v.npz", cache=scratch / "cache")
        for name, flags in commands.items():
            verb, *flag = name.split()
            done = command(
                verb, model, data, *flag, *flags, "--out", scratch / "out.csv", cache=scratch / "cache"
            )
            rows[name].append(f"{done.seconds:.0f} s, {done.megabytes:,} MB")
    return table(["", "10,000", "100,000"], list(rows.values()))


def evaluation(cifar: Path, scratch: Path) -> str:
    images, labels = many(cifar, 200_000, 8)
    parts = {
        "x_train": images[:-10_000],
        "y_train": labels[:-10_000],
        "x_test": images[-10_000:],
        "y_test": labels[-10_000:],
    }
    np.savez(data := scratch / "data.npz", **parts)
    encoder = directcopy.train(
        images[:100], scratch / "run", backbone="small-grid", size=8, steps=0, report=False, quiet=True
    )
    done = command("eval", scratch / "run", data, cache=scratch / "cache")
    row = [f"{len(images):,}", encoder.dim, f"{done.result['train_images']:,}", done.seconds, done.megabytes]
    return table(["images", "features", "fitted on", "seconds", "peak MB"], [row])


def adapting(cifar: Path, scratch: Path) -> str:
    paths, rows = np.random.default_rng(0).permutation(sorted(cifar.resolve().glob("train/*/*"))), []
    for count in (2000, 50_000):
        (data := scratch / f"{count}.csv").write_text("\n".join(["path", *map(str, paths[:count])]))
        done = command(
            "adapt",
            data,
            "--out",
            scratch / f"run-{count}",
            "--size",
            56,
            "--minutes",
            1.5,
            cache=scratch / "cache",
        )
        rows.append([f"{count:,}", done.result["images"], done.seconds, done.megabytes])
    return table(["images", "fitted to", "seconds", "peak MB"], rows)


def main() -> None:
    parts = {"answers": answers, "eval": evaluation, "adapt": adapting}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cifar", type=Path)
    parser.add_argument("part", choices=parts)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(parts[args.part](args.cifar, Path(scratch)))


if __name__ == "__main__":
    main()
