"""Running an export's own loading lines, and comparing what comes out with the encoder."""

from typing import Any

import numpy as np
import torch

from directcopy.artifacts.encoder import Encoder
from directcopy.errors import RunError
from directcopy.export.code import Loading

TOLERANCE = 1e-4
_BATCH_SIZES = (1, 3)


def difference(encoder: Encoder, loading: Loading, format: str) -> float:
    """The largest difference, relative to the largest output if that exceeds 1. Raises above `TOLERANCE`."""
    generator = torch.Generator().manual_seed(0)
    coarse = torch.rand(sum(_BATCH_SIZES), encoder.channels, 8, 8, generator=generator)
    # Smooth, like pictures: white noise would drive a trained network far out of its range.
    pixels = torch.nn.functional.interpolate(coarse, encoder.size, mode="bilinear")
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        ours = encoder(pixels).numpy()
        try:
            names: dict[str, Any] = {}
            exec("\n".join([*loading.imports, *loading.lines]), names)
            batches = encoder.standardise(pixels).split(list(_BATCH_SIZES))
            theirs = np.concatenate([eval(loading.call, names, {"batch": each.numpy()}) for each in batches])
        except Exception as error:  # each library has its own kinds
            raise _failed(
                format, f"it does not load and run ({' '.join(str(error).split())[:200]})"
            ) from error
    if theirs.shape != ours.shape:
        raise _failed(format, f"its outputs have the shape {theirs.shape} instead of {ours.shape}")
    found = float(np.abs(theirs - ours).max() / max(1.0, np.abs(ours).max()))
    if not found <= TOLERANCE:
        raise _failed(format, f"its outputs differ from the encoder's by {found:.2g}")
    return found


def _failed(format: str, reason: str) -> RunError:
    return RunError(
        f"The {format} export failed its check, so nothing was written: {reason}. "
        f"Try another --format, or a newer {'onnxruntime' if format == 'onnx' else format}."
    )
