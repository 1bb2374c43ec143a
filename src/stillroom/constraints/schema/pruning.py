"""Dropping the alternatives that add nothing, which keeps `oneOf` and `not` from multiplying them.

These tests are cheap rather than complete. Dropping an alternative can only narrow a schema, so none bears on validity.
"""

from collections.abc import Callable

from stillroom.constraints.schema.subschemas import Rule
from stillroom.constraints.schema.values import ArrayShape, Clause, ObjectShape, Values, joined

Read = Callable[[Rule], Values]


def possible(values: Values, read: Read) -> Values:
    def fits(shape: ArrayShape | ObjectShape, needed: int) -> bool:
        return shape.most is None or needed <= shape.most

    def array(shape: ArrayShape) -> bool:
        needed = range(min(shape.least, len(shape.prefix) + 1))
        return fits(shape, shape.least) and all(read(shape.rule_for(index)) for index in needed)

    def object_(shape: ObjectShape) -> bool:
        return (
            fits(shape, max(shape.least, len(shape.required)))
            and all(read(shape.rule_for(name)) for name in shape.required)
            and all(witness.names and read(witness.rule) for witness in shape.witnesses)
        )

    return values.but(arrays=tuple(filter(array, values.arrays)), objects=tuple(filter(object_, values.objects)))


def widest(values: Values, read: Read) -> Values:
    """Without the objects that another alternative allows anyway."""

    def implies(rule: Rule, other: Rule) -> bool:
        return set(other) <= set(rule) or read(joined(rule, other)) == read(rule)

    def shows(shape: ObjectShape, witness: Clause) -> bool:
        names = filter(witness.covers, shape.required)
        return witness in shape.witnesses or any(implies(shape.rule_for(name), witness.rule) for name in names)

    def within(small: ObjectShape, large: ObjectShape) -> bool:
        return (
            set(large.required) <= set(small.required)
            and set(large.clauses) <= set(small.clauses)
            and (large.least, large.most) == (small.least, small.most)
            and all(shows(small, witness) for witness in large.witnesses)
            and all(implies(small.rule_for(name), rule) for name, rule in set(large.properties) - set(small.properties))
        )

    kept: list[ObjectShape] = []
    for shape in values.objects:
        if not any(within(shape, other) for other in kept):
            kept = [other for other in kept if not within(other, shape)] + [shape]
    return values.but(objects=tuple(kept))
