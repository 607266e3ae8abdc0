"""int8 matmuls in which a text's answer does not depend on its batch neighbours.

ONNX Runtime's dynamic quantization takes one scale for a whole batch. Here each input has a fixed scale, measured on
real texts or, where a few tokens dwarf the rest, a scale for each token, which costs a quarter more time.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from ..base.errors import BertBlendError
from ..base.texts import Text
from ..inference.predictor import NEVER_LEAVES
from ..inference.tokens import TextEncoder
from .graph_files import save_graph
from .graph_writer import RUNTIME, GraphWriter

RANGE_TEXTS = 200  # on which the activations' ranges are measured
# Seven bits, since CPUs without VNNI add pairs of products in 16 bits and would saturate on eight.
_WEIGHT_LEVELS = 63
# Under a fixed scale, the ordinary token must keep this many of the 255 levels.
_FEWEST_LEVELS = 64
_PLAIN_GEMM = {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}


class _Range(NamedTuple):
    low: np.ndarray  # of each channel
    high: np.ndarray
    ordinary: np.ndarray  # [tokens, channels]: a few real tokens


def _measure(path: Path, names: list[str], encoder: TextEncoder, texts: Sequence[Text]) -> dict[str, _Range]:
    """Run the graph on `texts`, and return the range of each named activation."""
    model = onnx.load(path, load_external_data=False)
    has_exits = any(output.name == "depth" for output in model.graph.output)
    probing = path.with_suffix(".probing")
    model.graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names)
    probing.write_bytes(model.SerializeToString())
    session = onnxruntime.InferenceSession(probing, providers=["CPUExecutionProvider"])
    probing.unlink()
    lows, highs, tokens = defaultdict(list), defaultdict(list), defaultdict(list)
    for make_batch in encoder.batches(texts[:RANGE_TEXTS], 256)[0]:
        batch = make_batch()
        batch["attention_mask"] *= NEVER_LEAVES if has_exits else 1
        outputs = session.run(names, {spec.name: batch[spec.name] for spec in session.get_inputs()})
        for name, values in zip(names, outputs, strict=True):
            values = values.reshape(-1, values.shape[-1])
            lows[name].append(values.min(0))
            highs[name].append(values.max(0))
            tokens[name].append(values[:: max(len(values) // 7, 1)].copy())
    return {name: _Range(np.min(lows[name], 0), np.max(highs[name], 0), np.concatenate(tokens[name])) for name in names}


def _write_matmuls(
    graph: GraphWriter, values: str, seen: _Range, matmuls: list[tuple[str, np.ndarray, np.ndarray]]
) -> None:
    """Write each `output = values @ weight + bias`, from one quantized copy of the values."""
    # A loud channel hands half of its range to the weights (SmoothQuant, Xiao et al. 2023).
    reach = np.max([np.abs(weight).max(1) for _, weight, _ in matmuls], 0)
    loudness = np.maximum(seen.high, -seen.low)
    damping = np.sqrt((loudness + 0.05 * loudness.mean() + 1e-9) / (reach + 0.05 * reach.mean() + 1e-9))
    values = graph("Mul", values, 1 / damping)
    low = min((seen.low / damping).min(), 0)
    high = max((seen.high / damping).max(), 1e-9)
    step = float(high - low) / 255
    zero = np.uint8(round(-low * 255 / (high - low)))
    scale = None
    if np.median(np.ptp(seen.ordinary / damping, axis=1)) < _FEWEST_LEVELS * step:
        lowest = graph("Neg", graph("ReduceMin", values, [-1]))
        scale = graph("Max", graph("ReduceMax", values, [-1]), lowest, 1e-12)
        values = graph("Mul", values, graph("Reciprocal", scale))
        step = 1 / 127
        zero = np.uint8(128)
    integers = graph("QuantizeLinear", values, step, zero)
    for output, weight, bias in matmuls:
        weight = weight * damping[:, None]
        steps = np.maximum(np.abs(weight).max(0), 1e-12) / _WEIGHT_LEVELS
        operands = [integers, np.round(weight / steps).astype(np.int8), step, steps, zero]
        if scale is None:
            graph("MatMulIntegerToFloat", *operands, "", bias, output=output, domain=RUNTIME)
        else:
            unit = graph("MatMulIntegerToFloat", *operands, domain=RUNTIME)
            graph("Add", graph("Mul", unit, scale), bias, output=output)


def _is_matmul(node: onnx.NodeProto) -> bool:
    """Say whether a node is a plain product. GPT-2's layers are plain Gemm nodes, and a head's transpose."""
    is_plain = (helper.get_attribute_value(option) == _PLAIN_GEMM[option.name] for option in node.attribute)
    return node.op_type in ("MatMul", "Gemm") and all(is_plain)


def quantize(path: Path, encoder: TextEncoder, texts: Sequence[Text], target: Path | None = None) -> None:
    """Rewrite the encoder's weight matmuls, in place or as `target`. The head stays in fp32."""
    model = onnx.load(path)
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    readers = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)

    matmuls = defaultdict(list)
    replaced = set()
    for node in graph.node:
        if _is_matmul(node) and stored.keys() >= {*node.input[1:]} and len(stored[node.input[1]].dims) == 2:
            output = node.output[0]
            weight = numpy_helper.to_array(stored[node.input[1]])
            bias = np.zeros(weight.shape[1], np.float32)
            after = readers[output]
            bias += sum(numpy_helper.to_array(stored[name]) for name in node.input[2:])
            replaced.add(output)
            if len(after) == 1 and after[0].op_type == "Add" and after[0].input[1] in stored:
                output = after[0].output[0]
                bias = bias + numpy_helper.to_array(stored[after[0].input[1]])
                replaced.add(output)
            matmuls[node.input[0]].append((output, weight, bias))

    if not matmuls:
        raise BertBlendError("This encoder has no matrix product that can be rounded to int8. Export it in fp32.")
    ranges = _measure(path, list(matmuls), encoder, texts)
    rewriter = GraphWriter("int8")
    for node in graph.node:
        if node.output[0] not in replaced:
            rewriter.nodes.append(node)
        elif node.input[0] in matmuls:
            _write_matmuls(rewriter, node.input[0], ranges[node.input[0]], matmuls.pop(node.input[0]))

    del graph.node[:]
    graph.node.extend(rewriter.nodes)
    used = {name for node in rewriter.nodes for name in node.input}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]
    graph.initializer.extend(rewriter.constants)
    if RUNTIME not in (opset.domain for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid(RUNTIME, 1))
    save_graph(model, target or path)
