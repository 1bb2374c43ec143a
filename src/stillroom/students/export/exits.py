"""The cheap stages as ONNX. Their references are the modules in `students/exits/networks.py`."""

from dataclasses import dataclass

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper

from stillroom.students.exits.networks import PAIR_MULTIPLIER, Bigrams, Readout, Static
from stillroom.students.export.builder import Builder
from stillroom.students.export.network import OPSET
from stillroom.students.heads import DOUBT_FLOOR, DOUBT_SCALE, LOG_PRECISION_RANGE, QUICKER

STATIC_LOGITS = "static_logits"  # The static stage hands these on to the exits.
IR_VERSION = 10
LAST = 2**62

Precision = tuple[float, float] | None


@dataclass(frozen=True)
class Exit:
    readout: Readout
    static_share: float
    precision: Precision


def static_graph(static: Static, precision: Precision) -> onnx.ModelProto:
    """Give a whole network, with the outputs that a student's has. Its tables are stored in 16 bits."""
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ["rows", "tokens"])
        for name in ("input_ids", "attention_mask")
    ]
    graph = helper.make_graph([], "static", inputs, [])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    g = Builder(model.graph, "static")

    mask = g.Cast("attention_mask", to=TensorProto.FLOAT)
    weights = g.Unsqueeze(g.Div(mask, g.Sqrt(g.ReduceSum(mask, [1]))), [1])

    def summed(table: torch.Tensor, places: str, by: str) -> str:
        rows = g.Cast(g.Gather(g.constant(table.numpy(), np.float16), places), to=TensorProto.FLOAT)
        return g.Squeeze(g.MatMul(by, rows), [1])

    def slots(table: torch.Tensor, places: str) -> str:
        return g.Gather(g.constant(table.numpy(), np.int32), places)

    # Each token is paired with the one before it. The first has none, and gets the empty slot.
    before = g.Pad(g.Slice("input_ids", [0], [-1], [1]), [0, 1, 0, 0])
    numbers = g.Add(g.Mul(before, PAIR_MULTIPLIER), "input_ids")
    pairs = g.Pad(
        g.Slice(slots(static.pair_slots, g.Mod(numbers, len(static.pair_slots))), [1], [LAST], [1]), [0, 1, 0, 0]
    )
    both = g.Concat(slots(static.token_slots, "input_ids"), pairs, axis=1)

    fixed = summed(static.vectors, "input_ids", weights)
    learned = summed(static.ngrams, both, g.Concat(weights, weights, axis=2))
    logits, hidden = _read_out(g, g.Concat(fixed, learned, axis=1), static.readout)
    _add_outputs(g, static.readout, logits, hidden, precision)
    g.output("general", _surprise(g, static.bigrams, before, pairs, mask))
    model.graph.node.append(helper.make_node("Identity", [logits], [STATIC_LOGITS]))
    return model


def add_exit(model: onnx.ModelProto, view: str, exit: Exit) -> None:
    """Give a graph the outputs that a student's has, from its tensor `view` and the static stage's logits."""
    classes = exit.readout.direct.out_features
    model.graph.input.append(helper.make_tensor_value_info(STATIC_LOGITS, TensorProto.FLOAT, ["rows", classes]))
    g = Builder(model.graph, "exit")
    own, hidden = _read_out(g, view, exit.readout)
    logits = g.Add(g.Mul(own, 1.0 - exit.static_share), g.Mul(STATIC_LOGITS, float(exit.static_share)))
    _add_outputs(g, exit.readout, logits, hidden, exit.precision)
    g.output("general", view, len(exit.readout.centre))


def _surprise(g: Builder, bigrams: Bigrams, before: str, pair_slots: str, mask: str) -> str:
    others = g.Mul(g.Gather(bigrams.left_for_others, before), g.Gather(bigrams.of_token, "input_ids"))
    log_chances = g.Mul(g.Log(g.Add(g.Gather(bigrams.of_pair, pair_slots), others)), mask)
    nats = g.Neg(g.total(g.Slice(log_chances, [1], [LAST], [1])))
    return g.Div(nats, g.Max(g.Sub(g.total(mask), float(bigrams.framing)), 1.0))


def _read_out(g: Builder, features: str, readout: Readout) -> tuple[str, str]:
    """Give the logits, and the hidden layer before its activation."""

    def linear(layer: torch.nn.Linear, values: str) -> str:
        return g.Gemm(values, layer.weight.numpy().T, layer.bias.numpy())

    standard = g.Div(g.Sub(features, readout.centre.numpy()), readout.scale.numpy())
    hidden = linear(readout.hidden, standard)
    return g.Add(linear(readout.from_hidden, g.Relu(hidden)), linear(readout.direct, standard)), hidden


def _add_outputs(g: Builder, readout: Readout, logits: str, hidden: str, precision: Precision) -> None:
    g.output("logits", logits, readout.direct.out_features)
    g.output("specific", hidden, readout.hidden.out_features)
    if precision is not None:
        offset, slope = precision
        probabilities = g.Softmax(logits, axis=1)
        doubt = g.Sub(1 + DOUBT_FLOOR, g.total(g.Mul(probabilities, probabilities)))
        level = g.Add(QUICKER * offset, g.Mul(QUICKER * slope / DOUBT_SCALE, g.Log(doubt)))
        low, high = LOG_PRECISION_RANGE
        g.output("log_precision", g.Add(low, g.Mul(high - low, g.Sigmoid(level))))
