"""Write, check, and only then put in place."""

import json
from typing import Any

from directcopy.artifacts.encoder import Encoder
from directcopy.export import to_onnx, to_timm, to_torchvision
from directcopy.export.check import difference
from directcopy.export.code import script
from directcopy.export.target import choose_target, sha256, staging

FORMATS = {"timm": to_timm, "torchvision": to_torchvision, "onnx": to_onnx}


def export(encoder: Encoder, format: str, out: str) -> dict[str, Any]:
    """Export an encoder that is on the CPU and in evaluation mode. Returns the command's result."""
    exporter = FORMATS[format]
    exporter.require_fit(encoder)
    target = choose_target(out, format, exporter.SUFFIXES)
    with staging(target, [target.weights.name, *exporter.companions(target), target.record.name]) as staged:
        exporter.write(encoder, staged)
        found = difference(encoder, exporter.loading(encoder, staged), format)
        hashes = {path.name: sha256(path) for path in sorted(staged.folder.iterdir())}
        staged.record.write_text(json.dumps(_preprocessing(encoder) | {"sha256": hashes}, indent=1) + "\n")
    return {
        "files": [str(target.folder / name) for name in (*hashes, target.record.name)],
        "difference": found,
        "code": script(encoder, exporter.loading(encoder, target)),
    }


def _preprocessing(encoder: Encoder) -> dict[str, Any]:
    return {
        "backbone": encoder.name,
        "dim": encoder.dim,
        "channels": encoder.channels,
        "size": encoder.size,
        "resize": "squash",
        "interpolation": "bicubic",
        "ranges": encoder.format.ranges,
        "mean": encoder.preprocessing["mean"],
        "std": encoder.preprocessing["std"],
    }
