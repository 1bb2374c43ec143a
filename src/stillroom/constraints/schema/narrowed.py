"""The narrower automaton that generating uses. Every text of it is valid under the schema.

An object with declared keys gets no others, and a number has a sane length. For a left-to-right model the spacing is
fixed, and a key that may be null is always written, so that the model has nothing to decide but the values.

When it is grounded, a free string or number is one symbol beyond the bytes, a slot, which each row fills from its own
text.
"""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, reduce

from stillroom.constraints.automata.automaton import NO_TEXT, Automaton, any_text
from stillroom.constraints.automata.fragments import (
    EMPTY,
    ENTRY,
    EXIT,
    Fragment,
    chain,
    choice,
    graph,
    literal,
    sequence,
)
from stillroom.constraints.automata.spelling import QUOTE
from stillroom.constraints.regex import matching
from stillroom.constraints.schema import numbers
from stillroom.constraints.schema.keywords import FORMAT_NAME
from stillroom.constraints.schema.subschemas import NEVER, Rule
from stillroom.constraints.schema.values import Clause, ObjectShape, Values, all_values
from stillroom.constraints.schema.writer import Punctuation, Writer, quoted

FIRST_SLOT = 256
MOST_LISTED_KEYS = 1000
GROUNDED = "x-grounded"
SANE_NUMBER = r"-?[0-9]{1,16}(\.[0-9]{1,16})?"
# A text seldom has these in the form that the schema wants.
REWRITTEN_FORMATS = ("date", "time", "date-time", "duration")


@dataclass(frozen=True)
class Slot:
    is_number: bool
    allowed: Automaton
    """The number's spellings, or the string's characters."""


@dataclass(frozen=True)
class Style:
    fixed: bool
    grounded: bool = False
    long_numbers: bool = False


@lru_cache
def fixed_punctuation(spaced: bool) -> Punctuation:
    return Punctuation(EMPTY, *(literal(mark + " " * spaced) for mark in ",:"))


@dataclass
class NarrowWriter(Writer):
    style: Style = field(kw_only=True)
    slots: list[Slot] = field(default_factory=list)

    def value(self, rule: Rule) -> Fragment:
        if self.style.grounded and _asks_grounding(rule) is False:
            return self._ungrounded.value(rule)
        return super().value(rule)

    @cached_property
    def _ungrounded(self) -> "NarrowWriter":
        return replace(self, style=replace(self.style, grounded=False), _known={})

    def _free_value(self, depth: int) -> Fragment:
        ways = [self._scalars(all_values(), ())]
        if depth:
            value = self._free_value(depth - 1)
            for brackets, member in ("[]", value), ("{}", sequence(self._key(any_text()), self.marks.colon, value)):
                members = graph([(ENTRY, EMPTY, 2), (2, member, 3), (3, self.marks.comma, 2), (3, EMPTY, EXIT)])
                ways.append(self.marks.around(brackets, members, may_be_empty=True))
        return Automaton.of(choice(*ways)).fragment

    def _scalars(self, values: Values, rule: Rule) -> Fragment:
        listed = [member for subschema in rule for member in subschema.listed()]
        words = [word for word in listed if isinstance(word, str) and values.strings.accepts(map(ord, word))]
        spelled = (each for one in listed if type(one) in (int, float) for each in numbers.spellings(one))
        amounts = values.numbers & Automaton.of_words(spelled)
        ways = [*map(literal, sorted(values.words)), *map(self._word, words), amounts.fragment]

        if free := values.numbers - amounts:
            sane = free if self.style.long_numbers else (free & matching(SANE_NUMBER)) or free
            ways.append(self._slot(Slot(True, free)) if self.style.grounded else sane.fragment)
        strings = values.strings - Automaton.of_words(words)
        written = strings & self._rewritten(rule) if self.style.grounded else strings
        if written:
            ways.append(quoted(written))
        if self.style.grounded and (copied := strings - written):
            ways.append(self._slot(Slot(False, copied)))
        return choice(*ways)

    def _rewritten(self, rule: Rule) -> Automaton:
        """Give the strings that need be no span of the text."""
        branches = [] if _asks_grounding(rule) else [branch for subschema in rule for branch in subschema.branches()]
        formatted = (
            each for each in branches if each.schema.get("format", each.schema.get(FORMAT_NAME)) in REWRITTEN_FORMATS
        )
        return reduce(Automaton.__or__, (self.reader.read((each,)).strings for each in formatted), NO_TEXT)

    def _word(self, word: str) -> Fragment:
        if not self.style.fixed:
            return super()._word(word)
        return chain([(byte, byte) for byte in json.dumps(word, ensure_ascii=False).encode(errors="replace")])

    def _key(self, names: Automaton) -> Fragment:
        if self.style.grounded and names.words(MOST_LISTED_KEYS) is None:
            return self._slot(Slot(False, names))
        return quoted(names)

    def _slot(self, slot: Slot) -> Fragment:
        if slot not in self.slots:
            self.slots.append(slot)
        symbol = FIRST_SLOT + self.slots.index(slot)
        inside = chain([(symbol, symbol)])
        return inside if slot.is_number else sequence(QUOTE, inside, QUOTE)

    def _object(self, shape: ObjectShape, last: Clause | None) -> Fragment:
        names = [name for name in shape.names() if self.reader.read(shape.rule_for(name))]
        if shape.properties and names and not last and shape.least <= len(names):
            # Further keys stay where the schema gives them a type of their own.
            typed = (each.names for each in shape.clauses if self.reader.read(each.rule) != all_values())
            others = any_text() - reduce(Automaton.__or__, typed, Automaton.of_words(names))
            shape &= ObjectShape(clauses=(Clause(others, NEVER),))
        if self.style.fixed and shape.most is None:
            nullable = (name for name in names if "null" in self.reader.read(shape.rule_for(name)).words)
            shape = replace(shape, required=(*shape.required, *nullable))
        return super()._object(shape, last)


def _asks_grounding(rule: Rule) -> bool | None:
    branches = [branch for subschema in rule for branch in subschema.branches()]
    return next((branch.get(GROUNDED, bool) for branch in branches if GROUNDED in branch.schema), None)
