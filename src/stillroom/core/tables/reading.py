"""One reader for every kind of table. The first bytes decide the format where they can, and the suffix otherwise."""

import re
from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from os.path import isdir
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.tables.delimited import delimited_chunks, line_chunks
from stillroom.core.tables.frames import as_polars
from stillroom.core.tables.json_lines import json_chunks
from stillroom.core.tables.options import MAX_CELL_CHARACTERS, TableOptions
from stillroom.core.tables.parquet import ParquetFolder, parquet_chunks
from stillroom.core.tables.streams import Stream, choose_encoding, decoded_lines, on_disk, opened, too_long


class ArrowFrame(Protocol):
    """What polars frames, pandas frames and Arrow tables have in common."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class Dataset(Protocol):
    """One of Hugging Face's."""

    def with_format(self, type: str) -> Any: ...


Source: TypeAlias = str | Path | ArrowFrame | Dataset | ParquetFolder

_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_OTHER_ARCHIVES = re.compile(rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf")


def source_name(source: Source) -> str:
    if isinstance(source, str | PathLike):
        return "standard input" if str(source) == "-" else str(source)
    return str(source.root) if isinstance(source, ParquetFolder) else "the data frame"


def is_folder(source: Source) -> bool:
    if not isinstance(source, str | PathLike) or str(source) in ("-", ""):
        return False
    return isdir(Path(source).expanduser())  # noqa: PTH112 (Path.is_dir raises where a folder may not be entered.)


def read_table(source: Source, options: TableOptions, expected: tuple[str, ...] = ()) -> pl.DataFrame:
    return pl.concat(read_chunks(source, options, 65_536, expected), rechunk=True)


def read_chunks(
    source: Source, options: TableOptions, rows: int = 4096, expected: tuple[str, ...] = (), as_written: bool = False
) -> Iterator[pl.DataFrame]:
    """Give the table in order, at most `rows` rows at a time, all with one schema.

    `expected` columns, such as those that a model remembers, mark a line as the header however odd their names. With
    `as_written`, the lists and objects of JSON Lines come as JSON text, so that none gains the keys of another.
    """
    name = source_name(source)
    options = replace(options, text_column=options.text_column or expected)
    if is_folder(source):
        source = ParquetFolder.open(Path(name).expanduser())
    if isinstance(source, ParquetFolder):
        chunks = source.chunks(rows)
    elif isinstance(source, str | PathLike):
        chunks = _file_chunks(source, options, name, rows, as_written)
    else:
        chunks = as_polars(source).iter_slices(rows)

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


def _file_chunks(
    source: str | Path, options: TableOptions, name: str, rows: int, as_written: bool
) -> Iterator[pl.DataFrame]:
    suffix = Path(str(source).lower().removesuffix(".gz")).suffix
    with opened(source, name) as stream:
        if not stream.sample:
            return
        if suffix == ".parquet" or (stream.sample.startswith(b"PAR1") and b"\0" in stream.sample):
            with on_disk(stream) as path:
                yield from parquet_chunks(path, name, rows)
        elif suffix == ".xlsx" or stream.sample.startswith(_WORKBOOK_STARTS):
            from stillroom.core.tables.workbooks import workbook_chunks

            with on_disk(stream) as path:
                yield from workbook_chunks(path, options, name, rows)
        elif _OTHER_ARCHIVES.match(stream.sample):
            raise StillroomError(f"{name} is compressed, and not with gzip. Unpack it first.")
        else:
            yield from _text_chunks(stream, suffix, options, rows, as_written)


def _text_chunks(
    stream: Stream, suffix: str, options: TableOptions, rows: int, as_written: bool
) -> Iterator[pl.DataFrame]:
    name = stream.name
    encoding = choose_encoding(stream, options.encoding)
    start = stream.sample[:1000].decode(encoding, "ignore").lstrip("\ufeff \r\n")
    if start.count("\0") > max(2, len(start) // 10):
        raise StillroomError(
            f"{name} is full of NUL bytes, so it is not a table of text, or it is UTF-16 with no byte-order mark. "
            "For that, pass --encoding utf-16-le."
        )

    looks_like_json = re.match(r'(\[\s*)?\{\s*"[^"\n]*"\s*:', start) and not (options.delimiter or options.no_header)
    if suffix in (".jsonl", ".ndjson", ".json") or (looks_like_json and suffix != ".txt"):
        with on_disk(stream) as path:
            yield from json_chunks(path, encoding, name, rows, as_written)
    else:
        read = line_chunks if suffix == ".txt" else delimited_chunks
        yield from read(decoded_lines(stream, encoding), options, name, rows)


def _check_cell_sizes(chunk: pl.DataFrame, done: int, name: str) -> None:
    for column in chunk:
        # Counting bytes is free, and a cell has at least as many bytes as characters.
        if column.dtype == pl.String and (column.str.len_bytes() > MAX_CELL_CHARACTERS).any():
            for row in (column.str.len_chars() > MAX_CELL_CHARACTERS).arg_true():
                raise too_long(name, f'in column "{column.name}" of data row {done + row + 1:,}')
