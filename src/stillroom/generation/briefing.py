"""What a model is told before each prompt: the system text, the schema's fields in words, and examples.

All of it comes before the row's own text, so that it is the same beginning for every row.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from stillroom.constraints.schema.keywords import FORMAT_NAME
from stillroom.constraints.schema.subschemas import Subschema

Turn = dict[str, str]

KINDS = {"string": "text", "integer": "whole number", "boolean": "true or false", "array": "list"}
MOST_MEMBERS_SHOWN = 50
DEEPEST_SHOWN = 4
COPY = "Copy each value exactly from the text."
USE_NULL = "If the text does not give one, use null."


@dataclass(frozen=True)
class Briefing:
    system: str = ""
    examples: tuple[tuple[str, str], ...] = ()
    """Each example's prompt, and its output."""

    @classmethod
    def of(cls, system: str | None, schema: Any, grounded: bool) -> "Briefing":
        guide = "" if schema is None else in_words(schema, grounded)
        return cls("\n\n".join(part for part in (system, guide) if part))

    def turns(self, prompt: str, system_role: bool = True) -> list[Turn]:
        turns = [
            {"role": role, "content": content}
            for pair in (*self.examples, (prompt,))
            for role, content in zip(("user", "assistant"), pair, strict=False)
        ]
        if self.system and system_role:
            return [{"role": "system", "content": self.system}, *turns]
        turns[0]["content"] = f"{self.system}\n\n{turns[0]['content']}" if self.system else turns[0]["content"]
        return turns

    def plain(self, prompt: str) -> str:
        """Give it as one text, for a model with no chat template."""
        if self == Briefing():
            return prompt
        shown = [self.system, *(f"{asked}\n{output}" for asked, output in self.examples), f"{prompt}\n"]
        return "\n\n".join(part for part in shown if part.strip()).rstrip("\n") + "\n"


def in_words(schema: Any, grounded: bool = False) -> str:
    root = Subschema.root(schema)
    fields = list(_fields(root, 0))
    shape = "with these fields:" if fields and "list" not in _kinds(root) else f"as: {_kinds(root)}."
    lines = [_description(root), f"Answer in JSON, {shape}", *fields]
    if grounded:
        lines.append(f"{COPY} {USE_NULL}" if any("null" in line for line in lines) else COPY)
    return "\n".join(filter(None, lines))


def top_level_fields(schema: Any) -> dict[str, list[Subschema]]:
    """Give each key that the document may have, with the subschemas that describe its value."""
    fields: dict[str, list[Subschema]] = {}
    for branch in Subschema.root(schema).branches():
        for name, child in branch.named_children("properties").items():
            fields.setdefault(name, []).append(child)
    return fields


def types_of(subschema: Subschema) -> set[str]:
    """Give the JSON types that its branches name, or that their listed values have."""
    named = [branch.schema.get("type", []) for branch in subschema.branches()]
    of_value = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
    listed = {of_value.get(type(member), "null") for member in subschema.listed()}
    return listed.union(*([each] if isinstance(each, str) else each for each in named))


def _fields(subschema: Subschema, depth: int) -> Iterator[str]:
    shown = set()
    for branch in subschema.branches() if depth < DEEPEST_SHOWN and not subschema.reentries else ():
        if isinstance(branch.schema.get("items"), dict):
            yield from _fields(branch.child("items"), depth)
        for name, child in branch.named_children("properties").items():
            line = f"{'  ' * depth}- {name} ({_kinds(child)}): {_description(child)}".removesuffix(": ")
            if line not in shown and child.schema is not False:
                shown.add(line)
                yield line
                yield from _fields(child, depth + 1)


def _kinds(subschema: Subschema) -> str:
    schemas = [branch.schema for branch in subschema.branches()]
    members = [json.dumps(member, ensure_ascii=False) for member in subschema.listed()]
    words = members if len(members) <= MOST_MEMBERS_SHOWN else ["a name from a fixed list"]
    for schema in (each for each in schemas if "enum" not in each and "const" not in each):
        kinds = [schema["type"]] if isinstance(schema.get("type"), str) else schema.get("type", [])
        form = schema.get("format", schema.get(FORMAT_NAME))
        words += [form if kind == "string" and form else KINDS.get(kind, kind) for kind in kinds]
    return " or ".join(dict.fromkeys(words)) or "any value"


def _description(subschema: Subschema) -> str:
    described = (branch.schema.get("description") for branch in subschema.branches())
    return " ".join(str(next(filter(None, described), "")).split())
