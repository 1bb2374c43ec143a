"""From a schema to the set of values that it allows.

Negation is pushed down to single keywords, so no automaton of documents is ever complemented. That would be unsound,
because such an automaton leaves out valid documents: other key orders, other spacing, deeper nesting.
"""

import json
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from stillroom.constraints.automata.automaton import Automaton, any_text
from stillroom.constraints.automata.fragments import TooLarge
from stillroom.constraints.schema import keywords, numbers, pruning
from stillroom.constraints.schema.places import NEVER, Place, Rule, is_double, likeness
from stillroom.constraints.schema.values import NO_VALUES, ArrayShape, Clause, ObjectShape, Values, all_values

MOST_ALTERNATIVES, MOST_STEPS = 200, 50_000
WAYS_TO_DIFFER = 12  # Of the many ways in which a branch of oneOf can fail the others, the simplest are kept.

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
MAXIMA = ("maxLength", "maxItems", "maxProperties")  # Last, so that lowering one can allow for all else that is asked.
ORDER = {keyword: rank for rank, keyword in enumerate((*PLAIN, *COMBINING, *MAXIMA, *UNENFORCEABLE))}
FIRST_DRAFT = {"const": 6, "contains": 6, "propertyNames": 6, "if": 7, "prefixItems": 2020}
FIRST_DRAFT |= {"dependentRequired": 2019, "dependentSchemas": 2019}
LAST_DRAFT = {"dependencies": 7, "additionalItems": 2019}


@dataclass(frozen=True)
class Limits:
    """How far the unbounded and the very large are followed."""

    characters: int
    """In a string that has a `maxLength`, beyond its shortest. `items` is the same for arrays and objects."""
    items: int
    depth: int
    """Of arrays and objects in a value that the schema leaves free."""
    recursion: int
    """Times that references may lead back to where they have been."""


@dataclass
class Reader:
    limits: Limits
    shortened: dict[str, None] = field(default_factory=dict)
    """A note for each stated maximum that was lowered."""
    _known: dict[Hashable, tuple[Rule, Values]] = field(default_factory=dict)
    _steps: int = 0

    def read(self, rule: Rule) -> Values:
        if (key := likeness(rule)) not in self._known:
            self._known[key] = rule, self._under_all(all_values(), rule)
        return self._known[key][1]

    def narrowed(self, values: Values, place: Place) -> Values:
        """Those of `values` that `place` allows."""
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise TooLarge
        if not values or isinstance(place.schema, bool):
            return values if place.schema != place.negated else NO_VALUES

        present = sorted(place.schema.keys() & ORDER.keys(), key=ORDER.__getitem__)
        if not place.negated:
            return reduce(lambda left, keyword: left and self._checked(left, place, keyword), present, values)

        # A keyword from another draft is enforced, as its author meant, but validators do not count it as broken.
        # The same goes for one beside a reference, in the drafts that ignore those.
        if "$ref" in present and place.draft <= 7:
            present = ["$ref"]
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
            return _restricted(values, place, kind, allowed(self._shortened(values, place, keyword), keyword))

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
                return NO_VALUES if target.reentries > self.limits.recursion else self.narrowed(values, target)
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

    def _shortened(self, values: Values, place: Place, keyword: str) -> Place:
        if keyword not in MAXIMA or place.negated:
            return place
        if keyword == "maxLength":
            shortest, longest = values.strings.lengths()
            most = longest or shortest + self.limits.characters
            if longest and longest <= place.count(keyword):
                return place.standing_for({keyword: longest})
        elif keyword == "maxItems":
            most = max(max(shape.least, len(shape.prefix)) for shape in values.arrays) + self.limits.items
        else:
            most = max(max(shape.least, len(shape.names())) for shape in values.objects) + self.limits.items
        if place.count(keyword) <= most:
            return place
        self.shortened[f'"{keyword}" at {place.path} is lowered to {most:,}'] = None
        return place.standing_for({keyword: most})

    def _among(self, values: Values, place: Place, members: list[Any]) -> Values:
        words = frozenset(json.dumps(member) for member in members if member is None or isinstance(member, bool))
        strings = Automaton.of_words(member for member in members if isinstance(member, str))
        amounts = [member for member in members if isinstance(member, int | float) and not isinstance(member, bool)]
        if not all(map(is_double, amounts)):
            raise place.error("const" if "const" in place.schema else "enum", "holds too large a number. Remove it")
        built = [
            place.standing_for(
                _spelled_out(member), int("enum" in place.schema and members is place.schema["enum"]), at
            )
            for at, member in enumerate(members)
            if isinstance(member, list | dict)
        ]
        if len(built) > MOST_ALTERNATIVES:
            raise place.refusal("enum", f"it lists more than {MOST_ALTERNATIVES} arrays and objects")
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

        def alone(child: Place) -> Values:
            found, own = self.narrowed(values, child), listed[child]
            room = WAYS_TO_DIFFER * len(found.objects)
            for other, theirs in listed.items():
                if other is not child and (own is None or theirs is None or not own.isdisjoint(theirs)):
                    found = self.narrowed(found, ~other)
                    found = found.but(objects=found.objects[:room])
            return found

        listed = {child: _listed(child) for child in children}
        return _union(map(alone, children))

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


def _listed(place: Place) -> set[Any] | None:
    """The scalars outside which every validator refuses a value, if the schema plainly lists them."""
    if isinstance(place.schema, bool) or "$ref" in place.schema:
        return None
    members = [place.schema["const"]] if "const" in place.schema and place.draft >= 6 else place.get("enum", list)
    return None if not members or any(isinstance(member, list | dict) for member in members) else set(members)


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
