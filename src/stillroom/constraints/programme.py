"""What the forward-backward programme runs on: one edge for each pair of states, and the sums that weigh those edges.

An edge's weight is the mass of a *bundle*, the classes that take its source to its target. Bundles overlap heavily:
every state inside a key allows nearly all text. So their sums are binary trees over the classes, with equal subtrees
stored once. Nothing is subtracted, so no precision is lost.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numba import njit

from stillroom.constraints.alignment import Alignment
from stillroom.constraints.automata.algorithms import grouped, scrambled


@dataclass(frozen=True, eq=False)
class Programme:
    """The first nodes are the classes. Node `classes + k` is the sum of nodes `left[k]` and `right[k]`."""

    alignment: Alignment
    left: np.ndarray
    right: np.ndarray
    levels: list[int]
    """The sums from `levels[n]` to `levels[n + 1]` need only those before them."""
    bundle_nodes: np.ndarray
    sources: np.ndarray
    targets: np.ndarray
    bundles: np.ndarray
    prepared: dict[Any, Any] = field(default_factory=dict)
    """Where a back end keeps these arrays in its own form."""

    @classmethod
    def of(cls, alignment: Alignment) -> "Programme":
        classes = alignment.classes
        useful = np.flatnonzero(alignment.remaining[alignment.targets] >= 0)
        order = useful[grouped(alignment.targets[useful], len(alignment.accepting))[1]]
        order = order[grouped(alignment.sources[order], len(alignment.accepting))[1]]
        sources, targets = alignment.sources[order], alignment.targets[order]
        firsts = np.flatnonzero(np.r_[True, (sources[1:] != sources[:-1]) | (targets[1:] != targets[:-1])])

        roots, sums = _shared_sums(alignment.edge_class[order], np.r_[firsts, len(order)], classes)
        sums = sums.reshape(-1, 3)
        by_level = sums[:, 2].argsort(stable=True)
        renamed = np.r_[np.arange(classes), classes + by_level.argsort()].astype(np.uint32)
        left, right, level = sums[by_level].T
        levels = [*np.unique(level, return_index=True)[1].tolist(), len(level)]

        bundle_nodes, bundles = np.unique(renamed[roots], return_inverse=True)
        starts, ends, own = (part.astype(np.uint32) for part in (sources[firsts], targets[firsts], bundles))
        return cls(alignment, renamed[left], renamed[right], levels, bundle_nodes, starts, ends, own)


@njit(cache=True)
def _shared_sums(members: np.ndarray, bounds: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """A node for each run of ascending classes, and the sums as triples of left, right and level."""
    roots, sums = np.empty(len(bounds) - 1, np.int64), [0][:0]
    whole, halves = {np.int64(0): 0}, {np.int64(-1): 0}
    slots, nodes = np.empty(classes, np.int64), np.empty(classes, np.int64)

    for run in range(len(roots)):
        count, digest, level = 0, np.int64(0), 0
        for member in members[bounds[run] : bounds[run + 1]]:
            slots[count] = nodes[count] = member
            count, digest = count + 1, digest + scrambled(member + 0)

        while digest not in whole and count > 1:
            kept, level = 0, level + 1
            for index in range(count):
                if kept and slots[kept - 1] == slots[index] >> 1:
                    key = (nodes[kept - 1] << 32) + nodes[index]
                    if key not in halves:
                        halves[key] = classes + len(sums) // 3
                        sums.extend([nodes[kept - 1], nodes[index], level])
                    nodes[kept - 1] = halves[key]
                else:
                    slots[kept], nodes[kept], kept = slots[index] >> 1, nodes[index], kept + 1
            count = kept
        roots[run] = whole.setdefault(digest, nodes[0])
    return roots, np.array(sums)
