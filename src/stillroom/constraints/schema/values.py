"""Sets of JSON values, closed under union and intersection.

The members of arrays and objects stay unread, as rules. So combined objects are merged before their keys are given an
order, and a recursive schema is followed only as far as it is written out.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from typing import Any

from stillroom.constraints.automata.automaton import NO_TEXT, Automaton, any_text
from stillroom.constraints.schema.numbers import any_number
from stillroom.constraints.schema.subschemas import Rule, Subschema


@dataclass(frozen=True)
class Tally:
    """Of the items from `start` on, between `least` and `most` are valid under `subschema`."""

    subschema: Subschema
    start: int = 0
    least: int = 1
    most: int | None = None


@dataclass(frozen=True)
class ArrayShape:
    prefix: tuple[Rule, ...] = ()
    rest: Rule = ()
    least: int = 0
    most: int | None = None
    tallies: tuple[Tally, ...] = ()
    distinct: Subschema | None = None
    """The subschema that asks for the items to differ, if one does."""

    def rule_for(self, index: int) -> Rule:
        return self.prefix[index] if index < len(self.prefix) else self.rest

    def __and__(self, other: "ArrayShape") -> "ArrayShape":
        length = max(len(self.prefix), len(other.prefix))
        return ArrayShape(
            tuple(joined(self.rule_for(index), other.rule_for(index)) for index in range(length)),
            joined(self.rest, other.rest),
            max(self.least, other.least),
            _lower(self.most, other.most),
            joined(self.tallies, other.tallies),
            self.distinct or other.distinct,
        )


@dataclass(frozen=True)
class Clause:
    names: Automaton
    rule: Rule

    def covers(self, name: str) -> bool:
        return self.names.accepts(map(ord, name))


@dataclass(frozen=True)
class ObjectShape:
    properties: tuple[tuple[str, Rule], ...] = ()
    required: tuple[str, ...] = ()
    clauses: tuple[Clause, ...] = ()
    """Every member with one of a clause's names obeys its rule."""
    witnesses: tuple[Clause, ...] = ()
    """Some member with one of a witness's names obeys its rule."""
    least: int = 0
    most: int | None = None
    least_set_at: Subschema | None = field(default=None, compare=False)

    def rule_for(self, name: str) -> Rule:
        own = (rule for key, rule in self.properties if key == name)
        return joined(*own, *(clause.rule for clause in self.clauses if clause.covers(name)))

    def names(self) -> list[str]:
        """Those under "properties" in the schema's order, and then those that it only mentions."""
        routes = [
            (subschema.route, name) for name, rule in self.properties for subschema in rule if not subschema.negated
        ]
        declared = [name for route, name in sorted(routes) if route != (-1,)]
        return list(dict.fromkeys([*declared, *self.required, *(name for name, _ in self.properties)]))

    def __and__(self, other: "ObjectShape") -> "ObjectShape":
        return ObjectShape(
            joined(self.properties, other.properties),
            joined(self.required, other.required),
            joined(self.clauses, other.clauses),
            joined(self.witnesses, other.witnesses),
            max(self.least, other.least),
            _lower(self.most, other.most),
            self.least_set_at if self.least >= other.least else other.least_set_at,
        )


@dataclass(frozen=True)
class Values:
    words: frozenset[str] = frozenset()
    """Which of null, true and false."""
    numbers: Automaton = NO_TEXT
    """Their spellings."""
    strings: Automaton = NO_TEXT
    """Their characters, with no quotes or escapes."""
    arrays: tuple[ArrayShape, ...] = ()
    objects: tuple[ObjectShape, ...] = ()

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def __or__(self, other: "Values") -> "Values":
        scalars = self.words | other.words, self.numbers | other.numbers, self.strings | other.strings
        return Values(*scalars, joined(self.arrays, other.arrays), joined(self.objects, other.objects))

    def __and__(self, other: "Values") -> "Values":
        return Values(
            self.words & other.words,
            _both(self.numbers, other.numbers, any_number()),
            _both(self.strings, other.strings, any_text()),
            joined(first & second for first, second in product(self.arrays, other.arrays)),
            joined(first & second for first, second in product(self.objects, other.objects)),
        )

    def but(self, **kinds: Any) -> "Values":
        return replace(self, **kinds)


NO_VALUES = Values()


@cache
def all_values() -> Values:
    return Values(frozenset({"null", "true", "false"}), any_number(), any_text(), (ArrayShape(),), (ObjectShape(),))


def joined(*parts: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(each for part in parts for each in part))


def _lower(first: int | None, second: int | None) -> int | None:
    return min((limit for limit in (first, second) if limit is not None), default=None)


def _both(first: Automaton, second: Automaton, everything: Automaton) -> Automaton:
    return second if first is everything else first if second is everything else first & second
