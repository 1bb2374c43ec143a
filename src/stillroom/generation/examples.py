"""The examples that a model is shown: each one's prompt, and its output in the very form that the model is to write."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import polars as pl
from pydantic_core import to_jsonable_python

from stillroom.constraints.constraint import Constraint
from stillroom.constraints.grammar import RowGrammar
from stillroom.constraints.schema.narrowed import Style
from stillroom.constraints.schema.subschemas import Subschema
from stillroom.core.errors import StillroomError
from stillroom.core.labels import clipped
from stillroom.core.progress import warn
from stillroom.core.tables.cells import as_text
from stillroom.core.tables.names import listed, matching
from stillroom.generation.briefing import top_level_fields, types_of
from stillroom.generation.canonical import canonical

VALUE = "value"
MANY_EXAMPLES = 50


class Example(NamedTuple):
    prompt: str
    text: str
    """What its values are quoted from."""
    value: Any


def values_in(frame: pl.DataFrame, schema: Any, source: str, prompt_columns: Iterable[str]) -> list[Any]:
    """Give each row's output, from a column for each field or from the column `value`."""
    others = [name for name in frame.columns if name not in set(prompt_columns)]
    fields = {} if schema is None else top_level_fields(schema)
    columns = {field: found[0] for field in fields if (found := matching(others, field))}
    if columns and (VALUE in fields or not matching(others, VALUE)):
        cells = {
            field: [_typed(cell, fields[field]) for cell in as_text(frame[name])] for field, name in columns.items()
        }
        nullable = {field for field, each in fields.items() if any("null" in types_of(one) for one in each)}
        rows = ({field: cells[field][row] if field in cells else None for field in fields} for row in range(len(frame)))
        return [{field: cell for field, cell in row.items() if cell is not None or field in nullable} for row in rows]

    if not (found := matching(others, VALUE)):
        wanted = f'a column for each of {listed(fields)}, or one named "{VALUE}"' if fields else f'a column "{VALUE}"'
        raise StillroomError(f"{source} has no outputs for its examples. Give it {wanted}.")
    return [cell if schema is None else _typed(cell, [Subschema.root(schema)]) for cell in as_text(frame[found[0]])]


def shown(examples: list[Example], rule: Constraint, grounded: bool, source: str) -> tuple[tuple[str, str], ...]:
    """An example that breaks the constraint would teach the model what it may not write, so it is refused."""
    if len(examples) > MANY_EXAMPLES:
        warn(f"All {len(examples):,} examples of {source} go into every prompt. A handful is usually enough.")
    pairs = []
    for number, (prompt, text, value) in enumerate(examples, start=1):
        output = value if rule._schema is None else canonical(to_jsonable_python(value, by_alias=True), rule)
        if not isinstance(output, str) or not rule.accepts(output):
            raise StillroomError(
                f"Example {number} of {source} has the output {clipped(str(output))}, which {rule._description} does"
                " not allow. Correct it, or leave it out."
            )
        if (
            grounded
            and RowGrammar(rule._grammar(Style(fixed=False, grounded=True)), text).parse(output.encode())[0] is None
        ):
            warn(f"Example {number} of {source} has a value that its text lacks, which --grounded could not write.")
        pairs.append((prompt, output))
    return tuple(pairs)


def _typed(cell: str | None, subschemas: list[Subschema]) -> Any:
    """A cell is its own text where the schema takes a string, and is otherwise read as JSON."""
    if cell is None or not (cell := cell.strip()):
        return None
    if not any("string" in types_of(each) for each in subschemas):
        with suppress(ValueError):
            return json.loads(cell.lower() if cell.isalpha() else cell)
    return cell
