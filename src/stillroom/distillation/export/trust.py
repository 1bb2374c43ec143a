"""Calibration, the split of uncertainty and novelty, written into the graph so that any ONNX runtime computes them.

The plain references are `students.losses.dirichlet_epistemic` and `inference.novelty`.
"""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from stillroom.inference.novelty import GENERAL_HANDICAP, TINY, Angle, Distance, Novelty, Weakness

DIGAMMA_SHIFT = 6


class _Builder:
    """Appends nodes: `graph.Add(x, 1.0)` gives the name of the sum. Numbers and arrays become constants."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph

    def __getattr__(self, operator: str) -> Any:
        def node(*inputs: Any, **attributes: Any) -> str:
            names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
            output = f"trust_{len(self.graph.node)}"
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

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
        self.graph.initializer.append(numpy_helper.from_array(array, f"trust_constant_{len(self.graph.initializer)}"))
        return self.graph.initializer[-1].name


def add_trust(model: onnx.ModelProto, classes: int, temperature: float, novelty: Novelty) -> None:
    """Replace the network's outputs with `probabilities`, `aleatoric`, `novelty` and, if it can know, `epistemic`."""
    dirichlet = any(output.name == "log_precision" for output in model.graph.output)
    model.graph.ClearField("output")
    g = _Builder(model.graph)

    log_probs = g.LogSoftmax(g.Div("logits", temperature), axis=1)
    probabilities = g.Exp(log_probs)
    entropy = g.Abs(g.total(g.Mul(probabilities, log_probs)))
    g.output("probabilities", probabilities, classes)

    if dirichlet:
        precision = g.column(g.Exp("log_precision"))
        gaps = g.Sub(_digamma_of_next(g, precision), _digamma_of_next(g, g.Mul(precision, probabilities)))
        aleatoric = g.Min(g.Relu(g.total(g.Mul(probabilities, gaps))), entropy)
        g.output("aleatoric", aleatoric)
        g.output("epistemic", g.Sub(entropy, aleatoric))
    else:
        g.output("aleatoric", entropy)

    placed = _distance(g, "specific", novelty.specific), _angle(g, "specific", novelty.angle)
    near_miss = g.Mean(*placed, _weakness(g, novelty.weakness))
    score = g.Max(near_miss, g.Sub(_distance(g, "general", novelty.general), GENERAL_HANDICAP))
    g.output("novelty", _percentile(g, score, novelty.knots))


def _digamma_of_next(g: _Builder, x: str) -> str:
    """`ψ(x + 1)`, which ONNX lacks: `ψ(y) = ψ(y + 1) − 1/y` lifts the argument to where the asymptotic series holds."""
    steps = g.total(g.Reciprocal(g.Add(g.column(x), np.arange(1.0, DIGAMMA_SHIFT))))
    y = g.Add(x, float(DIGAMMA_SHIFT))
    r = g.Reciprocal(y)
    series = g.Mul(r, g.Add(0.5, g.Mul(r, g.Sub(1 / 12, g.Mul(g.Mul(r, r), 1 / 120)))))
    return g.Sub(g.Sub(g.Log(y), series), steps)


def _distance(g: _Builder, view: str, distance: Distance) -> str:
    points = g.MatMul(g.Sub(g.unit(view), distance.centre), distance.whitening)
    apart = g.Sub(g.Unsqueeze(points, [1]), distance.means)  # Expanding the square would cancel badly in float32.
    nearest = g.ReduceMin(g.ReduceSumSquare(apart, [2], keepdims=0), [1], keepdims=0)
    return g.Div(g.Sub(g.Log(g.Max(nearest, TINY)), distance.typical), distance.spread)


def _angle(g: _Builder, view: str, angle: Angle) -> str:
    cosines = g.MatMul(g.unit(g.Sub(g.unit(view), angle.centre)), angle.directions.T)
    return g.Div(g.Sub(g.Neg(g.ReduceMax(cosines, [1], keepdims=0)), angle.typical), angle.spread)


def _weakness(g: _Builder, weakness: Weakness) -> str:
    gap = g.Sub(g.ReduceMean("logits", [1], keepdims=0), g.ReduceMax("logits", [1], keepdims=0))
    return g.Div(g.Sub(gap, weakness.typical), weakness.spread)


def _percentile(g: _Builder, score: str, knots: np.ndarray) -> str:
    inside = g.total(g.Clip(g.Div(g.Sub(g.column(score), knots[:-1]), np.diff(knots)), 0.0, 1.0))
    beyond = g.Relu(g.Sub(score, knots[-1]))
    return g.Div(g.Add(inside, g.Div(beyond, g.Add(beyond, 1.0))), float(len(knots)))
