"""A model as an ONNX graph, with its cut of long inputs inside."""

import logging
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import cast

import onnx
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ..inference.tokens import TextEncoder
from .graph_files import save_graph

# It takes the model's inputs as keywords, and gives the graph's outputs.
Forward = Callable[..., Iterable[Tensor]]


class _Graph(nn.Module):
    def __init__(self, model: PreTrainedModel, inputs: list[str], function: Forward) -> None:
        super().__init__()
        self.model = model  # so that its weights are the graph's
        self.inputs = inputs
        self.function = function

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.function(**dict(zip(self.inputs, values, strict=True))))


def write_onnx(model: PreTrainedModel, encoder: TextEncoder, path: Path) -> None:
    """Trace one of our models into standard operators."""
    outputs = ["logits", "embeddings", *(["layer_shares"] if model.config.head == "blend" else [])]

    def forward(**inputs: Tensor) -> list[Tensor]:
        reading = model.model.read(**inputs)
        return [model.output_of(reading, name) for name in outputs]

    save_graph(_trace(model, forward, outputs, encoder), path)


def write_stock_onnx(model: PreTrainedModel, encoder: TextEncoder, path: Path) -> None:
    """Trace a stock model, whose only output is its logits."""
    save_graph(_trace(model, lambda **inputs: [model(**inputs).logits], ["logits"], encoder), path)


def traced_cut(model: PreTrainedModel, encoder: TextEncoder) -> onnx.ModelProto:
    """Trace only the way from the inputs to the ids, the mask and any types as the encoder gets them."""
    outputs = ["cut ids", "cut mask", *(["cut types"] if encoder.uses_types else [])]
    return _trace(model, lambda **inputs: map(model.model.fitted(**inputs).get, inputs), outputs, encoder)


def _trace(model: PreTrainedModel, forward: Forward, outputs: list[str], encoder: TextEncoder) -> onnx.ModelProto:
    # Rows of different lengths, so that the trace goes through the padding mask.
    has_windows = getattr(model.config, "max_windows", 1) > 1
    longest = "a " * (model.config.max_seq_length + 5 if has_windows else 5)
    example = encoder.padded(encoder.encode([longest, "a", "a b"]))
    free = torch.export.Dim.DYNAMIC
    exporter = logging.getLogger("torch.onnx")
    level = exporter.level
    try:
        with warnings.catch_warnings(), torch.no_grad():
            # They concern torch's insides. The check against the original is what shows that the graph is right.
            warnings.simplefilter("ignore")
            exporter.setLevel(logging.ERROR)
            program = torch.onnx.export(
                _Graph(model, list(example), forward).eval(),
                tuple(torch.from_numpy(values) for values in example.values()),
                input_names=list(example),
                output_names=outputs,
                dynamic_shapes=(({0: free, 1: free},) * len(example),),
                opset_version=18,
                verbose=False,
            )
    finally:
        exporter.setLevel(level)
    graph = cast(torch.onnx.ONNXProgram, program).model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    return graph
