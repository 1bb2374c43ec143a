"""ONNX nodes, written as calls."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from stillroom.trust.novelty import TINY


class Builder:
    """Appends nodes: `graph.Add(x, 1.0)` gives the name of the sum. Numbers and arrays become constants."""

    def __init__(self, graph: onnx.GraphProto, prefix: str) -> None:
        self.graph = graph
        self.prefix = prefix

    def __getattr__(self, operator: str) -> Any:
        def node(*inputs: Any, **attributes: Any) -> str:
            names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
            output = f"{self.prefix}_{len(self.graph.node)}"
            self.graph.node.append(helper.make_node(operator, names, [output], **attributes))
            return output

        return node

    def output(self, name: str, value: str, *shape: int) -> None:
        self.graph.node.append(helper.make_node("Identity", [value], [name]))
        self.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", *shape]))

    def total(self, value: str) -> str:
        return self.ReduceSum(value, [-1], keepdims=0)

    def column(self, value: str) -> str:
        return self.Unsqueeze(value, [-1])

    def unit(self, value: str) -> str:
        return self.Div(value, self.Max(self.ReduceL2(value, [1]), TINY))

    def constant(self, value: Any, dtype: type | None = None) -> str:
        array = np.asarray(value)
        name = f"{self.prefix}_constant_{len(self.graph.initializer)}"
        array = array.astype(dtype or (np.int64 if array.dtype.kind == "i" else np.float32))
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name
