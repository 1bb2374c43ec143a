"""A row's own part of a grounded constraint: what its text offers to each slot.

The spans of a text are the paths of its suffix trie. Only the nodes that decoding visits are built, so a row costs one
pass over its text for each kind of slot.
"""

import json
import unicodedata
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np
from numba import njit

from stillroom.constraints.alignment import byte_table
from stillroom.constraints.amounts import amounts_in
from stillroom.constraints.automata.automaton import Automaton, any_text
from stillroom.constraints.schema.narrowed import Slot
from stillroom.constraints.schema.writer import quoted

LONGEST_CHECKED = 2000  # In bytes, of a span under a pattern or a length. It keeps the check linear in the text.
QUOTE = ord('"')
# Of a character: whether it is white space, a part of a word, a mark that belongs to the one before, or anything else.
SPACE, WORD, MARK, OTHER = range(4)
JOINER = "\u200d"
# These scripts put no spaces between words, so a span may begin and end at any of their letters.
UNSPACED = (
    "CJK",
    "HIRAGANA",
    "KATAKANA",
    "HALFWIDTH KATAKANA",
    "IDEOGRAPHIC",
    "THAI",
    "LAO",
    "KHMER",
    "MYANMAR",
    "HANGUL",
)

Span = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Offer:
    """The bytes that may fill one slot. A candidate runs from one of `starts` to an end no later than its `limit`."""

    data: np.ndarray
    starts: np.ndarray
    limits: np.ndarray
    """For each byte, the last end of a candidate that starts there."""
    is_end: np.ndarray
    first_character: np.ndarray
    """For each byte, the place in the row's text of a candidate that starts there."""
    last_character: np.ndarray
    check: Automaton | None = None
    """It accepts a candidate within quotes, if the slot does not take them all."""


@dataclass(frozen=True, eq=False)
class Node:
    """The candidates that begin with the same `length` bytes."""

    offer: Offer
    starts: np.ndarray
    length: int = 0

    @cached_property
    def children(self) -> dict[int, "Node"]:
        starts = self.starts[self.offer.limits[self.starts] > self.starts + self.length]
        following = self.offer.data[starts + self.length]
        return {byte: Node(self.offer, starts[following == byte], self.length + 1) for byte in set(following.tolist())}

    @cached_property
    def spans(self) -> list[Span]:
        """The places in the text of the candidates that end here."""
        offer = self.offer
        starts = self.starts[offer.is_end[self.starts + self.length]] if self.length else self.starts[:0]
        if (
            len(starts)
            and offer.check
            and not offer.check.accepts([QUOTE, *offer.data[starts[0] :][: self.length].tolist(), QUOTE])
        ):
            return []
        return list(
            zip(
                offer.first_character[starts].tolist(), offer.last_character[starts + self.length].tolist(), strict=True
            )
        )


def roots(slots: list[Slot], text: str) -> list[Node]:
    """Give each slot's trie. One with no `starts` has nothing to quote."""
    spans = _spans(text) if not all(slot.is_number for slot in slots) else None
    offers = (
        _numbers(slot.allowed, text) if slot.is_number or not spans else _within(slot.allowed, spans) for slot in slots
    )
    return [Node(offer, offer.starts) for offer in offers]


def boundaries(text: str) -> tuple[np.ndarray, np.ndarray]:
    """Mark the places, from 0 to the text's length, at which a span may start, and those at which one may end."""
    kinds = np.fromiter(map(_kind, text), int, len(text))
    joiners = np.fromiter(map(JOINER.__eq__, text), bool, len(text))
    bases = kinds[np.maximum.accumulate(np.where(kinds == MARK, 0, np.arange(len(text))))]
    before, after = np.r_[SPACE, bases], np.r_[kinds, SPACE]
    between = ~((before == WORD) & (after == WORD)) & (after != MARK) & ~np.r_[False, joiners]
    between[[0, -1]] = True
    return between & (after != SPACE), between & (before != SPACE)


@cache
def _kind(character: str) -> int:
    category = unicodedata.category(character)
    if character.isspace():
        return SPACE
    if (
        category[0] == "M" or character == JOINER or "\U0001f3fb" <= character <= "\U0001f3ff"
    ):  # The last are skin tones.
        return MARK
    is_word = category[0] in "LN" or character == "_"
    return WORD if is_word and not unicodedata.name(character, "").startswith(UNSPACED) else OTHER


@cache
def _escaped_size(character: str) -> int:
    return len(json.dumps(character, ensure_ascii=False).encode()) - 2


def _spans(text: str) -> Offer:
    data = np.frombuffer(json.dumps(text, ensure_ascii=False).encode()[1:-1], np.uint8)
    places = np.r_[0, np.fromiter(map(_escaped_size, text), int, len(text)).cumsum()]
    may_start, may_end = boundaries(text)
    is_end = np.zeros(len(data) + 1, bool)
    is_end[places[may_end]] = True
    characters = np.zeros(len(data) + 1, int)
    characters[places] = np.arange(len(places))
    limits = np.full(len(data) + 1, places[may_end].max(initial=0))
    starts = places[may_start]
    return Offer(data, starts[starts < limits[0]], limits, is_end, characters, characters)


def _within(allowed: Automaton, spans: Offer) -> Offer:
    if allowed == any_text():
        return spans
    check, table, kinds = _checker(allowed)
    limits = _last_ends(table, kinds, check.accepting, spans.data, spans.starts, spans.is_end)
    starts = spans.starts[limits[spans.starts] > spans.starts]
    return Offer(spans.data, starts, limits, spans.is_end, spans.first_character, spans.last_character, check)


@lru_cache(256)
def _checker(allowed: Automaton) -> tuple[Automaton, np.ndarray, np.ndarray]:
    check = Automaton.of(quoted(allowed))
    return check, *byte_table(check)


@njit(cache=True)
def _last_ends(
    table: np.ndarray,
    kinds: np.ndarray,
    accepting: np.ndarray,
    data: np.ndarray,
    starts: np.ndarray,
    is_end: np.ndarray,
) -> np.ndarray:
    limits = np.zeros(len(data) + 1, np.int64)
    for start in starts:
        state = table[kinds[QUOTE], 0]
        for place in range(start, min(len(data), start + LONGEST_CHECKED)):
            state = table[kinds[data[place]], state] if state >= 0 else state
            if state < 0:
                break
            closed = table[kinds[QUOTE], state]
            if is_end[place + 1] and closed >= 0 and accepting[closed]:
                limits[start] = place + 1
    return limits


def _numbers(allowed: Automaton, text: str) -> Offer:
    """The spellings stand one after another. Each is a candidate as a whole, and no part of one is."""
    amounts = [(amount.spelled, amount) for amount in amounts_in(text)]
    accepted = {spelled for spelled in dict(amounts) if allowed.accepts(spelled.encode())}
    amounts = [pair for pair in amounts if pair[0] in accepted]
    edges = np.cumsum([0, *(len(spelled) for spelled, _ in amounts)])
    limits, first, last = np.zeros((3, edges[-1] + 1), int)
    limits[edges[:-1]] = edges[1:]
    first[edges[:-1]] = [amount.start for _, amount in amounts]
    last[edges[1:]] = [amount.end for _, amount in amounts]
    data = np.frombuffer("".join(spelled for spelled, _ in amounts).encode(), np.uint8)
    return Offer(data, edges[:-1], limits, last > 0, first, last)
