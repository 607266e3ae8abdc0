"""int8 matrix products whose input is scaled token by token.

ONNX Runtime's own dynamic quantisation takes one scale for a whole batch, so a text's answer depends on its
neighbours. A scale for each token removes that and is more exact, for about a sixth more time in each product.
"""

from typing import Any

import numpy as np
from onnx import helper, numpy_helper

# Seven bits, since CPUs without VNNI add pairs of products in 16 bits and would saturate on eight.
_WEIGHT_LEVELS = 63
_CONSTANTS = {"int8/step": np.float32(1 / 127), "int8/zero": np.uint8(128), "int8/tiny": np.float32(1e-12)}


def _quantised_input(name: str) -> list[Any]:
    return [
        helper.make_node("Abs", [name], [f"{name}/size"]),
        helper.make_node("ReduceMax", [f"{name}/size"], [f"{name}/largest"], axes=[-1]),
        helper.make_node("Max", [f"{name}/largest", "int8/tiny"], [f"{name}/scale"]),
        helper.make_node("Div", [name, f"{name}/scale"], [f"{name}/unit"]),
        helper.make_node("QuantizeLinear", [f"{name}/unit", "int8/step", "int8/zero"], [f"{name}/int8"]),
    ]


def quantise(model: Any) -> None:
    """Rewrite the encoder's weight products in place. The head stays in fp32."""
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    added: dict[str, Any] = dict(_CONSTANTS)
    nodes, inputs_done = [], set()
    for node in graph.node:
        if node.op_type != "MatMul" or node.input[1] not in weights:
            nodes.append(node)
            continue
        (source, weight), output = node.input, node.output[0]
        if f"{weight}/int8" not in added:
            values = numpy_helper.to_array(weights[weight])
            steps = np.maximum(np.abs(values).max(0), 1e-12) / _WEIGHT_LEVELS
            added |= {f"{weight}/int8": np.round(values / steps).astype(np.int8), f"{weight}/steps": steps}
        if source not in inputs_done:
            inputs_done.add(source)
            nodes += _quantised_input(source)
        operands = [f"{source}/int8", f"{weight}/int8", "int8/step", f"{weight}/steps", "int8/zero"]
        nodes.append(helper.make_node("MatMulIntegerToFloat", operands, [f"{output}/unit"], domain="com.microsoft"))
        nodes.append(helper.make_node("Mul", [f"{output}/unit", f"{source}/scale"], [output]))

    del graph.node[:]
    graph.node.extend(nodes)
    used = {name for node in nodes for name in node.input}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]
    graph.initializer.extend(numpy_helper.from_array(np.asarray(values), name) for name, values in added.items())
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
