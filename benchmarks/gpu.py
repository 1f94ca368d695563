"""Speed and accuracy on a GPU, sized for under ten minutes. It needs no network and no lightly.

python benchmarks/gpu.py [cifar10]    # without data, on the demo's digits

It prints the anatomy of a step, and writes its trainings to gpu.json.
"""

import argparse
import sys
from pathlib import Path

import torch
from step import measure_all
from trials import HERE, Record, Trial, labelled_folder

from directcopy.data.digits import write_digits
from directcopy.runtime.device import pick_device

MINUTES = 0.4
ROWS = (
    {"compile": False},
    {"compile": True},
    {"compile": False, "batch_size": 256},
    {"compile": False, "backbone": "large-grid"},
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?", help="a folder or a tar file")
    parser.add_argument("--out", type=Path, default=HERE / "out")
    parser.add_argument("--device", default="auto", help="cpu tries this script without a GPU")
    args = parser.parse_args()
    device = pick_device(args.device)
    if device.type == "cpu" and args.device == "auto":
        print("Skipped: there is no CUDA or MPS device.")
        sys.exit()
    shared = {"minutes": MINUTES, "device": str(device), "report": False}
    if not args.data:
        shared["augment"] = "symbols"
        if not (args.out / "digits").exists():
            write_digits(args.out / "digits")
    data = labelled_folder(args.data or args.out / "digits", args.out)
    record = Record(args.out / "gpu.json", data, resume=False)
    record.save(device=torch.cuda.get_device_name(device) if device.type == "cuda" else str(device))
    for row in ROWS:
        record.run(Trial("gpu", "directcopy", shared | row, "test"))
    measure_all(str(data / "train"), device)
