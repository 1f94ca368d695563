"""For ONNX: any encoder, whole, at any batch size."""

import io
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from directcopy.core import progress
from directcopy.core.errors import InputError, RunError, import_extra
from directcopy.core.sizes import grid, sides
from directcopy.encoder.encoder import Encoder
from directcopy.tasks.export.script import OUTPUTS, Extras, Loading
from directcopy.tasks.export.target import Target

_NARROWEST_QUANTISED = 128


class Onnx:
    SUFFIXES = (".onnx",)

    def __init__(self, encoder: Encoder, extras: Extras) -> None:
        self.encoder, self.extras = encoder, extras

    @staticmethod
    def require_fit(encoder: Encoder) -> None:
        for module in ("onnx", "onnxscript", "onnxruntime"):
            import_extra(module, "onnx", "Exporting to ONNX")

    def companions(self, target: Target) -> list[str]:
        return []

    def write(self, target: Target) -> None:
        encoder, head = self.encoder, self.extras.head
        progress.note(f"Translating {encoder.name} to ONNX.")
        network = deepcopy(torch.nn.Sequential(encoder.network(), head) if head else encoder.network())
        example = torch.zeros(2, encoder.channels, *grid(encoder.size))  # a batch of 1 would be fixed
        with _quietly():
            try:
                program = torch.onnx.export(
                    network.to(memory_format=torch.contiguous_format).eval(),  # type: ignore[call-overload]
                    (example,),
                    input_names=["images"],
                    output_names=["embeddings", OUTPUTS[head.task], "unknown"] if head else ["embeddings"],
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
            if head:
                program.model.metadata_props["classes"] = json.dumps(head.classes)
                program.model.metadata_props["task"] = head.task
            if head and head.distilled:
                _store_in_halves(program.model.graph)
            if self.extras.int8:
                self._quantise(program.model_proto, target)
            else:
                program.save(target.weights)

    def _quantise(self, model: Any, target: Target) -> None:
        """Store a transformer's linear layers as int8. Convolutions would be no faster on most CPUs."""
        from onnxruntime.quantization import quantize_dynamic

        wide = {
            each.name
            for each in model.graph.initializer
            if min(each.dims, default=0) >= _NARROWEST_QUANTISED
            and max(each.dims) > max(sides(self.encoder.size))
        }
        nodes, needed = [], {"embeddings"}  # the encoder's: a classifier's head stays exact
        for node in reversed(model.graph.node):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes += [node.name] * (node.op_type == "MatMul" and node.input[1] in wide)
        if not nodes:
            raise InputError(f"--int8 is for transformers, and {self.encoder.name} is not one. Leave it out.")
        del model.graph.value_info[:]  # the quantiser infers the shapes again
        quantize_dynamic(
            model, target.weights, ["MatMul"], per_channel=True, reduce_range=True, nodes_to_quantize=nodes
        )

    def loading(self, target: Target) -> Loading:
        line = "model = onnxruntime.InferenceSession(str(PATH))"
        return Loading(
            ["import onnxruntime"], target.weights, [line], 'model.run(None, {"images": batch})[0]'
        )


def _store_in_halves(graph: Any) -> None:
    """Store the weights that lose nothing by it in float16. A runtime widens them once, as it loads them."""
    from onnxscript import ir

    for name, value in list(graph.initializers.items()):
        weight = value.const_value.numpy()
        if weight.dtype != np.float32 or weight.size < 1024 or (largest := abs(weight).max()) > 6e4:
            continue
        if abs((half := weight.astype(np.float16)) - weight).max() <= 1e-7 * largest:
            stored = ir.Value(name=f"{name}.half", shape=value.shape, type=ir.TensorType(ir.DataType.FLOAT16))
            stored.const_value = ir.tensor(half)
            graph.register_initializer(stored)
            cast = ir.node("Cast", [stored], {"to": ir.DataType.FLOAT.value})
            graph.insert_before(graph[0], cast)
            ir.convenience.replace_all_uses_with(value, cast.outputs[0])
            del graph.initializers[name]


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence what torch's exporter prints, logs and warns about its own workings."""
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
