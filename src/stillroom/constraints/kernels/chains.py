"""A programme's edges, with those along a chain of counting states gathered into runs.

A `maxLength` repeats the same few states for every character, so its edges repeat with a fixed period. Once the states
are numbered phase by phase, the copies of an edge join consecutive sources to consecutive targets with one weight. Such
a run is one vector operation.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from stillroom.constraints.programme import Programme

SHORTEST_RUN = 12  # A shorter run is slower than its edges one by one.


class Chains(NamedTuple):
    runs: np.ndarray
    """`[runs, 4]`: the first source, the first target, the node that weighs the run, and its length."""
    singles: np.ndarray
    """`[edges, 3]`: the source, the target and the node of each other edge. They are sorted by source, so that one sum
    need not wait for the last."""
    runs_back: np.ndarray
    singles_back: np.ndarray
    """These two are the same edges, turned round."""
    left: np.ndarray
    right: np.ndarray
    accepting: np.ndarray
    start: int

    @classmethod
    def of(cls, programme: Programme) -> "Chains":
        if "chains" not in programme.prepared:
            programme.prepared["chains"] = _chains(programme)
        return programme.prepared["chains"]


def _chains(programme: Programme) -> Chains:
    alignment = programme.alignment
    edges = np.c_[programme.sources, programme.targets, programme.bundle_nodes[programme.bundles]].astype(np.int64)
    numbers = _numbering(edges, len(alignment.accepting))
    runs, singles = _gathered(_renumbered(edges, numbers))
    return Chains(
        runs=_sorted(runs),
        singles=_sorted(singles),
        runs_back=_sorted(runs[:, [1, 0, 2, 3]]),
        singles_back=_sorted(singles[:, [1, 0, 2]]),
        left=programme.left,
        right=programme.right,
        accepting=alignment.accepting[numbers.argsort()],
        start=int(numbers[alignment.start]),
    )


def _steps_between_copies(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort the edges so that copies stand together. Give them, and how far each lies after its last copy, or 0."""
    sources, targets, nodes = edges.T
    ordered = edges[np.lexsort((sources, targets - sources, nodes))]
    steps = np.diff(ordered, axis=0, prepend=ordered[:1])
    return ordered, np.where((steps[:, 0] == steps[:, 1]) & (steps[:, 2] == 0), steps[:, 0], 0)


def _numbering(edges: np.ndarray, states: int) -> np.ndarray:
    """Give each state's new number: chain by chain, and within a chain phase by phase."""
    chain = _chain_of_state(edges, states)
    by_chain = chain.argsort(stable=True)
    numbers = by_chain.argsort()

    ordered, steps = _steps_between_copies(_renumbered(edges, numbers))
    chain_of_edge = chain[by_chain][ordered[:, 0]]
    periods = np.ones(chain.max() + 1, np.int64)
    for each in np.flatnonzero(np.bincount(chain) >= SHORTEST_RUN):
        periods[each] = 1 + np.bincount(steps[chain_of_edge == each], minlength=2)[1:].argmax()
    return np.lexsort((numbers, numbers % periods[chain], chain)).argsort()


def _chain_of_state(edges: np.ndarray, states: int) -> np.ndarray:
    """States are in one chain if edges that have many copies join them."""
    ordered, steps = _steps_between_copies(edges)
    group = (steps == 0).cumsum()
    sources, targets, _ = ordered[np.bincount(group)[group] >= SHORTEST_RUN].T
    return connected_components(coo_array((np.ones(len(sources)), (sources, targets)), (states, states)))[1]


def _renumbered(edges: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return np.c_[numbers[edges[:, :2]], edges[:, 2]]


def _gathered(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the runs, and the other edges."""
    ordered, steps = _steps_between_copies(edges)
    firsts = np.flatnonzero(steps != 1)
    lengths = np.diff(firsts, append=len(ordered))
    long = lengths >= SHORTEST_RUN
    return np.c_[ordered[firsts[long]], lengths[long]], ordered[~long.repeat(lengths)]


def _sorted(edges: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(edges[edges[:, 0].argsort(stable=True)], np.uint32)
