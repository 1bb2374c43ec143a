"""Other libraries' tables as polars frames. They are known by their shape, so none of those libraries is imported."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.tables.names import distinct_names, listed

_DATASET_ROWS = 65_536


def is_frame(thing: Any) -> bool:
    return isinstance(thing, pl.DataFrame | pl.LazyFrame) or any(
        hasattr(type(thing), sign) for sign in ("columns", "column_names", "schema")
    )


def as_polars(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        names = distinct_names(map(str, frame.columns))
        return pl.DataFrame({name: _from_pandas(frame.iloc[:, i]) for i, name in enumerate(names)})
    if hasattr(frame, "with_format"):
        return _from_dataset(frame)
    if hasattr(frame, "__arrow_c_stream__") and hasattr(frame, "schema"):
        return pl.DataFrame(frame)
    raise StillroomError(
        "A table is a path, a polars or pandas frame, an Arrow table or a Hugging Face dataset, but this is a"
        f' {type(frame).__name__}. For a list of texts, pass polars.DataFrame({{"text": texts}}).'
    )


def text_table(texts: Any) -> pl.DataFrame:
    """One text, or any sequence of them, as the column `text`."""
    texts = texts.to_pylist() if hasattr(texts, "to_pylist") else texts  # Arrow's own cells are not strings.
    cells = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str | dict) else [texts]
    for cell in cells:
        if not isinstance(cell, str) and not is_missing(cell):
            raise StillroomError(
                f"Expected texts, and got the {type(cell).__name__} {str(cell)[:40]}."
                " Give a string, a list of strings or a data frame."
            )
    return pl.Series("text", [str(cell) if isinstance(cell, str) else None for cell in cells], pl.String).to_frame()


def is_missing(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else str(cell) in ("None", "nan", "<NA>")


def _from_pandas(column: Any) -> pl.Series:
    try:
        return pl.Series(column)
    except (ImportError, TypeError, ValueError, OverflowError, NotImplementedError, pl.exceptions.PolarsError):
        # A column of mixed Python objects has no Arrow type, and pandas may be installed without pyarrow.
        cells = zip(column, column.isna(), strict=True)
        return pl.Series([None if missing else str(cell) for cell, missing in cells], dtype=pl.String)


def _from_dataset(dataset: Any) -> pl.DataFrame:
    """A `ClassLabel` gives its names, and its -1 is no label."""
    if isinstance(dataset, dict):
        raise StillroomError(
            f'This dataset has the splits {listed(dataset)}. Give one of them, as in dataset["train"].'
        )
    parts = [pl.DataFrame(batch) for batch in dataset.with_format("arrow").iter(_DATASET_ROWS)]
    if not parts:
        return pl.DataFrame()
    return pl.concat(parts, how="diagonal_relaxed").with_columns(
        pl.col(name).replace_strict(range(len(kind.names)), kind.names, default=None)
        for name, kind in (dataset.features or {}).items()
        if hasattr(kind, "int2str")
    )
