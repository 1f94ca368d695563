"""`embed` against timm with a `DataLoader`: ResNet-18 at 224 pixels, from JPEG files of 500×375.

    python benchmarks/embed.py PHOTOS [--images 192] [--rounds 3]

The files are made from the images under PHOTOS. Every trial is a fresh process with an empty cache, timed
from when its model is loaded. The trials take turns, and each one's best round counts.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import timm
import torch
import torchvision
from joblib import cpu_count
from PIL import Image
from shared import process, table

MODEL = "resnet18.a1_in1k"


@torch.inference_mode()
def theirs(folder: Path, workers: int) -> float:
    model = timm.create_model(MODEL, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    began = time.perf_counter()
    loader = torch.utils.data.DataLoader(
        torchvision.datasets.ImageFolder(folder, transform), 16, num_workers=workers
    )
    return len(torch.cat([model(images) for images, _ in loader])) / (time.perf_counter() - began)


def ours(folder: Path) -> float:
    from directcopy import embed, load

    encoder, began = load(MODEL), time.perf_counter()
    return len(embed(encoder, folder, device="cpu", quiet=True).vectors) / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--images", type=int, default=192)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--trial", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.trial:
        print(
            json.dumps(
                {"speed": ours(args.photos) if args.trial == "ours" else theirs(args.photos, int(args.trial))}
            )
        )
        return

    speeds = {trial: [] for trial in ("ours", *sorted({0, 1, cpu_count()}))}
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "photos", "all")).mkdir(parents=True)
        for at, path in enumerate(sorted(args.photos.rglob("*.jpg"))[: args.images]):
            Image.open(path).convert("RGB").resize((500, 375)).save(folder / f"{at}.jpg", quality=90)
        for turn in range(args.rounds):
            for trial, found in speeds.items():
                cache = {"DIRECTCOPY_CACHE": f"{scratch}/cache-{turn}"}
                found.append(
                    process([sys.executable, __file__, folder.parent, "--trial", trial], cache).result[
                        "speed"
                    ]
                )
        cached = sorted({path.name for path in Path(scratch).glob("cache-*/*")})
    rows = [
        [
            "`embed`" if trial == "ours" else f"timm, {trial} workers",
            ", ".join(f"{each:.1f}" for each in found),
        ]
        for trial, found in speeds.items()
    ]
    ratio = max(speeds.pop("ours")) / max(map(max, speeds.values()))
    print(
        f"{table(['', 'images/s'], rows)}\n`embed` is {ratio:.2f} times as fast. Its cache holds: "
        f"{', '.join(cached)}."
    )


if __name__ == "__main__":
    main()
