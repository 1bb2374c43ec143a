"""The cutting of texts into windows, and the pooling of those, around an encoder's graph.

Its reference is `WindowedStudent.forward`. The number of windows depends on the data, which tracing cannot follow.
"""

import onnx
from onnx import TensorProto, helper

from stillroom.students.export.builder import Builder
from stillroom.students.windows import Framing, WindowedStudent

ABSENT = -1e30  # It stands for minus infinity, where a row has fewer windows than another.


def in_windows(model: onnx.ModelProto, student: WindowedStudent) -> None:
    """Change a graph that reads windows into one that reads whole texts, with the same inputs and outputs."""
    graph = model.graph
    inner = [onnx.NodeProto.FromString(node.SerializeToString()) for node in graph.node]
    names = {value.name: f"window_{value.name}" for value in (*graph.input, *graph.output)}
    for node in inner:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    graph.ClearField("node")
    graph.ClearField("value_info")  # It takes the windows for the rows.

    g = Builder(graph, "windows")
    ids, mask, present, places = _cut(g, student.framing, student.pad_id)
    graph.node.append(helper.make_node("Identity", [ids], [names["input_ids"]]))
    graph.node.append(helper.make_node("Identity", [mask], [names["attention_mask"]]))
    graph.node.extend(inner)

    shares = g.Cast(present, to=TensorProto.FLOAT)
    shares = g.Div(shares, g.ReduceSum(shares, [1]))
    for output in graph.output:
        values = g.Gather(names[output.name], places)
        weights = g.column(shares) if len(output.type.tensor_type.shape.dim) > 1 else shares
        if output.name == "logits":
            values = g.Sub(values, g.ReduceMean(values, [2])) if student.framing.centred else values
            leaning = g.Mul(values, student.sharpness.detach().numpy())
            weights = g.Softmax(g.Where(g.column(present), leaning, ABSENT), axis=1)
        pooled = g.ReduceSum(g.Mul(values, weights), [1], keepdims=0)
        graph.node.append(helper.make_node("Identity", [pooled], [output.name]))


def _cut(g: Builder, framing: Framing, pad_id: int) -> tuple[str, str, str, str]:
    """Give the windows' ids and mask. Also give, `[rows, most windows]`, which windows exist and where those stand."""
    frame = framing.before + framing.after
    own = g.Sub(g.ReduceSum("attention_mask", [1], keepdims=0), frame)
    counts = g.Max(g.Div(g.Add(own, framing.size - 1), framing.size), 1)
    numbers = g.Range(0, g.ReduceMax(counts, keepdims=0), 1)
    present = g.Less(numbers, g.column(counts))
    places = g.Where(present, g.Add(g.column(g.CumSum(counts, 0, exclusive=1)), numbers), 0)

    # From here on there is a row for each window.
    pairs = g.NonZero(present)
    row, number = (g.column(g.Gather(pairs, axis)) for axis in (0, 1))
    own, counts = g.Gather(own, row), g.Gather(counts, row)
    start = g.Div(g.Mul(own, number), counts)
    length = g.Sub(g.Div(g.Mul(own, g.Add(number, 1)), counts), start)

    columns = g.Range(0, g.Add(g.ReduceMax(length, keepdims=0), frame), 1)
    inside = g.Less(columns, g.Add(length, frame))
    shift = g.Where(g.Less(columns, g.Add(length, framing.before)), start, g.Sub(own, length))
    source = g.Where(g.Less(columns, framing.before), columns, g.Add(columns, shift))
    flat_source = g.Add(g.Mul(row, g.Shape("input_ids", start=1)), g.Where(inside, source, 0))
    ids = g.Where(inside, g.Gather(g.Reshape("input_ids", [-1]), flat_source), pad_id)
    return ids, g.Cast(inside, to=TensorProto.INT64), present, places
