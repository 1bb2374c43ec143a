"""Calibration, the split of uncertainty and novelty, written into the graph so that any ONNX runtime computes them.

The plain references are `students.losses.dirichlet_epistemic` and `trust.novelty`.
"""

import numpy as np
import onnx

from stillroom.core.links import SIGMOID, SOFTMAX, Link
from stillroom.students.export.builder import Builder
from stillroom.trust.novelty import (
    GENERAL_HANDICAP,
    NEAR_MISS_BESIDE_SURPRISE,
    TINY,
    Angle,
    Distance,
    Novelty,
    Surprise,
    Weakness,
)

DIGAMMA_SHIFT = 6


def add_trust(model: onnx.ModelProto, classes: int, temperature: float, novelty: Novelty, link: Link = SOFTMAX) -> None:
    """Replace the network's outputs with `probabilities`, `aleatoric`, `novelty` and, if it can know, `epistemic`."""
    dirichlet = any(output.name == "log_precision" for output in model.graph.output)
    model.graph.ClearField("output")
    g = Builder(model.graph, "trust")

    probabilities, entropy = _linked(g, g.Div("logits", temperature), link)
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
    if isinstance(novelty.general, Surprise):
        surprise = g.Div(g.Sub("general", novelty.general.typical), novelty.general.spread)
        score = g.Add(surprise, g.Mul(near_miss, NEAR_MISS_BESIDE_SURPRISE))
    else:
        score = g.Max(near_miss, g.Sub(_distance(g, "general", novelty.general), GENERAL_HANDICAP))
    g.output("novelty", _percentile(g, score, novelty.knots))


def _linked(g: Builder, logits: str, link: Link) -> tuple[str, str]:
    """Give the probabilities and their entropy. Under a sigmoid, that is the sum of each label's own."""
    if link is SIGMOID:
        surprise = g.Softplus(g.Neg(logits))
        probabilities = g.Exp(g.Neg(surprise))
        return probabilities, g.Abs(g.total(g.Add(surprise, g.Mul(g.Sub(1.0, probabilities), logits))))
    log_probs = g.LogSoftmax(logits, axis=1)
    probabilities = g.Exp(log_probs)
    return probabilities, g.Abs(g.total(g.Mul(probabilities, log_probs)))


def _digamma_of_next(g: Builder, x: str) -> str:
    """`ψ(x + 1)`, which ONNX lacks: `ψ(y) = ψ(y + 1) − 1/y` lifts the argument to where the asymptotic series holds."""
    steps = g.total(g.Reciprocal(g.Add(g.column(x), np.arange(1.0, DIGAMMA_SHIFT))))
    y = g.Add(x, float(DIGAMMA_SHIFT))
    r = g.Reciprocal(y)
    series = g.Mul(r, g.Add(0.5, g.Mul(r, g.Sub(1 / 12, g.Mul(g.Mul(r, r), 1 / 120)))))
    return g.Sub(g.Sub(g.Log(y), series), steps)


def _distance(g: Builder, view: str, distance: Distance) -> str:
    points = g.MatMul(g.Sub(g.unit(view), distance.centre), distance.whitening)

    # The expanded square finds the nearest mean quickly, but would cancel too badly in float32 to give its distance.
    closeness = g.Sub(g.MatMul(points, distance.means.T), np.square(distance.means).sum(1) / 2)
    apart = g.Sub(points, g.Gather(distance.means, g.ArgMax(closeness, axis=1, keepdims=0)))
    nearest = g.ReduceSumSquare(apart, [1], keepdims=0)
    return g.Div(g.Sub(g.Log(g.Max(nearest, TINY)), distance.typical), distance.spread)


def _angle(g: Builder, view: str, angle: Angle) -> str:
    cosines = g.MatMul(g.unit(g.Sub(g.unit(view), angle.centre)), angle.directions.T)
    return g.Div(g.Sub(g.Neg(g.ReduceMax(cosines, [1], keepdims=0)), angle.typical), angle.spread)


def _weakness(g: Builder, weakness: Weakness) -> str:
    gap = g.Sub(g.ReduceMean("logits", [1], keepdims=0), g.ReduceMax("logits", [1], keepdims=0))
    return g.Div(g.Sub(gap, weakness.typical), weakness.spread)


def _percentile(g: Builder, score: str, knots: np.ndarray) -> str:
    inside = g.total(g.Clip(g.Div(g.Sub(g.column(score), knots[:-1]), np.diff(knots)), 0.0, 1.0))
    beyond = g.Relu(g.Sub(score, knots[-1]))
    return g.Div(g.Add(inside, g.Div(beyond, g.Add(beyond, 1.0))), float(len(knots)))
