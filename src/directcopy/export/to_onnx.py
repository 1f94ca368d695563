"""For ONNX: any backbone, at any batch size."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from copy import deepcopy

import torch

from directcopy import progress
from directcopy.artifacts.encoder import Encoder
from directcopy.errors import RunError, import_extra
from directcopy.export.code import Loading, literal
from directcopy.export.target import Target

SUFFIXES = (".onnx",)


def require_fit(encoder: Encoder) -> None:
    for module in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(module, "onnx", "Exporting to ONNX")


def companions(target: Target) -> list[str]:
    return []


def write(encoder: Encoder, target: Target) -> None:
    progress.note(f"Translating {encoder.name} to ONNX.")
    backbone = deepcopy(encoder.backbone).to(memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    example = torch.zeros(2, encoder.channels, encoder.size, encoder.size)  # a batch of 1 would be fixed
    with _quietly():
        try:
            program = torch.onnx.export(
                backbone,
                (example,),
                input_names=["images"],
                output_names=["embeddings"],
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise RunError(
                f"torch could not translate {encoder.name} to ONNX ({cause}). "
                "Upgrade torch and onnxscript, or use --format timm."
            ) from error
        assert program is not None
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with this machine's paths
        program.save(target.weights)


def loading(encoder: Encoder, target: Target) -> Loading:
    line = f"model = onnxruntime.InferenceSession({literal(target.weights)})"
    return Loading(["import onnxruntime"], [line], 'model.run(None, {"images": batch})[0]')


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter prints, logs and warns about its own workings."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(disabled)
