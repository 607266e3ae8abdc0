"""A model as an ONNX graph, with its cut of long inputs and its temperature inside."""

import io
import warnings
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from .tokens import TextEncoder


class _Graph(nn.Module):
    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        base = self.model.model
        features = base.head(base.read(**dict(zip(self.names, values, strict=True))))
        logits = self.model.classify(features)
        return (logits, self.model.layer_shares(features)) if self.model.config.head == "blend" else (logits,)


def to_onnx(model: Any, encoder: TextEncoder) -> Any:
    # Rows of different lengths, so that the trace goes through the padding mask.
    example = encoder.padded([encoder.features(row) for row in encoder.encode(["a b c d e", "a", "a b"])])
    outputs = ["logits", "layer_shares"] if model.config.head == "blend" else ["logits"]
    axes = {name: {0: "rows", 1: "tokens"} for name in example} | {name: {0: "rows"} for name in outputs}
    buffer: Any = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # The tracer warns of every Python branch. The check against the original is what shows that none mattered.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _Graph(model, list(example)).eval(),
            tuple(torch.from_numpy(values) for values in example.values()),
            buffer,
            input_names=list(example),
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,  # ten times faster, and one file
        )
    return onnx.load_from_string(buffer.getvalue())


def divide_logits(model: Any, temperature: float) -> None:
    graph = model.graph
    last = next(node for node in graph.node if node.output[0] == "logits")
    last.output[0] = "logits/uncalibrated"
    graph.initializer.append(onnx.helper.make_tensor("temperature", onnx.TensorProto.FLOAT, [], [temperature]))
    graph.node.append(onnx.helper.make_node("Div", ["logits/uncalibrated", "temperature"], ["logits"]))
