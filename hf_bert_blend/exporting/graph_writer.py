"""Writing ONNX graphs by hand."""

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

RUNTIME = "com.microsoft"  # the domain of ONNX Runtime's own operators


class GraphWriter:
    """ONNX nodes, written as expressions: `graph("Add", "x", 1.0)` gives the name of the sum."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, value: object) -> str:
        array = np.asarray(value)
        name = f"{self.prefix} constant {len(self.constants)}"
        self.constants.append(
            numpy_helper.from_array(array.astype(np.float32) if array.dtype == float else array, name)
        )
        return name

    def __call__(self, kind: str, *inputs: object, output: str = "", **attributes: object) -> str:
        """Add a node, and return the name of its output. An input is a name, or the value of a new constant."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = output or f"{self.prefix} {kind} {len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def output(self, graph: GraphProto, name: str, value: str, rank: int, kind: int = TensorProto.FLOAT) -> None:
        """Make `value` an output of `graph`, under `name`."""
        self("Identity", value, output=name)
        graph.output.append(helper.make_tensor_value_info(name, kind, [None] * rank))

    def branch(self, name: str) -> "GraphWriter":
        return GraphWriter(f"{self.prefix} {name} {len(self.nodes)}")

    def as_graph(self) -> GraphProto:
        """Return the nodes as a branch of `If`, whose result is the last node's."""
        result = helper.make_tensor_value_info(self.nodes[-1].output[0], TensorProto.FLOAT, None)
        return helper.make_graph(self.nodes, self.prefix, [], [result], self.constants)

    def add_to(self, graph: GraphProto) -> None:
        """Add to `graph` only the nodes that its outputs need, since ONNX Runtime would compute the rest too."""
        needed = {output.name for output in graph.output}
        for node in reversed(self.nodes):
            if node.output[0] in needed:
                inner = [part for attribute in node.attribute for part in attribute.g.node]
                needed.update(name for part in (node, *inner) for name in part.input)
        graph.node.extend(node for node in self.nodes if node.output[0] in needed)
        graph.initializer.extend(constant for constant in self.constants if constant.name in needed)
