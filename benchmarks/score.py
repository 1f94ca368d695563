"""The one measure of every encoder in the benchmarks, ours or lightly's: the linear probe of `eval`.

python benchmarks/score.py run/encoder.safetensors cifar10 {test,validation}

`validation` opens no test image. It draws some training images, fits on each half and scores the other.
"""

import sys

import numpy as np

import directcopy
from directcopy.core.device import pick_device, tune_process
from directcopy.data import open_collection
from directcopy.encoder.embedding.loop import embed
from directcopy.tasks.evaluate.leaks import folds_of
from directcopy.tasks.evaluate.scores import linear_test, percent, probe_inputs
from directcopy.tasks.evaluate.splits import Split

VALIDATION_IMAGES = 10_000


def accuracy(encoder_file: str, data: str, on: str) -> float:
    device = pick_device()
    tune_process(device)
    encoder = directcopy.load(encoder_file).to(device)
    if on == "test":
        found = embed(encoder, open_collection(data).labelled(), judging=True)
        splits = folds_of(found)
    else:
        known = open_collection(data).training().labelled()
        rows = np.random.default_rng(0).permutation(len(known))[:VALIDATION_IMAGES]
        found = embed(encoder, known.select(rows), judging=True)
        halves = np.array_split(np.arange(len(found)), 2)
        splits = [Split(*np.split(a, [len(a) * 4 // 5]), b, True) for a, b in (halves, halves[::-1])]
    inputs = (probe_inputs(found.stored, found.collection.labels, split, device) for split in splits)
    return percent(
        np.concatenate([(linear_test(x, y, s)[0] == y[s.test]).cpu().numpy() for x, y, s in inputs])
    )


if __name__ == "__main__":
    print(accuracy(*sys.argv[1:]))
