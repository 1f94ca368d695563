"""Objects found from clicks, beside a threshold and watershed; and the speed of a saved counter.

python benchmarks/count.py OBJECTS [--only PART ...] [--seeds N]

The parts are smears, boards and speed. OBJECTS holds, as folders or tar files, <name>/{train,test}/ with
images/ and boxes.csv. Each seed's figures are kept in benchmarks/out/count.json, so a second run goes on.

Each seed draws two training images of smears, or five of boards, and clicks the middle of every box, with its
class. `count` gets those clicks, the test images, and no --width. A found point counts if it lies within half
of the usual object's width of a true one, and each true one counts once. The recall of a class is among the
found objects. Its mean is given over the classes that were clicked, and over all, where a class that no
marked image shows has 0. The peer takes Otsu's threshold, fills holes, and finds the peaks of the distance to
the background, as Fiji's watershed does. It is told the true width. The method was chosen on the training
images of both collections.

On the training images of smears, over five seeds, F1 is 91.5 and the error of a count 9.4%. Mirrored examples
give 91.5 and 9.8%, and averaging each image with its half turn 91.7 and 9.6%. Fine features, votes for an
offset, an MLP, a hinge loss, self-training and finer patches gained nothing either. The best threshold in
hindsight still errs by 7 to 9%, and 15 clicked images (two seeds) give 94.2 and 6.6%. Many of the extra finds
are cells that have no box.

Speeds are by processor time, so run this on one thread. The counter's include decoding and writing.
"""

import argparse
import json
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from shared import OUT, collection, table

import directcopy
from directcopy.data import open_collection
from directcopy.data.raster import Rasters
from directcopy.encoder.model import open_model
from directcopy.encoder.pretrained import DINOV2
from directcopy.tasks.segment import segment
from directcopy.tasks.segment.grid import Grid
from directcopy.tasks.segment.objects.features import patch_for
from directcopy.tasks.segment.patches import Patches, frozen_encoder

MARKED_IMAGES = {"smears": 2, "boards": 5}


def boxes_of(split):
    boxes = pd.read_csv(split / "boxes.csv")
    return boxes.assign(
        path=[str(split.resolve() / path) for path in boxes.path],
        x=(boxes.left + boxes.right) // 2,
        y=(boxes.top + boxes.bottom) // 2,
        width=np.sqrt((boxes.right - boxes.left) * (boxes.bottom - boxes.top)),
    )


def clicks_for(folder, seed):
    boxes = boxes_of(folder / "train")
    chosen = np.random.default_rng(seed).choice(sorted(set(boxes.path)), MARKED_IMAGES[folder.name], False)
    return boxes[boxes.path.isin(chosen)][["path", "x", "y", "label"]]


def scores(found, truth):
    """`found` has the columns path, with the file's name, x, y and label."""
    reach, errors, right = truth.width.median() / 2, [], defaultdict(list)
    for path, true in truth.groupby("path"):
        own = found[found.path == Path(path).name]
        gaps = np.hypot(*(own[axis].to_numpy()[:, None] - true[axis].to_numpy() for axis in "xy"))
        for ours, theirs in zip(*linear_sum_assignment(np.where(gaps <= reach, gaps, 1e9)), strict=True):
            if gaps[ours, theirs] <= reach:
                right[true.label.iloc[theirs]].append(own.label.iloc[ours] == true.label.iloc[theirs])
        errors.append(abs(len(own) - len(true)) / len(true))
    return {
        "F1": 200 * sum(map(len, right.values())) / (len(found) + len(truth)),
        "error": 100 * np.mean(errors),
        "recalls": {label: 100 * np.mean(right[label] or [0]) for label in set(truth.label)},
    }


def otsu(grey):
    values = np.sort(grey.ravel())
    share = np.arange(1, len(values)) / len(values)
    return values[(np.cumsum(values - values.mean())[:-1] ** 2 / (share * (1 - share))).argmax()]


def watershed(truth):
    width, rows = truth.width.median(), []
    for path in sorted(set(truth.path)):
        grey = ndimage.gaussian_filter(np.asarray(Image.open(path).convert("L"), float), 2)
        distance = ndimage.distance_transform_edt(ndimage.binary_fill_holes(grey < otsu(grey)))
        is_top = (distance == ndimage.maximum_filter(distance, int(width / 2))) & (distance > width / 8)
        tops, count = ndimage.label(ndimage.maximum_filter(is_top, int(width / 4)))
        rows += [
            (Path(path).name, x, y, "") for y, x in ndimage.center_of_mass(is_top, tops, range(1, count + 1))
        ]
    return pd.DataFrame(rows, columns=["path", "x", "y", "label"])


def accuracy(args, name):
    folder, record = collection(args.objects, name), OUT / "count.json"
    truth, kept = boxes_of(folder / "test"), json.loads(record.read_text()) if record.exists() else {}
    remembering = partial(Patches, cache={})  # the seeds share each image's features
    for seed in range(args.seeds):
        if f"{name} {seed}" not in kept:
            with tempfile.TemporaryDirectory() as out, mock.patch.object(segment, "Patches", remembering):
                result = directcopy.count(
                    DINOV2, folder / "test/images", clicks_for(folder, seed), out, quiet=True
                )
            about = {"classes": result.classes, "width": result.width, "partly": result.partly_marked}
            kept[f"{name} {seed}"] = scores(result.to_frame().dropna(subset="x"), truth) | about
            record.write_text(json.dumps(kept))
        print(name, seed, kept[f"{name} {seed}"], flush=True)
    runs, peer = [kept[f"{name} {seed}"] for seed in range(args.seeds)], scores(watershed(truth), truth)
    figures = [
        [
            run["F1"],
            run["error"],
            *(np.mean([run["recalls"][c] for c in run[of]]) for of in ("classes", "recalls")),
        ]
        for run in runs
    ]
    ours = [f"{np.mean(column):.1f} ± {np.std(column):.1f}" for column in zip(*figures, strict=True)]
    titles = [name, "F1", "error of a count, %", "mean recall of the clicked classes", "of all"]
    print(
        table(titles, [["count", *ours], ["watershed", f"{peer['F1']:.1f}", f"{peer['error']:.1f}", "", ""]])
    )


def speed(args):
    """A saved counter, from files to files, against its backbone on tensors that are ready."""
    folder = collection(args.objects, "smears")
    with tempfile.TemporaryDirectory() as scratch:
        saved, data = Path(scratch, "counter.safetensors"), folder / "test/images"
        clicks = clicks_for(folder, 0)
        fitted = directcopy.count(
            DINOV2, folder / "train/images", clicks, f"{scratch}/a", save=saved, sample=9, quiet=True
        )
        patches = Patches(frozen_encoder(open_model(DINOV2), None))
        grid = Grid(Rasters(open_collection(data), patches.format).readable[0], patch_for(fitted.width))
        patches.of_pixels(ready := grid.read(grid.whole, patches.maps.step, patches.format)[0])
        began = time.process_time()
        for _ in range(20):
            patches.of_pixels(ready)
        bare = 20 / (time.process_time() - began)

        def timed(files):
            began = time.process_time()
            directcopy.count(saved, files, out=tempfile.mkdtemp(dir=scratch), quiet=True)
            return np.array([len(files), time.process_time() - began])

        few, test = timed(sorted(data.iterdir())[:10]), timed(sorted(data.iterdir()))
        both = timed(sorted(folder.glob("*/images/*")))
    rows = [["bare", f"{bare:.2f}", ""]]
    for title, (images, seconds) in ((f"{test[0]:.0f}, with loading", test), ("each further", both - few)):
        rows.append([title, f"{images / seconds:.2f}", f"{images / seconds / bare:.0%}"])
    print(table(["images", "a second", "of the bare speed"], rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("objects", type=Path)
    parser.add_argument(
        "--only", nargs="+", choices=[*MARKED_IMAGES, "speed"], default=[*MARKED_IMAGES, "speed"]
    )
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    OUT.mkdir(exist_ok=True)
    for part in args.only:
        speed(args) if part == "speed" else accuracy(args, part)
