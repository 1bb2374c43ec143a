"""Minimal deterministic automata, and the algebra of their languages."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from graphlib import CycleError, TopologicalSorter

import numpy as np

from stillroom.constraints.automata import fragments
from stillroom.constraints.automata.algorithms import distances, equivalence, quotient, subsets
from stillroom.constraints.automata.fragments import ENTRY, EXIT, FREE, HIGH, LOW, SOURCE, TARGET, Fragment, TooLarge


@dataclass(frozen=True, eq=False)
class Automaton:
    """State 0 is the start, and every state leads to a match. Two automata are equal if their languages are."""

    edges: np.ndarray
    """Sorted by source and symbol."""
    accepting: np.ndarray

    @classmethod
    def of(cls, fragment: Fragment, *, without: Fragment = fragments.NOTHING) -> "Automaton":
        return _determinised(fragment, without, in_second=False)

    @classmethod
    def of_words(cls, words: Iterable[str]) -> "Automaton":
        return cls.of(fragments.choice(*map(fragments.literal, words)))

    def __len__(self) -> int:
        return len(self.accepting)

    def __bool__(self) -> bool:
        return bool(self.accepting.any())

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Automaton) and self._content == other._content)

    def __hash__(self) -> int:
        return hash(self._content)

    def __and__(self, other: "Automaton") -> "Automaton":
        if not self or self == other:
            return self
        return other and _determinised(self.fragment, other.fragment, in_second=True)

    def __or__(self, other: "Automaton") -> "Automaton":
        if not self or self == other:
            return other
        return Automaton.of(fragments.choice(self.fragment, other.fragment)) if other else self

    def __sub__(self, other: "Automaton") -> "Automaton":
        return Automaton.of(self.fragment, without=other.fragment) if self and other else self

    def accepts(self, symbols: Iterable[int]) -> bool:
        state = 0
        for symbol in symbols:
            edge = self._keys.searchsorted((state << 32) + symbol)
            if edge == len(self.edges) or self.edges[edge, SOURCE] != state or self.edges[edge, LOW] > symbol:
                return False
            state = int(self.edges[edge, TARGET])
        return bool(self.accepting[state])

    def lengths(self) -> tuple[int, int | None]:
        """Of the shortest match, and of the longest if there is one."""
        sources, targets = self.edges[:, SOURCE].copy(), self.edges[:, TARGET].copy()
        following: dict[int, set[int]] = {state: set() for state in range(len(self))}
        for source, target in zip(sources.tolist(), targets.tolist(), strict=True):
            following[source].add(target)
        longest: dict[int, int] = {}
        with suppress(CycleError):
            for state in TopologicalSorter(following).static_order():
                longest[state] = max((longest[target] + 1 for target in following[state]), default=0)
        return int(distances(sources, targets, self.accepting)[0]), longest.get(0)

    def words(self, most: int) -> list[str] | None:
        """Give all its texts in order, unless they are more than `most`."""
        if self.lengths()[1] is None:
            return None
        bounds = self.edges[:, SOURCE].searchsorted(np.arange(len(self) + 1))
        found = []
        waiting = [("", 0)]
        while waiting:
            word, state = waiting.pop()
            found += [word] * bool(self.accepting[state])
            for _, low, high, target in self.edges[bounds[state] : bounds[state + 1]].tolist():
                waiting += [(word + chr(symbol), target) for symbol in range(low, min(high, low + most) + 1)]
            if len(found) + len(waiting) > most:
                return None
        return sorted(found)

    @cached_property
    def fragment(self) -> Fragment:
        finals = np.flatnonzero(self.accepting).tolist()
        ends = [(ENTRY, FREE, FREE, 2), *((state + 2, FREE, FREE, EXIT) for state in finals)]
        return Fragment(len(self) + 2, np.concatenate([_shifted(self.edges, 2), fragments.edge_array(ends)]))

    @cached_property
    def _keys(self) -> np.ndarray:
        return (self.edges[:, SOURCE].astype(np.int64) << 32) + self.edges[:, HIGH]

    @cached_property
    def _content(self) -> tuple[bytes, bytes]:
        return self.edges.tobytes(), self.accepting.tobytes()


NO_TEXT = Automaton(fragments.NOTHING.edges, np.zeros(1, bool))


@cache
def any_text() -> Automaton:
    return Automaton.of(fragments.repeated(fragments.CHARACTER))


def _determinised(first: Fragment, second: Fragment, in_second: bool) -> Automaton:
    both = np.concatenate([first.edges, _shifted(second.edges, first.size)])
    edges, exits = subsets(first.size + second.size, both, first.size)
    if not len(exits):
        raise TooLarge

    accepting = exits == (3 if in_second else 1)
    if not accepting.any():
        return NO_TEXT
    edges, kept = quotient(edges, equivalence(edges, accepting))
    return Automaton(edges, accepting[kept])


def _shifted(edges: np.ndarray, by: int) -> np.ndarray:
    return edges + np.array([by, 0, 0, by], np.int32)
