"""Cells of any type as text, for the places that hold only text."""

import json
from collections.abc import Iterable

import polars as pl


def as_text(column: pl.Series) -> pl.Series:
    """Give a String column: nested values as JSON, NaN as null, and 1.0 as "1"."""
    dtype = column.dtype
    if dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if dtype.is_nested() or dtype in (pl.Binary, pl.Duration, pl.Object):
        return pl.Series(column.name, [_spelled(cell) for cell in column.to_list()], dtype=pl.String)
    return column.cast(pl.String)


def stripped(column: pl.Series) -> list[str | None]:
    """Give each cell as a text with no outer spaces, or None where that leaves nothing."""
    return [(cell and cell.strip()) or None for cell in as_text(column)]


def joined(cells: Iterable[str | None]) -> str:
    """A row's text columns as the one text that a model reads."""
    return "\n".join(text for cell in cells if cell and (text := cell.strip())).replace("\r\n", "\n")


def _spelled(cell: object) -> str | None:
    if cell is None:
        return None
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=_spelled)
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
