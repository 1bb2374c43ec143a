"""An encoder's graph, cut between its blocks, so that a row can stop there or go on from where it stands.

A segment does not repeat a weight that the whole model has too. It refers to its bytes inside `model.onnx`,
as ONNX's external data.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import onnx
from onnx import TensorProto, helper

SMALLEST_SHARED_BYTES = 4096
PRODUCTS = ("MatMul", "Gemm")
MOST_REPEATED = 0.25  # Of the products before a cut. Those of a position embedding may be needed on both sides.

Shapes = Mapping[str, Sequence[int | str]]


def state_name(block: int) -> str:
    """Name the tokens' states after a block."""
    return f"states_after_{block}"


def view_name(block: int) -> str:
    """Name the mean of those states."""
    return f"mean_after_{block}"


def hide_output(model: onnx.ModelProto, name: str) -> None:
    """Make an output an inner tensor, and the very one that later nodes read, if the exporter had copied it."""
    graph = model.graph
    graph.output.remove(next(output for output in graph.output if output.name == name))
    maker = next(node for node in graph.node if name in node.output)
    if maker.op_type == "Identity":
        original = maker.input[0]
        graph.node.remove(maker)
        rename(model, original, name)


def rename(model: onnx.ModelProto, old: str, new: str) -> None:
    for node in model.graph.node:
        for names in (node.input, node.output):
            for place, name in enumerate(names):
                if name == old:
                    names[place] = new


def separates(model: onnx.ModelProto, state: str) -> bool:
    """Say whether the logits can be computed from the tensor `state` without repeating the work that led to it."""
    before = {node.output[0] for node in _needed_nodes(model, [state], ()) if node.op_type in PRODUCTS}
    after = {node.output[0] for node in _needed_nodes(model, ["logits"], [state])}
    return len(before & after) <= MOST_REPEATED * len(before)


def part_of(model: onnx.ModelProto, wanted: Sequence[str], given: Shapes) -> onnx.ModelProto:
    """Give the nodes that compute `wanted`. The tensors `given` become inputs, where those are read.

    Those of `wanted` that are outputs of `model` stay so.
    """
    nodes = _needed_nodes(model, wanted, given)
    read = {name for node in nodes for name in _inputs(node)}
    made = {name for node in nodes for name in node.output}

    part = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    graph = part.graph
    graph.name = model.graph.name
    graph.node.extend(nodes)
    graph.initializer.extend(weight for weight in model.graph.initializer if weight.name in read)
    graph.value_info.extend(info for info in model.graph.value_info if info.name in made and info.name not in wanted)
    graph.input.extend([*model.graph.input, *(_described(name, given[name]) for name in given if name in read)])
    graph.output.extend(output for output in model.graph.output if output.name in wanted)
    return part


def hand_on(model: onnx.ModelProto, tensors: Shapes) -> None:
    model.graph.output.extend(_described(name, shape) for name, shape in tensors.items())


def share_weights(segments: Sequence[onnx.ModelProto], whole: onnx.ModelProto, path: Path) -> None:
    """Make the segments read each large weight from `path`, the file that `whole` was saved to."""
    content = path.read_bytes()
    offsets = {}
    position = 0
    for weight in whole.graph.initializer:
        if len(raw := weight.raw_data) >= SMALLEST_SHARED_BYTES:
            offsets[weight.name] = position = content.index(raw, position)
            position += len(raw)

    for segment in segments:
        for weight in segment.graph.initializer:
            raw = weight.raw_data
            if weight.name in offsets and content.startswith(raw, offsets[weight.name]) and raw:
                place = {"location": path.name, "offset": offsets[weight.name], "length": len(raw)}
                weight.external_data.extend(
                    onnx.StringStringEntryProto(key=key, value=str(value)) for key, value in place.items()
                )
                weight.data_location = TensorProto.EXTERNAL
                weight.ClearField("raw_data")


def _needed_nodes(model: onnx.ModelProto, wanted: Sequence[str], given: Collection[str]) -> list[onnx.NodeProto]:
    needed = set(wanted)
    nodes = []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            nodes.append(node)
            needed.update(name for name in _inputs(node) if name and name not in given)
    return nodes[::-1]


def _inputs(node: onnx.NodeProto) -> Iterator[str]:
    """A branch or a loop also reads tensors that it does not list."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _inputs(inner)


def _described(name: str, shape: Sequence[int | str]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
