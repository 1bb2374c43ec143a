"""8-bit matrix products whose scales are fixed at export, so that a row's result never depends on its batch.

A few channels of a transformer's activations are far larger than the rest, and would take the whole 8-bit range. Each
channel is therefore divided by a factor that the weights take over (SmoothQuant, arXiv 2211.10438).
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from stillroom.inference.runtime import Runtime
from stillroom.students.export.network import save_graph

SMOOTHING = 0.6
WEIGHT_LEVELS = 63  # Processors without VNNI add pairs of products in 16 bits, which full 8-bit weights overflow.


def quantize(model: onnx.ModelProto, tokens: Sequence[Sequence[int]], pad_id: int, scratch: Path) -> None:
    """Rewrite, in place, every product with a constant matrix. `tokens` are typical rows, which set the scales."""
    graph = model.graph
    constants = {weight.name: weight for weight in graph.initializer}
    users: dict[str, list[onnx.NodeProto]] = defaultdict(list)
    for node in graph.node:
        if node.op_type == "MatMul" and node.input[1] in constants:
            users[node.input[0]].append(node)
    ranges = _channel_ranges(model, list(users), tokens, pad_id, scratch)

    replacements: dict[str, list[onnx.NodeProto]] = {}
    for name, products in users.items():
        matrices = [numpy_helper.to_array(constants[node.input[1]]) for node in products]
        replacements |= _integer_products(graph, name, products, matrices, *ranges[name])

    nodes = [new for node in graph.node for new in replacements.get(node.output[0], [node])]
    needed = {name for node in nodes for name in node.input}
    weights = [weight for weight in graph.initializer if weight.name in needed]
    model.graph.CopyFrom(
        helper.make_graph(nodes, graph.name, graph.input, graph.output, weights, None, graph.value_info)
    )


def _integer_products(
    graph: onnx.GraphProto,
    name: str,
    products: list[onnx.NodeProto],
    matrices: list[np.ndarray],
    low: np.ndarray,
    high: np.ndarray,
) -> dict[str, list[onnx.NodeProto]]:
    """The nodes that replace each product of the activations `name`. The first product's also quantise them."""

    def constant(label: str, value: np.ndarray | np.generic) -> str:
        graph.initializer.append(numpy_helper.from_array(np.asarray(value), label))
        return label

    reach = np.maximum(np.maximum(-low, high), 1e-5)
    largest = np.abs(np.hstack(matrices)).max(1).clip(min=1e-5)
    factors = (reach**SMOOTHING / largest ** (1 - SMOOTHING)).astype(np.float32)
    bottom = min((low / factors).min(), 0)
    top = max((high / factors).max(), 1e-5)
    step = (top - bottom) / 255

    grid = [constant(f"{name}/step", np.float32(step)), constant(f"{name}/zero", np.uint8(round(-bottom / step)))]
    nodes = [
        helper.make_node("Mul", [name, constant(f"{name}/smoothing", 1 / factors)], [f"{name}/smooth"]),
        helper.make_node("QuantizeLinear", [f"{name}/smooth", *grid], [f"{name}/bytes"]),
    ]

    replacements = {}
    for node, matrix in zip(products, matrices, strict=True):
        output = node.output[0]
        scaled = matrix * factors[:, None]
        steps = (np.abs(scaled).max(0).clip(min=1e-12) / WEIGHT_LEVELS).astype(np.float32)
        integers = constant(f"{output}/weights", np.round(scaled / steps).astype(np.int8))
        scales = constant(f"{output}/scales", steps)
        nodes += [  # ONNX Runtime fuses these three into one product of integers, which scales its sums as it goes.
            helper.make_node("DequantizeLinear", [f"{name}/bytes", *grid], [f"{output}/left"]),
            helper.make_node("DequantizeLinear", [integers, scales], [f"{output}/right"], axis=1),
            helper.make_node("MatMul", [f"{output}/left", f"{output}/right"], [output]),
        ]
        replacements[output] = nodes
        nodes = []
    return replacements


def _channel_ranges(
    model: onnx.ModelProto, names: list[str], tokens: Sequence[Sequence[int]], pad_id: int, scratch: Path
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The least and the greatest value of each channel of each of these activations."""
    spy = onnx.ModelProto()
    spy.CopyFrom(model)
    spy.graph.ClearField("output")
    for name in names:
        for operator in ("ReduceMin", "ReduceMax"):
            spy.graph.node.extend(
                [
                    helper.make_node("Flatten", [name], [f"{name}/flat/{operator}"], axis=-1),
                    helper.make_node(operator, [f"{name}/flat/{operator}", "first_axis"], [f"{name}/{operator}"]),
                ]
            )
            spy.graph.output.append(helper.make_tensor_value_info(f"{name}/{operator}", TensorProto.FLOAT, None))
    spy.graph.initializer.append(numpy_helper.from_array(np.array([0]), "first_axis"))
    save_graph(spy, scratch)

    runtime = Runtime(scratch, pad_id)
    seen = [runtime.run([row]) for row in tokens]
    return {
        name: (
            np.min([one[f"{name}/ReduceMin"][0] for one in seen], axis=0),
            np.max([one[f"{name}/ReduceMax"][0] for one in seen], axis=0),
        )
        for name in names
    }
