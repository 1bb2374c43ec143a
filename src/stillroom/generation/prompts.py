"""A prompt for each row of a table, or for each of some texts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from stillroom.core.tables.cells import as_text, joined
from stillroom.core.tables.columns import choose_text_columns, find_column
from stillroom.core.tables.names import matching
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import Source, read_table, source_name
from stillroom.generation.briefing import top_level_fields
from stillroom.generation.examples import VALUE, Example, values_in

# {name} stands for a column, and {{name}} for itself. Braces around JSON, which has quotes, are left alone.
_FIELD = re.compile(r'\{(\{[^{}"\n]+\})\}|\{ *([^{}"\s][^{}"\n]*?) *\}')
TEXT = "text"


class Asked(NamedTuple):
    prompt: str
    text: str
    """What a grounded value is quoted from. Offsets count its characters."""


@dataclass(frozen=True)
class Template:
    prompt: str
    columns: Mapping[str, tuple[str, ...]]
    """The columns that fill each of the prompt's fields."""

    @classmethod
    def of(cls, prompt: str, frame: pl.DataFrame, options: TableOptions, source: str) -> "Template":
        if fields := fields_of(prompt):
            return cls(prompt, {field: (find_column(frame, field, source, "{name} in --prompt"),) for field in fields})
        return cls(_with_text(prompt), {TEXT: choose_text_columns(frame, options, source)})

    @property
    def used(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.columns.values() for name in names))

    def rows(self, frame: pl.DataFrame, quoted: tuple[str, ...] = ()) -> list[Asked | None]:
        """A row with nothing in the prompt's columns gets None: a model would only make something up.

        Its text is its cells of the columns `quoted`, or else of all those, as they are, with a line break between
        them.
        """
        rows: list[Asked | None] = []
        for row in pl.DataFrame([as_text(frame[name]) for name in dict.fromkeys([*self.used, *quoted])]).iter_rows(
            named=True
        ):
            cells = {field: joined(row[name] for name in names) for field, names in self.columns.items()}
            text = "\n".join(row[name] or "" for name in quoted or self.used)
            rows.append(Asked(_filled(self.prompt, cells), text) if any(cells.values()) else None)
        return rows


def fields_of(prompt: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(match[2] for match in _FIELD.finditer(prompt) if match[2]))


def around(prompt: str, text: str, may_be_empty: bool, keep_spaces: bool = False) -> Asked | None:
    """Give the prompt for one text, which takes the place of {text} or else follows it."""
    if not text.strip() and not may_be_empty:
        return None
    template = prompt if f"{{{TEXT}}}" in prompt else _with_text(prompt)
    return Asked(template.replace(f"{{{TEXT}}}", text if keep_spaces else joined([text])), text)


def read_examples(table: Source, prompt: str, schema: Any, like: Template | None = None) -> list[Example]:
    """Without the main table's template, or where the examples lack its columns, their text column is looked for."""
    source = source_name(table)
    frame = read_table(table, TableOptions(), tuple(like.used) if like else ())
    outputs = [found for name in (VALUE, *top_level_fields(schema or {})) for found in matching(frame.columns, name)]
    same_columns = like and all(matching(frame.columns, name) for name in like.used)
    options = TableOptions(text_column=tuple(like.used) if like and same_columns else ())
    candidates = frame if same_columns or fields_of(prompt) else frame.drop(outputs)
    template = Template.of(prompt, candidates, options, source)
    values = values_in(frame, schema, source, template.used)
    return [Example(*row, value) for row, value in zip(template.rows(frame), values, strict=True) if row]


def _with_text(prompt: str) -> str:
    return f"{prompt}\n\n{{{TEXT}}}".lstrip()


def _filled(prompt: str, cells: Mapping[str, str]) -> str:
    return _FIELD.sub(lambda match: match[1] or cells[match[2]], prompt)
