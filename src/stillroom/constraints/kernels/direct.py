"""The programme on the CPU in plain float64, for the rows where that is exact. `wide` takes the others.

Each position's masses are scaled to add up to 1, so no message is above 1. A message below NEGLIGIBLE is dropped, and
takes at most that much from Z. So where Z is above LEAST_TOTAL, all that is dropped lies far below float32's range.
"""

import math
from typing import Any

import numpy as np
from numba import njit, prange

from stillroom.constraints.alignment import DEAD
from stillroom.constraints.kernels.chains import Chains
from stillroom.constraints.kernels.recycling import recycled

NEGLIGIBLE = 2.0**-900
LEAST_TOTAL = 2.0**-700
LEAST_SCALE = 2.0**-100
COMPILED: dict[str, Any] = {"cache": True, "error_model": "numpy", "fastmath": {"contract", "reassoc"}}


class Workspace:
    """The memory for a few rows at a time."""

    def __init__(self, chains: Chains, rows: int, length: int, classes: int, directions: int) -> None:
        self.chains = chains
        self.weights = np.empty((rows, length, classes + len(chains.left)))
        self.scales = np.empty((rows, length))
        self.messages = recycled((directions, rows, length + 1, len(chains.accepting)), np.float64)

    def solve(self, sums: np.ndarray, offsets: np.ndarray, gradient: np.ndarray | None) -> np.ndarray | None:
        """Give each row's `log Z` and fill in any `gradient`, or give None if a row is out of range."""
        chains = self.chains
        scales = self.scales[: len(sums)]
        weigh(chains, sums, offsets, self.weights, scales)
        if scales.min() < LEAST_SCALE:
            return None
        recur(chains, self.weights[: len(sums)], self.messages)
        totals = self.messages[0, : len(sums), 0, chains.start]
        if totals.min() < LEAST_TOTAL:
            return None
        if gradient is not None:
            differentiate(chains, self.messages, offsets, scales, gradient)
        return np.log(totals) + np.log(scales).sum(1)


@njit(**COMPILED)
def _unit(offset: float) -> float:
    return 1.0 if offset == 0 else math.exp(offset)


@njit(parallel=True, **COMPILED)
def weigh(chains: Chains, sums: np.ndarray, offsets: np.ndarray, weights: np.ndarray, scales: np.ndarray) -> None:
    """Fill in each node's share of the mass that some state allows, and that mass."""
    rows, length, classes = sums.shape
    left, right = chains.left, chains.right
    for position in prange(rows * length):
        row, step = position // length, position % length
        nodes = weights[row, step]
        for node in range(classes):
            nodes[node] = sums[row, step, node] * _unit(offsets[row, step, node])
        nodes[DEAD] = 0
        scale = 0.0
        for node in range(classes):
            scale += nodes[node]
        scales[row, step] = scale

        inverse = 1 / max(scale, LEAST_SCALE)
        for node in range(classes):
            nodes[node] *= inverse
        for node in range(len(left)):
            nodes[np.uint64(classes + node)] = nodes[left[node]] + nodes[right[node]]


@njit(**COMPILED)
def _advance(runs: np.ndarray, singles: np.ndarray, weights: np.ndarray, known: np.ndarray, found: np.ndarray) -> None:
    for state in range(len(found)):
        found[state] = 0
    for run in range(len(runs)):
        origins, destinations, weight = known[runs[run, 0] :], found[runs[run, 1] :], weights[runs[run, 2]]
        for place in range(runs[run, 3]):
            destinations[place] += weight * origins[place]
    for edge in range(len(singles)):
        found[singles[edge, 1]] += weights[singles[edge, 2]] * known[singles[edge, 0]]
    for state in range(len(found)):
        found[state] = found[state] if found[state] > NEGLIGIBLE else 0.0


@njit(parallel=True, **COMPILED)
def recur(chains: Chains, weights: np.ndarray, messages: np.ndarray) -> None:
    """Fill `messages[0, row, t]` with β, the mass of the ways to finish from a state, and any `messages[1]` with α."""
    rows, length, _ = weights.shape
    directions = len(messages)
    for task in prange(directions * rows):
        way, row = np.int64(task) % directions, np.int64(task) // directions
        own = messages[way, row]
        if way:
            own[0] = 0
            own[0, chains.start] = 1
            for step in range(length - 1):
                _advance(chains.runs, chains.singles, weights[row, step], own[step], own[step + 1])
        else:
            for state in range(len(chains.accepting)):
                own[length, state] = chains.accepting[state]
            for step in range(length - 1, -1, -1):
                _advance(chains.runs_back, chains.singles_back, weights[row, step], own[step + 1], own[step])


@njit(**COMPILED)
def _node_gradient(chains: Chains, alpha: np.ndarray, beta: np.ndarray, classes: int) -> np.ndarray:
    """Give `Σ α(source) β(target)` for each bundle, passed down its tree to the classes."""
    runs, singles, left, right = chains.runs, chains.singles, chains.left, chains.right
    nodes = np.zeros(classes + len(left))
    for run in range(len(runs)):
        sources, targets, total = alpha[runs[run, 0] :], beta[runs[run, 1] :], 0.0
        for place in range(runs[run, 3]):
            total += sources[place] * targets[place]
        nodes[runs[run, 2]] += total
    for edge in range(len(singles)):
        nodes[singles[edge, 2]] += alpha[singles[edge, 0]] * beta[singles[edge, 1]]
    for node in range(len(left) - 1, -1, -1):
        passed = nodes[np.uint64(classes + node)]
        nodes[left[node]] += passed
        nodes[right[node]] += passed
    return nodes


@njit(parallel=True, **COMPILED)
def differentiate(
    chains: Chains, messages: np.ndarray, offsets: np.ndarray, scales: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` with `∂ log Z / ∂ sums`."""
    rows, length, classes = out.shape
    for position in prange(rows * length):
        row, step = position // length, position % length
        nodes = _node_gradient(chains, messages[1, row, step], messages[0, row, step + 1], classes)
        inverse = 1 / (messages[0, row, 0, chains.start] * scales[row, step])
        for node in range(classes):
            out[row, step, node] = nodes[node] * inverse * _unit(offsets[row, step, node])
