"""Unicode classes in a pattern, such as `\\p{L}`, written out as the characters that Pydantic's engine means by
them."""

import re
from functools import lru_cache

from pydantic_core import SchemaError, SchemaValidator, core_schema

from stillroom.constraints.automata.ranges import LAST_CHARACTER, merged
from stillroom.core.errors import StillroomError

_PARTS = re.compile(r"\\[pP](?:\{[^}]*\}|\w)|\\.|\[\^?\]?|.", re.DOTALL)
SURROGATES = range(0xD800, 0xE000)


def with_explicit_classes(pattern: str, letters: str) -> str:
    """Replace each escape that has one of `letters` after its backslash."""
    parts = []
    inside = False
    for part in _PARTS.findall(pattern):
        if part[0] == "\\" and part[1:2] and part[1] in letters:
            part = _members(part) if inside else f"[{_members(part)}]"
        elif part[0] in "[]":
            inside = part[0] == "[" and not (inside and part.endswith("]"))
        parts.append(part)
    return "".join(parts)


@lru_cache(64)
def _members(escape: str) -> str:
    """Ask the engine about every character, since its version of Unicode is not Python's."""
    try:
        member = core_schema.with_default_schema(core_schema.str_schema(pattern=escape), on_error="omit")
        keep_members = SchemaValidator(core_schema.list_schema(member))
    except SchemaError:
        raise StillroomError(
            f"There is no Unicode class {escape}. Give one such as \\p{{L}} or \\p{{Greek}}."
        ) from None
    found = keep_members.validate_python([chr(code) for code in range(LAST_CHARACTER + 1) if code not in SURROGATES])
    spans = merged((code, code) for code in map(ord, found))
    return "".join(f"{re.escape(chr(low))}-{re.escape(chr(high))}" for low, high in spans)
