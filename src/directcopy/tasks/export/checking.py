"""Running an export's printed lines, and comparing what they give with the encoder.

The lines run in the stock library, on batches of 1 and 3 images. If the weights do not load strictly, or the
outputs differ by more than 1e-4, nothing is written and an earlier export stays as it was. int8 is checked
on 16 of the labelled images or of the run's own, and its lowest cosine must be at least 0.9.

The printed `preprocess` must agree with `encoder.embed` on a plain file that is made for the purpose. If it
differs on one of four of the run's own files, such as a DICOM scan, that is only a warning.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import torch
from PIL import ExifTags, Image
from torch import nn

from directcopy.core import progress
from directcopy.core.errors import RunError
from directcopy.core.sizes import grid
from directcopy.encoder.encoder import Encoder, with_precision
from directcopy.tasks.export.script import OUTPUTS, RUN, Extras, Loading, usage

TOLERANCE, FILE_TOLERANCE = 1e-4, 2e-3  # a pixel of a file may round the other way
LOWEST_INT8_COSINE = 0.9


def difference(encoder: Encoder, loading: Loading, format: str, extras: Extras) -> float:
    """Run the loading lines, and compare with the encoder. Raises if they differ by too much."""
    pixels = extras.samples
    if pixels is None:
        coarse = torch.rand(4, encoder.channels, 8, 8, generator=torch.Generator().manual_seed(0))
        # Smooth, like pictures: white noise would drive a trained network far out of its range.
        pixels = nn.functional.interpolate(coarse, grid(encoder.size), mode="bilinear")
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        ours = encoder(pixels)
        expected = {loading.call: ours}
        if head := extras.head:
            expected[RUN.format(OUTPUTS[head.task])] = head(ours)[1]
        try:
            names: dict[str, Any] = {}
            exec(usage(encoder, loading, extras), names)
            batches = [each.numpy() for each in encoder.standardise(pixels).tensor_split([1]) if len(each)]
            outputs = [
                np.concatenate([eval(call, names, {"batch": each}) for each in batches]) for call in expected
            ]
        except Exception as error:  # each library has its own kinds
            raise _failed(
                format, f"it does not load and run ({' '.join(str(error).split())[:200]})"
            ) from error
    pairs = [(a, torch.from_numpy(b)) for a, b in zip(expected.values(), outputs, strict=True)]
    # From too few labels, a number's range is NaN.
    pairs[1:] = [(a.nan_to_num(-1), b.nan_to_num(-1)) for a, b in pairs[1:]]
    for a, b in pairs:
        if a.shape != b.shape:
            raise _failed(format, f"its outputs have the shape {tuple(b.shape)} instead of {tuple(a.shape)}")
    _try_on_files(encoder, names["preprocess"], format, extras)
    if extras.int8:
        cosine = float(torch.cosine_similarity(*pairs[0]).min())
        if not cosine >= LOWEST_INT8_COSINE:
            raise _failed(
                format, f"a vector has a cosine of only {cosine:.2f} with the encoder's", "Leave --int8 out"
            )
        return 1 - cosine
    largest = float(torch.stack([(a - b).abs().max() / a.abs().max().clamp(min=1) for a, b in pairs]).max())
    if not largest <= TOLERANCE:
        raise _failed(format, f"its outputs differ from the encoder's by {largest:.2g}")
    return largest


def _try_on_files(
    encoder: Encoder, preprocess: Callable[[str], np.ndarray], format: str, extras: Extras
) -> None:
    """Compare `preprocess` with the encoder's. They must agree on a plain file, and should on the user's."""

    def fault(file: str) -> str:
        ours = with_precision(encoder, "float32").embed(file)
        try:
            with torch.no_grad():
                theirs = encoder.network()(torch.from_numpy(np.float32(preprocess(file)))[None]).numpy()
        except Exception as error:  # each library has its own kinds
            return f"cannot read {file} ({' '.join(str(error).split())[:100]})"
        largest = np.abs(theirs - ours).max() / max(1, np.abs(ours).max())
        return "" if largest <= FILE_TOLERANCE else f"gives {file} a vector that is off by {largest:.2g}"

    with tempfile.TemporaryDirectory() as scratch:
        if said := fault(_plain_file(encoder, Path(scratch))):
            raise _failed(format, f"its `preprocess` {said}", "Try a newer Pillow")
    for said in filter(None, map(fault, extras.files)):
        progress.warn(
            f"The printed `preprocess` {said}. It knows fewer kinds of file than directcopy: for such files, "
            "use `directcopy embed`, or save them as plain PNG or TIFF."
        )
        break


def _plain_file(encoder: Encoder, folder: Path) -> str:
    """Write an image to check with: an oblong photo that is stored on its side, or else one with bands."""
    coarse = torch.rand(1, encoder.channels, 5, 7, generator=torch.Generator().manual_seed(0))
    pixels = nn.functional.interpolate(coarse, (301, 422), mode="bilinear")[0].permute(1, 2, 0).numpy()
    if ranges := encoder.format.ranges:
        low, high = np.array(ranges, np.float32).T
        pixels = low + pixels * (high - low)
    else:
        pixels = (255 * pixels).astype(np.uint8)
    if not ranges and encoder.channels in (1, 3):
        (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
        Image.fromarray(pixels.squeeze()).save(folder / "plain.jpg", exif=exif)
        return str(folder / "plain.jpg")
    apart = {"planarconfig": "contig"} if encoder.channels > 1 else {}
    tifffile.imwrite(folder / "plain.tif", pixels.squeeze(), photometric="minisblack", **apart)  # type: ignore[arg-type]
    return str(folder / "plain.tif")


def _failed(format: str, reason: str, fix: str = "") -> RunError:
    fix = fix or f"Try another --format, or a newer {'onnxruntime' if format == 'onnx' else format}"
    return RunError(f"The {format} export failed its check, so nothing was written: {reason}. {fix}.")
