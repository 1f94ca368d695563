"""`adapt` against frozen DINOv2-S, in accuracy and in time.

    python benchmarks/adapt.py COLLECTIONS [--only eurosat solar] [--seeds 3] [--resume]

COLLECTIONS holds a folder or a tar file for each collection, with {train,test}/<class>/. `adapt` gets no flag
but its seed, and so reads the training split without labels. `eval`'s probes score on the test split.
The first seed starts with an empty cache, and is the one that is timed. Later seeds reuse its whole images.
"""

import argparse
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import frozen_peer
import numpy as np
import torch
from shared import OUT, collection, command, process, table

import directcopy
from directcopy.adapting.adapter import Moments, Strength, solve
from directcopy.adapting.fitting import Pieces
from directcopy.analysis.scores import score
from directcopy.api.splitting import folds_of
from directcopy.encoder.encoder import with_adapter
from directcopy.nn.depths import Joined

NAMES = ("eurosat", "histology", "solar", "flowers", "caltech")
TIMED_FOR_THE_PEER = 64


def accuracies(vectors: np.ndarray, found: directcopy.Embeddings) -> list[float]:
    """From 1 label a class, from 5, and from all."""
    scores = score(
        vectors, found.collection.labels, found.collection.classes, folds_of(found), torch.device("cpu")
    )[0]
    return [scores.few_labels["1"]["mean"], scores.few_labels["5"]["mean"], scores.linear]


def without_theorem(encoder: directcopy.Encoder, folder: Path, kappa: float) -> dict[str, list[float]]:
    """The adapter's own inputs, piece by piece at one scale: as they are, and whitened with every λ at 1."""
    found = directcopy.embed(with_adapter(encoder, None), folder, quiet=True)
    x, train = torch.from_numpy(found.vectors), found.collection.splits == "train"
    widths = [encoder.width]
    if isinstance(encoder.backbone, Joined):
        widths = [
            piece.shape[1] for piece in encoder.backbone.pieces(torch.zeros(1, 3, encoder.size, encoder.size))
        ]
    x = (x - x[train].mean(0)) * Pieces(widths, [1] * len(widths)).scales(x[train])
    axes = torch.linalg.svd(x[train], full_matrices=False).Vh[: encoder.dim].T
    axes = (
        axes
        @ torch.linalg.qr(torch.randn(encoder.dim, encoder.dim, generator=torch.Generator().manual_seed(0))).Q
    )
    C = (x[train] @ axes).T.cov().double()
    whitening = solve(Moments(C, C), Strength(alpha=1e9, eta=0, kappa=kappa)).W.float()
    return {
        "no adapter": accuracies(x.numpy(), found),
        "whitening alone": accuracies((x @ axes @ whitening.T).numpy(), found),
    }


def one_seed(folder: Path, seed: int, warm: bool) -> dict[str, Any]:
    cache, run = OUT / f"cache-{folder.name}", OUT / f"{folder.name}-{seed}"
    if seed == 0 and not warm:
        shutil.rmtree(cache, ignore_errors=True)
    adapted = command("adapt", folder, "--out", run, "--seed", seed, "--overwrite", cache=cache)
    row: dict[str, Any] = {"summary": adapted.result}
    if seed == 0 and not warm:
        embedded = command("embed", run, folder, "--out", run / "vectors.npz", cache=cache)
        row |= {
            "seconds": [adapted.seconds, embedded.seconds],
            "megabytes": max(adapted.megabytes, embedded.megabytes),
        }
        row |= speeds(run, folder, embedded.result["images"])
    os.environ["DIRECTCOPY_CACHE"] = str(cache)
    encoder = directcopy.load(run)
    found = directcopy.embed(encoder, folder, quiet=True)
    row["accuracy"] = {"adapt": accuracies(found.vectors, found)}
    if seed == 0:
        row["accuracy"]["frozen DINOv2-S"] = accuracies(frozen_peer.vectors(folder, found.paths, OUT), found)
        if encoder.adapter:
            row["accuracy"] |= without_theorem(
                encoder, folder, json.loads((run / "adaptation.json").read_text())["settings"]["kappa"]
            )
    return row


def speeds(run: Path, folder: Path, images: int) -> dict[str, float]:
    """Images a second from files, with nothing cached and the model loaded. The peer's whole time follows."""
    theirs = process([sys.executable, frozen_peer.__file__, folder, TIMED_FOR_THE_PEER, run], {})
    loading = theirs.result["peer_loading"]
    return theirs.result | {"peer_seconds": round(loading + images / theirs.result["peer_speed"])}


def tables(results: dict[str, list[dict[str, Any]]]) -> str:
    def cell(seeds: list[dict[str, Any]], method: str) -> str:
        values = np.array([seed["accuracy"][method] for seed in seeds if method in seed["accuracy"]])
        return " / ".join(f"{value:.1f}" for value in values.mean(0)) if len(values) else ""

    def spread(seeds: list[dict[str, Any]]) -> str:
        return " / ".join(
            f"{value:.1f}" for value in np.ptp([seed["accuracy"]["adapt"] for seed in seeds], axis=0)
        )

    methods = ("frozen DINOv2-S", "no adapter", "whitening alone", "adapt")
    rows = [[method, *(cell(seeds, method) for seeds in results.values())] for method in methods]
    rows.append(["range over seeds", *map(spread, results.values())])
    times = [
        [
            name,
            "{:.0f} + {:.0f}".format(*first["seconds"]),
            first["peer_seconds"],
            f"{first['speed']:.1f}",
            f"{first['peer_speed']:.1f}",
            f"{first['speed'] / first['peer_speed']:.1f}×",
            first["megabytes"],
        ]
        for name, (first, *_) in results.items()
        if "seconds" in first
    ]
    titles = ["", "adapt + embed, s", "peer, s", "images/s", "peer's", "ratio", "peak MB"]
    return f"{table(['1 / 5 / all labels', *results], rows)}\n{table(titles, times)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("collections", type=Path)
    parser.add_argument("--only", nargs="+", default=NAMES)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--resume", action="store_true", help="keep the results in out/")
    parser.add_argument(
        "--warm", action="store_true", help="keep the cache of an earlier run, and time nothing"
    )
    args = parser.parse_args()
    results = {}
    for name in args.only:
        record = OUT / f"adapt-{name}.json"
        seeds = results[name] = json.loads(record.read_text()) if args.resume and record.exists() else []
        for seed in range(len(seeds), args.seeds):
            seeds.append(one_seed(collection(args.collections, name), seed, args.warm))
            print(name, seed, json.dumps(seeds[-1]["accuracy"]), file=sys.stderr, flush=True)
            record.write_text(json.dumps(seeds, indent=1))
    print(tables(results))


if __name__ == "__main__":
    main()
