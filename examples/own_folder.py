"""Train on a folder of images, embed some of them, and find the closest pair.

python examples/own_folder.py photos/ --minutes 5
"""

import argparse
from contextlib import suppress
from pathlib import Path

import numpy as np

import directcopy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="JPEG or PNG files, at any depth; no labels are needed")
    parser.add_argument("--out", default="run", help="the run folder to write")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--init", default="random", help="pretrained suits a few thousand images")
    parser.add_argument("--backbone", help="default: chosen from the data and the hardware")
    args = parser.parse_args()

    chosen = {"backbone": args.backbone} if args.backbone else {}
    directcopy.train(args.folder, out=args.out, minutes=args.minutes, init=args.init, **chosen)

    encoder = directcopy.load(args.out)  # `train` returns it too; this is how to get it back later
    files = [path for path in args.folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png")]
    found = {}
    for path in sorted(files)[:2000]:
        with suppress(directcopy.InputError):  # an unreadable file, which `train` skipped too
            found[path] = encoder.embed(path)[0]  # `embed` also takes a list
    files, vectors = list(found), np.stack(list(found.values()))
    print(f"{len(vectors)} vectors of {encoder.dim} numbers")

    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = vectors @ vectors.T
    np.fill_diagonal(cosines, -1)
    first, second = np.unravel_index(cosines.argmax(), cosines.shape)
    print(f"The closest pair: {files[first]} and {files[second]} (cosine {cosines.max():.3f})")


if __name__ == "__main__":
    main()
