"""One reader for every kind of table. The first bytes decide the format where they can, and the suffix otherwise."""

import re
from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.tables.delimited import delimited_chunks, line_chunks
from stillroom.core.tables.json_lines import json_chunks
from stillroom.core.tables.names import distinct_names
from stillroom.core.tables.options import MAX_CELL_CHARACTERS, TableOptions
from stillroom.core.tables.streams import Stream, choose_encoding, damaged, decoded_lines, on_disk, opened, too_long


class ArrowFrame(Protocol):
    """What polars frames, pandas frames and Arrow tables have in common."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Source: TypeAlias = str | Path | ArrowFrame

_PARQUET_ROWS = 32_768
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_OTHER_ARCHIVES = re.compile(rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf")


def source_name(source: Source) -> str:
    if isinstance(source, str | PathLike):
        return "standard input" if str(source) == "-" else str(source)
    return "the data frame"


def read_table(source: Source, options: TableOptions, expected: tuple[str, ...] = ()) -> pl.DataFrame:
    return pl.concat(read_chunks(source, options, 65_536, expected), rechunk=True)


def read_chunks(
    source: Source, options: TableOptions, rows: int = 4096, expected: tuple[str, ...] = ()
) -> Iterator[pl.DataFrame]:
    """Give the table in order, at most `rows` rows at a time, all with one schema.

    `expected` columns, such as those that a model remembers, mark a line as the header however odd their names.
    """
    name = source_name(source)
    options = replace(options, text_column=options.text_column or expected)
    if isinstance(source, str | PathLike):
        chunks = _file_chunks(source, options, name, rows)
    else:
        chunks = _as_polars(source).iter_slices(rows)

    done = 0
    for chunk in chunks:
        _check_cell_sizes(chunk, done, name)
        done += chunk.height
        if chunk.height:
            yield chunk
    if not done:
        raise StillroomError(
            f"{name} is empty: it has no rows of data. Check that it is the right table. "
            "If its only line is a text, pass --no-header."
        )


def _file_chunks(source: str | Path, options: TableOptions, name: str, rows: int) -> Iterator[pl.DataFrame]:
    suffix = Path(str(source).lower().removesuffix(".gz")).suffix
    with opened(source, name) as stream:
        if not stream.sample:
            return
        if suffix == ".parquet" or (stream.sample.startswith(b"PAR1") and b"\0" in stream.sample):
            with on_disk(stream) as path:
                yield from _parquet_chunks(path, name, rows)
        elif suffix == ".xlsx" or stream.sample.startswith(_WORKBOOK_STARTS):
            from stillroom.core.tables.workbooks import workbook_chunks

            with on_disk(stream) as path:
                yield from workbook_chunks(path, options, name, rows)
        elif _OTHER_ARCHIVES.match(stream.sample):
            raise StillroomError(f"{name} is compressed, and not with gzip. Unpack it first.")
        else:
            yield from _text_chunks(stream, suffix, options, rows)


def _text_chunks(stream: Stream, suffix: str, options: TableOptions, rows: int) -> Iterator[pl.DataFrame]:
    name = stream.name
    encoding = choose_encoding(stream, options.encoding)
    start = stream.sample[:1000].decode(encoding, "ignore").lstrip("\ufeff \r\n")
    if start.count("\0") > max(2, len(start) // 10):
        raise StillroomError(
            f"{name} is full of NUL bytes, so it is not a table of text, or it is UTF-16 with no byte-order mark. "
            "For that, pass --encoding utf-16-le."
        )

    looks_like_json = re.match(r'\{\s*"[^"\n]*"\s*:', start) and not (options.delimiter or options.no_header)
    if suffix in (".jsonl", ".ndjson", ".json") or (looks_like_json and suffix != ".txt"):
        with on_disk(stream) as path:
            yield from json_chunks(path, encoding, name, rows)
    else:
        read = line_chunks if suffix == ".txt" else delimited_chunks
        yield from read(decoded_lines(stream, encoding), options, name, rows)


def _parquet_chunks(path: Path, name: str, rows: int) -> Iterator[pl.DataFrame]:
    step = rows * max(1, _PARQUET_ROWS // rows)
    try:
        table = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        for offset in range(0, table.select(pl.len()).collect().item(), step):
            yield from table.slice(offset, step).collect().iter_slices(rows)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise damaged(name, "Parquet", error) from error


def _as_polars(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        names = distinct_names(map(str, frame.columns))
        return pl.DataFrame({name: _from_pandas(frame.iloc[:, i]) for i, name in enumerate(names)})
    if hasattr(frame, "__arrow_c_stream__") and hasattr(frame, "schema"):
        return pl.DataFrame(frame)
    raise StillroomError(
        f"A table is a path, a polars or pandas frame, or an Arrow table, but this is a {type(frame).__name__}. "
        'For a list of texts, pass polars.DataFrame({"text": texts}).'
    )


def _from_pandas(column: Any) -> pl.Series:
    try:
        return pl.Series(column)
    except (ImportError, TypeError, ValueError, OverflowError, NotImplementedError, pl.exceptions.PolarsError):
        # A column of mixed Python objects has no Arrow type, and pandas may be installed without pyarrow.
        cells = zip(column, column.isna(), strict=True)
        return pl.Series([None if missing else str(cell) for cell, missing in cells], dtype=pl.String)


def _check_cell_sizes(chunk: pl.DataFrame, done: int, name: str) -> None:
    for column in chunk:
        # Counting bytes is free, and a cell has at least as many bytes as characters.
        if column.dtype == pl.String and (column.str.len_bytes() > MAX_CELL_CHARACTERS).any():
            for row in (column.str.len_chars() > MAX_CELL_CHARACTERS).arg_true():
                raise too_long(name, f'in column "{column.name}" of data row {done + row + 1:,}')
