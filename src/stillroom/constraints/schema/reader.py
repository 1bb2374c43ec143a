"""From a schema to the set of values that it allows.

Negation is pushed down to single keywords, so no automaton of documents is ever complemented. That would be unsound,
because such an automaton leaves out valid documents: other key orders, other spacing, deeper nesting.
"""

import json
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from stillroom.constraints.automata.automaton import NO_TEXT, Automaton, any_text
from stillroom.constraints.automata.fragments import TooLarge
from stillroom.constraints.schema import keywords, numbers, pruning
from stillroom.constraints.schema.subschemas import NEVER, Rule, Subschema, is_double, likeness
from stillroom.constraints.schema.values import NO_VALUES, ArrayShape, Clause, ObjectShape, Values, all_values

MOST_ALTERNATIVES, MOST_STEPS = 200, 50_000
WAYS_TO_DIFFER = 12  # Of the many ways in which a branch of oneOf can fail the others, the simplest are kept.

# In the order in which they are applied: what narrows most cheaply goes first.
PLAIN = ("type", "const", "enum", *keywords.TYPED, keywords.NUMBER_TEXT, "propertyNames")
DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")
COMBINING = ("$ref", "allOf", "anyOf", "oneOf", "not", "if", *DEPENDENCIES)
UNENFORCEABLE = {
    "uniqueItems": "an automaton can remember the items so far only if they come from a list, such as an enum",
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

    def narrowed(self, values: Values, subschema: Subschema) -> Values:
        """Those of `values` that `subschema` allows."""
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise TooLarge
        if not values or isinstance(subschema.schema, bool):
            return values if subschema.schema != subschema.negated else NO_VALUES

        present = sorted(subschema.schema.keys() & ORDER.keys(), key=ORDER.__getitem__)
        if not subschema.negated:
            return reduce(lambda left, keyword: left and self._checked(left, subschema, keyword), present, values)

        # A keyword from another draft is enforced, as its author meant, but validators do not count it as broken.
        # The same goes for one beside a reference, in the drafts that ignore those.
        if "$ref" in present and subschema.draft <= 7:
            present = ["$ref"]
        present = [
            name for name in present if FIRST_DRAFT.get(name, 0) <= subschema.draft <= LAST_DRAFT.get(name, 9999)
        ]
        broken = _union(self._checked(values, subschema, keyword) for keyword in present)
        return pruning.widest(broken, self.read)

    def _checked(self, values: Values, subschema: Subschema, keyword: str) -> Values:
        values = self._applied(values, subschema, keyword)
        if subschema.negated or len(values.arrays) > 1 or len(values.objects) > 1:
            values = pruning.possible(values, self.read)
        return _bounded(values, subschema, keyword)

    def _applied(self, values: Values, subschema: Subschema, keyword: str) -> Values:
        """Those of `values` that satisfy one keyword or, in a negated subschema, that break it."""
        idle = NO_VALUES if subschema.negated else values
        if keyword in keywords.TYPED:
            kind, allowed = keywords.TYPED[keyword]
            if not getattr(values, kind):
                return idle
            return _restricted(values, subschema, kind, allowed(self._shortened(values, subschema, keyword), keyword))

        match keyword:
            case "type":
                return values & _of_type(subschema)
            case "const" | "enum":
                return self._among(
                    values, subschema, subschema.get("enum", list) if keyword == "enum" else [subschema.schema[keyword]]
                )
            case "propertyNames":
                child = subschema.child(keyword)
                names = self.narrowed(Values(strings=any_text()), ~child if subschema.negated else child).strings
                if subschema.negated:
                    return _restricted(values, subschema, "objects", (ObjectShape(witnesses=(Clause(names, ()),)),))
                return _restricted(
                    values, subschema, "objects", (ObjectShape(clauses=(Clause(any_text() - names, NEVER),)),)
                )
            case keywords.NUMBER_TEXT:
                spelled = NO_TEXT if subschema.negated else self.read((subschema.child(keyword),)).numbers
                return _restricted(values, subschema, "strings", spelled)
            case "$ref":
                target = subschema.referent()
                return NO_VALUES if target.reentries > self.limits.recursion else self.narrowed(values, target)
            case "allOf" | "anyOf":
                children = [~child if subschema.negated else child for child in subschema.children(keyword)]
                if (keyword == "allOf") != subschema.negated:
                    return self._under_all(values, children)
                return _union(self.narrowed(values, child) for child in children)
            case "oneOf":
                return self._one_of(values, subschema)
            case "not":
                return self.narrowed(
                    values, subschema.child(keyword) if subschema.negated else ~subschema.child(keyword)
                )
            case "if":
                return self._conditional(values, subschema)
            case _ if keyword in DEPENDENCIES:
                return self._dependent(values, subschema, keyword)

        if _is_vacuous(values, subschema, keyword):
            return idle
        if keyword == "uniqueItems" and not subschema.negated:  # The writer refuses items that cannot be listed.
            return _restricted(values, subschema, "arrays", (ArrayShape(distinct=subschema),))
        raise subschema.refusal(keyword, UNENFORCEABLE[keyword])

    def _under_all(self, values: Values, subschemas: Iterable[Subschema]) -> Values:
        return reduce(self.narrowed, subschemas, values)

    def _shortened(self, values: Values, subschema: Subschema, keyword: str) -> Subschema:
        if keyword not in MAXIMA or subschema.negated:
            return subschema
        if keyword == "maxLength":
            shortest, longest = values.strings.lengths()
            most = longest or shortest + self.limits.characters
            if longest and longest <= subschema.count(keyword):
                return subschema.standing_for({keyword: longest})
        elif keyword == "maxItems":
            most = max(max(shape.least, len(shape.prefix)) for shape in values.arrays) + self.limits.items
        else:
            most = max(max(shape.least, len(shape.names())) for shape in values.objects) + self.limits.items
        if subschema.count(keyword) <= most:
            return subschema
        self.shortened[f'"{keyword}" at {subschema.path} is lowered to {most:,}'] = None
        return subschema.standing_for({keyword: most})

    def _among(self, values: Values, subschema: Subschema, members: list[Any]) -> Values:
        words = frozenset(json.dumps(member) for member in members if member is None or isinstance(member, bool))
        strings = Automaton.of_words(member for member in members if isinstance(member, str))
        amounts = [member for member in members if isinstance(member, int | float) and not isinstance(member, bool)]
        if not all(map(is_double, amounts)):
            raise subschema.error(
                "const" if "const" in subschema.schema else "enum", "holds too large a number. Remove it"
            )
        built = [
            subschema.standing_for(
                _spelled_out(member), int("enum" in subschema.schema and members is subschema.schema["enum"]), at
            )
            for at, member in enumerate(members)
            if isinstance(member, list | dict)
        ]
        if len(built) > MOST_ALTERNATIVES:
            raise subschema.refusal("enum", f"it lists more than {MOST_ALTERNATIVES} arrays and objects")
        if not subschema.negated:
            spelled = Automaton.of_words(spelling for amount in amounts for spelling in numbers.spellings(amount))
            scalars = values & Values(words, spelled, strings)
            return _union([scalars, *(self.narrowed(values, member) for member in built)])

        others = values.numbers
        for amount in amounts:
            others = others and others & (numbers.beyond(amount, True, True) | numbers.beyond(amount, False, True))
        values = values.but(words=values.words - words, numbers=others, strings=values.strings - strings)
        return self._under_all(values, built)

    def _one_of(self, values: Values, subschema: Subschema) -> Values:
        children = subschema.children("oneOf")
        if subschema.negated:
            pairs = ((first, second) for index, first in enumerate(children) for second in children[:index])
            return _union(self._under_all(values, each) for each in [[~child for child in children], *pairs])

        def alone(child: Subschema) -> Values:
            found, own = self.narrowed(values, child), listed[child]
            room = WAYS_TO_DIFFER * len(found.objects)
            for other, theirs in listed.items():
                if other is not child and (own is None or theirs is None or not own.isdisjoint(theirs)):
                    found = self.narrowed(found, ~other)
                    found = found.but(objects=found.objects[:room])
            return found

        listed = {child: _listed(child) for child in children}
        return _union(map(alone, children))

    def _conditional(self, values: Values, subschema: Subschema) -> Values:
        def branch(condition: Subschema, keyword: str) -> Values:
            if keyword not in subschema.schema:
                return NO_VALUES if subschema.negated else self.narrowed(values, condition)
            child = subschema.child(keyword)
            return self._under_all(values, [condition, ~child if subschema.negated else child])

        return branch(subschema.child("if"), "then") | branch(~subschema.child("if"), "else")

    def _dependent(self, values: Values, subschema: Subschema, keyword: str) -> Values:
        broken = NO_VALUES
        for index, (name, needed) in enumerate(subschema.get(keyword, dict).items()):
            if isinstance(needed, list):
                mark = DEPENDENCIES.index(keyword) + 2
                then = subschema.standing_for({"required": subschema.names(keyword, needed)}, mark, index)
            else:
                then = ~subschema.child(keyword, name) if subschema.negated else subschema.child(keyword, name)
            present = self.narrowed(values & Values(objects=(ObjectShape(required=(name,)),)), then)
            if subschema.negated:
                broken |= present
            else:
                absent = _restricted(values, subschema, "objects", (ObjectShape(properties=((name, NEVER),)),))
                values = _bounded(pruning.possible(absent | present, self.read), subschema, keyword)
        return broken if subschema.negated else values


def _union(parts: Iterable[Values]) -> Values:
    return reduce(Values.__or__, parts, NO_VALUES)


def _restricted(values: Values, subschema: Subschema, kind: str, allowed: Any) -> Values:
    """A value of another type satisfies a typed keyword, and so cannot break it."""
    return values & (NO_VALUES if subschema.negated else all_values()).but(**{kind: allowed})


def _bounded(values: Values, subschema: Subschema, keyword: str) -> Values:
    if len(values.arrays) + len(values.objects) > MOST_ALTERNATIVES:
        raise subschema.refusal(keyword, f"it leaves more than {MOST_ALTERNATIVES} cases to tell apart")
    return values


def _of_type(subschema: Subschema) -> Values:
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
    given = subschema.schema["type"]
    names = subschema.names("type", [given] if isinstance(given, str) else given)
    if unknown := [name for name in names if name not in types]:
        raise subschema.error("type", f'is "{unknown[0]}". Choose from {", ".join(types)}')
    if not subschema.negated:
        return _union(types[name] for name in names)

    others = _union(types[name] for name in types if name not in names and name != "integer")
    return others.but(numbers=numbers.fractions()) if "integer" in names and others.numbers else others


def _listed(subschema: Subschema) -> set[Any] | None:
    """The scalars outside which every validator refuses a value, if the schema plainly lists them."""
    if isinstance(subschema.schema, bool) or "$ref" in subschema.schema:
        return None
    members = (
        [subschema.schema["const"]]
        if "const" in subschema.schema and subschema.draft >= 6
        else subschema.get("enum", list)
    )
    return None if not members or any(isinstance(member, list | dict) for member in members) else set(members)


def _spelled_out(member: list[Any] | dict[str, Any]) -> dict[str, Any]:
    """A schema that allows this value alone."""
    if isinstance(member, list):
        prefix = [{"const": item} for item in member]
        return {"type": "array", "prefixItems": prefix, "minItems": len(member), "items": False}
    fixed = {name: {"const": value} for name, value in member.items()}
    return {"type": "object", "properties": fixed, "required": list(member), "additionalProperties": False}


def _is_vacuous(values: Values, subschema: Subschema, keyword: str) -> bool:
    value = subschema.schema[keyword]
    if keyword == "uniqueItems":
        return value is False or all(shape.most is not None and shape.most < 2 for shape in values.arrays)
    if keyword.startswith("unevaluated"):
        return value is True or not (values.arrays if keyword.endswith("Items") else values.objects)
    return False
