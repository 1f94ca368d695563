"""Writing an export: it is checked against the encoder, and only then put in place."""

import json
from dataclasses import dataclass
from typing import Any

from directcopy.core.errors import InputError, did_you_mean
from directcopy.core.outputs import Outputs, sha256
from directcopy.encoder.encoder import Encoder
from directcopy.tasks.export.checking import difference
from directcopy.tasks.export.script import Extras, usage
from directcopy.tasks.export.target import Target, choose_target, staging
from directcopy.tasks.export.to_onnx import Onnx
from directcopy.tasks.export.to_torch import Timm, Torchvision

FORMATS: dict[str, type[Timm | Torchvision | Onnx]] = {"timm": Timm, "torchvision": Torchvision, "onnx": Onnx}


@dataclass(frozen=True)
class Export:
    """What `export` wrote.

    Attributes:
        files: The paths of the files.
        difference: How far the export's outputs are from the encoder's. It is their largest difference,
            divided by the largest output if that is above 1. With int8, it is 1 minus their lowest cosine.
        code: Python that uses the export without directcopy. It defines `model`, `preprocess(path)` and
            `embed(paths)`, and for a classifier `CLASSES`, `classify(paths)` and `unknown(paths)`.

    Example:
        >>> exported = directcopy.export("facebook/dinov2-small", "for-timm/", format="timm")
        >>> "def embed(" in exported.code
        True
    """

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


def write_export(outputs: Outputs, encoder: Encoder, format: str, target: Target, extras: Extras) -> Export:
    """Write and check the export of an encoder that is on the CPU and in evaluation mode."""
    exporter = FORMATS[format](encoder, extras)
    with staging(
        outputs, target, [target.weights.name, *exporter.companions(target), target.record.name]
    ) as staged:
        exporter.write(staged)
        error = difference(encoder, exporter.loading(staged), format, extras)
        hashes = {path.name: sha256(path) for path in sorted(staged.folder.iterdir())}
        record = (
            _preprocessing(encoder)
            | ({"classes": extras.head.classes} if extras.head else {})
            | {"sha256": hashes}
        )
        staged.record.write_text(json.dumps(record, indent=1) + "\n")
    files = [str(target.folder / name) for name in (*hashes, target.record.name)]
    return Export(files, error, usage(encoder, exporter.loading(target), extras))


def _preprocessing(encoder: Encoder) -> dict[str, Any]:
    """Return the content of `<weights>.preprocessing.json`. `write_export` adds the last two keys.

    backbone, channels, dim    the network, and the widths of its input and output
    size, resize               a side or [width, height], and squash, crop or pad
    interpolation              Pillow's filter. The resized image is rounded to 8 bits.
    reading                    how the run cut its files into tiles, planes or frames, if it did
    ranges                     for 16-bit and float images, each band's values that become 0 and 1, with
                               clipping. 16-bit values count as fractions of 65535. null for 8-bit data.
    mean, std                  of each channel, for values in 0..1
    classes                    for a classifier, the name of each probability
    sha256                     of the export's other files
    """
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
