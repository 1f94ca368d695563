"""The main job from start to end: images go in, and a class for each comes out, with proof.

    python examples/images_to_classes.py [SORTED]

The script runs the commands of docs/guide.md, and plays the person who labels. For that it has to know the
answers, so it takes images that are sorted as `SORTED/<class>/<image>`, and gives directcopy unsorted copies.
By default it draws handwritten digits (Alpaydin and Kaynak, from scikit-learn) in random places and colours.
"""

import argparse
import csv
import random
import shlex
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

import directcopy.cli
from directcopy.core.shell import quote
from directcopy.data.digits import draw_digit

MOST_IMAGES = 1500


def draw_digits(folder: Path) -> dict[str, str]:
    """Fill the folder, and return the class of each file."""
    digits, rng = load_digits(), np.random.default_rng(0)
    for row in range(MOST_IMAGES):
        Image.fromarray(draw_digit(digits.images[row] / 16, rng)).save(folder / f"{row:04}.png")
    return {f"{row:04}.png": str(digits.target[row]) for row in range(MOST_IMAGES)}


def copy_unsorted(source: Path, folder: Path) -> dict[str, str]:
    """Fill the folder, and return the class of each file."""
    files = sorted(file for file in source.glob("[!.]*/[!.]*") if file.is_file())
    sample = random.Random(0).sample(files, min(len(files), MOST_IMAGES))
    copies = {f"{row:04}{file.suffix}": file for row, file in enumerate(sample)}
    for name, file in copies.items():
        shutil.copy(file, folder / name)
    return {name: file.parent.name for name, file in copies.items()}


def step(title: str, command: str) -> None:
    print(f"\n{title}\n$ directcopy {command}", flush=True)
    if status := directcopy.cli.main(shlex.split(command)):
        raise SystemExit(status)


def read(table: str) -> list[dict[str, str]]:
    with Path(table).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def fill_in(table: str, truth: dict[str, str]) -> None:
    rows = [row | {"label": truth[row["path"]]} for row in read(table)]
    with Path(table).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    print(f"(This script has filled in the {len(rows)} labels, as you would.)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sorted", nargs="?", type=Path, help="a folder with 200 images or more, by class")
    source = parser.parse_args().sorted
    if source and not any(source.glob("*/*")):
        parser.error(f"{source} has no folder for each class.")

    folder = Path(tempfile.mkdtemp(prefix="directcopy-demo-", dir="."))
    (folder / "images").mkdir()
    truth = copy_unsorted(source, folder / "images") if source else draw_digits(folder / "images")
    print(f"{folder.name}/images holds {len(truth):,} images, and nothing there tells their classes.")

    # Digits must not be mirrored, and are so small that half of the model's usual size shows all of them.
    hints = "" if source else " --augment symbols --size 112 --minutes 3"
    with chdir(folder):
        step("1. Fit an encoder to the images, without labels.", f"adapt images --out run{hints}")
        step("2. Label the most useful images.", "pick run images --count 50 --out labels.csv")
        fill_in("labels.csv", truth)
        step(
            "3. Label a random sample, to measure the accuracy by.",
            "pick run images --labels labels.csv --audit --count 100 --out audit.csv",
        )
        fill_in("audit.csv", truth)
        step(
            "4. Give every image a class.",
            "classify run images --labels labels.csv --labels audit.csv --out classes.csv",
        )
        given = {row["path"] for row in read("labels.csv") + read("audit.csv")}
        right = [
            row["label"] == truth[row["path"]] for row in read("classes.csv") if row["path"] not in given
        ]

    print(
        f"\nThis script knows every answer: {np.mean(right):.1%} of the {len(right):,} guesses are right.\n"
        f"The classes are in {folder.name}/classes.csv. To see them on the labelling page, run:\n"
        f"  cd {folder.name}\n  {quote(sys.executable)} -m directcopy label run images "
        "--labels labels.csv --labels audit.csv --out project"
    )


if __name__ == "__main__":
    main()
