"""Two more peers of `adapt`: frozen DINOv2-B, and a ResNet-18 fine-tuned for as long as `adapt` takes.

    python benchmarks/adapt_peers.py COLLECTIONS [--only radar knees] [--peers resnet]

The splits, the draws of labels and the classifiers are those of adapt.py. DINOv2-B sees whole images at 224
pixels, through `embed`. The ResNet-18 starts from ImageNet weights, and learns from all labels at 96 pixels,
by AdamW with a warm-up and a cosine, on mirrored crops with changed brightness and contrast, in bfloat16
where that is faster. It gets the seconds that `adapt` plans for its networks and for embedding the training
images, counted as CPU seconds of one core. Its settings were not tuned. Results are kept in out/.
"""

import argparse
import json
import math
import time
from pathlib import Path

import numpy as np
import timm
import torch
from adapt import Scores, accuracies
from shared import OUT, collection, table
from torch.nn.functional import cross_entropy

import directcopy
from directcopy.adapting import plan
from directcopy.core.config.schema import Augment
from directcopy.core.device import autocast, pick_precision, tune_process
from directcopy.data import PixelFormat, open_collection
from directcopy.data.preprocess import prepare_all
from directcopy.encoder.pretrained import DINOV2
from directcopy.method.views.batch import make_views
from directcopy.method.views.draws import draw

SIDE, STORED, BATCH, RATE = 96, 112, 32, 1e-3
VIEWS = Augment(crop_area=(0.6, 1), flip=0.5, jitter=0.8, brightness=0.2, contrast=0.2)


def dinov2_base(folder: Path) -> Scores:
    found = directcopy.embed("facebook/dinov2-base", folder, size=224, precision="auto", quiet=True)
    return accuracies(found.vectors, (), np.array(found.labels), np.array(found.splits) == "train")


def resnet(folder: Path) -> Scores:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    tune_process(cpu := torch.device("cpu"))
    data = open_collection(folder)
    train, test = (np.flatnonzero(data.splits == split) for split in ("train", "test"))
    per_image = plan.seconds_per_image(directcopy.load(DINOV2, precision="auto"), 0, 1)
    seconds = (len(train) + plan.VIEWS) * per_image + 60 * plan.network_minutes(len(train), 5) * 2**0.75
    images = torch.from_numpy(prepare_all(data, STORED, PixelFormat.plain(3)).images)
    labels, rng = torch.from_numpy(data.labels).long(), np.random.default_rng(0)
    network = timm.create_model("resnet18.a1_in1k", True, num_classes=len(data.classes))
    network = network.to(memory_format=torch.channels_last)
    mean, std = (torch.tensor(network.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))

    def logits(rows: np.ndarray, augment: Augment, step: int) -> torch.Tensor:
        draws = torch.from_numpy(draw(augment, 0, step, 1, np.ones(len(rows)), STORED))
        x = (make_views(images[rows], draws, augment, SIDE, True)[0] - mean) / std
        with autocast(cpu, pick_precision(cpu)):
            return network(x.contiguous(memory_format=torch.channels_last)).float()

    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    began, steps = time.process_time(), 0
    while (spent := (time.process_time() - began) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = RATE * min(1, spent / 0.05) * math.cos(spent * math.pi / 2) ** 2
        rows, steps = rng.choice(train, BATCH, replace=False), steps + 1
        optimiser.zero_grad()
        cross_entropy(logits(rows, VIEWS, steps), labels[rows], label_smoothing=0.1).backward()
        optimiser.step()
    network.eval()
    with torch.no_grad():
        guesses = torch.cat(
            [logits(rows, Augment(crop_ratio=(1, 1)), 0).argmax(1) for rows in np.array_split(test, 20)]
        )
    return {"all": 100 * float((guesses == labels[test]).float().mean()), "seconds": seconds, "steps": steps}


def main() -> None:
    peers = {"dinov2-base": dinov2_base, "resnet": resnet}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("collections", type=Path)
    parser.add_argument("--only", nargs="+", default=("radar", "knees", "malaria", "solar"))
    parser.add_argument("--peers", nargs="+", choices=peers, default=peers)
    args = parser.parse_args()
    OUT.mkdir(exist_ok=True)
    for peer in args.peers:
        rows = []
        for name in args.only:
            if not (record := OUT / f"{peer}-{name}.json").exists():
                record.write_text(json.dumps(peers[peer](collection(args.collections, name))))
            scores = json.loads(record.read_text())
            rows.append([name, *map("{:.1f}".format, scores.values())])
        print(table([peer, *scores], rows), flush=True)


if __name__ == "__main__":
    main()
