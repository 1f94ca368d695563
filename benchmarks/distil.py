"""A distilled classifier against its teacher.

    python benchmarks/distil.py COLLECTIONS [--runs FOLDER] [--only NAME ...] [--parts PART ...]

Teachers are fitted on the runs of adapt.py, which are called after their collections. Each result is kept in
`--out`, so a command that was stopped goes on. Times are a CPU's own seconds, on one thread.

accuracy  A teacher gets 5 or 20 random labels a class, for each seed. Its student learns from the training
          split, by the steps of `distil`, and both are scored on the test split. The calibration error is the
          mean gap between confidence and accuracy in five equal bins. Foreign images are 20 of each other
          collection.
speed     `classify` from files to the table, from an empty cache: the time that further files add.
onnx      One image at a time in ONNX Runtime, without and with the decoding.
scale     `classify` on `--files` different JPEG files, in a fresh process. They are the test images with
          changed quantisation tables, so each has pixels of its own and goes through the network. The time
          of a run on 100 files is taken off. Run this part alone, since a child's peak memory is never less
          than its parent's.

The settings were chosen on training images, without aerial, flowers and solar.
"""

import argparse
import json
import os
import resource
import runpy
import statistics
import tempfile
import time
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from shared import CACHE, OUT, RUNS, collection, command, table

import directcopy
from directcopy.core.outputs import Outputs
from directcopy.data.labels import Label, Labels
from directcopy.encoder.head_file import save_head
from directcopy.tasks.classify.distilling.candidates import candidates
from directcopy.tasks.classify.distilling.distil import _leans_on_turned
from directcopy.tasks.classify.distilling.learning import best, best_trial, learn
from directcopy.tasks.classify.distilling.lesson import Lesson
from directcopy.tasks.classify.session import Session
from directcopy.tasks.context import open_context
from directcopy.vectors.arrays import seeded_rows

TUNED = ["eurosat", "histology", "malaria", "plankton", "caltech", "radar", "knees"]
LEFT_OUT = ["aerial", "flowers", "solar"]
SHOTS, ROLES = (5, 20), ("teacher", "student")


def files_of(folder, count):
    files = sorted(folder.glob("*/*"))
    return [files[row] for row in seeded_rows(len(files), count)]


def scores(head, test, vectors, foreign):
    output = head.predict(vectors)
    right = np.array(head.classes)[output.probabilities.argmax(1)] == test.labels
    confidence = output.probabilities.max(1)
    bins = np.array_split(confidence.argsort(), 5)
    return {
        "accuracy": 100 * right.mean(),
        "confidence": 100 * float(confidence.mean()),
        "calibration error": 100
        * np.mean([abs(confidence[rows].mean() - right[rows].mean()) for rows in bins]),
        "unknown": 100 * output.unknown.mean(),
        "foreign found": 100 * head.predict(foreign).unknown.mean(),
        "unlike": 100 * bool(head.unlike(test, head.places(vectors))),
    }, output.probabilities.argmax(1)


def accuracy(args, name, wanted):
    others = [other for other in TUNED + LEFT_OUT if other != name]
    strangers = [file for other in others for file in files_of(collection(args.folder, other) / "test", 20)]
    with open_context(args.runs / name, "cpu", False, True, {}) as context:
        train, test, foreign = (
            context.open(data)
            for data in (*(collection(args.folder, name) / s for s in ("train", "test")), strangers)
        )
        session = Session(context.model, context.embed(train))
        options = cache(lambda turned: candidates(context.encoder, None, None, turned))
        for shots, seed in wanted:
            rng, labels = np.random.default_rng(seed), train.labels
            rows = [rng.permutation(np.flatnonzero(labels == label))[:shots] for label in np.unique(labels)]
            session.relabel(
                Labels({int(row): Label(train.classes[labels[row]]) for row in np.concatenate(rows)})
            )
            teacher = session.predictions().head
            predictions = Session(context.model, session.images, teacher).predictions()
            lesson = Lesson.of(teacher, predictions)
            trials = [best_trial(each, lesson) for each in options(_leans_on_turned(teacher))]
            model = (chosen := best(trials)).candidate.encoder
            encoder, student, *left_out = learn(chosen, lesson, [])

            slow, fast = ([context.embed(each, by) for each in (test, foreign)] for by in (None, model))
            shortened = [
                encoder.backbone.shortened(
                    torch.from_numpy(each.vectors[:, : len(encoder.backbone.mean)])
                ).numpy()
                for each in fast
            ]
            of_teacher, taught = scores(teacher, slow[0], *(each.vectors for each in slow))
            of_student, copied = scores(student, fast[0], *shortened)
            if (shots, seed) == (SHOTS[-1], 0):
                for role, pair in zip(ROLES, ((session.encoder, teacher), (encoder, student)), strict=True):
                    save_head(Outputs(True), args.out / f"{name}-{role}.safetensors", *pair)
            yield (
                f"{shots} {seed}",
                {
                    "teacher": of_teacher,
                    "student": of_student,
                    "network": f"{chosen.candidate.name[5:16]} {model.size}{' +' * bool(chosen.own_share)}",
                    "tried": [round(each.agreement, 1) for each in trials],
                    "stated agreement": 100 * np.equal(*left_out).mean(),
                    "test agreement": 100 * np.mean(taught == copied),
                    "refused": bool(predictions.unlike),
                },
            )


def speed(args, name):
    def seconds(role, count):
        files = files_of(collection(args.folder, name) / "train", count)
        with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, DIRECTCOPY_CACHE=scratch):
            began = time.process_time()
            directcopy.classify(
                args.out / f"{name}-{role}.safetensors", files, out=f"{scratch}/t.csv", quiet=True
            )
            return time.process_time() - began

    seconds("student", 8)  # imports
    return {
        role: (many - few) / (seconds(role, many) - seconds(role, few))
        for role, few, many in (("teacher", 8, 64), ("student", 48, 576))
    }


def onnx(args, name):
    import onnxruntime

    result, files = {}, files_of(collection(args.folder, name) / "test", 20)
    for role in ROLES:
        stem = args.out / f"{name}-{role}"
        if not Path(f"{stem}.py").exists():
            directcopy.export(
                f"{stem}.safetensors", f"{stem}.onnx", format="onnx", script=f"{stem}.py", overwrite=True
            )
        (options := onnxruntime.SessionOptions()).intra_op_num_threads = 1
        model, preprocess = (
            onnxruntime.InferenceSession(f"{stem}.onnx", options),
            runpy.run_path(f"{stem}.py")["preprocess"],
        )
        times = []
        for file in files * (1 if role == "teacher" else 5):
            began, batch, decoded = time.thread_time(), preprocess(file)[None], time.thread_time()
            model.run(None, {"images": np.ascontiguousarray(batch)})
            times.append((time.thread_time() - decoded, time.thread_time() - began))
        bare, whole = (1000 * statistics.median(each) for each in zip(*times, strict=True))
        result[role] = {
            "MB": Path(f"{stem}.onnx").stat().st_size / 1e6,
            "ms": bare,
            "ms from the file": whole,
        }
    return result


def scale(args, name):
    originals = [file.read_bytes() for file in files_of(collection(args.folder, name) / "test", 10**6)]
    result = {}
    with tempfile.TemporaryDirectory() as scratch:
        for count in (100, 2000, args.files):
            for index in range(count):
                variant, original = divmod(index, len(originals))
                content = bytearray(originals[original])
                for place in range(8):  # the steps of the lowest frequencies
                    content[content.index(b"\xff\xdb") + 6 + place] += variant // 3**place % 3
                (file := Path(scratch, str(count), str(index // 1000), f"{index}.jpg")).parent.mkdir(
                    parents=True, exist_ok=True
                )
                file.write_bytes(content)
            folder, before = Path(scratch, f"cache-{count}"), resource.getrusage(resource.RUSAGE_CHILDREN)
            model = args.out / f"{name}-student.safetensors"
            done = command(
                "classify", model, f"{scratch}/{count}", "--out", f"{scratch}/{count}.csv", cache=folder
            )
            seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
            stored = sum(file.stat().st_size for file in folder.glob("embeddings/*/records"))
            result[count] = {"seconds": seconds, "MB": done.megabytes, "cached bytes a file": stored / count}
            if count > 100:
                result[count]["files a second"] = (count - 100) / (seconds - result[100]["seconds"])
    return result


def report(results):
    def mean(runs, key, role=None):
        return np.mean([(run[role] if role else run)[key] for run in runs])

    def of(names, shots=""):
        return [
            run
            for key, run in results.items()
            for name in names
            if key.startswith(f"accuracy {name} {shots}")
        ]

    rows = []
    for title, names in [
        *((name, [name]) for name in TUNED + LEFT_OUT),
        ("tuned", TUNED),
        ("left out", LEFT_OUT),
    ]:
        if runs := of(names):
            pairs = [(of(names, f"{shots} "), "accuracy") for shots in SHOTS]
            pairs += [(runs, key) for key in ("calibration error", "unknown", "foreign found", "unlike")]
            cells = [" → ".join(f"{mean(some, key, role):.1f}" for role in ROLES) for some, key in pairs]
            cells += [f"{mean(runs, 'stated agreement'):.1f} / {mean(runs, 'test agreement'):.1f}"]
            rates = results.get(f"speed {title}")
            cells += [f"{rates['student']:.0f}, {rates['student'] / rates['teacher']:.0f}×" if rates else ""]
            rows.append(
                [title, *cells, ", ".join(sorted({run["network"] for run in runs})) * (len(names) == 1)]
            )
    titles = [
        "teacher → student",
        "5 labels",
        "20",
        "calibration error",
        "unknown",
        "foreign found",
        "unlike",
    ]
    print(table([*titles, "agreement, stated / test", "files/s", "networks"], rows))
    print(
        json.dumps(
            {key: each for key, each in results.items() if key.startswith(("onnx", "scale"))}, indent=1
        )
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="COLLECTIONS")
    parser.add_argument("--runs", type=Path, default=RUNS)
    parser.add_argument("--out", type=Path, default=OUT / "distil")
    parser.add_argument("--only", nargs="+", default=TUNED + LEFT_OUT)
    parser.add_argument(
        "--parts", nargs="*", default=["accuracy", "speed"], choices=["accuracy", "speed", "onnx", "scale"]
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--files", type=int, default=200_000)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"
    os.environ.setdefault("DIRECTCOPY_CACHE", str(CACHE))
    results = json.loads(file.read_text()) if (file := args.out / "results.json").exists() else {}

    def keep(key, result):
        results[key] = result
        file.write_text(json.dumps(results, indent=1, default=float))

    for part in args.parts:
        for name in args.only:
            if part == "accuracy":
                cases = [(shots, seed) for seed in range(args.seeds) for shots in SHOTS]
                if wanted := [
                    case for case in cases if "accuracy {} {} {}".format(name, *case) not in results
                ]:
                    for case, result in accuracy(args, name, wanted):
                        keep(f"accuracy {name} {case}", result)
            elif f"{part} {name}" not in results:
                keep(f"{part} {name}", {"speed": speed, "onnx": onnx, "scale": scale}[part](args, name))
    report(results)


if __name__ == "__main__":
    main()
