"""An automaton over bytes, turned into one over classes of tokens.

Tokens that move every state alike form a class. Walking the vocabulary's trie, each prefix gets its *move*, the partial
map from states to states. Equal moves are stored once and each is extended by a kind of byte once, so the cost follows
the number of distinct moves, and not states times tokens.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numba import njit

from stillroom.constraints.automata.algorithms import distances, grouped, scrambled
from stillroom.constraints.automata.automaton import Automaton
from stillroom.constraints.automata.fragments import HIGH, LOW
from stillroom.constraints.vocabulary import Vocabulary
from stillroom.core.errors import StillroomError
from stillroom.core.progress import counted

BYTES = 256
MOST_CLASS_EDGES = 60_000_000
DEAD = 0  # The class of the tokens that no state allows.


@dataclass(frozen=True, eq=False)
class Alignment:
    """Its states are the byte automaton's, then one for after the match, then perhaps one for the very start."""

    token_class: np.ndarray
    classes: int
    edge_class: np.ndarray
    """In ascending order. An edge is a class, a source and a target."""
    sources: np.ndarray
    targets: np.ndarray
    start: int
    end: int
    accepting: np.ndarray
    least_width: int

    @cached_property
    def remaining(self) -> np.ndarray:
        """The fewest tokens from each state to a match, or -1."""
        return distances(self.sources, self.targets, self.accepting)

    @cached_property
    def members(self) -> tuple[np.ndarray, np.ndarray]:
        """The tokens of class `c` are `tokens[first[c] : first[c + 1]]`."""
        return grouped(self.token_class, self.classes)

    @cached_property
    def outgoing(self) -> tuple[np.ndarray, np.ndarray]:
        """The same for the edges out of each state."""
        return grouped(self.sources, len(self.accepting))

    @property
    def token_edges(self) -> int:
        return int(np.diff(self.members[0])[self.edge_class].sum())

    @property
    def shortest(self) -> int:
        return int(self.remaining[self.start])

    def require_length(self, length: int) -> None:
        if self.shortest < 0:
            raise StillroomError(
                "This tokenizer has no tokens that spell any text the constraint accepts. Use one that covers every"
                " byte, or allow other characters."
            )
        if length < self.shortest:
            raise StillroomError(
                f"No match fits in {counted(length, 'token')}: the shortest takes {self.shortest:,}. Allow at least"
                " that many."
            )

    def fitted(self, width: int) -> "Alignment":
        """For an output layer of this width. It may have ids that spell nothing, or lack the added tokens."""
        if width == len(self.token_class):
            return self
        if width > len(self.token_class):
            return replace(self, token_class=np.pad(self.token_class, (0, width - len(self.token_class))))
        if width < self.least_width:
            raise StillroomError(
                f"The last dimension has {width:,} entries, but the tokenizer has {len(self.token_class):,} tokens."
                " Use the model's own tokenizer, and the shape [batch, length, vocabulary]."
            )
        kept = np.isin(self.edge_class, self.token_class[:width])
        edges = {name: getattr(self, name)[kept] for name in ("edge_class", "sources", "targets")}
        return replace(self, token_class=self.token_class[:width], **edges)


def align(automaton: Automaton, vocabulary: Vocabulary, end_tokens: Sequence[int]) -> Alignment:
    table, kind_of_byte = byte_table(automaton)
    move_of_node, bounds, sources, targets = _moves(table, vocabulary.parents, kind_of_byte[vocabulary.last_bytes])
    if not len(bounds):
        raise StillroomError(
            f"The constraint is too large for this tokenizer: it would pass {MOST_CLASS_EDGES:,} edges between classes"
            " of tokens. Lower its counts and lengths."
        )

    def moves(nodes: np.ndarray) -> np.ndarray:
        found = np.pad(np.r_[move_of_node, DEAD][nodes], (0, max(0, max(end_tokens) + 1 - len(nodes))))
        found[list(end_tokens)] = DEAD
        return found

    # A token's class is its move and, if it is spelled otherwise at the start of a text, where it leads from there.
    end = len(automaton)
    keys = moves(vocabulary.nodes) * (end + 1)
    if opens := vocabulary.opening_nodes is not None:
        moves_start = (np.diff(bounds) > 0) & (np.r_[sources, -1][bounds[:-1]] == 0)
        keys += np.where(moves_start, np.r_[targets, -1][bounds[:-1]] + 1, 0)[moves(vocabulary.opening_nodes)]
    distinct = np.union1d([DEAD], keys)
    token_class = distinct.searchsorted(keys).astype(np.int32)
    token_class[list(end_tokens)] = len(distinct)

    move, opening_target = np.divmod(distinct, end + 1)
    accepting = np.r_[automaton.accepting, True, automaton.accepting[:1] if opens else []].astype(bool)
    edges = _class_edges(move, opening_target - 1, bounds, sources, targets, accepting, end)
    start, least_width = end + 1 if opens else 0, max(vocabulary.trained, min(end_tokens) + 1)
    return Alignment(token_class, len(distinct) + 1, *edges, start, end, accepting, least_width)


def byte_table(automaton: Automaton) -> tuple[np.ndarray, np.ndarray]:
    """Give the next state, or -1, as `[kind of byte, state]`, and each byte's kind. Other symbols are left out."""
    edges = automaton.edges[automaton.edges[:, LOW] < BYTES]
    edges[:, HIGH] = edges[:, HIGH].clip(max=BYTES - 1)
    cuts = np.unique(np.r_[0, edges[:, LOW], edges[:, HIGH] + 1])
    kind_of_byte = cuts.searchsorted(np.arange(BYTES), "right") - 1
    return _table(edges, kind_of_byte, len(automaton)), kind_of_byte


@njit(cache=True)
def _table(edges: np.ndarray, kind_of_byte: np.ndarray, states: int) -> np.ndarray:
    table = np.full((kind_of_byte[-1] + 1, states), -1, np.int32)
    for source, low, high, target in edges:
        table[kind_of_byte[low] : kind_of_byte[high] + 1, source] = target
    return table


@njit(cache=True)
def _grown(array: np.ndarray, needed: int) -> np.ndarray:
    larger = np.empty(2 * needed, np.int32)
    for index in range(len(array)):
        larger[index] = array[index]
    return larger


@njit(cache=True)
def _moves(table: np.ndarray, parents: np.ndarray, kinds: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each node's move. Move `m` takes `sources[k]` to `targets[k]`, for `k` from `bounds[m]` to `bounds[m + 1]`."""
    kind_count, states = table.shape
    sources, targets = np.arange(states).astype(np.int32), np.arange(states).astype(np.int32)
    bounds, known = [0, 0, states], {np.int64(0): DEAD}
    extended = [DEAD] * kind_count + [-1] * kind_count
    move_of_node = np.ones(len(parents), np.int64)  # The root's is move 1, which changes nothing.

    for node in range(1, len(parents)):
        parent, step = move_of_node[parents[node]], table[kinds[node]]
        slot = parent * kind_count + kinds[node]
        if extended[slot] < 0:
            used, digest = bounds[-1], np.int64(0)
            if used > MOST_CLASS_EDGES:
                return move_of_node, np.empty(0, np.int64), sources, targets
            if used + states > len(sources):
                sources, targets = _grown(sources, used + states), _grown(targets, used + states)
            for index in range(bounds[parent], bounds[parent + 1]):
                if step[targets[index]] >= 0:
                    sources[used], targets[used] = sources[index], step[targets[index]]
                    digest += scrambled(sources[used] * states + targets[used])
                    used += 1
            if digest not in known:
                known[digest] = len(bounds) - 1
                bounds.append(used)
                extended.extend([-1] * kind_count)
            extended[slot] = known[digest]
        move_of_node[node] = extended[slot]
    return move_of_node, np.array(bounds), sources[: bounds[-1]], targets[: bounds[-1]]


@njit(cache=True)
def _class_edges(
    moves: np.ndarray,
    opening_targets: np.ndarray,
    bounds: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    accepting: np.ndarray,
    end: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count = accepting.sum()
    for move, opening in zip(moves, opening_targets):  # noqa: B905  Numba's zip takes no `strict`.
        count += bounds[move + 1] - bounds[move] + (opening >= 0)
    edge_class, starts, ends = np.empty(count, np.int32), np.empty(count, np.int32), np.empty(count, np.int32)

    at = 0
    for class_, move in enumerate(moves):
        for index in range(bounds[move], bounds[move + 1]):
            edge_class[at], starts[at], ends[at], at = class_, sources[index], targets[index], at + 1
        if opening_targets[class_] >= 0:
            edge_class[at], starts[at], ends[at], at = class_, end + 1, opening_targets[class_], at + 1
    for state in np.flatnonzero(accepting):
        edge_class[at], starts[at], ends[at], at = len(moves), state, end, at + 1
    return edge_class, starts, ends
