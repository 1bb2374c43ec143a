"""A value as the JSON text that a schema's automaton would accept for it, if it is valid."""

import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from stillroom.constraints.constraint import Constraint


def canonical(value: Any, rule: Constraint) -> str:
    """The automaton wants each object's keys in the schema's order, and its numbers with no needless point."""
    orders = list(_key_orders(rule._schema))
    space = " " * (rule._whitespace > 0)

    def spelled(value: Any) -> str:
        if isinstance(value, dict):
            order = max(orders, key=lambda keys: (len(value.keys() & keys), -len(keys)), default=[])
            keys = sorted(value, key=lambda key: order.index(key) if key in order else len(order))
            return "{" + f",{space}".join(f"{spelled(str(key))}:{space}{spelled(value[key])}" for key in keys) + "}"
        if isinstance(value, list):
            return "[" + f",{space}".join(map(spelled, value)) + "]"
        if isinstance(value, float):
            return str(int(value)) if value.is_integer() else format(Decimal(repr(value)), "f")
        return json.dumps(value, ensure_ascii=False)

    return spelled(value)


def _key_orders(schema: Any) -> Iterator[list[str]]:
    if isinstance(schema, dict) and isinstance(schema.get("properties"), dict):
        yield list(schema["properties"])
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _key_orders(part)
