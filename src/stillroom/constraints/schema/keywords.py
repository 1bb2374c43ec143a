"""The keywords that concern one type of value.

Each function gives the values of that type that satisfy its keyword or, at a negated place, those that break it. Either
answer may leave values out, and neither may take in a wrong one. That keeps narrowing sound under `not` and `oneOf`.
"""

from collections.abc import Callable
from functools import partial, reduce

from stillroom.constraints.automata.automaton import NO_TEXT, Automaton, any_text
from stillroom.constraints.regex import matching
from stillroom.constraints.schema import numbers, strings
from stillroom.constraints.schema.places import NEVER, NEWEST, Place
from stillroom.constraints.schema.values import ArrayShape, Clause, ObjectShape, Tally
from stillroom.core.errors import StillroomError

Arrays = tuple[ArrayShape, ...]
Objects = tuple[ObjectShape, ...]


def span(place: Place, keyword: str) -> tuple[int, int | None] | None:
    """The counts that a min… or max… keyword leaves, or None if there are none."""
    count = place.count(keyword)
    if keyword.startswith("max"):
        return (count + 1, None) if place.negated else (0, count)
    return (count, None) if not place.negated else (0, count - 1) if count else None


def bound(place: Place, keyword: str) -> Automaton:
    strict, upward = keyword.startswith("exclusive"), "inimum" in keyword
    if strict and isinstance(place.schema[keyword], bool):  # Draft 4's flag, which is read with its bound.
        return NO_TEXT if place.negated else numbers.any_number()
    strict = strict or place.schema.get(f"exclusive{keyword.title()}") is True
    return numbers.beyond(place.number(keyword), upward != place.negated, strict != place.negated)


def multiple_of(place: Place, keyword: str) -> Automaton:
    divisor = place.number(keyword)
    if divisor <= 0 or divisor != int(divisor):
        raise place.refusal(keyword, f"only a positive whole number can be, and this is {divisor}")
    found = numbers.multiples(int(divisor))
    if place.negated:
        found = (numbers.integers() - found) | numbers.fractions()
    # Validators divide by such a number as 5.0 in floating point.
    return found & matching(r"-?\d{1,15}(\.\d+)?") if isinstance(divisor, float) else found


def length(place: Place, keyword: str) -> Automaton:
    return strings.of_length(*counts) if (counts := span(place, keyword)) else NO_TEXT


def pattern(place: Place, keyword: str) -> Automaton:
    return _found_by(place, keyword, place.get(keyword, str), not place.negated)


def format_(place: Place, keyword: str) -> Automaton:
    name = place.get(keyword, str)
    if place.negated:  # A validator need not check formats, so no string is sure to break one.
        return NO_TEXT
    if name == "regex":
        raise place.refusal(keyword, "regular expressions are not a regular language")
    return matching(strings.FORMATS[name]) if name in strings.FORMATS else any_text()


def item_count(place: Place, keyword: str) -> Arrays:
    return (ArrayShape(least=counts[0], most=counts[1]),) if (counts := span(place, keyword)) else ()


def items(place: Place, keyword: str) -> Arrays:
    if keyword == "prefixItems" or isinstance(place.schema[keyword], list):
        children = place.children(keyword)
        if not place.negated:
            return (ArrayShape(prefix=tuple((child,) for child in children)),)
        return tuple(ArrayShape(((),) * index + ((~child,),), least=index + 1) for index, child in enumerate(children))

    if keyword == "items":
        start = len(place.get("prefixItems", list)) if place.draft == NEWEST else 0
    elif isinstance(place.schema.get("items"), list):
        start = len(place.schema["items"])
    else:
        return () if place.negated else (ArrayShape(),)
    child = place.child(keyword)
    return (ArrayShape(tallies=(Tally(~child, start),)) if place.negated else ArrayShape(((),) * start, (child,)),)


def contains(place: Place, keyword: str) -> Arrays:
    child, given = place.child(keyword), place.schema.keys() if place.draft >= 2019 else ()
    least = place.count("minContains") if "minContains" in given else 1
    most = place.count("maxContains") if "maxContains" in given else None
    if not place.negated:
        return (ArrayShape(tallies=(Tally(child, 0, least, most),)),)
    too_few = [Tally(child, 0, 0, least - 1)] if least else []
    too_many = [] if most is None else [Tally(child, 0, most + 1)]
    return tuple(ArrayShape(tallies=(tally,)) for tally in too_few + too_many)


def property_count(place: Place, keyword: str) -> Objects:
    counts, origin = span(place, keyword), None if place.negated else place
    return (ObjectShape(least=counts[0], most=counts[1], least_set_at=origin),) if counts else ()


def required(place: Place, keyword: str) -> Objects:
    names = place.names(keyword, place.schema[keyword])
    if place.negated:
        return tuple(ObjectShape(properties=((name, NEVER),)) for name in names)
    return (ObjectShape(required=tuple(names)),)


def properties(place: Place, keyword: str) -> Objects:
    children = place.named_children(keyword).items()
    if place.negated:
        return tuple(ObjectShape(((name, (~child,)),), required=(name,)) for name, child in children)
    return (ObjectShape(tuple((name, (child,)) for name, child in children)),)


def pattern_properties(place: Place, keyword: str) -> Objects:
    children = place.named_children(keyword).items()
    if place.negated:
        witnesses = (Clause(_found_by(place, keyword, text, True), (~child,)) for text, child in children)
        return tuple(ObjectShape(witnesses=(witness,)) for witness in witnesses)
    clauses = (Clause(any_text() - _found_by(place, keyword, text, False), (child,)) for text, child in children)
    return (ObjectShape(clauses=tuple(clauses)),)


def additional_properties(place: Place, keyword: str) -> Objects:
    names, child = any_text() - Automaton.of_words(place.get("properties", dict)), place.child(keyword)
    found_by = partial(_found_by, place, "patternProperties")
    patterns = place.get("patternProperties", dict)
    if place.negated:
        names = reduce(Automaton.__and__, (found_by(text, False) for text in patterns), names)
        return (ObjectShape(witnesses=(Clause(names, (~child,)),)),)
    names = reduce(Automaton.__sub__, (found_by(text, True) for text in patterns), names)
    return (ObjectShape(clauses=(Clause(names, (child,)),)),)


def _found_by(place: Place, keyword: str, text: str, found: bool) -> Automaton:
    """The texts in which the pattern surely is found, or surely is not."""
    try:
        return strings.with_pattern(text, surely=True) if found else strings.without_pattern(text)
    except StillroomError as error:
        raise place.error(keyword, f"cannot be enforced. {error}") from None


TYPED: dict[str, tuple[str, Callable[[Place, str], Automaton | Arrays | Objects]]] = {
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), ("numbers", bound)),
    "multipleOf": ("numbers", multiple_of),
    **dict.fromkeys(("minLength", "maxLength"), ("strings", length)),
    "pattern": ("strings", pattern),
    "format": ("strings", format_),
    **dict.fromkeys(("minItems", "maxItems"), ("arrays", item_count)),
    **dict.fromkeys(("prefixItems", "items", "additionalItems"), ("arrays", items)),
    "contains": ("arrays", contains),
    **dict.fromkeys(("minProperties", "maxProperties"), ("objects", property_count)),
    "required": ("objects", required),
    "properties": ("objects", properties),
    "patternProperties": ("objects", pattern_properties),
    "additionalProperties": ("objects", additional_properties),
}
