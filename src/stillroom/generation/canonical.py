"""A value as the JSON text that a schema's automaton would accept for it, if it is valid."""

import json
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from stillroom.constraints.constraint import Constraint
from stillroom.constraints.schema.subschemas import Subschema


def canonical(value: Any, rule: Constraint) -> str:
    """The automaton wants each object's keys in the schema's order, and its numbers with no needless point."""
    space = " " * (rule._whitespace > 0)
    anywhere = list(_key_orders(rule._schema))

    def spelled(value: Any, subschemas: Sequence[Subschema] = ()) -> str:
        branches = [branch for subschema in subschemas for branch in subschema.branches()]
        if isinstance(value, dict):
            own = [list(branch.schema["properties"]) for branch in branches if branch.schema.get("properties")]
            order = max(own or anywhere, key=lambda keys: (len(value.keys() & keys), -len(keys)), default=[])
            keys = sorted(value, key=lambda key: order.index(key) if key in order else len(order))
            members = (f"{spelled(str(key))}:{space}{spelled(value[key], _parts(branches, key))}" for key in keys)
            return "{" + f",{space}".join(members) + "}"
        if isinstance(value, list):
            items = (spelled(item, _parts(branches, place)) for place, item in enumerate(value))
            return "[" + f",{space}".join(items) + "]"
        if isinstance(value, float):
            return str(int(value)) if value.is_integer() else format(Decimal(repr(value)), "f")
        return json.dumps(value, ensure_ascii=False)

    return spelled(value, [Subschema.root(rule._schema)])


def _parts(branches: list[Subschema], key: str | int) -> list[Subschema]:
    """Give the subschemas of a value's member or item."""
    listed, others = ("properties", "additionalProperties") if isinstance(key, str) else ("prefixItems", "items")
    found = []
    for branch in branches:
        own = branch.schema.get(listed, ())
        if key in (own if isinstance(key, str) else range(len(own))):
            found.append(branch.child(listed, key))
        elif isinstance(branch.schema.get(others), dict):
            found.append(branch.child(others))
    return found


def _key_orders(schema: Any) -> Iterator[list[str]]:
    if isinstance(schema, dict) and isinstance(schema.get("properties"), dict):
        yield list(schema["properties"])
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _key_orders(part)
