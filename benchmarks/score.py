"""The one measure of every encoder in the benchmarks, ours or lightly's: the linear probe of `eval`.

python benchmarks/score.py run/encoder.safetensors cifar10 {test,validation}

`validation` opens no test image. It draws some training images, fits on each half and scores the other.
"""

import sys

import numpy as np

import directcopy
from directcopy.data import load_pixels, open_collection
from directcopy.evaluate.evaluation import labelled_pixels
from directcopy.evaluate.features import features
from directcopy.evaluate.scores import linear_test, percent, probe_inputs
from directcopy.evaluate.splits import Split
from directcopy.runtime.device import pick_device, tune_process

VALIDATION_IMAGES = 10_000


def accuracy(encoder_file: str, data: str, on: str) -> float:
    device = pick_device()
    tune_process(device)
    encoder = directcopy.load(encoder_file).to(device)
    if on == "test":
        pixels, split = labelled_pixels(data, encoder)
        images, labels, splits = pixels.images, pixels.labels, [split]
    else:
        pixels = load_pixels(open_collection(data).training(), encoder.size, encoder.format)
        rows = np.random.default_rng(0).permutation(np.flatnonzero(pixels.labels >= 0))[:VALIDATION_IMAGES]
        images, labels = pixels.images[rows], pixels.labels[rows]
        halves = np.array_split(np.arange(len(rows)), 2)
        splits = [Split(*np.split(a, [len(a) * 4 // 5]), b, True) for a, b in (halves, halves[::-1])]
    x, y = probe_inputs(np.nan_to_num(features(encoder, images, fast=True), copy=False), labels, device)
    return percent(np.concatenate([(linear_test(x, y, s)[0] == y[s.test]).cpu().numpy() for s in splits]))


if __name__ == "__main__":
    print(accuracy(*sys.argv[1:]))
