"""The tokens that may follow a state of a row's grammar, and those that the schema dictates."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba import njit

from stillroom.constraints.grammar import Grammar, Quoting, RowGrammar, State
from stillroom.constraints.vocabulary import Vocabulary

KEPT_STATES = 256
DECOY = "\n"  # A tokenizer may treat the start of a text apart, so what is tokenised follows this.


class Options(NamedTuple):
    tokens: np.ndarray
    states: Sequence[State] | np.ndarray


class TokenGrammar:
    """What it finds out about the schema's own states is kept for all the rows."""

    def __init__(
        self, grammar: Grammar, vocabulary: Vocabulary, usable: np.ndarray, encode: Callable[[str], list[int]]
    ) -> None:
        """`usable` marks the tokens that the model can write and that do not end its text."""
        self.grammar = grammar
        self.vocabulary = vocabulary
        self._encode = encode
        self._usable = usable
        self._walk = lru_cache(KEPT_STATES)(self._walk_from)
        self._tokenized = lru_cache(16 * KEPT_STATES)(self._tokenize)
        self._tokens_at = lru_cache(2)(self._tokens_by_node)
        self._has_slots = np.isin(np.arange(len(grammar.automaton) + 1), list(grammar.slot_edges))

    def spelling(self, token: int, opening: bool) -> bytes:
        return (self.vocabulary.opening_spellings if opening else self.vocabulary.spellings)[token] or b""

    def options(self, row: RowGrammar, state: State, opening: bool) -> Options:
        """A token is listed once for each state that it may lead to."""
        if isinstance(state, Quoting):
            quoted = list(self._from_node(row, 0, state, opening))
            return Options(np.array([token for token, _ in quoted], int), [each for _, each in quoted])

        tokens, targets, doors = self._walk(state, opening)
        alive = row.distances[targets] >= 0
        entered = ((node, entry) for node, door in doors for entry in row.entries(door))
        quoted = [pair for node, entry in entered for pair in self._from_node(row, node, entry, opening)]
        if not quoted:
            return Options(tokens[alive], targets[alive])
        states = [*targets[alive].tolist(), *(each for _, each in quoted)]
        return Options(np.r_[tokens[alive], [token for token, _ in quoted]], states)

    def dictated(self, row: RowGrammar, state: State, opening: bool, begun: bytes = b"") -> list[tuple[int, State]]:
        """Give the tokenizer's own tokens for the bytes that must follow `state`, each with the state after it.

        With `begun`, they start with those bytes, which led to `state`. The last ones are left out where a longer token
        could take their place, since the model would never have seen the text cut there.
        """
        forced, states = row.forced(state)
        if not forced or not isinstance(state, int):
            return []
        text = begun + forced
        after = [None] * (len(begun) - 1) + [state] * bool(begun) + states
        following = {byte for byte, _ in row.moves(states[-1])}
        found: list[tuple[int, State | None]] = []
        place = 0
        for token in self._tokenized(text, opening):
            if self._could_go_on(text[place:], following):
                break
            place += len(self.spelling(token, opening and not found))
            found.append((token, after[place - 1]))
        if not found or found[-1][1] is None:
            return []
        return [(token, state if each is None else each) for token, each in found]

    def _could_go_on(self, rest: bytes, following: set[int]) -> bool:
        node: int | None = 0
        for byte in rest:
            if (node := self.vocabulary.children[node or 0].get(byte)) is None:
                return False
        return not following.isdisjoint(self.vocabulary.children[node or 0])

    def _tokenize(self, text: bytes, opening: bool) -> list[int]:
        """Give nothing if the tokens do not spell `text` again, as when it ends inside a character."""
        words = text.decode(errors="ignore")
        for tokens in (self._encode(words), self._encode(DECOY + words)[len(self._encode(DECOY)) :]):
            if all(token < len(self._usable) and self._usable[token] for token in tokens):
                spelled = [self.spelling(token, opening and not place) for place, token in enumerate(tokens)]
                if all(spelled) and text.startswith(b"".join(spelled)):
                    return tokens
        return []

    def _from_node(self, row: RowGrammar, node: int, state: State, opening: bool) -> Iterator[tuple[int, State]]:
        """Walk the vocabulary's trie and the row's grammar together. Few of the paths last for more than a word."""
        children = self.vocabulary.children
        tokens_at = self._tokens_at(opening)
        waiting = [(node, state)]
        while waiting:
            node, state = waiting.pop()
            for byte, following in row.moves(state) if children[node] else ():
                if (child := children[node].get(byte)) is not None:
                    waiting.append((child, following))
                    yield from ((token, following) for token in tokens_at.get(child, ()))

    def _nodes(self, opening: bool) -> np.ndarray:
        """Give each token's node, or 0 for one that is not usable or spells nothing."""
        vocabulary = self.vocabulary
        nodes = vocabulary.opening_nodes if opening and vocabulary.opening_nodes is not None else vocabulary.nodes
        return np.where(self._usable, nodes, 0).clip(min=0)

    def _tokens_by_node(self, opening: bool) -> dict[int, list[int]]:
        found = defaultdict(list)
        for token, node in enumerate(self._nodes(opening).tolist()):
            found[node].append(token)
        return dict(found)

    def _walk_from(self, state: int, opening: bool) -> tuple[np.ndarray, np.ndarray, list[tuple[int, int]]]:
        """Give the tokens that pass no slot, and their targets. Also give each node at which a slot could begin."""
        table, kinds = self.grammar.table
        reached = _reached(table, self.vocabulary.parents, kinds[self.vocabulary.last_bytes], state)
        nodes = self._nodes(opening)
        tokens = np.flatnonzero((nodes > 0) & (reached[nodes] >= 0))
        doors = np.flatnonzero(self._has_slots[reached])
        return tokens, reached[nodes[tokens]], list(zip(doors.tolist(), reached[doors].tolist(), strict=True))


@njit(cache=True)
def _reached(table: np.ndarray, parents: np.ndarray, kinds: np.ndarray, start: int) -> np.ndarray:
    states = np.full(len(parents), start, np.int32)
    for node in range(1, len(parents)):
        before = states[parents[node]]
        states[node] = table[kinds[node], before] if before >= 0 else -1
    return states
