"""An encoder for stock timm, torchvision or ONNX Runtime: written, checked, and only then put in place."""

import json
from dataclasses import dataclass
from typing import Any

from directcopy.encoder.encoder import Encoder
from directcopy.errors import InputError, did_you_mean
from directcopy.exporting.checking import difference
from directcopy.exporting.script import Extras, usage
from directcopy.exporting.target import Target, choose_target, sha256, staging
from directcopy.exporting.to_onnx import Onnx
from directcopy.exporting.to_torch import Timm, Torchvision

FORMATS: dict[str, type[Timm | Torchvision | Onnx]] = {"timm": Timm, "torchvision": Torchvision, "onnx": Onnx}


@dataclass(frozen=True)
class Export:
    files: list[str]
    difference: float  # from the encoder's outputs. For int8: 1 − the lowest cosine with them.
    code: str  # Python that uses the export without directcopy


def check_request(encoder: Encoder, format: str, out: str, only_onnx: bool) -> Target:
    if format not in FORMATS:
        hint = did_you_mean(str(format), FORMATS)
        raise InputError(f"Unknown format {format!r}.{hint} Choose from: {', '.join(FORMATS)}.")
    if only_onnx and format != "onnx":
        raise InputError("Only ONNX holds a classifier or int8 weights. Use --format onnx.")
    FORMATS[format].require_fit(encoder)
    return choose_target(out, format, FORMATS[format].SUFFIXES)


def write_export(encoder: Encoder, format: str, target: Target, extras: Extras) -> Export:
    """For an encoder that is on the CPU and in evaluation mode."""
    exporter = FORMATS[format](encoder, extras)
    with staging(target, [target.weights.name, *exporter.companions(target), target.record.name]) as staged:
        exporter.write(staged)
        found = difference(encoder, exporter.loading(staged), format, extras)
        hashes = {path.name: sha256(path) for path in sorted(staged.folder.iterdir())}
        record = (
            _preprocessing(encoder)
            | ({"classes": extras.head.classes} if extras.head else {})
            | {"sha256": hashes}
        )
        staged.record.write_text(json.dumps(record, indent=1) + "\n")
    files = [str(target.folder / name) for name in (*hashes, target.record.name)]
    return Export(files, found, usage(encoder, exporter.loading(target), extras))


def _preprocessing(encoder: Encoder) -> dict[str, Any]:
    return {
        "backbone": encoder.name,
        "dim": encoder.dim,
        "channels": encoder.channels,
        "size": encoder.size,
        "resize": encoder.preprocessing["resize"],
        **({"reading": encoder.reading.to_dict()} if encoder.reading.to_dict() else {}),
        "interpolation": "bicubic",
        "ranges": encoder.format.ranges,
        "mean": encoder.preprocessing["mean"],
        "std": encoder.preprocessing["std"],
    }


__all__ = ["Export", "Extras", "check_request", "write_export"]
