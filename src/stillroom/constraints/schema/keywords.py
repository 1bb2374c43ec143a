"""The keywords that concern one type of value.

Each function gives the values of that type that satisfy its keyword or, in a negated subschema, those that break it.
Either answer may leave values out, and neither may take in a wrong one. That keeps narrowing sound under `not` and
`oneOf`.
"""

from collections.abc import Callable
from decimal import Decimal
from functools import partial, reduce

from stillroom.constraints.automata.automaton import NO_TEXT, Automaton, any_text
from stillroom.constraints.regex import matching
from stillroom.constraints.schema import numbers, strings
from stillroom.constraints.schema.classes import with_explicit_classes
from stillroom.constraints.schema.subschemas import NEVER, NEWEST, Subschema
from stillroom.constraints.schema.values import ArrayShape, Clause, ObjectShape, Tally
from stillroom.core.errors import StillroomError

# These keywords say what only a Pydantic type means. `pydantic_types.py` writes them, and no model is shown them.
OWN_PREFIX = "x-stillroom-"
UNICODE_PATTERN = f"{OWN_PREFIX}pattern"  # A pattern whose classes are those of Pydantic's engine.
SPELLING = f"{OWN_PREFIX}spelling"  # A pattern that a number's whole spelling matches.
FORMAT_NAME = f"{OWN_PREFIX}format"  # The format that a pattern stands in for. It enforces nothing.
NUMBER_TEXT = f"{OWN_PREFIX}number"  # A string that spells a number which is valid under this subschema.

Arrays = tuple[ArrayShape, ...]
Objects = tuple[ObjectShape, ...]


def span(subschema: Subschema, keyword: str) -> tuple[int, int | None] | None:
    """The counts that a min… or max… keyword leaves, or None if there are none."""
    count = subschema.count(keyword)
    if keyword.startswith("max"):
        return (count + 1, None) if subschema.negated else (0, count)
    return (count, None) if not subschema.negated else (0, count - 1) if count else None


def bound(subschema: Subschema, keyword: str) -> Automaton:
    strict, upward = keyword.startswith("exclusive"), "inimum" in keyword
    if strict and isinstance(subschema.schema[keyword], bool):  # Draft 4's flag, which is read with its bound.
        return NO_TEXT if subschema.negated else numbers.any_number()
    strict = strict or subschema.schema.get(f"exclusive{keyword.title()}") is True
    return numbers.beyond(subschema.number(keyword), upward != subschema.negated, strict != subschema.negated)


def multiple_of(subschema: Subschema, keyword: str) -> Automaton:
    divisor = subschema.number(keyword)
    if divisor > 0 and divisor != int(divisor) and not subschema.negated:
        return numbers.fractional_multiples(Decimal(repr(divisor)))
    if divisor <= 0 or divisor != int(divisor):
        raise subschema.refusal(keyword, f"it must be positive, and whole where it is negated, and this is {divisor}")
    found = numbers.multiples(int(divisor))
    if subschema.negated:
        found = (numbers.integers() - found) | numbers.fractions()
    # Validators divide by such a number as 5.0 in floating point.
    return found & matching(r"-?\d{1,15}(\.\d+)?") if isinstance(divisor, float) else found


def length(subschema: Subschema, keyword: str) -> Automaton:
    return strings.of_length(*counts) if (counts := span(subschema, keyword)) else NO_TEXT


def pattern(subschema: Subschema, keyword: str) -> Automaton:
    return _found_by(subschema, keyword, subschema.get(keyword, str), not subschema.negated)


def unicode_pattern(subschema: Subschema, keyword: str) -> Automaton:
    return _found_by(
        subschema, "pattern", with_explicit_classes(subschema.get(keyword, str), "wWdDsSpP"), not subschema.negated
    )


def spelling(subschema: Subschema, keyword: str) -> Automaton:
    return NO_TEXT if subschema.negated else numbers.any_number() & matching(subschema.get(keyword, str))


def format_(subschema: Subschema, keyword: str) -> Automaton:
    name = subschema.get(keyword, str)
    if subschema.negated:  # A validator need not check formats, so no string is sure to break one.
        return NO_TEXT
    if name == "regex":
        raise subschema.refusal(keyword, "regular expressions are not a regular language")
    return matching(strings.FORMATS[name]) if name in strings.FORMATS else any_text()


def item_count(subschema: Subschema, keyword: str) -> Arrays:
    return (ArrayShape(least=counts[0], most=counts[1]),) if (counts := span(subschema, keyword)) else ()


def items(subschema: Subschema, keyword: str) -> Arrays:
    if keyword == "prefixItems" or isinstance(subschema.schema[keyword], list):
        children = subschema.children(keyword)
        if not subschema.negated:
            return (ArrayShape(prefix=tuple((child,) for child in children)),)
        return tuple(ArrayShape(((),) * index + ((~child,),), least=index + 1) for index, child in enumerate(children))

    if keyword == "items":
        start = len(subschema.get("prefixItems", list)) if subschema.draft == NEWEST else 0
    elif isinstance(subschema.schema.get("items"), list):
        start = len(subschema.schema["items"])
    else:
        return () if subschema.negated else (ArrayShape(),)
    child = subschema.child(keyword)
    return (ArrayShape(tallies=(Tally(~child, start),)) if subschema.negated else ArrayShape(((),) * start, (child,)),)


def contains(subschema: Subschema, keyword: str) -> Arrays:
    child = subschema.child(keyword)
    given = subschema.schema.keys() if subschema.draft >= 2019 else ()
    least = subschema.count("minContains") if "minContains" in given else 1
    most = subschema.count("maxContains") if "maxContains" in given else None
    if not subschema.negated:
        return (ArrayShape(tallies=(Tally(child, 0, least, most),)),)
    too_few = [Tally(child, 0, 0, least - 1)] if least else []
    too_many = [] if most is None else [Tally(child, 0, most + 1)]
    return tuple(ArrayShape(tallies=(tally,)) for tally in too_few + too_many)


def property_count(subschema: Subschema, keyword: str) -> Objects:
    counts = span(subschema, keyword)
    origin = None if subschema.negated else subschema
    return (ObjectShape(least=counts[0], most=counts[1], least_set_at=origin),) if counts else ()


def required(subschema: Subschema, keyword: str) -> Objects:
    names = subschema.names(keyword, subschema.schema[keyword])
    if subschema.negated:
        return tuple(ObjectShape(properties=((name, NEVER),)) for name in names)
    return (ObjectShape(required=tuple(names)),)


def properties(subschema: Subschema, keyword: str) -> Objects:
    children = subschema.named_children(keyword).items()
    if subschema.negated:
        return tuple(ObjectShape(((name, (~child,)),), required=(name,)) for name, child in children)
    return (ObjectShape(tuple((name, (child,)) for name, child in children)),)


def pattern_properties(subschema: Subschema, keyword: str) -> Objects:
    children = subschema.named_children(keyword).items()
    if subschema.negated:
        witnesses = (Clause(_found_by(subschema, keyword, text, True), (~child,)) for text, child in children)
        return tuple(ObjectShape(witnesses=(witness,)) for witness in witnesses)
    clauses = (Clause(any_text() - _found_by(subschema, keyword, text, False), (child,)) for text, child in children)
    return (ObjectShape(clauses=tuple(clauses)),)


def additional_properties(subschema: Subschema, keyword: str) -> Objects:
    names = any_text() - Automaton.of_words(subschema.get("properties", dict))
    child = subschema.child(keyword)
    found_by = partial(_found_by, subschema, "patternProperties")
    patterns = subschema.get("patternProperties", dict)
    if subschema.negated:
        names = reduce(Automaton.__and__, (found_by(text, False) for text in patterns), names)
        return (ObjectShape(witnesses=(Clause(names, (~child,)),)),)
    names = reduce(Automaton.__sub__, (found_by(text, True) for text in patterns), names)
    return (ObjectShape(clauses=(Clause(names, (child,)),)),)


def _found_by(subschema: Subschema, keyword: str, text: str, found: bool) -> Automaton:
    """The texts in which the pattern surely is found, or surely is not."""
    try:
        text = with_explicit_classes(text, "pP")
        return strings.with_pattern(text, surely=True) if found else strings.without_pattern(text)
    except StillroomError as error:
        raise subschema.error(keyword, f"cannot be enforced. {error}") from None


TYPED: dict[str, tuple[str, Callable[[Subschema, str], Automaton | Arrays | Objects]]] = {
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), ("numbers", bound)),
    "multipleOf": ("numbers", multiple_of),
    **dict.fromkeys(("minLength", "maxLength"), ("strings", length)),
    "pattern": ("strings", pattern),
    UNICODE_PATTERN: ("strings", unicode_pattern),
    SPELLING: ("numbers", spelling),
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
