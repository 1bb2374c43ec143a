"""Nondeterministic automata, and the ways to put them together."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count

import numpy as np

from stillroom.constraints.automata.ranges import CHARACTERS, Ranges
from stillroom.core.errors import StillroomError

MOST_STATES, MOST_EDGES = 200_000, 4_000_000

SOURCE, LOW, HIGH, TARGET = range(4)  # The columns of an array of edges.
FREE = -1  # In LOW and HIGH, an edge that reads nothing.
ENTRY, EXIT = 0, 1


class TooLarge(StillroomError):
    def __init__(self) -> None:
        super().__init__(
            f"The constraint is too large: its automaton would pass {MOST_STATES:,} states or {MOST_EDGES:,} edges, or"
            " take too long to build. Lower its counts and lengths, and avoid a long count after an ambiguous repeat,"
            " as in .*a.{40}."
        )


@dataclass(frozen=True, eq=False)
class Fragment:
    """No edge enters `ENTRY` or leaves `EXIT`, so both can be merged with any state of a larger fragment."""

    size: int
    edges: np.ndarray


Link = tuple[Hashable, Fragment, Hashable]


def edge_array(rows: Iterable[tuple[int, int, int, int]]) -> np.ndarray:
    return np.array(list(rows), np.int32).reshape(-1, 4)


@lru_cache(4096)
def one_of(symbols: Ranges) -> Fragment:
    return Fragment(2, edge_array((ENTRY, low, high, EXIT) for low, high in symbols))


NOTHING, EMPTY, CHARACTER = one_of(()), one_of(((FREE, FREE),)), one_of(CHARACTERS)


def chain(steps: Sequence[tuple[int, int]]) -> Fragment:
    """One symbol from each range in turn."""
    states = [ENTRY, *range(2, len(steps) + 1), EXIT]
    edges = edge_array((states[index], *step, states[index + 1]) for index, step in enumerate(steps))
    return Fragment(len(states), edges) if steps else EMPTY


def literal(text: str) -> Fragment:
    return chain([(code, code) for code in map(ord, text)])


def graph(links: Iterable[Link]) -> Fragment:
    """Lay a copy of each fragment between two junctions, which have any names. `ENTRY` and `EXIT` name the ends."""
    junctions: dict[Hashable, int] = {ENTRY: ENTRY, EXIT: EXIT}
    parts, shapes, total = [NOTHING.edges], [(ENTRY, EXIT, 0, 0)], 0
    for source, fragment, target in links:
        total += len(fragment.edges) + 1
        if total > MOST_EDGES or len(parts) > 2 * MOST_STATES:
            raise TooLarge
        ends = junctions.setdefault(source, len(junctions)), junctions.setdefault(target, len(junctions))
        shapes.append((*ends, fragment.size - 2, len(fragment.edges)))
        parts.append(fragment.edges)

    sources, targets, inner, counts = np.array(shapes, np.int32).T
    offsets = len(junctions) - 2 + inner.cumsum(dtype=np.int32) - inner
    edges, offset = np.concatenate(parts), offsets.repeat(counts)
    edges[:, SOURCE] = np.where(edges[:, SOURCE] == ENTRY, sources.repeat(counts), edges[:, SOURCE] + offset)
    edges[:, TARGET] = np.where(edges[:, TARGET] == EXIT, targets.repeat(counts), edges[:, TARGET] + offset)
    return Fragment(len(junctions) + int(inner.sum()), edges)


def sequence(*parts: Fragment) -> Fragment:
    if len(parts) < 2:
        return parts[0] if parts else EMPTY
    stops = [ENTRY, *range(2, len(parts) + 1), EXIT]
    return graph(zip(stops, parts, stops[1:], strict=False))


def choice(*parts: Fragment) -> Fragment:
    return parts[0] if len(parts) == 1 else graph((ENTRY, part, EXIT) for part in parts)


def repeated(part: Fragment, least: int = 0, most: int | None = None) -> Fragment:
    def links() -> Iterable[Link]:
        yield ENTRY, EMPTY, 2
        for done in count():
            if done >= least:
                yield 2 + done, EMPTY, EXIT
            if done == most:
                return
            yield 2 + done, part, 3 + done
            if most is None and done + 1 >= least:
                yield from [(3 + done, EMPTY, 2 + done), (3 + done, EMPTY, EXIT)]
                return

    return graph(links())
