"""The Python lines that use an export without directcopy, and the check that runs them."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from directcopy.encoder.encoder import Encoder
from directcopy.errors import RunError

TOLERANCE = 1e-4
LOWEST_INT8_COSINE = 0.9


class Extras(NamedTuple):
    """What an ONNX file may have besides the plain encoder."""

    head: nn.Module | None = None  # from vectors to themselves and the probabilities of `classes`
    classes: tuple[str, ...] = ()
    int8: bool = False
    samples: Tensor | None = None  # real images to check on, as the encoder is called with them


class Loading(NamedTuple):
    """A format's part of the lines."""

    imports: list[str]
    lines: list[str]  # they define `model`
    call: str  # an expression: from the array `batch` to an array of vectors


_PROBABILITIES = 'model.run(["probabilities"], {"images": batch})[0]'
_CLASSIFY = """
CLASSES = {classes}

def classify(paths):  # image files to (class, confidence)
    batch = np.stack([preprocess(path) for path in paths])
    probabilities = {call}
    return [(CLASSES[row.argmax()], float(row.max())) for row in probabilities]
"""

# The draft is part of the answer: it changes the pixels a little, and is skipped where the decoder skips it.
_PICTURES = """
def preprocess(path):
    with Image.open(path) as image:
        if max(image.size) > 256:
            image.draft(None, ({draft}, {draft}))  # decode large JPEGs at a reduced size
        image = ImageOps.exif_transpose(image).convert("RGBA")
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    image = image.resize(({size}, {size}), Image.Resampling.BICUBIC){grey}
    pixels = np.atleast_3d(np.float32(image)) / 255
    return ((pixels - MEAN) / STD).transpose(2, 0, 1)
"""

_BANDS = """
def preprocess(path):
    pixels = np.atleast_3d(imagecodecs.imread(path))  # TIFF, PNG or .npy
    if pixels.shape[2] not in {bands}:  # stored with the bands first
        pixels = pixels.transpose(1, 2, 0){stretch}
    bands = [Image.fromarray(band) for band in pixels.transpose(2, 0, 1)]
    pixels = np.dstack([band.resize(({size}, {size}), Image.Resampling.BICUBIC) for band in bands]){levels}
    return ((np.float32(pixels) / 255 - MEAN) / STD).transpose(2, 0, 1)
"""

_STRETCH = """
    if deep := pixels.dtype != np.uint8:
        pixels = np.float32(pixels){unit}
        pixels = np.nan_to_num((pixels - LOW) / SPAN).clip(0, 1)"""

_LEVELS = """
    if deep:
        pixels = np.rint(pixels.clip(0, 1) * 255)"""


def literal(path: Path, prefix: str = "") -> str:
    """A string literal for a path, which holds in any working folder and prints in any encoding."""
    return ascii(f"{prefix}{path.absolute()}")


def usage(encoder: Encoder, loading: Loading, extras: Extras) -> str:
    """It defines `model`, `preprocess(path)`, `embed(paths)` and, given a classifier, `classify(paths)`."""
    imports, constants, preprocess = _preprocessing(encoder)
    every_import = {"import numpy as np", *imports, *loading.imports}
    head = [
        "\n".join(sorted(every_import, key=lambda line: (line.startswith("from"), line.lower()))),
        "\n".join(loading.lines),
        "\n".join(f"{name} = np.float32({values})" for name, values in constants.items()),
    ]
    embed = (
        f"def embed(paths):  # image files to float32 (n, {encoder.dim})\n"
        "    batch = np.stack([preprocess(path) for path in paths])\n"
        f"    return {loading.call}"
    )
    classify = (
        [_CLASSIFY.format(classes=ascii(list(extras.classes)), call=_PROBABILITIES).strip()]
        if extras.head
        else []
    )
    return "\n\n".join([*head, preprocess.strip(), embed, *classify])


def _preprocessing(encoder: Encoder) -> tuple[list[str], dict[str, object], str]:
    """Imports, constants and the function."""
    size, channels, ranges = encoder.size, encoder.channels, encoder.format.ranges
    constants: dict[str, object] = {key.upper(): encoder.preprocessing[key] for key in ("mean", "std")}
    if ranges is None and channels in (1, 3):
        grey = '.convert("L")' if channels == 1 else ""
        function = _PICTURES.format(size=size, draft=round(size * 1.5), grey=grey)
        return ["from PIL import Image, ImageOps"], constants, function
    stretch = levels = ""
    if ranges:
        constants |= {"LOW": [low for low, _ in ranges], "SPAN": [high - low for low, high in ranges]}
        in_counts = max(high for _, high in ranges) > 2
        unit = "" if in_counts else " / (65535 if pixels.dtype == np.uint16 else 1)"
        stretch, levels = _STRETCH.format(unit=unit), _LEVELS
    bands = (1, 3) if channels == 3 else (channels,)
    function = _BANDS.format(size=size, bands=bands, stretch=stretch, levels=levels)
    return ["import imagecodecs", "from PIL import Image"], constants, function


def difference(encoder: Encoder, loading: Loading, format: str, extras: Extras) -> float:
    """Run the loading lines, and compare with the encoder. Raises if they differ by too much."""
    pixels = extras.samples
    if pixels is None:
        coarse = torch.rand(4, encoder.channels, 8, 8, generator=torch.Generator().manual_seed(0))
        # Smooth, like pictures: white noise would drive a trained network far out of its range.
        pixels = nn.functional.interpolate(coarse, encoder.size, mode="bilinear")
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        ours = encoder(pixels)
        expected = {loading.call: ours} | ({_PROBABILITIES: extras.head(ours)[1]} if extras.head else {})
        try:
            names: dict[str, Any] = {}
            exec("\n".join([*loading.imports, *loading.lines]), names)
            batches = [each.numpy() for each in encoder.standardise(pixels).tensor_split([1]) if len(each)]
            outputs = [
                np.concatenate([eval(call, names, {"batch": each}) for each in batches]) for call in expected
            ]
        except Exception as error:  # each library has its own kinds
            raise _failed(
                format, f"it does not load and run ({' '.join(str(error).split())[:200]})"
            ) from error
    pairs = [(a, torch.from_numpy(b)) for a, b in zip(expected.values(), outputs, strict=True)]
    for a, b in pairs:
        if a.shape != b.shape:
            raise _failed(format, f"its outputs have the shape {tuple(b.shape)} instead of {tuple(a.shape)}")
    if extras.int8:
        cosine = float(torch.cosine_similarity(*pairs[0]).min())
        if not cosine >= LOWEST_INT8_COSINE:
            raise _failed(
                format, f"a vector has a cosine of only {cosine:.2f} with the encoder's", "Leave --int8 out"
            )
        return 1 - cosine
    found = float(torch.stack([(a - b).abs().max() / a.abs().max().clamp(min=1) for a, b in pairs]).max())
    if not found <= TOLERANCE:
        raise _failed(format, f"its outputs differ from the encoder's by {found:.2g}")
    return found


def _failed(format: str, reason: str, fix: str = "") -> RunError:
    fix = fix or f"Try another --format, or a newer {'onnxruntime' if format == 'onnx' else format}"
    return RunError(f"The {format} export failed its check, so nothing was written: {reason}. {fix}.")
