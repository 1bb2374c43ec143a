"""From a set of values to an automaton of the JSON texts that spell them."""

import json
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import combinations, product
from typing import Any

from stillroom.constraints.automata.automaton import Automaton, any_text
from stillroom.constraints.automata.fragments import (
    EMPTY,
    ENTRY,
    EXIT,
    NOTHING,
    Fragment,
    Link,
    TooLarge,
    choice,
    graph,
    literal,
    one_of,
    repeated,
    sequence,
)
from stillroom.constraints.automata.ranges import among
from stillroom.constraints.automata.spelling import in_json, json_word
from stillroom.constraints.schema.reader import UNENFORCEABLE, Reader
from stillroom.constraints.schema.subschemas import Rule, likeness
from stillroom.constraints.schema.values import ArrayShape, Clause, ObjectShape, Tally, Values, all_values, joined

MOST_DISTINCT_ITEMS = 500
MOST_IN_ANY_ORDER = 8  # Each subset of the items is a state, so more must come in the schema's order.


@dataclass(frozen=True)
class Punctuation:
    gap: Fragment
    comma: Fragment
    colon: Fragment

    def around(self, brackets: str, contents: Fragment, may_be_empty: bool) -> Fragment:
        inside = choice(sequence(contents, self.gap), EMPTY if may_be_empty else NOTHING)
        return sequence(literal(brackets[0]), self.gap, inside, literal(brackets[1]))


@lru_cache
def punctuation(whitespace: int) -> Punctuation:
    gap = Automaton.of(repeated(one_of(among(" " if whitespace == 1 else " \t\n\r")), 0, whitespace)).fragment
    return Punctuation(gap, *(Automaton.of(sequence(gap, literal(mark), gap)).fragment for mark in ",:"))


@lru_cache(256)
def quoted(strings: Automaton) -> Fragment:
    return Automaton.of(in_json(strings)).fragment


@lru_cache
def any_value(depth: int, marks: Punctuation) -> Fragment:
    ways = [_scalars(all_values())]
    if depth:
        value = any_value(depth - 1, marks)
        for brackets, member in ("[]", value), ("{}", sequence(quoted(any_text()), marks.colon, value)):
            members = graph([(ENTRY, EMPTY, 2), (2, member, 3), (3, marks.comma, 2), (3, EMPTY, EXIT)])
            ways.append(marks.around(brackets, members, may_be_empty=True))
    return Automaton.of(choice(*ways)).fragment


def _scalars(values: Values) -> Fragment:
    return choice(*map(literal, sorted(values.words)), values.numbers.fragment, quoted(values.strings))


@dataclass
class Writer:
    reader: Reader
    marks: Punctuation
    most_states: int
    _known: dict[Hashable, Fragment] = field(default_factory=dict)

    def value(self, rule: Rule) -> Fragment:
        values, key = self.reader.read(rule), likeness(rule)  # The reader keeps the rule.
        if values == all_values():
            return self._free_value(self.reader.limits.depth)
        if key not in self._known:
            objects = (self._object(*each) for shape in values.objects for each in _witnessed(shape, None))
            self._known[key] = choice(self._scalars(values, rule), *map(self._array, values.arrays), *objects)
            if self._known[key].size > self.most_states:
                raise TooLarge
        return self._known[key]

    def _free_value(self, depth: int) -> Fragment:
        return any_value(depth, self.marks)

    def _scalars(self, values: Values, rule: Rule) -> Fragment:
        return _scalars(values)

    def _word(self, word: str) -> Fragment:
        return json_word(word)

    def _key(self, names: Automaton) -> Fragment:
        return in_json(names)

    def _distinct_array(self, shape: ArrayShape) -> Fragment:
        """A junction is the set of items so far or, among many, their number and the place of the next one."""
        items = self._listed_items(shape)
        most = len(items) if shape.most is None else min(shape.most, len(items))

        def in_any_order() -> Iterator[Link]:
            for used in (each for size in range(most + 1) for each in combinations(range(len(items)), size)):
                yield (used, self.marks.comma, (used, "next")) if used else (ENTRY, EMPTY, (used, "next"))
                if len(used) >= max(shape.least, 1):
                    yield used, EMPTY, EXIT
                for place in set(range(len(items) * (len(used) < most))) - set(used):
                    yield (used, "next"), items[place], tuple(sorted((*used, place)))

        def in_order() -> Iterator[Link]:
            top = max(shape.least, 1) if most == len(items) else most
            yield ENTRY, EMPTY, (0, 0)
            for place, count in product(range(len(items)), range(top + (most == len(items)))):
                after = min(count + 1, top)
                yield (place, count), EMPTY, (place + 1, count)
                yield (place, count), items[place], (place, after, "written")
                yield (place, after, "written"), self.marks.comma, (place + 1, after)
                if after >= shape.least:
                    yield (place, after, "written"), EMPTY, EXIT

        links = in_any_order() if len(items) <= MOST_IN_ANY_ORDER else in_order()
        return self.marks.around("[]", graph(links), may_be_empty=not shape.least)

    def _listed_items(self, shape: ArrayShape) -> list[Fragment]:
        """Give the spellings of each value that an item may have."""
        assert shape.distinct is not None
        values = self.reader.read(shape.rest)
        strings, numbers = (each.words(MOST_DISTINCT_ITEMS) for each in (values.strings, values.numbers))
        if strings is None or numbers is None or values.arrays or values.objects or shape.prefix or shape.tallies:
            raise shape.distinct.refusal("uniqueItems", UNENFORCEABLE["uniqueItems"])

        by_amount: dict[float, list[Fragment]] = {}
        for spelled in numbers:
            by_amount.setdefault(float(spelled), []).append(literal(spelled))
        items: list[tuple[Any, Fragment]] = [(word, self._word(word)) for word in strings]
        items += [(amount, choice(*spellings)) for amount, spellings in sorted(by_amount.items())]
        items += [(json.loads(word), literal(word)) for word in sorted(values.words)]
        listed = [member for subschema in shape.rest for member in subschema.listed()]
        return [item for _, item in sorted(items, key=lambda pair: listed.index(pair[0]) if pair[0] in listed else 0)]

    def _array(self, shape: ArrayShape) -> Fragment:
        """A junction is the number of items so far, as far as that matters, and the count of each tally."""
        if shape.distinct:
            return self._distinct_array(shape)
        tallies = shape.tallies
        top = max(len(shape.prefix), shape.least, shape.most or 1, *(tally.start for tally in tallies))
        start = (0, (0,) * len(tallies))

        def complete(length: int, counts: tuple[int, ...]) -> bool:
            return length >= shape.least and all(n >= tally.least for n, tally in zip(counts, tallies, strict=True))

        def links() -> Iterator[Link]:
            seen: set[Hashable] = set()
            waiting = [start]
            while waiting:
                length, counts = junction = waiting.pop()
                if length and complete(*junction):
                    yield junction, EMPTY, EXIT
                if length == shape.most:
                    continue
                for ways in product(*(_ways(tally, length, n) for n, tally in zip(counts, tallies, strict=True))):
                    rule = joined(shape.rule_for(length), *(rule for rule, _ in ways))
                    following = min(length + 1, top), tuple(count for _, count in ways)
                    if not self.reader.read(rule):
                        continue
                    yield (
                        (junction, self.marks.comma, (rule, following)) if length else (ENTRY, EMPTY, (rule, following))
                    )
                    if (rule, following) not in seen:
                        yield (rule, following), self.value(rule), following
                    if following not in seen:
                        waiting.append(following)
                    seen |= {(rule, following), following}

        return self.marks.around("[]", graph(links()), complete(*start))

    def _object(self, shape: ObjectShape, last: Clause | None) -> Fragment:
        """Named members in order, then any others. A junction is the step, and the members so far.

        A repeated key replaces the earlier one when parsed. So only one unnamed member counts toward a minimum, and one
        that has to be there, `last`, goes last.
        """
        names = shape.names()
        unnamed = any_text() - Automaton.of_words(names)
        other = self._unnamed_member(shape, Clause(unnamed, ()))
        if other and shape.least_set_at and shape.least > len(names) + 1:
            raise shape.least_set_at.refusal("minProperties", "an automaton cannot tell that unnamed keys all differ")
        top = max(1, shape.least) if shape.most is None else shape.most
        if top > self.most_states:
            raise TooLarge

        def added(step: Hashable, count: int, member: Fragment | None, following: Hashable) -> Iterator[Link]:
            if member and count != shape.most:
                after = min(count + 1, top)
                yield (step, count), self.marks.comma if count else EMPTY, (step, following, after)
                if count < top:
                    yield (step, following, after), member, (following, after)

        def links() -> Iterator[Link]:
            yield ENTRY, EMPTY, (0, 0)
            for step, name in enumerate(names):
                member = self._member(self._word(name), shape.rule_for(name))
                for count in range(top + 1):
                    yield from added(step, count, member, step + 1)
                    if name not in shape.required:
                        yield (step, count), EMPTY, (step + 1, count)

            final = self._unnamed_member(shape, Clause(unnamed & last.names, last.rule)) if last else None
            for count in range(max(0, shape.least - 1), top + 1):
                yield from added(len(names), count, other, len(names))
                yield from added(len(names), count, final, "last")
                if count >= max(1, shape.least):
                    yield ("last" if last else len(names), count), EMPTY, EXIT

        return self.marks.around("{}", graph(links()), not (shape.required or shape.least or last))

    def _member(self, key: Fragment, rule: Rule) -> Fragment | None:
        return sequence(key, self.marks.colon, self.value(rule)) if self.reader.read(rule) else None

    def _unnamed_member(self, shape: ObjectShape, within: Clause) -> Fragment | None:
        regions = [within]
        for clause in shape.clauses:
            inside = [Clause(each.names & clause.names, joined(each.rule, clause.rule)) for each in regions]
            outside = [Clause(each.names - clause.names, each.rule) for each in regions]
            regions = [each for each in inside + outside if each.names and self.reader.read(each.rule)]
        members = [member for each in regions if (member := self._member(self._key(each.names), each.rule))]
        return choice(*members) if members else None


def _ways(tally: Tally, index: int, count: int) -> list[tuple[Rule, int]]:
    """What the item at `index` may be, and the tally's count after it."""
    if index < tally.start or (tally.most is None and count >= tally.least):
        return [((), count)]
    passed: list[tuple[Rule, int]] = [(() if tally.most is None else (~tally.subschema,), count)]
    return passed + [((tally.subschema,), count + 1)] * (count != tally.most)


def _witnessed(shape: ObjectShape, last: Clause | None) -> Iterator[tuple[ObjectShape, Clause | None]]:
    """Each way to provide the witnesses: by a named member, or by the last one."""
    if not shape.witnesses:
        yield shape, last
        return
    witness, shape = shape.witnesses[0], replace(shape, witnesses=shape.witnesses[1:])
    for name in filter(witness.covers, shape.names()):
        yield from _witnessed(shape & ObjectShape(((name, witness.rule),), required=(name,)), last)
    both = Clause(last.names & witness.names, joined(last.rule, witness.rule)) if last else witness
    if both.names:
        yield from _witnessed(shape, both)
