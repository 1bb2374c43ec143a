"""The automaton of a schema's documents, under the most generous limits that keep it a usable size."""

import json
from contextlib import suppress
from typing import Any

from stillroom.constraints.automata.automaton import Automaton
from stillroom.constraints.automata.fragments import MOST_EDGES, TooLarge
from stillroom.constraints.schema.narrowed import NarrowWriter, Slot, Style, fixed_punctuation
from stillroom.constraints.schema.pydantic_types import is_type, schema_of, with_plain_patterns
from stillroom.constraints.schema.reader import Limits, Reader
from stillroom.constraints.schema.subschemas import DEEPEST_NESTING, Subschema
from stillroom.constraints.schema.writer import Writer, punctuation
from stillroom.core.errors import StillroomError, first_line
from stillroom.core.progress import warn

LADDER = (
    Limits(characters=2048, items=256, depth=2, recursion=3),
    Limits(characters=512, items=32, depth=2, recursion=2),
    Limits(characters=256, items=16, depth=2, recursion=1),
    Limits(characters=128, items=8, depth=1, recursion=1),
    Limits(characters=64, items=4, depth=0, recursion=0),
)
COMFORTABLE_STATES = 150_000


def documents(schema: Any, whitespace: int, style: Style | None = None) -> tuple[Automaton, list[Slot]]:
    """With a `style`, give the narrower automaton for generating, and its slots."""
    try:
        # Unicode's classes take hundreds of states for each character, so the ASCII ones may have to serve.
        for variant in dict.fromkeys(map(json.dumps, (schema, with_plain_patterns(schema)))):
            root = Subschema.root(json.loads(variant))
            for limits in LADDER:
                with suppress(TooLarge):
                    return _within(limits, root, whitespace, style)
    except RecursionError:
        raise StillroomError(f"The schema nests too deep. Keep to {DEEPEST_NESTING} levels.") from None
    raise TooLarge


def _within(limits: Limits, root: Subschema, whitespace: int, style: Style | None) -> tuple[Automaton, list[Slot]]:
    reader = Reader(limits)
    most_states = MOST_EDGES if limits is LADDER[-1] else COMFORTABLE_STATES
    if style:  # The schema's own automaton has been built, and has given any warning.
        marks = fixed_punctuation(whitespace > 0) if style.fixed else punctuation(whitespace)
        writer = NarrowWriter(reader, marks, most_states, style=style)
        return Automaton.of(writer.value((root,))), writer.slots
    automaton = Automaton.of(Writer(reader, punctuation(whitespace), most_states).value((root,)))

    notes = list(reader.shortened)[:3] + ["and so are other maxima"] * (len(reader.shortened) > 3)
    if (limits.depth, limits.recursion) != (LADDER[0].depth, LADDER[0].recursion):
        notes.append(f"free values nest at most {limits.depth} deep, and recursion goes {limits.recursion} deep")
    if notes and not automaton:
        raise StillroomError(
            f"No text satisfies the schema once it is narrowed to a usable size: {'; '.join(notes)}. Make it smaller."
        )
    if notes:
        warn(f"The schema is narrowed to keep its automaton small: {'; '.join(notes)}.")
    return automaton, []


def as_json(schema: Any) -> Any:
    try:
        if is_type(schema):
            schema = schema_of(schema)
        elif hasattr(schema, "model_json_schema"):
            schema = schema.model_json_schema()
        return json.loads(schema if isinstance(schema, str | bytes) else json.dumps(schema))
    except (TypeError, ValueError, RuntimeError) as error:  # Pydantic's own errors are among the last.
        cause, remedy = first_line(error), "Give a dict, its JSON text, or a type that Pydantic knows"
        raise StillroomError(f"The schema is not JSON: {cause}. {remedy}.") from None
