"""From characters to the bytes that spell them: in UTF-8, and inside a JSON string."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from stillroom.constraints.automata.automaton import Automaton
from stillroom.constraints.automata.fragments import (
    EMPTY,
    ENTRY,
    EXIT,
    Fragment,
    Link,
    chain,
    choice,
    graph,
    literal,
    one_of,
    sequence,
)
from stillroom.constraints.automata.ranges import Ranges, among, digit_spans, other_than, shared

ASCII: Ranges = ((0, 0x7F),)
BASIC: Ranges = ((0, 0xD7FF), (0xE000, 0xFFFF))  # Surrogates are not characters, and get no spelling.
ASTRAL: Ranges = ((0x10000, 0x10FFFF),)
# The characters of each length in UTF-8, and the fixed bits of their first byte.
UTF8 = ((ASCII, 0), (((0x80, 0x7FF),), 0xC0), (shared(BASIC, ((0x800, 0xFFFF),)), 0xE0), (ASTRAL, 0xF0))

UNESCAPED = other_than(((0, 0x1F), *among('"\\')))
PLAIN = shared(UNESCAPED, ((0x20, 0x7E),))
SHORT_ESCAPES = {'"': '"', "\\": "\\", "/": "/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
QUOTE = literal('"')


def in_utf8(text: Automaton) -> Fragment:
    return _spelled(text, _utf8_parts, EMPTY)


def in_json(text: Automaton) -> Fragment:
    return _spelled(text, _json_parts, QUOTE)


def json_word(word: str) -> Fragment:
    if all(" " <= character <= "~" and character not in '"\\' for character in word):
        return literal(f'"{word}"')
    return in_json(Automaton.of_words([word]))


def _spelled(text: Automaton, parts: Callable[[Ranges], tuple[Fragment, Fragment]], quote: Fragment) -> Fragment:
    """`parts` gives the one-byte spellings of a set of characters, and the rest, which edges to one target share."""
    between = defaultdict(list)
    for source, low, high, target in text.edges.tolist():
        between[source + 2, target + 2].append((low, high))

    def links() -> Iterator[Link]:
        yield ENTRY, quote, 2
        yield from ((state + 2, quote, EXIT) for state in np.flatnonzero(text.accepting).tolist())
        hubs = set()
        for (source, target), characters in between.items():
            short, long = parts(tuple(characters))
            yield source, short, target
            if (hub := (long, target)) not in hubs:
                hubs.add(hub)
                yield hub, long, target
            yield source, EMPTY, hub

    return graph(links())


@lru_cache(1024)
def _utf8_parts(characters: Ranges) -> tuple[Fragment, Fragment]:
    return one_of(shared(characters, ASCII)), _utf8(shared(characters, other_than(ASCII)))


@lru_cache(1024)
def _json_parts(characters: Ranges) -> tuple[Fragment, Fragment]:
    """A plain character may be escaped only in free text. In a key or a pattern, that would take six states each."""
    plain = shared(characters, PLAIN)
    return one_of(plain), _escaped(characters if plain == PLAIN else shared(characters, other_than(PLAIN)))


@lru_cache(256)
def _utf8(characters: Ranges) -> Fragment:
    runs = [
        chain([(lead + first[0], lead + first[1]), *((0x80 + low, 0x80 + high) for low, high in rest)])
        for following, (encodable, lead) in enumerate(UTF8)
        for span in shared(characters, encodable)
        for first, *rest in digit_spans(*span, [64] * following)
    ]
    return Automaton.of(choice(*runs)).fragment


@lru_cache(256)
def _escaped(characters: Ranges) -> Fragment:
    ways = [_utf8(shared(shared(characters, UNESCAPED), other_than(PLAIN)))]
    ways += [literal("\\" + letter) for meant, letter in SHORT_ESCAPES.items() if shared(characters, among(meant))]
    ways += [_code_units(*span) for span in shared(characters, BASIC)]
    for low, high in shared(characters, ASTRAL):
        for (first, last), (start, end) in digit_spans(low - 0x10000, high - 0x10000, [1024]):
            ways.append(sequence(_code_units(0xD800 + first, 0xD800 + last), _code_units(0xDC00 + start, 0xDC00 + end)))
    return Automaton.of(choice(*ways)).fragment


def _code_units(low: int, high: int) -> Fragment:
    def hexadecimal(first: int, last: int) -> Fragment:
        digits = "0123456789abcdef"[first : last + 1]
        return one_of(among(digits + digits.upper()))

    spans = digit_spans(low, high, [16] * 3)
    return choice(*(sequence(literal("\\u"), *(hexadecimal(*digit) for digit in span)) for span in spans))
