"""A model as an ONNX graph, with its cut of long inputs inside."""

import logging
import warnings
from pathlib import Path
from typing import cast

import onnx
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ..inference.tokens import TextEncoder
from .graph_files import save_graph


class _Graph(nn.Module):
    def __init__(self, model: PreTrainedModel, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.model = model
        self.inputs = inputs
        self.outputs = outputs

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        reading = self.model.model.read(**dict(zip(self.inputs, values, strict=True)))
        return tuple(self.model.output_of(reading, name) for name in self.outputs)


class _StockGraph(_Graph):
    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        return (self.model(**dict(zip(self.inputs, values, strict=True))).logits,)


class _Cut(_Graph):
    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        fitted = self.model.model.fitted(**dict(zip(self.inputs, values, strict=True)))
        return tuple(fitted[name] for name in self.inputs)


def write_onnx(model: PreTrainedModel, encoder: TextEncoder, path: Path) -> None:
    """Trace one of our models into standard operators."""
    outputs = ["logits", "embeddings", *(["layer_shares"] if model.config.head == "blend" else [])]
    save_graph(_trace(_Graph, model, outputs, encoder), path)


def write_stock_onnx(model: PreTrainedModel, encoder: TextEncoder, path: Path) -> None:
    """Trace a stock model, whose only output is its logits."""
    save_graph(_trace(_StockGraph, model, ["logits"], encoder), path)


def traced_cut(model: PreTrainedModel, encoder: TextEncoder) -> onnx.ModelProto:
    """From the inputs to the ids, the mask and any types as the encoder gets them."""
    return _trace(_Cut, model, ["cut ids", "cut mask", *(["cut types"] if encoder.uses_types else [])], encoder)


def _trace(kind: type[_Graph], model: PreTrainedModel, outputs: list[str], encoder: TextEncoder) -> onnx.ModelProto:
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
                kind(model, list(example), outputs).eval(),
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
