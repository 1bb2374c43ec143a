"""Anchors, word boundaries and look-arounds: conditions on a position, which may look at the whole text.

A condition is the language of the strings `before HERE after` at which it fails. A pattern is first built with a marker
symbol for each condition. Strings in which a marker stands where its condition fails are then subtracted, and the
markers erased. This is exact however the conditions are nested or repeated.
"""

import re
from functools import lru_cache

import numpy as np

from stillroom.constraints.automata.automaton import Automaton
from stillroom.constraints.automata.fragments import (
    CHARACTER,
    EMPTY,
    FREE,
    HIGH,
    LOW,
    Fragment,
    choice,
    edge_array,
    literal,
    one_of,
    repeated,
    sequence,
)
from stillroom.constraints.automata.ranges import LAST_CHARACTER, Ranges, other_than

# Gaps keep a character's range, this symbol and the markers from being merged into one edge.
HERE_SYMBOL, FIRST_MARKER, LAST_MARKER = LAST_CHARACTER + 2, LAST_CHARACTER + 4, 2**29
HERE = one_of(((HERE_SYMBOL, HERE_SYMBOL),))
ANY = repeated(CHARACTER)


class Conditions:
    """The conditions in one pattern, not counting those inside its look-arounds."""

    def __init__(self) -> None:
        self._markers: dict[Automaton, int] = {}

    def marker(self, failures: Automaton) -> Fragment:
        symbol = self._markers.setdefault(failures, FIRST_MARKER + len(self._markers))
        return one_of(((symbol, symbol),))

    def enforced(self, marked: Fragment) -> Automaton:
        if not self._markers:
            return Automaton.of(marked)
        broken = choice(*(_at_marker(failures, symbol) for failures, symbol in self._markers.items()))
        sound = Automaton.of(marked, without=broken).fragment

        edges = sound.edges.copy()
        edges[edges[:, LOW] >= FIRST_MARKER, LOW : HIGH + 1] = FREE
        return Automaton.of(Fragment(sound.size, edges))


def failures_of(holds: Fragment) -> Automaton:
    return Automaton.of(sequence(ANY, HERE, ANY), without=holds)


@lru_cache
def line_start(multiline: bool) -> Automaton:
    return failures_of(sequence(choice(EMPTY, sequence(ANY, literal("\n"))) if multiline else EMPTY, HERE, ANY))


@lru_cache
def line_end(multiline: bool, before_last_newline: bool) -> Automaton:
    rest = sequence(literal("\n"), ANY) if multiline else literal("\n" * before_last_newline)
    return failures_of(sequence(ANY, HERE, choice(EMPTY, rest)))


@lru_cache
def boundary(word: Ranges, wanted: bool) -> Automaton:
    inside, outside = one_of(word), one_of(other_than(word))
    opens = sequence(choice(EMPTY, sequence(ANY, outside)), HERE, inside, ANY)
    closes = sequence(ANY, inside, HERE, choice(EMPTY, sequence(outside, ANY)))
    if wanted:
        return failures_of(choice(opens, closes))
    in_empty_text = [] if re.fullmatch(r"\B", "") else [HERE]  # Python 3.14 changed this.
    return Automaton.of(choice(opens, closes, *in_empty_text))


def _at_marker(failures: Automaton, symbol: int) -> Fragment:
    """The marked strings with this marker at a place where the condition fails. Other marks are passed over."""
    fragment = failures.fragment
    edges = fragment.edges.copy()
    edges[edges[:, LOW] == HERE_SYMBOL, LOW : HIGH + 1] = symbol
    passing = edge_array((state, HERE_SYMBOL, LAST_MARKER, state) for state in range(2, fragment.size))
    return Fragment(fragment.size, np.concatenate([edges, passing]))
