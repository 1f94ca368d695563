"""The names that settings choose between. It imports nothing slow, so that `--help` stays quick."""

from typing import Literal

Recipe = Literal["auto", "paper-cifar10", "paper-cifar100", "paper-stl10", "paper-imagenet"]
Method = Literal["directcopy", "directpred", "directset", "linear", "byol", "simsiam"]
Norm = Literal["spectral", "frobenius", "none"]
Preset = Literal["photos", "overhead", "symbols", "colour"]
TaskName = Literal["class", "tags", "number"]
Planes = Literal["first", "each", "max", "bands"]
Precision = Literal["auto", "float32", "bfloat16", "int8"]  # of embedding
Resize = Literal["squash", "crop", "pad"]

DIRECT_METHODS = ("directcopy", "directpred", "directset")
BUDGETS = ("epochs", "steps", "minutes")

# These say how a run is carried out, not what it learns, so a resumed run may change them.
MAY_CHANGE = (
    "accumulate",
    "device",
    "precision",
    "compile",
    "cuda_graph",
    "strict",
    "checkpoint_every",
    "stop_on_collapse",
    "tensorboard",
    "report",
)
