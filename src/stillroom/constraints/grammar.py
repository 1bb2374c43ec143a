"""The automaton that generating follows, and that automaton with one row's text in its slots."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stillroom.constraints.alignment import byte_table
from stillroom.constraints.automata.algorithms import distances
from stillroom.constraints.automata.automaton import Automaton
from stillroom.constraints.automata.fragments import HIGH, LOW, SOURCE, TARGET
from stillroom.constraints.quotations import Node, Span, roots
from stillroom.constraints.schema.narrowed import FIRST_SLOT, Slot

MANY_TEXTS = 100_000
LONGEST_COUNTED = 64
ENDS_OF_VALUES = list(b",:]}")
BACKSLASH = ord("\\")


class Quoting(NamedTuple):
    """The state inside a slot."""

    node: Node
    after: int


State = int | Quoting


@dataclass(eq=False)
class Grammar:
    """It is compiled once, and serves every row."""

    automaton: Automaton
    slots: list[Slot]
    _distances: dict[tuple[bool, ...], np.ndarray] = field(default_factory=dict)

    @cached_property
    def table(self) -> tuple[np.ndarray, np.ndarray]:
        return byte_table(self.automaton)

    @cached_property
    def slot_edges(self) -> dict[int, list[tuple[int, int]]]:
        """Each state's slots, with the state that follows each."""
        found: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for source, low, high, target in self.automaton.edges[self.automaton.edges[:, HIGH] >= FIRST_SLOT].tolist():
            found[source] += [(symbol - FIRST_SLOT, target) for symbol in range(max(low, FIRST_SLOT), high + 1)]
        return dict(found)

    @cached_property
    def is_open(self) -> np.ndarray:
        """Mark the states from which the present value can go on in very many ways, as a free string can."""
        sources, low, high, targets = self.automaton.edges.T
        ending = sum((low <= byte) & (byte <= high) for byte in ENDS_OF_VALUES)
        going_on = high - low + 1 - ending - ((low <= BACKSLASH) & (high >= BACKSLASH))
        ended = np.bincount(sources, ending, len(self.automaton)) + self.automaton.accepting
        counts = ended
        for _ in range(LONGEST_COUNTED):
            counts = (ended + np.bincount(sources, going_on * counts[targets], len(counts))).clip(max=MANY_TEXTS)
        return counts >= MANY_TEXTS

    def edges_from(self, state: int) -> np.ndarray:
        return self.automaton.edges[self._first_edges[state] : self._first_edges[state + 1]]

    def distances(self, filled: tuple[bool, ...]) -> np.ndarray:
        """Give the fewest symbols from each state to a match, or -1, if only the `filled` slots can be passed."""
        if filled not in self._distances:
            edges = self.automaton.edges[self.automaton.edges[:, LOW] < FIRST_SLOT][:, [SOURCE, TARGET]]
            passable = [
                (source, target) for source, each in self.slot_edges.items() for slot, target in each if filled[slot]
            ]
            sources, targets = np.vstack([edges, np.array(passable, np.int32).reshape(-1, 2)]).T.copy()
            self._distances[filled] = distances(sources, targets, self.automaton.accepting)
        return self._distances[filled]

    @cached_property
    def _first_edges(self) -> np.ndarray:
        return self.automaton.edges[:, SOURCE].searchsorted(np.arange(len(self.automaton) + 1))


class RowGrammar:
    """Every state that it gives leads to a match."""

    def __init__(self, grammar: Grammar, text: str = "") -> None:
        self.grammar = grammar
        self.roots = roots(grammar.slots, text)
        self.distances = grammar.distances(tuple(bool(len(root.starts)) for root in self.roots))

    @property
    def is_possible(self) -> bool:
        return bool(self.distances[0] >= 0)

    def accepts(self, state: State) -> bool:
        if isinstance(state, Quoting):
            return bool(state.node.spans) and self.accepts(state.after)
        return bool(self.grammar.automaton.accepting[state])

    def entries(self, state: int) -> list[Quoting]:
        slots = self.grammar.slot_edges.get(state, ())
        return [Quoting(self.roots[slot], after) for slot, after in slots if self.distances[after] >= 0]

    def moves(self, state: State) -> Iterator[tuple[int, State]]:
        """Yield each byte that may follow, with a state that it leads to."""
        if isinstance(state, Quoting):
            yield from ((byte, Quoting(child, state.after)) for byte, child in state.node.children.items())
            if state.node.spans:
                yield from self.moves(state.after)
            return
        for _, low, high, target in self.grammar.edges_from(state).tolist():
            if self.distances[target] >= 0:
                yield from ((byte, target) for byte in range(low, min(high + 1, FIRST_SLOT)))
        for entry in self.entries(state):
            yield from self.moves(entry)

    def forced(self, state: State) -> tuple[bytes, list[int]]:
        """Give the bytes that the schema alone dictates from here on, and the state after each."""
        written = bytearray()
        states: list[int] = []
        while isinstance(state, int) and not self.accepts(state) and state not in self.grammar.slot_edges:
            edges = self.grammar.edges_from(state)
            edges = edges[self.distances[edges[:, TARGET]] >= 0]
            if len(edges) != 1 or edges[0, LOW] != edges[0, HIGH]:
                break
            state = int(edges[0, TARGET])
            written.append(edges[0, LOW])
            states.append(state)
        return bytes(written), states

    def closing(self, state: State) -> bytes:
        """Give a short way to finish."""
        written = bytearray()
        while not self.accepts(state):
            byte, state = min(self.moves(state), key=lambda move: self._distance(move[1]))
            written.append(byte)
        return bytes(written)

    def parse(self, document: bytes) -> tuple[dict[int, list[Span]] | None, int]:
        """Give the places in the text of each quoted value, under the byte where it ends in `document`.

        Give None if the document is no match. Also give how many of its bytes could be read.
        """
        states: dict[State, dict[int, list[Span]]] = {0: {}}

        def left(state: State, found: dict[int, list[Span]], place: int) -> dict[int, list[Span]]:
            return found | {place: state.node.spans} if isinstance(state, Quoting) else found

        for place, byte in enumerate(document):
            states = {
                following: found if isinstance(following, Quoting) else left(state, found, place)
                for state, found in states.items()
                for each, following in self.moves(state)
                if each == byte
            }
            if not states:
                return None, place
        matches = (left(state, found, len(document)) for state, found in states.items() if self.accepts(state))
        return next(matches, None), len(document)

    def _distance(self, state: State) -> float:
        return self.distances[state.after] + 0.5 if isinstance(state, Quoting) else self.distances[state]
