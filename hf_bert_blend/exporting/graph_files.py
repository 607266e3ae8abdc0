"""A graph on disk. Nothing here needs torch, so an export can be calibrated without it."""

import shutil
from pathlib import Path

import onnx

# Protobuf holds at most 2 GiB, so larger weights go into a second file.
_ONE_FILE_BYTES = 1_900_000_000


def save_graph(graph: onnx.ModelProto, path: Path) -> None:
    """Write a graph. A large one gets a second file for its weights, and no longer holds them in memory."""
    weights = path.with_name(f"{path.name}.data")
    weights.unlink(missing_ok=True)
    is_large = sum(len(tensor.raw_data) for tensor in graph.graph.initializer) > _ONE_FILE_BYTES
    onnx.save(graph, path, save_as_external_data=is_large, location=weights.name)
    if is_large:
        shutil.copymode(path, weights)


def divide_logits(path: Path, temperature: float) -> None:
    """Apply a further temperature to the graph at `path`, in place."""
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    last = next(node for node in graph.node if node.output[0] == "logits")
    name = f"temperature {len(graph.node)}"  # a graph may be calibrated again
    last.output[0] = f"logits before {name}"
    graph.initializer.append(onnx.helper.make_tensor(name, onnx.TensorProto.FLOAT, [], [temperature]))
    graph.node.append(onnx.helper.make_node("Div", [last.output[0], name], ["logits"]))
    onnx.save(model, path)
