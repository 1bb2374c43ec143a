"""An elastic student at each budget, as ONNX graphs. The torch model is their reference.

They are written by hand because tracing cannot follow a loop over a varying number of chunks. Rows are padded on the
right. The embeddings are most of the size, so the graphs share one file of them.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper

from stillroom.core.series import UNIT
from stillroom.elastic.embedding import GAIN, MULTIPLIER, Embedding
from stillroom.elastic.filters import CHUNK, Filters
from stillroom.elastic.layer import SpectralLayer
from stillroom.elastic.model import ElasticSSM
from stillroom.inference.policy import GRAPH
from stillroom.students.elastic import ElasticStudent
from stillroom.students.export.builder import Builder
from stillroom.students.export.network import traced

TABLE = f"{GRAPH}.data"


class _Head(torch.nn.Module):
    def __init__(self, student: ElasticStudent) -> None:
        super().__init__()
        self.student = student

    def forward(self, pooled: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(output for output in self.student.read(pooled) if output is not None)


def export_budgets(student: ElasticStudent, budgets: Sequence[int], folder: Path) -> Iterator[onnx.ModelProto]:
    """The graphs have a student's outputs, and must be saved in `folder`."""
    model = student.backbone
    if model.config.vocabulary:
        (folder / TABLE).write_bytes(model.embedding.table.detach().numpy().astype("<f4").tobytes())
    outputs = ["logits", "log_precision"][: 1 + student.head.is_dirichlet]
    head = traced(_Head(student), {"pooled": torch.ones(3, model.config.width)}, outputs, {0: "rows"})

    for budget in budgets:
        with torch.no_grad():
            graph = _trunk(model, budget)
        for part in ("node", "initializer", "output"):
            getattr(graph, part).extend(getattr(head.graph, part))
        yield helper.make_model(graph, opset_imports=head.opset_import, ir_version=head.ir_version)


def _trunk(model: ElasticSSM, budget: int) -> onnx.GraphProto:
    names = ("input_ids", "attention_mask")
    inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, ["rows", "tokens"]) for name in names]
    g = Builder(helper.make_graph([], "elastic", inputs, []), "elastic")

    config = model.config
    patch = config.stride * (config.features or 1)
    spare = g.Mod(g.Neg(g.Shape("input_ids", start=1)), [CHUNK * patch])
    ids, mask = (g.Pad(name, g.Concat([0, 0, 0], spare, axis=0)) for name in names)
    real = g.Cast(mask, to=TensorProto.FLOAT)
    states = [_embedding(g, model.embedding, ids, real)]
    for block in model._blocks:
        states.append(g.Add(states[-1], _layer(g, block.layer, _norm(g, block.layer_norm, states[-1]), model, budget)))
        wide = g.Gelu(_linear(g, block.widen, _norm(g, block.feed_norm, states[-1])))
        states[-1] = g.Add(states[-1], _linear(g, block.narrow, wide))

    weights = g.Unsqueeze(g.Gather(g.Reshape(real, [0, -1, patch]), 0, axis=2), [1])
    weights = g.Div(weights, g.ReduceSum(weights, [2]))
    for name, index in (("general", 0), ("specific", -2), ("pooled", -1)):
        g.output(name, g.Squeeze(g.MatMul(weights, states[index]), [1]), model.config.width)
    return g.graph


def _embedding(g: Builder, embedding: Embedding, ids: str, real: str) -> str:
    if embedding.project:
        values = g.Mul(g.Cast(ids, to=TensorProto.FLOAT), g.Div(real, float(UNIT)))
        states = _linear(g, embedding.project, g.Reshape(values, [0, -1, embedding.project.in_features]))
    else:
        states = _looked_up(g, embedding, ids, real)
    if embedding.positions is None:
        return states
    scales = np.pad(1 + GAIN * embedding.positions.detach().numpy(), ((0, CHUNK), (0, 0)))
    return g.Mul(states, g.Slice(scales, [0], g.Shape(states, start=1, end=2), [0]))


def _looked_up(g: Builder, embedding: Embedding, ids: str, real: str) -> str:
    table = g.graph.initializer.add(name="table", data_type=TensorProto.FLOAT, dims=embedding.table.shape)
    table.data_location = TensorProto.EXTERNAL
    table.external_data.add(key="location", value=TABLE)

    first = hashed = g.Add(ids, 1)
    parts = [g.Gather("table", ids)]
    for back in range(1, embedding.ngrams):
        earlier = g.Slice(g.Pad(first, [0, back, 0, 0]), [0], [-back], [1])
        hashed = g.Mod(g.Add(g.Mul(hashed, MULTIPLIER), earlier), embedding.buckets)
        parts.append(g.Gather("table", g.Add(hashed, embedding.vocabulary)))
    if embedding.stride == 1:
        return g.Sum(*parts)
    patches = g.Reshape(g.Mul(g.Sum(*parts), g.column(real)), [0, -1, embedding.stride, embedding.table.shape[1]])
    return g.ReduceSum(patches, [2], keepdims=0)


def _layer(g: Builder, layer: SpectralLayer, inputs: str, model: ElasticSSM, budget: int) -> str:
    direct = _linear(g, layer.direct, inputs)
    width = model.config.width
    if not budget:
        return direct
    system = model.filters.system(budget, layer.matrices)
    rank = len(system.advance)
    read = system.readout.shape[2] - CHUNK

    chunks = g.Reshape(inputs, [0, -1, CHUNK, width])
    added = g.MatMul(g.constant(system.advance[:, rank:], np.float64), g.Cast(chunks, to=TensorProto.DOUBLE))
    states = g.Cast(
        g.Slice(_scan(g, added, system.advance[:, :rank]), [rank - read], [rank], [2]), to=TensorProto.FLOAT
    )
    filtered = g.MatMul(system.readout.flatten(0, 1), g.Concat(states, chunks, axis=2))

    gates = g.column(_gates(g, layer, inputs, model.filters, budget))
    gated = g.Reshape(g.Mul(g.Reshape(filtered, [0, -1, budget, width]), gates), [0, 0, -1])
    return g.Add(direct, g.MatMul(gated, layer.matrices[:budget].flatten(0, 1).detach()))


def _scan(g: Builder, added: str, decay: torch.Tensor) -> str:
    """The state before each chunk, `[rows, chunks, rank, width]`, from what each adds."""
    name = f"scan_{len(g.graph.node)}"

    def value(label: str) -> Any:
        return helper.make_tensor_value_info(label, TensorProto.DOUBLE, None)

    state = f"{name}_state"
    more = f"{name}_added"
    body = Builder(helper.make_graph([], name, [value(state), value(more)], []), name)
    following = body.Add(body.MatMul(body.constant(decay, np.float64), state), more)
    body.graph.output.extend([value(following), value(body.Identity(state))])

    start = g.Mul(g.Gather(added, 0, axis=1), g.constant(0, np.float64))
    axes: dict[str, Any] = {"num_scan_inputs": 1, "scan_input_axes": [1], "scan_output_axes": [1]}
    g.graph.node.append(helper.make_node("Scan", [start, added], [f"{name}_last", name], body=body.graph, **axes))
    return name


def _gates(g: Builder, layer: SpectralLayer, inputs: str, filters: Filters, budget: int) -> str:
    hidden = g.Gelu(_linear(g, layer.gate_in, inputs))
    scores = g.Add(g.MatMul(hidden, layer.gate_weight[:budget].T.detach()), layer.gate_bias[:budget].detach())
    if layer.gate == "sigmoid":
        return g.Mul(g.Sigmoid(scores), budget**-0.5)
    scaled = g.Div(g.Mul(scores, budget**0.5), g.Max(g.ReduceL2(scores, [-1]), 1e-12))
    return g.Mul(g.Softmax(scaled, axis=-1), filters.values[:budget] ** 0.25)


def _linear(g: Builder, layer: torch.nn.Linear, inputs: str) -> str:
    product = g.MatMul(inputs, layer.weight.T.detach())
    return product if layer.bias is None else g.Add(product, layer.bias.detach())


def _norm(g: Builder, norm: torch.nn.LayerNorm, inputs: str) -> str:
    return g.LayerNormalization(inputs, norm.weight.detach(), norm.bias.detach(), epsilon=norm.eps)
