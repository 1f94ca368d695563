"""Masks from a few clicks and faults from a few good images, beside their peers; and speed and memory.

python benchmarks/segment.py MASKS [--only PART ...] [--seeds N] [--collections NAME ...]

The parts are clicks, faults, saved, speed and map.

MASKS holds, as folders or tar files, <name>/{train,test}/{images,masks}/ with classes.txt, and magnets/ with
good/ and test/. Features are kept in benchmarks/out/, so a second run is quick.

Clicks are drawn evenly from each class's pixels in four training images. The test images are DATA, and are
scored on a lattice of every eighth pixel, or every second for blood. The peers are scikit-learn's random
forest over scikit-image's `multiscale_basic_features`, as in ilastik, and over the last block's tokens, as in
Convpaint. From 5 / 25 clicks a class, their areas are off by 17.1 / 13.2 and 14.8 / 9.4% of all pixels on
average, and ours by 7.3 / 3.7. The adapter adds 1.2 ± 0.4 / 0.3 ± 0.2 points of mean IoU, so the second gain
is inconclusive. The method for faults was chosen on faults drawn on good images, and on solar's training
images. Its figures are means of five draws, with standard errors of 0.5 or less, and the peer's of 1.2.
"""

import argparse
import json
import shutil
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import rasterio
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from shared import OUT, collection, command, table
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import average_precision_score, roc_auc_score
from torch.nn.functional import interpolate, normalize

import directcopy
from directcopy.core.device import tune_process
from directcopy.core.outputs import Outputs
from directcopy.data import PixelFormat, open_collection
from directcopy.data.raster import Rasters
from directcopy.encoder.encoder import content_key
from directcopy.encoder.head_file import save_head
from directcopy.encoder.model import open_model
from directcopy.encoder.pretrained import DINOV2
from directcopy.tasks.segment import anomalies, fitting, heat_maps
from directcopy.tasks.segment.fine import at_points
from directcopy.tasks.segment.folder import MaskFolder
from directcopy.tasks.segment.grid import Grid, blended, usual_patch
from directcopy.tasks.segment.marks import Click, marks_of
from directcopy.tasks.segment.patches import Patches, Window, frozen_encoder

COLLECTIONS = ("blood", "membranes", "weeds", "streets")
CLICKS, MARKED_IMAGES, GOOD_IMAGES = (5, 25), 4, 16
STRIDE = 8  # All methods are scored on the same lattice of pixels, since forests are slow to ask.
PEERS = ("ilastik", "Convpaint")


class OnDisk(dict):
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def get(self, key):
        return torch.load(self.folder / key) if (self.folder / key).exists() else None

    def __setitem__(self, key, maps):
        torch.save([each.contiguous() for each in maps], self.folder / key)


def patches_of(model, earlier=False):
    encoder = frozen_encoder(open_model(model), None)
    return Patches(encoder, earlier, OnDisk(OUT / "patches" / f"{content_key(encoder)}-{earlier}"))


def images_in(folder, patches):
    return Rasters(open_collection(folder), patches.format)


def truth_of(raster):
    file = Path(raster.item.file)
    mask = file.parents[1] / "masks" / f"{file.stem}.png"
    return np.asarray(Image.open(mask)) if mask.exists() else np.zeros(raster.size[::-1], np.uint8)


def last_block(patches, raster, patch):
    grid = Grid(raster, patch)
    return blended(patches.regions(grid), lambda region: patches.depths(Window(grid, region))[-1], grid.whole)


def draw_clicks(rasters, classes, count, seed):
    """Evenly from each class's pixels in four images."""
    rng = np.random.default_rng(seed)
    chosen = [rasters[row] for row in rng.choice(len(rasters), MARKED_IMAGES, replace=False)]
    truths, clicks = [truth_of(raster) for raster in chosen], []
    for label in range(classes):
        own = [np.insert(np.argwhere(truth == label), 0, image, 1) for image, truth in enumerate(truths)]
        if len(pixels := np.concatenate(own)):
            drawn = pixels[rng.choice(len(pixels), count, replace=len(pixels) < count)]
            clicks += [Click(chosen[image], x, y, str(label)) for image, y, x in drawn]
    return clicks


def peer_features(patches, patch, raster, x, y):
    """ilastik's kind of filters, and Convpaint's kind of tokens: the last block's, interpolated."""
    from skimage.feature import multiscale_basic_features  # only this peer needs it

    pixels = np.asarray(Image.open(raster.item.file).convert("RGB"))
    pixels = pixels if np.ptp(pixels, axis=2).any() else pixels[..., :1]
    filters = multiscale_basic_features(pixels, channel_axis=-1)[y, x]
    across, down = (
        torch.tensor((at + 0.5) / side).float() for at, side in zip((x, y), raster.size, strict=True)
    )
    return filters, at_points(last_block(patches, raster, patch), across, down).numpy()


def mean_iou(truth, guess, classes):
    known = truth < classes
    counts = np.bincount(truth[known].astype(int) * classes + guess[known], minlength=classes**2)
    counts = counts.reshape(classes, classes)
    unions = counts.sum(0) + counts.sum(1) - counts.diagonal()
    return 100 * float((counts.diagonal() / unions.clip(min=1))[counts.sum(1) > 0].mean())


def on_one(folder, patches, seeds):
    """For each method and number of clicks, each seed's mean IoU. The test images are DATA."""
    classes = len((folder / "classes.txt").read_text().split())
    train, test = (images_in(folder / split / "images", patches) for split in ("train", "test"))
    usual, stride = usual_patch(train.readable), STRIDE if test.readable[0].width > 200 else 2
    lattice = np.s_[stride // 2 :: stride, stride // 2 :: stride]
    truth = np.concatenate([truth_of(raster)[lattice].ravel() for raster in test.readable])
    draws = {
        (n, seed): draw_clicks(train.readable, classes, n, seed) for n in CLICKS for seed in range(seeds)
    }

    asked = []
    for raster in test.readable:
        y, x = (each[lattice].ravel() for each in np.indices(raster.size[::-1]))
        asked.append(peer_features(patches, usual, raster, x, y))
    asked, at_clicks = [np.concatenate(kind) for kind in zip(*asked, strict=True)], {}
    for raster in train.readable:
        if own := [click for clicks in draws.values() for click in clicks if click.raster is raster]:
            found = peer_features(patches, usual, raster, *np.array([click[1:3] for click in own]).T)
            at_clicks |= dict(zip(own, zip(*found, strict=True), strict=True))

    def segmented(segmenter):
        masks = []
        for raster in test.readable:
            mask = np.empty(raster.size[::-1], np.uint8)
            for (left, top, width, height), _, values in segmenter.blocks(
                patches, Grid(raster, segmenter.patch)
            ):
                mask[top : top + height, left : left + width] = values
            masks.append(mask[lattice].ravel())
        return np.concatenate(masks)

    results = defaultdict(list)
    for (count, seed), clicks in draws.items():
        labels, guesses = [int(click.label) for click in clicks], {}
        for kind, peer in enumerate(PEERS):
            forest = RandomForestClassifier(random_state=seed).fit(
                [at_clicks[c][kind] for c in clicks], labels
            )
            guesses[peer] = forest.predict(asked[kind])
        marks = marks_of(clicks)
        marks = marks._replace(values=list(map(int, marks.classes)))
        segmenter, _ = fitting.fit(patches, test, marks)
        guesses["segment"] = segmented(segmenter)
        guesses["no adapter"] = segmented(fitting.fit(patches, test, marks, segmenter.patch, adapt=False)[0])
        for method, guess in guesses.items():
            results[f"{method} {count}"].append(mean_iou(truth, guess, classes))
            # The share of all pixels that would have to change class for every area to be right.
            areas = [np.bincount(each[truth < classes], minlength=classes) for each in (truth, guess)]
            results[f"{method} {count} areas"].append(
                50 * float(abs(areas[0] - areas[1]).sum() / areas[0].sum())
            )
        results[f"patch {count}"].append(segmenter.patch)
        print(
            folder.name,
            count,
            seed,
            segmenter.patch,
            *(f"{results[f'{m} {count}'][-1]:.1f}" for m in guesses),
            flush=True,
        )
    return results


def with_error(by_seed):
    """The mean, and its standard error."""
    return f"{np.mean(by_seed):.1f} ± {np.std(by_seed, ddof=1) / len(by_seed) ** 0.5:.1f}"


def clicks(args):
    patches, results = patches_of(args.model), {}
    for name in args.collections:
        results[name] = on_one(collection(args.masks, name), patches, args.seeds)
        (OUT / f"segment-{name}.json").write_text(json.dumps(results[name]))
    for title, kind in (("mean IoU", ""), ("error of the areas, %", " areas")):
        rows = []
        for method in (*PEERS, "segment", "no adapter"):
            means = np.array(
                [[np.mean(own[f"{method} {n}{kind}"]) for n in CLICKS] for own in results.values()]
            )
            rows.append([method, *("{:.1f} / {:.1f}".format(*pair) for pair in (*means, means.mean(0)))])
        print(table([title, *results, "mean"], rows))
    for n in CLICKS:
        gains = np.array(
            [np.subtract(own[f"segment {n}"], own[f"no adapter {n}"]) for own in results.values()]
        )
        print(f"At {n} clicks the adapter adds {gains.mean(1).round(1)}: {with_error(gains.mean(0))}.")


def find_faults(args):
    """The peer is AnomalyDINO's kind: the cosine distance from the nearest good patch, in the last block."""
    folder, patches = collection(args.masks, "magnets"), patches_of(args.model, earlier=True)
    test, every = images_in(folder / "test/images", patches), open_collection(folder / "good")
    truths = [truth_of(raster) > 0 for raster in test.readable]
    lattice = np.concatenate([truth[::2, ::2].ravel() for truth in truths])
    results, flags = defaultdict(list), []
    patch = usual_patch(Rasters(every, patches.format).readable)  # the same for all seeds, to share features
    for seed in range(args.seeds):
        rows = np.random.default_rng(seed).choice(len(every), GOOD_IMAGES, replace=False)
        good = Rasters(every.select(np.sort(rows)), patches.format)
        with tempfile.TemporaryDirectory() as scratch:
            out = MaskFolder(Outputs().folder(scratch), test, heat_maps.NAMES, heat=True)
            written = heat_maps.write_faults(detector := anomalies.FaultDetector(patches, good, patch), out)
            scores = [result.score for result in written]
            ours = scores, [np.asarray(Image.open(Path(scratch, result.files[2]))) for result in written]
        bank = torch.cat(
            [normalize(last_block(patches, raster, patch).flatten(1).T) for raster in good.readable]
        )
        peers = [], []
        for raster in test.readable:
            tokens = normalize(last_block(patches, raster, patch).permute(1, 2, 0), dim=2)
            distances = 1 - (tokens @ bank.T).amax(2)
            peers[0].append(float(distances.flatten().topk(max(1, distances.numel() // 100)).values.mean()))
            heat = interpolate(distances[None, None], raster.size[::-1], mode="bilinear")[0, 0]
            peers[1].append(gaussian_filter(heat.numpy(), 4))
        faulty = np.array([truth.any() for truth in truths])
        for method, (own, heats) in (("AnomalyDINO", peers), ("outliers --masks", ours)):
            heat = np.concatenate([each[::2, ::2].ravel() for each in heats])
            results[method].append([roc_auc_score(faulty, own), average_precision_score(lattice, heat)])
        flagged = np.array(scores) > detector.threshold
        flags.append([flagged[faulty].mean(), flagged[~faulty].mean()])
        print(seed, *((100 * np.array(own[-1])).round(1) for own in (*results.values(), flags)), flush=True)
    results["difference"] = np.subtract(results["outliers --masks"], results["AnomalyDINO"])
    rows = [[method, *map(with_error, 100 * np.transpose(own))] for method, own in results.items()]
    print(table(["magnets", "image AUROC", "pixel average precision"], rows))
    print(
        "The threshold flags {:.0%} of the faulty images, and {:.0%} of the good.".format(*np.mean(flags, 0))
    )


def saved_segmenter(args):
    """A saved segmenter on its scenes in other forms, on other collections, and after further marks."""
    rows, scratch = [], Path(tempfile.mkdtemp(dir=OUT))
    folders = {name: collection(args.masks, name) for name in COLLECTIONS}

    def scenes(name, split, zoom=1, gain=1, like=None):
        """16-bit GeoTIFFs with pixels of 2 m / `zoom`, at the size of the collection `like`, if given."""
        (out := scratch / f"{name}-{split}-{zoom}-{gain}-{like}").mkdir(exist_ok=True)
        for file in sorted((folders[name] / split / "images").iterdir())[: 2 if like else args.images]:
            image = Image.open(file).convert("RGB")
            size = Image.open(min((folders[like] / "test/images").iterdir())).size if like else image.size
            image = image.resize([round(side * zoom) for side in size], Image.Resampling.LANCZOS)
            place = rasterio.Affine(2 / zoom, 0, 500_000, 0, -2 / zoom, 5_000_000)
            profile = {"crs": "EPSG:32633", "transform": place, "dtype": "uint16", "photometric": "RGB"}
            with rasterio.open(out / f"{file.stem}.tif", "w", "GTiff", *image.size, 3, **profile) as opened:
                opened.write(np.asarray(image, np.uint16).transpose(2, 0, 1) * round(40 * gain))
        return out

    def run(model, data, marks=None, **options):
        return directcopy.segment(model, data, marks, tempfile.mkdtemp(dir=scratch), quiet=True, **options)

    def marks_file(clicks, data):
        files = {file.stem: file for file in data.iterdir()}
        lines = [
            f"{files[Path(click.raster.name).stem]},{click.x},{click.y},{click.label}" for click in clicks
        ]
        (file := scratch / "marks.csv").write_text("\n".join(["path,x,y,label", *lines]))
        return file

    def worst_change(result, usual):
        """Of a class's area, in percent, among the classes that cover 1% or more."""
        new, old = (each.pixels.sum(0) / each.pixels.sum() for each in (result, usual))
        return float(100 * abs(new / old.clip(min=1e-9) - 1)[old >= 0.01].max())

    def outcome(model, data, usual):
        try:
            result = run(model, data)
        except directcopy.InputError:
            return "refused"
        return f"{worst_change(result, usual):.1f}" + ", called unlike" * result.unlike

    def quality(result, folder):
        truths = [
            np.asarray(Image.open(folder / f"test/masks/{Path(path).stem}.png")) for path in result.paths
        ]
        label_of = np.zeros(256, int)
        label_of[result.values] = list(map(int, result.classes))
        masks = [label_of[np.asarray(Image.open(result.out / mask))].ravel() for mask in result.masks]
        return mean_iou(np.concatenate([truth.ravel() for truth in truths]), np.concatenate(masks), classes)

    for name in args.collections:
        folder = folders[name]
        classes = len((folder / "classes.txt").read_text().split())
        rasters = Rasters(open_collection(folder / "train/images"), PixelFormat.plain(3)).readable
        clicks = draw_clicks(sorted(rasters, key=lambda raster: raster.name)[: args.images], classes, 15, 0)
        patch, train, saved = usual_patch(rasters), scenes(name, "train"), scratch / f"{name}.safetensors"
        run(args.model, train, marks_file(clicks, train), patch=patch, save=saved)
        usual = run(saved, test := scenes(name, "test"))
        changes = [worst_change(run(saved, scenes(name, "test", zoom)), usual) for zoom in (2, 0.5)]
        gains = [outcome(saved, scenes(name, "test", gain=gain), usual) for gain in (2, 0.5)]
        others = [
            outcome(saved, scenes(other, "test", like=name), usual) for other in folders if other != name
        ]
        others = [other.endswith(("refused", "unlike")) for other in others]
        last = clicks[-1].label
        first = [click for click in clicks[::2] if click.label != last or classes == 2]
        run(
            args.model,
            train,
            marks_file(first, train),
            patch=patch,
            save=(early := scratch / "early.safetensors"),
        )
        later = marks_file([click for click in clicks if click not in first], train)
        run(early, train, later, save=saved)
        learned = f"{quality(run(saved, test), folder):.1f} / {quality(usual, folder):.1f}"
        rows.append(
            [name, *(f"{c:.1f}" for c in changes), *gains, f"{usual.unlike} / {all(others)}", learned]
        )
        print(*rows[-1], flush=True)
    shutil.rmtree(scratch)
    titles = (
        "pixels half as wide",
        "twice as wide",
        "values doubled",
        "halved",
        "unlike or refused: own / others",
    )
    print("The largest change of a class's area, in percent; and mean IoU.")
    print(table(["", *titles, "in two sittings / in one"], rows))


def speed(args):
    """A saved segmenter, from files to files, against its backbone on tensors that are ready."""
    folder, patches = collection(args.masks, "weeds"), patches_of(args.model)
    train, test = (images_in(folder / split / "images", patches) for split in ("train", "test"))
    segmenter, _ = fitting.fit(patches, test, marks_of(draw_clicks(train.readable, 3, 5, 0)))
    grid = Grid(test.readable[0], segmenter.patch)
    ready = [grid.read(region, patches.maps.step, patches.format)[0] for region in patches.regions(grid)]
    with tempfile.TemporaryDirectory() as scratch:
        save_head(Outputs(), saved := Path(scratch, "s.safetensors"), patches.encoder, segmenter)
        patches.of_pixels(ready[0])
        began = time.perf_counter()
        for x in ready * 10:
            patches.of_pixels(x)
        bare = 10 / (time.perf_counter() - began)
        began = time.perf_counter()
        directcopy.segment(saved, folder / "test/images", out=Path(scratch, "out"), quiet=True)
        whole = len(test.readable) / (time.perf_counter() - began)
    print(f"Images a second: {whole:.2f} with loading the model, and {bare:.2f} bare: {whole / bare:.0%}.")


def large_map(args):
    """Whole commands, fitting included, on mosaics of the weeds."""
    files = sorted((collection(args.masks, "weeds") / "train/images").iterdir())
    tiles = [np.asarray(Image.open(file))[:480, :640].transpose(2, 0, 1) for file in files]
    truth, rows = (
        np.asarray(Image.open(files[0].parents[1] / "masks" / f"{files[0].stem}.png"))[:480, :640],
        [],
    )
    for side in (3163, 10_000):
        with tempfile.TemporaryDirectory(dir=OUT) as name:
            scratch, place = Path(name), rasterio.Affine(0.01, 0, 500_000, 0, -0.01, 5_000_000)
            profile = {"crs": "EPSG:32633", "transform": place, "dtype": "uint8", "tiled": True}
            with (
                rasterio.Env(GDAL_CACHEMAX=64),
                rasterio.open(scratch / "map.tif", "w", "GTiff", side, side, 3, **profile) as out,
            ):
                for at, (y, x) in enumerate(np.ndindex(-(-side // 480), -(-side // 640))):
                    tile = tiles[at % len(tiles)][:, : side - 480 * y, : side - 640 * x]
                    out.write(
                        tile, window=((480 * y, 480 * y + tile.shape[1]), (640 * x, 640 * x + tile.shape[2]))
                    )
            rng = np.random.default_rng(0)
            lines = [
                f"map.tif,{x},{y},{k}"
                for k in np.unique(truth)
                for y, x in rng.choice(np.argwhere(truth == k), 5)
            ]
            (scratch / "marks.csv").write_text("\n".join(["path,x,y,label", *lines]))
            words = (
                args.model,
                scratch / "map.tif",
                "--marks",
                scratch / "marks.csv",
                "--out",
                scratch / "out",
            )
            found = command("segment", *words, cache=scratch / "cache")
        rows.append([f"{side:,} × {side:,}", found.result["patch"], found.seconds, found.megabytes])
    print(table(["pixels", "patch", "seconds", "peak MB"], rows))


if __name__ == "__main__":
    parts = {
        "clicks": clicks,
        "faults": find_faults,
        "saved": saved_segmenter,
        "speed": speed,
        "map": large_map,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("masks", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--collections", nargs="+", default=COLLECTIONS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--images", type=int, default=8, help="of each split, for the part `saved`")
    parser.add_argument("--model", default=DINOV2)
    arguments = parser.parse_args()
    OUT.mkdir(exist_ok=True)
    tune_process(torch.device("cpu"))
    for part in arguments.only:
        parts[part](arguments)
