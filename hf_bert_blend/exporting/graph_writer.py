import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

RUNTIME = "com.microsoft"  # the domain of ONNX Runtime's own operators


class GraphWriter:
    """ONNX nodes, written as expressions: `graph("Add", "x", 1.0)` gives the name of the sum."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, value: object) -> str:
        array, name = np.asarray(value), f"{self.prefix} constant {len(self.constants)}"
        self.constants.append(
            numpy_helper.from_array(array.astype(np.float32) if array.dtype == float else array, name)
        )
        return name

    def __call__(self, kind: str, *inputs: object, output: str = "", **attributes: object) -> str:
        """An input is a name, or the value of a new constant."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = output or f"{self.prefix} {kind} {len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output
