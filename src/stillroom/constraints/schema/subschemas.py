"""A subschema with what is needed to read it: its path, its draft, and where its references lead."""

import json
import math
import sys
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import referencing
import referencing.exceptions
from referencing import jsonschema as drafts

from stillroom.constraints.automata.fragments import TooLarge
from stillroom.core.errors import StillroomError

NEWEST = 2020
SPECIFICATIONS = {
    4: drafts.DRAFT4,
    6: drafts.DRAFT6,
    7: drafts.DRAFT7,
    2019: drafts.DRAFT201909,
    2020: drafts.DRAFT202012,
}
DRAFT_NAMES = {"draft-03": 3, "draft-04": 4, "draft-06": 6, "draft-07": 7, "2019-09": 2019, "2020-12": 2020}
DEEPEST_NESTING = 64
MOST_REENTRIES = 4  # No automaton follows a reference back more often.
KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}


@dataclass(frozen=True)
class Subschema:
    route: tuple[int, ...]
    """How it was reached from the root. That tells subschemas apart, and sorts them in the schema's order."""
    negated: bool
    """Whether it stands for the values that `schema` refuses."""
    schema: Any = field(compare=False)
    path: str = field(default="#", compare=False)
    draft: int = field(default=NEWEST, compare=False)
    resolver: Any = field(default=None, compare=False)
    followed: tuple[int, ...] = field(default=(), compare=False)
    """The targets of the references that led here."""

    @classmethod
    def root(cls, schema: Any) -> "Subschema":
        root = cls((), False, schema)._entered()
        resource = SPECIFICATIONS[root.draft].create_resource(schema)
        return replace(root, resolver=referencing.Registry().resolver_with_root(resource))

    @property
    def reentries(self) -> int:
        """How many of the references on the way led back to a target already entered."""
        return len(self.followed) - len(set(self.followed))

    def __invert__(self) -> "Subschema":
        return replace(self, negated=not self.negated)

    def child(self, *keys: str | int) -> "Subschema":
        """The subschema under these keys, not negated."""
        schema, route, path = self.schema, self.route, self.path
        for key in keys:
            route += (key if isinstance(key, int) else list(schema).index(key),)
            schema, path = schema[key], f"{path}/{key}"
        return replace(self, route=route, negated=False, schema=schema, path=path)._entered()

    def children(self, keyword: str) -> list["Subschema"]:
        return [self.child(keyword, index) for index in range(len(self.get(keyword, list)))]

    def named_children(self, keyword: str) -> dict[str, "Subschema"]:
        return {name: self.child(keyword, name) for name in self.get(keyword, dict)}

    def standing_for(self, schema: Any, *marks: int) -> "Subschema":
        """A schema of the reader's own making, which says the same as some part of this one."""
        return replace(self, route=(*self.route, len(self.schema), *marks), schema=schema, draft=NEWEST)._entered()

    def referent(self) -> "Subschema":
        reference = self.get("$ref", str)
        try:
            found = self.resolver.lookup(reference)
        except (referencing.exceptions.Unresolvable, ValueError, TypeError, AttributeError):
            # The last two come from a search for the target that runs into a malformed part of the schema.
            remedy = "Nothing is fetched: copy its target into the schema, under $defs, and refer to that"
            raise self.error("$ref", f'points to "{reference}", which is not in the schema. {remedy}') from None
        return replace(
            self,
            route=(*self.route, list(self.schema).index("$ref")),
            schema=found.contents,
            path=reference if reference.startswith("#/") else f"{self.path}/$ref",
            resolver=found.resolver,
            followed=(*self.followed, id(found.contents)),
        )._entered(rebased=True)

    def branches(self) -> list["Subschema"]:
        """Give it, and the subschemas that describe the same value through `$ref`, `allOf`, `anyOf` and `oneOf`."""
        if isinstance(self.schema, bool) or self.negated or self.reentries > MOST_REENTRIES:
            return []
        nested = [child for keyword in ("allOf", "anyOf", "oneOf") for child in self.children(keyword)]
        nested += [self.referent()] if "$ref" in self.schema else []
        return [self, *(branch for child in nested for branch in child.branches())]

    def listed(self) -> list[Any]:
        """Give the values that its branches name under `enum` and `const`."""
        schemas = [branch.schema for branch in self.branches()]
        constants = [schema["const"] for schema in schemas if "const" in schema]
        return [*(member for schema in schemas for member in schema.get("enum", ())), *constants]

    def get(self, keyword: str, kind: type) -> Any:
        """The keyword's value, or an empty one if it is absent."""
        value = self.schema.get(keyword, kind())
        if not isinstance(value, kind):
            raise self._mistyped(keyword, KINDS[kind])
        return value

    def number(self, keyword: str) -> int | float:
        value = self.schema[keyword]
        if isinstance(value, bool) or not isinstance(value, int | float) or not is_double(value):
            raise self._mistyped(keyword, "a number that a double can hold")
        return value

    def count(self, keyword: str) -> int:
        if (value := self.number(keyword)) < 0 or value != math.floor(value):
            raise self._mistyped(keyword, "a whole number, 0 or more")
        return int(value)

    def names(self, keyword: str, value: Any) -> list[str]:
        if not isinstance(value, list) or not all(isinstance(name, str) for name in value):
            raise self._mistyped(keyword, "a list of names")
        return value

    def error(self, keyword: str, complaint: str) -> StillroomError:
        return StillroomError(f'In the schema, "{keyword}" at {self.path} {complaint.rstrip(".")}.')

    def refusal(self, keyword: str, reason: str) -> StillroomError:
        return self.error(keyword, f"cannot be enforced: {reason}. Remove it, and check for it afterwards")

    def _mistyped(self, keyword: str, wanted: str) -> StillroomError:
        return self.error(keyword, f"is {json.dumps(self.schema[keyword])[:60]}. Make it {wanted}")

    def _entered(self, rebased: bool = False) -> "Subschema":
        if len(self.route) > 2 * DEEPEST_NESTING:
            if self.reentries:
                raise TooLarge
            raise StillroomError(f"The schema nests too deep at {self.path[:200]}. Keep to {DEEPEST_NESTING} levels.")
        if isinstance(self.schema, bool):
            return self
        if not isinstance(self.schema, dict):
            found = json.dumps(self.schema)[:60]
            raise StillroomError(f'The schema has {found} at {self.path}. Put a schema there, such as {{"type": …}}.')

        subschema = self
        if declared := self.get("$schema", str):
            subschema = replace(
                self, draft=next((DRAFT_NAMES[name] for name in DRAFT_NAMES if name in declared), NEWEST)
            )
            if subschema.draft not in SPECIFICATIONS:
                raise self.error("$schema", "names draft 3. Rewrite the schema for draft 4 or later")
        if self.get("id" if subschema.draft == 4 else "$id", str) and self.resolver and not rebased:
            resource = SPECIFICATIONS[subschema.draft].create_resource(self.schema)
            try:
                subschema = replace(subschema, resolver=self.resolver.in_subresource(resource))
            except ValueError as error:
                raise self.error("$id", f"cannot be joined to the one above it: {error}. Make each a URI") from None
        return subschema


Rule = tuple[Subschema, ...]
"""What all of these subschemas allow. The empty rule allows anything."""

NEVER: Rule = (Subschema((-1,), False, False),)


def is_double(number: int | float) -> bool:
    return abs(number) <= sys.float_info.max


def likeness(rule: Rule) -> Hashable:
    """Equal for rules that allow the same values. One subschema is the same by whichever route it is reached, so a
    definition that is used many times is read once. The caller keeps the rule, or its `id` could be reused.
    """
    if len(rule) != 1:
        return rule
    (subschema,) = rule
    return id(subschema.schema), subschema.negated, subschema.draft, frozenset(subschema.followed), subschema.reentries
