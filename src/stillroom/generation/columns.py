"""The columns that `generate` adds to a table."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.generation.briefing import top_level_fields, types_of
from stillroom.generation.lexemes import pointer
from stillroom.generation.sampler import EMPTY_TEXT, Sample
from stillroom.generation.settings import GenerateTableSettings

FLAT_TYPES = {"string": pl.String(), "integer": pl.Int64(), "number": pl.Float64(), "boolean": pl.Boolean()}
REASON = "reason"
INTEGER_BITS = 63


@dataclass(frozen=True)
class Columns:
    schema: Any
    settings: GenerateTableSettings
    continuous: bool
    taken: Sequence[str] = ()
    """The table's own columns."""

    def names(self) -> list[str]:
        return self.of([]).columns

    def json_names(self) -> list[str]:
        """Give those whose texts are JSON."""
        if self.schema is None:
            return []
        fields = [name for name, kind in self._fields().items() if kind is None] if self.settings.flat else ["value"]
        return [self.settings.prefix + name for name in (*fields, *["spans"] * self.settings.grounded)]

    def of(self, samples: Sequence[Sample]) -> pl.DataFrame:
        settings = self.settings

        def column(name: str, kind: pl.DataType, cells: Sequence[Any]) -> pl.Series:
            kept = [None if sample.reason else cell for sample, cell in zip(samples, cells, strict=True)]
            return pl.Series(name, kept, kind)

        texts = [sample.text for sample in samples]
        columns = []
        if settings.flat:
            columns += [column(*each) for each in self._flat(samples)]
        else:
            # Under a schema, `value` says as much as `text`, which is what most tables call their own texts.
            if not (self._explains and self.schema is not None and f"{settings.prefix}text" in self.taken):
                columns.append(column("text", pl.String(), texts))
            columns += [] if self.schema is None else [column("value", pl.String(), texts)]
        if settings.grounded:
            columns.append(
                column("spans", pl.String(), [json.dumps(each.spans, ensure_ascii=False) for each in samples])
            )
        columns.append(column("forced", pl.Boolean(), [sample.forced for sample in samples]))
        if self.continuous:
            columns.append(column("matched_unaided", pl.Boolean(), [sample.matched_unaided for sample in samples]))

        if self._explains or any(sample.reason not in (None, EMPTY_TEXT) for sample in samples):
            clashes = REASON in (each.name for each in columns) or settings.prefix + REASON in self.taken
            columns.append(
                pl.Series(f"failure_{REASON}" if clashes else REASON, [each.reason for each in samples], pl.String)
            )
        if len({each.name for each in columns}) < len(columns):
            raise StillroomError(
                "A field of the schema has the name of a column that --flat adds. Rename it, or drop --flat."
            )
        return pl.DataFrame(columns).rename(lambda name: settings.prefix + name)

    @property
    def _explains(self) -> bool:
        """Without one of these flags, there is a column of reasons only if a row needs it."""
        settings = self.settings
        return bool(settings.grounded or settings.flat or settings.endpoint or settings.examples or settings.system)

    def _fields(self) -> dict[str, pl.DataType | None]:
        """Give each top-level field's type, or None for one that is kept as JSON."""
        fields = {} if self.schema is None else top_level_fields(self.schema)
        if not fields:
            raise StillroomError("--flat needs a schema of an object with properties. Give one, or drop --flat.")
        kinds = {name: set().union(*map(types_of, each)) - {"null"} for name, each in fields.items()}
        kinds = {name: each - {"integer"} if "number" in each else each for name, each in kinds.items()}
        return {name: FLAT_TYPES.get(each.pop()) if len(each) == 1 else None for name, each in kinds.items()}

    def _flat(self, samples: Sequence[Sample]) -> list[tuple[str, pl.DataType, list[Any]]]:
        parsed = (json.loads(sample.text or "null") for sample in samples)
        values = [each if isinstance(each, dict) else {} for each in parsed]
        columns: list[tuple[str, pl.DataType, list[Any]]] = []
        for name, kind in self._fields().items():
            cells = [value.get(name) for value in values]
            if kind is None or not all(cell is None or _fits(cell, kind) for cell in cells):
                cells = [None if cell is None else json.dumps(cell, ensure_ascii=False) for cell in cells]
                kind = pl.String()
            columns.append((name, kind, cells))
            columns.append(
                (f"{name}_confidence", pl.Float32(), [(each.confidence or {}).get(name) for each in samples])
            )
            if self.settings.grounded:
                spans = [(each.spans or {}).get(pointer((name,)), (None, None)) for each in samples]
                for place, side in enumerate(("start", "end")):
                    columns.append((f"{name}_{side}", pl.Int64(), [span[place] for span in spans]))
        return columns


def _fits(cell: Any, kind: pl.DataType) -> bool:
    """A branch of the schema that names no type may give any value."""
    if type(cell) is int:
        return kind.is_numeric() and cell.bit_length() <= INTEGER_BITS
    return type(cell) is kind.to_python()
