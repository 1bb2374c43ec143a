"""From a schema to the set of values that it allows.

Negation is pushed down to single keywords, so no automaton of documents is ever complemented. That would be unsound,
because such an automaton leaves out valid documents: other key orders, other spacing, deeper nesting.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from stillroom.constraints.automata.automaton import Automaton, any_text
from stillroom.constraints.automata.fragments import TooLarge
from stillroom.constraints.schema import keywords, numbers, pruning
from stillroom.constraints.schema.places import NEVER, Place, Rule
from stillroom.constraints.schema.values import NO_VALUES, ArrayShape, Clause, ObjectShape, Values, all_values

MOST_ALTERNATIVES, MOST_STEPS = 200, 200_000

# In the order in which they are applied: what narrows most cheaply goes first.
PLAIN = ("type", "const", "enum", *keywords.TYPED, "propertyNames")
DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")
COMBINING = ("$ref", "allOf", "anyOf", "oneOf", "not", "if", *DEPENDENCIES)
UNENFORCEABLE = {
    "uniqueItems": "an automaton cannot remember the items so far",
    "unevaluatedItems": "it depends on how other keywords were satisfied",
    "unevaluatedProperties": "it depends on how other keywords were satisfied",
    "$dynamicRef": "its target depends on the way there",
    "$recursiveRef": "its target depends on the way there",
}
ORDER = {keyword: rank for rank, keyword in enumerate((*PLAIN, *COMBINING, *UNENFORCEABLE))}
FIRST_DRAFT = {"const": 6, "contains": 6, "propertyNames": 6, "if": 7, "prefixItems": 2020}
FIRST_DRAFT |= {"dependentRequired": 2019, "dependentSchemas": 2019}
LAST_DRAFT = {"dependencies": 7, "additionalItems": 2019}


@dataclass(frozen=True)
class Limits:
    """How far the unbounded and the very large are followed."""

    characters: int
    """In a string that has a `maxLength`, beyond its `minLength`. `items` is the same for arrays and objects."""
    items: int
    depth: int
    """Of arrays and objects in a value that the schema leaves free."""
    recursion: int
    """Times that a reference is followed within itself."""


@dataclass
class Reader:
    limits: Limits
    shortened: dict[str, None] = field(default_factory=dict)
    """A note for each stated maximum that was lowered."""
    _known: dict[Rule, Values] = field(default_factory=dict)
    _steps: int = 0

    def read(self, rule: Rule) -> Values:
        if rule not in self._known:
            self._known[rule] = self.narrowed(self.read(rule[:-1]), rule[-1]) if rule else all_values()
        return self._known[rule]

    def narrowed(self, values: Values, place: Place) -> Values:
        """Those of `values` that `place` allows."""
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise TooLarge
        if not values or isinstance(place.schema, bool):
            return values if place.schema != place.negated else NO_VALUES

        present = sorted(place.schema.keys() & ORDER.keys(), key=ORDER.__getitem__)
        if "$ref" in present and place.draft <= 7:
            present = ["$ref"]
        if not place.negated:
            return reduce(lambda left, keyword: left and self._checked(left, place, keyword), present, values)

        # A keyword from another draft is enforced, as its author meant, but validators do not count it as broken.
        present = [name for name in present if FIRST_DRAFT.get(name, 0) <= place.draft <= LAST_DRAFT.get(name, 9999)]
        broken = _union(self._checked(values, place, keyword) for keyword in present)
        return pruning.widest(broken, self.read)

    def _checked(self, values: Values, place: Place, keyword: str) -> Values:
        values = self._applied(values, place, keyword)
        if place.negated or len(values.arrays) > 1 or len(values.objects) > 1:
            values = pruning.possible(values, self.read)
        return _bounded(values, place, keyword)

    def _applied(self, values: Values, place: Place, keyword: str) -> Values:
        """Those of `values` that satisfy one keyword or, at a negated place, that break it."""
        idle = NO_VALUES if place.negated else values
        if keyword in keywords.TYPED:
            kind, allowed = keywords.TYPED[keyword]
            if not getattr(values, kind):
                return idle
            return _restricted(values, place, kind, allowed(self._shortened(place, keyword), keyword))

        match keyword:
            case "type":
                return values & _of_type(place)
            case "const" | "enum":
                return self._among(
                    values, place, place.get("enum", list) if keyword == "enum" else [place.schema[keyword]]
                )
            case "propertyNames":
                child = place.child(keyword)
                names = self.narrowed(Values(strings=any_text()), ~child if place.negated else child).strings
                if place.negated:
                    return _restricted(values, place, "objects", (ObjectShape(witnesses=(Clause(names, ()),)),))
                return _restricted(
                    values, place, "objects", (ObjectShape(clauses=(Clause(any_text() - names, NEVER),)),)
                )
            case "$ref":
                target = place.referent()
                too_deep = target.followed.count(id(target.schema)) > self.limits.recursion + 1
                return NO_VALUES if too_deep else self.narrowed(values, target)
            case "allOf" | "anyOf":
                children = [~child if place.negated else child for child in place.children(keyword)]
                if (keyword == "allOf") != place.negated:
                    return self._under_all(values, children)
                return _union(self.narrowed(values, child) for child in children)
            case "oneOf":
                return self._one_of(values, place)
            case "not":
                return self.narrowed(values, place.child(keyword) if place.negated else ~place.child(keyword))
            case "if":
                return self._conditional(values, place)
            case _ if keyword in DEPENDENCIES:
                return self._dependent(values, place, keyword)

        if _is_vacuous(values, place, keyword):
            return idle
        raise place.refusal(keyword, UNENFORCEABLE[keyword])

    def _under_all(self, values: Values, places: Iterable[Place]) -> Values:
        return reduce(self.narrowed, places, values)

    def _shortened(self, place: Place, keyword: str) -> Place:
        room = {"maxLength": self.limits.characters, "maxItems": self.limits.items, "maxProperties": self.limits.items}
        if keyword not in room or place.negated:
            return place
        minimum = keyword.replace("max", "min")
        most = room[keyword] + (place.count(minimum) if minimum in place.schema else 0)
        if place.count(keyword) <= most:
            return place
        self.shortened[f'"{keyword}" at {place.path} is lowered to {most:,}'] = None
        return place.standing_for({keyword: most})

    def _among(self, values: Values, place: Place, members: list[Any]) -> Values:
        words = frozenset(json.dumps(member) for member in members if member is None or isinstance(member, bool))
        strings = Automaton.of_words(member for member in members if isinstance(member, str))
        amounts = [member for member in members if isinstance(member, int | float) and not isinstance(member, bool)]
        built = [
            place.standing_for(
                _spelled_out(member), int("enum" in place.schema and members is place.schema["enum"]), at
            )
            for at, member in enumerate(members)
            if isinstance(member, list | dict)
        ]
        if not place.negated:
            spelled = Automaton.of_words(spelling for amount in amounts for spelling in numbers.spellings(amount))
            scalars = values & Values(words, spelled, strings)
            return _union([scalars, *(self.narrowed(values, member) for member in built)])

        others = values.numbers
        for amount in amounts:
            others = others and others & (numbers.beyond(amount, True, True) | numbers.beyond(amount, False, True))
        values = values.but(words=values.words - words, numbers=others, strings=values.strings - strings)
        return self._under_all(values, built)

    def _one_of(self, values: Values, place: Place) -> Values:
        children = place.children("oneOf")
        if place.negated:
            pairs = ((first, second) for index, first in enumerate(children) for second in children[:index])
            return _union(self._under_all(values, each) for each in [[~child for child in children], *pairs])
        return _union(
            self._under_all(values, [child, *(~other for other in children if other is not child)])
            for child in children
        )

    def _conditional(self, values: Values, place: Place) -> Values:
        def branch(condition: Place, keyword: str) -> Values:
            if keyword not in place.schema:
                return NO_VALUES if place.negated else self.narrowed(values, condition)
            child = place.child(keyword)
            return self._under_all(values, [condition, ~child if place.negated else child])

        return branch(place.child("if"), "then") | branch(~place.child("if"), "else")

    def _dependent(self, values: Values, place: Place, keyword: str) -> Values:
        broken = NO_VALUES
        for index, (name, needed) in enumerate(place.get(keyword, dict).items()):
            if isinstance(needed, list):
                mark = DEPENDENCIES.index(keyword) + 2
                then = place.standing_for({"required": place.names(keyword, needed)}, mark, index)
            else:
                then = ~place.child(keyword, name) if place.negated else place.child(keyword, name)
            present = self.narrowed(values & Values(objects=(ObjectShape(required=(name,)),)), then)
            if place.negated:
                broken |= present
            else:
                absent = _restricted(values, place, "objects", (ObjectShape(properties=((name, NEVER),)),))
                values = _bounded(pruning.possible(absent | present, self.read), place, keyword)
        return broken if place.negated else values


def _union(parts: Iterable[Values]) -> Values:
    return reduce(Values.__or__, parts, NO_VALUES)


def _restricted(values: Values, place: Place, kind: str, allowed: Any) -> Values:
    """A value of another type satisfies a typed keyword, and so cannot break it."""
    return values & (NO_VALUES if place.negated else all_values()).but(**{kind: allowed})


def _bounded(values: Values, place: Place, keyword: str) -> Values:
    if len(values.arrays) + len(values.objects) > MOST_ALTERNATIVES:
        raise place.refusal(keyword, f"it leaves more than {MOST_ALTERNATIVES} cases to tell apart")
    return values


def _of_type(place: Place) -> Values:
    everything = all_values()
    types = {
        "null": Values(words=frozenset({"null"})),
        "boolean": Values(words=frozenset({"true", "false"})),
        "string": Values(strings=everything.strings),
        "array": Values(arrays=(ArrayShape(),)),
        "object": Values(objects=(ObjectShape(),)),
        "number": Values(numbers=everything.numbers),
        "integer": Values(numbers=numbers.integers()),
    }
    given = place.schema["type"]
    names = place.names("type", [given] if isinstance(given, str) else given)
    if unknown := [name for name in names if name not in types]:
        raise place.error("type", f'is "{unknown[0]}". Choose from {", ".join(types)}')
    if not place.negated:
        return _union(types[name] for name in names)

    others = _union(types[name] for name in types if name not in names and name != "integer")
    return others.but(numbers=numbers.fractions()) if "integer" in names and others.numbers else others


def _spelled_out(member: list[Any] | dict[str, Any]) -> dict[str, Any]:
    """A schema that allows this value alone."""
    if isinstance(member, list):
        prefix = [{"const": item} for item in member]
        return {"type": "array", "prefixItems": prefix, "minItems": len(member), "items": False}
    fixed = {name: {"const": value} for name, value in member.items()}
    return {"type": "object", "properties": fixed, "required": list(member), "additionalProperties": False}


def _is_vacuous(values: Values, place: Place, keyword: str) -> bool:
    value = place.schema[keyword]
    if keyword == "uniqueItems":
        return value is False or all(shape.most is not None and shape.most < 2 for shape in values.arrays)
    if keyword.startswith("unevaluated"):
        return value is True or not (values.arrays if keyword.endswith("Items") else values.objects)
    return False
