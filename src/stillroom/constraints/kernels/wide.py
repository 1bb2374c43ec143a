"""The programme on the CPU, in numbers that cannot underflow.

A number is a float64 mantissa with an int64 exponent of its own. That has the range of log space, state by state, but a
sum costs two shifts of bits where log space needs an exponential and a logarithm. With `best`, sums become maxima.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit, prange

from stillroom.constraints.programme import Programme

ZERO = -(1 << 60)  # The exponent of zero.
LN2 = math.log(2)
COMPILED: dict[str, Any] = {"cache": True, "error_model": "numpy", "fastmath": {"contract"}}

Wide = tuple[np.ndarray, np.ndarray]


class Tables(NamedTuple):
    left: np.ndarray
    right: np.ndarray
    bundle_nodes: np.ndarray
    edges: np.ndarray
    """`[2, 3, edges]`: backward and forward, each edge's origin, destination and bundle. They are sorted by origin, so
    that one sum need not wait for the last."""
    edge_nodes: np.ndarray
    accepting: np.ndarray
    start: int

    @classmethod
    def of(cls, programme: Programme) -> "Tables":
        if "wide" not in programme.prepared:
            forward, nodes = np.stack([programme.sources, programme.targets, programme.bundles]), programme.bundle_nodes
            edges = np.stack([forward[[1, 0, 2]].take(programme.targets.argsort(stable=True), 1), forward])
            ends = programme.alignment.accepting, programme.alignment.start
            programme.prepared["wide"] = cls(programme.left, programme.right, nodes, edges, nodes[forward[2]], *ends)
        return programme.prepared["wide"]


def empty(*shape: int) -> Wide:
    return np.empty(shape), np.empty(shape, np.int64)


@njit(**COMPILED)
def power(exponent: int) -> float:
    """2 to this power, which is at most 1023; zero below float64's range."""
    return np.int64(max(exponent + 1023, 0) << 52).view(np.float64)


@njit(**COMPILED)
def normal(mantissa: float, exponent: int) -> tuple[float, int]:
    shift = int(np.float64(mantissa).view(np.int64) >> 52) - 1023
    return mantissa * power(-shift), exponent + shift if mantissa > 0 else ZERO


@njit(**COMPILED)
def exponential(log: float) -> tuple[float, int]:
    if log == 0:
        return 1.0, 0
    exponent = math.floor(log / LN2)
    return math.exp(log - exponent * LN2), exponent


@njit(**COMPILED)
def _sum(first: float, first_exponent: int, second: float, second_exponent: int, best: bool) -> tuple[float, int]:
    top = max(first_exponent, second_exponent)
    first, second = first * power(first_exponent - top), second * power(second_exponent - top)
    return max(first, second) if best else first + second, top


@njit(parallel=True, **COMPILED)
def weigh(tables: Tables, sums: np.ndarray, offsets: np.ndarray, best: bool, out: Wide) -> None:
    """Each bundle's weight at each position, from the classes' masses `sums · exp(offsets)`."""
    rows, length, classes = sums.shape
    left, right, bundle_nodes, (weights, weight_exponents) = tables.left, tables.right, tables.bundle_nodes, out
    for position in prange(rows * length):
        row, step = position // length, position % length
        m, e = np.empty(classes + len(left)), np.empty(classes + len(left), np.int64)
        for node in range(classes):
            unit, exponent = exponential(offsets[row, step, node])
            m[node], e[node] = normal(sums[row, step, node] * unit, exponent)
        for node in range(len(left)):
            i, j = left[node], right[node]
            m[classes + node], e[classes + node] = _sum(m[i], e[i], m[j], e[j], best)
        for bundle in range(len(bundle_nodes)):
            weights[row, step, bundle] = m[bundle_nodes[bundle]]
            weight_exponents[row, step, bundle] = e[bundle_nodes[bundle]]


@njit(**COMPILED)
def _advance(edges: tuple[np.ndarray, ...], weight: Wide, known: Wide, found: Wide, best: bool) -> None:
    (sources, targets, bundles), (w, we), (a, ae), (m, e) = edges, weight, known, found
    for state in range(len(m)):
        m[state], e[state] = 0.0, ZERO
    for edge in range(len(sources)):
        i, j, b = sources[edge], targets[edge], bundles[edge]
        m[j], e[j] = _sum(m[j], e[j], a[i] * w[b], ae[i] + we[b], best)
    for state in range(len(m)):
        m[state], e[state] = normal(m[state], e[state])


@njit(parallel=True, **COMPILED)
def recur(tables: Tables, weights: Wide, best: bool, out: Wide) -> None:
    """Fill `out[0, row, t]` with β, the mass of the ways to finish from each state at `t`, and any `out[1]` with α."""
    (w, we), (m, e), accepting, start = weights, out, tables.accepting, tables.start
    both_ways = tables.edges
    directions, rows, length = m.shape[0], m.shape[1], m.shape[2] - 1
    for task in prange(directions * rows):
        way, row = np.int64(task) % directions, np.int64(task) // directions
        at = 0 if way else length
        for state in range(len(accepting)):
            m[way, row, at, state], e[way, row, at, state] = normal(
                1.0 * (state == start if way else accepting[state]), 0
            )
        for _ in range(length):
            to = at + 1 if way else at - 1
            edges = both_ways[way, 0], both_ways[way, 1], both_ways[way, 2]
            weight = w[row, min(at, to)], we[row, min(at, to)]
            _advance(edges, weight, (m[way, row, at], e[way, row, at]), (m[way, row, to], e[way, row, to]), best)
            at = to


@njit(**COMPILED)
def _bundle_gradient(edges: tuple[np.ndarray, ...], alpha: Wide, beta: Wide, found: Wide) -> None:
    (sources, targets, bundles), (a, ae), (b, be), (m, e) = edges, alpha, beta, found
    for edge in range(len(sources)):
        i, j, k = sources[edge], targets[edge], bundles[edge]
        m[k], e[k] = _sum(m[k], e[k], a[i] * b[j], ae[i] + be[j], False)


@njit(parallel=True, **COMPILED)
def differentiate(tables: Tables, messages: Wide, offsets: np.ndarray, out: np.ndarray) -> None:
    """`∂ log Z / ∂ sums`: `Σ α(source) β(target) / Z` for each bundle, passed down its tree to the classes."""
    rows, length, classes = out.shape
    left, right, start, (mm, me) = tables.left, tables.right, tables.start, messages
    sources, targets, nodes = tables.edges[1, 0], tables.edges[1, 1], tables.edge_nodes
    for position in prange(rows * length):
        row, step = position // length, position % length
        m, e = np.zeros(classes + len(left)), np.full(classes + len(left), ZERO, np.int64)
        alpha, beta = (mm[1, row, step], me[1, row, step]), (mm[0, row, step + 1], me[0, row, step + 1])
        _bundle_gradient((sources, targets, nodes), alpha, beta, (m, e))
        for node in range(len(left) - 1, -1, -1):
            i, j, k = left[node], right[node], classes + node
            m[i], e[i] = _sum(m[i], e[i], m[k], e[k], False)
            m[j], e[j] = _sum(m[j], e[j], m[k], e[k], False)

        total, total_exponent = mm[0, row, 0, start], me[0, row, 0, start]
        inverse = 1 / total if total else 0.0
        for node in range(classes):
            unit, exponent = exponential(offsets[row, step, node])
            out[row, step, node] = m[node] * unit * inverse * power(min(e[node] + exponent - total_exponent, 900))
