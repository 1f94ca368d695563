"""The Python lines that use an export without directcopy."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from directcopy.core.sizes import sides
from directcopy.encoder.encoder import Encoder
from directcopy.tasks.classify.head import Head


class Extras(NamedTuple):
    """What an ONNX file may have besides the plain encoder."""

    head: Head | None = None
    int8: bool = False
    samples: Tensor | None = None  # real images to check on, as the encoder is called with them
    files: Sequence[str] = ()  # real files to try `preprocess` on


class Loading(NamedTuple):
    """The part of the printed script that depends on the export's format."""

    imports: list[str]
    path: Path  # of the weights
    lines: list[str]  # they define `model`, given that path as `PATH`
    call: str  # an expression: from the array `batch` to an array of vectors


OUTPUTS = {"class": "probabilities", "tags": "probabilities", "number": "numbers"}  # a head's, in ONNX
RUN = 'model.run(["{}"], {{"images": batch}})[0]'
_ANSWERS = {
    "class": """
CLASSES = {classes}

def classify(paths):  # image files to (class, confidence)
    batch = np.stack([preprocess(path) for path in paths])
    probabilities = {call}
    return [(CLASSES[row.argmax()], float(row.max())) for row in probabilities]
""",
    "tags": """
CLASSES = {classes}

def classify(paths):  # image files to the tags of each, with their probabilities
    batch = np.stack([preprocess(path) for path in paths])
    probabilities = {call}
    return [{{tag: float(p) for tag, p in zip(CLASSES, row) if p > 0.5}} for row in probabilities]
""",
    "number": """
def classify(paths):  # image files to (number, low, high), rounded as the labels were
    batch = np.stack([preprocess(path) for path in paths])
    number, low, high = np.float64({call}).T * {scale}
    number, low, high = number.round(), np.ceil(low - 0.01), np.floor(high + 0.01)
    return (np.c_[number, np.minimum(low, number), np.maximum(high, number)] / {scale}).tolist()
""",
}
_UNKNOWN = """
def unknown(paths):  # image files to True for each that is unlike those that it knows
    batch = np.stack([preprocess(path) for path in paths])
    return {unknown}.tolist()
"""

# The draft is part of the answer: it changes the pixels a little, and is skipped where the decoder skips it.
_PICTURES = """
def preprocess(path):
    with Image.open(path) as image:
        if image.mode.startswith(("I", "F")):  # converting would clip it to white
            raise ValueError(f"{{path}} has more than 8 bits, and this model knows no range for such images.")
        if max(image.size) > 256:
            image.draft(None, ({draft}, {draft}))  # decode large JPEGs at a reduced size
        image = ImageOps.exif_transpose(image).convert("RGBA")
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    image = fit(image){grey}
    pixels = np.atleast_3d(np.float32(image)) / 255
    return ((pixels - MEAN) / STD).transpose(2, 0, 1)
"""

_BANDS = """
def preprocess(path):
    pixels = np.atleast_3d(imagecodecs.imread(str(path)))  # TIFF, PNG or .npy
    if pixels.shape[2] not in {bands}:  # stored with the bands first
        pixels = pixels.transpose(1, 2, 0){stretch}
    bands = [Image.fromarray(band) for band in pixels.transpose(2, 0, 1)]
    pixels = np.dstack([fit(band) for band in bands]){levels}
    return ((np.float32(pixels) / 255 - MEAN) / STD).transpose(2, 0, 1)
"""

_FIT = {
    "squash": """
def fit(image):
    return image.resize(({width}, {height}), Image.Resampling.BICUBIC)
""",
    "crop": """
def fit(image):  # the largest middle part of the right proportions
    scale = min(image.width / {width}, image.height / {height})
    width, height = max(1, round({width} * scale)), max(1, round({height} * scale))
    left, top = (image.width - width) // 2, (image.height - height) // 2
    image = image.crop((left, top, left + width, top + height))
    return image.resize(({width}, {height}), Image.Resampling.BICUBIC)
""",
    "pad": """
def fit(image):  # all of it, between black bars
    scale = min({width} / image.width, {height} / image.height)
    width, height = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    left, top = -(({width} - width) // 2), -(({height} - height) // 2)
    image = image.resize((width, height), Image.Resampling.BICUBIC)
    return image.crop((left, top, left + {width}, top + {height}))
""",
}

_STRETCH = """
    if deep := pixels.dtype != np.uint8:
        pixels = np.float32(pixels){unit}
        pixels = np.nan_to_num((pixels - LOW) / SPAN).clip(0, 1)"""

_LEVELS = """
    if deep:
        pixels = np.rint(pixels.clip(0, 1) * 255)"""


def finding(path: Path) -> list[str]:
    """Return lines that set `PATH`, from any working folder, and also if the export moves with them."""
    path = path.absolute()
    return [
        f"PATH = Path({str(path)!a})  # where it was written",
        f'beside = Path(globals().get("__file__", "")).parent / {path.name!a}',
        'if beside.exists() and ("__file__" in globals() or not PATH.exists()):  # it was moved here',
        "    PATH = beside",
    ]


def usage(encoder: Encoder, loading: Loading, extras: Extras) -> str:
    """Return a script that defines `model`, `preprocess` and `embed`, and a classifier's functions."""
    imports, constants, preprocess = _preprocessing(encoder)
    every_import = {"import numpy as np", "from pathlib import Path", *imports, *loading.imports}
    head = [
        "\n".join(sorted(every_import, key=lambda line: (line.startswith("from"), line.lower()))),
        "\n".join([*finding(loading.path), *loading.lines]),
        "\n".join(f"{name} = np.float32({values})" for name, values in constants.items()),
    ]
    embed = (
        f"def embed(paths):  # image files to float32 (n, {encoder.dim})\n"
        "    batch = np.stack([preprocess(path) for path in paths])\n"
        f"    return {loading.call}"
    )
    classify = [_answering(extras.head)] if extras.head else []
    width, height = sides(encoder.size)
    fit = _FIT[encoder.format.resize].format(width=width, height=height)
    cutting = replace(encoder.reading, include=(), exclude=()).flags()
    head += [f"# This encoder's images were read with {cutting}. Cut yours likewise first."] * bool(cutting)
    return "\n\n".join([*head, fit.strip(), preprocess.strip(), embed, *classify])


def _answering(head: Head) -> str:
    """Return the functions `classify` and `unknown`."""
    scale = 10.0 ** int(getattr(head.link, "digits", 0))
    call, unknown = RUN.format(OUTPUTS[head.task]), RUN.format("unknown")
    lines = _ANSWERS[head.task] + _UNKNOWN
    return lines.format(classes=ascii(head.classes), call=call, unknown=unknown, scale=scale).strip()


def _preprocessing(encoder: Encoder) -> tuple[list[str], dict[str, object], str]:
    """Return the script's imports, its constants and its function `preprocess`."""
    size, channels, ranges = encoder.size, encoder.channels, encoder.format.ranges
    constants: dict[str, object] = {key.upper(): encoder.preprocessing[key] for key in ("mean", "std")}
    if ranges is None and channels in (1, 3):
        grey = '.convert("L")' if channels == 1 else ""
        function = _PICTURES.format(draft=round(max(sides(size)) * 1.5), grey=grey)
        return ["from PIL import Image, ImageOps"], constants, function
    stretch = levels = ""
    if ranges:
        constants |= {"LOW": [low for low, _ in ranges], "SPAN": [high - low for low, high in ranges]}
        in_counts = max(high for _, high in ranges) > 2
        unit = "" if in_counts else " / (65535 if pixels.dtype == np.uint16 else 1)"
        stretch, levels = _STRETCH.format(unit=unit), _LEVELS
    bands = (1, 3) if channels == 3 else (channels,)
    function = _BANDS.format(bands=bands, stretch=stretch, levels=levels)
    return ["import imagecodecs", "from PIL import Image"], constants, function
