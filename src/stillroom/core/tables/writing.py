"""Writing tables a chunk at a time. A file appears whole or not at all."""

import gzip
import io
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from stillroom.core.errors import StillroomError, writing
from stillroom.core.files import atomic_file, remove_drafts, scratch_folder
from stillroom.core.progress import counted, notice
from stillroom.core.tables.cells import as_text

Write = Callable[[pl.DataFrame], None]

_TEXT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
_FORMULA = r"^[=+\-@\t\r]"
_HARMLESS = r"^[+-]([0-9.,]+([eE][+-]?[0-9]+)?%?)?$"


@contextmanager
def table_writer(
    target: str | Path | None, print_json: bool = False, json_columns: Sequence[str] = ()
) -> Iterator[Write]:
    """Give a function that appends a frame to `target`, whose suffix picks the format.

    None or "-" prints CSV, or JSON Lines with `print_json`. In JSON Lines, the texts in `json_columns` are written as
    the values that they spell.
    """
    if target is None or str(target) == "-":
        with _delimited_writer(_print, ",") as write:
            yield (lambda frame: _print(_json_lines(frame, json_columns))) if print_json else write
        return

    path = Path(target).expanduser()
    zipped = path.name.lower().endswith(".gz")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where a folder may not be entered.)
        raise StillroomError(f"{target} is a folder. Name a file, such as {path / 'predictions.csv'}.")
    if suffix not in _TEXT_SUFFIXES and (zipped or suffix not in (".parquet", ".xlsx")):
        raise StillroomError(
            f"Cannot tell which format to write from the name {target}. "
            "End it in .csv, .tsv or .jsonl (each with or without .gz), .parquet or .xlsx."
        )

    remove_drafts(path)
    with atomic_file(path) as draft, ExitStack() as stack:
        if suffix == ".xlsx":
            from stillroom.core.tables.sheets import sheet_writer

            yield stack.enter_context(sheet_writer(draft, str(target)))
        elif suffix == ".parquet":
            yield stack.enter_context(_parquet_writer(draft))
        else:
            file: Any = stack.enter_context(draft.open("wb"))
            if zipped:
                file = stack.enter_context(gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0))
            if suffix in (".csv", ".tsv"):
                yield stack.enter_context(_delimited_writer(file.write, "," if suffix == ".csv" else "\t"))
            else:
                yield lambda frame: file.write(_json_lines(frame, json_columns))


def write_label_sheet(
    target: Path, frame: pl.DataFrame, label_column: str, labels: Sequence[str], several: bool = False
) -> None:
    """Write a workbook for a person to fill in: the frame, then an empty column with a drop-down of the labels."""
    from stillroom.core.tables.sheets import fill_label_sheet

    with atomic_file(target) as draft:
        fill_label_sheet(draft, str(target), frame, label_column, labels, several)


def _print(data: bytes) -> None:
    with writing("to standard output"):
        # Bytes, so that neither the locale nor Windows line endings change the texts. A notebook takes only text.
        if hasattr(sys.stdout, "buffer"):
            sys.stdout.flush()
            sys.stdout.buffer.write(data)
        else:
            sys.stdout.write(data.decode())
        sys.stdout.flush()


@contextmanager
def _delimited_writer(send: Callable[[bytes], object], delimiter: str) -> Iterator[Write]:
    started = False
    guarded = 0

    def guard(column: pl.Series) -> pl.Series:
        nonlocal guarded
        if column.dtype.is_numeric() or column.dtype == pl.Boolean:
            return column
        text = as_text(column)
        runs = (text.str.contains(_FORMULA) & ~text.str.contains(_HARMLESS)).fill_null(False)
        guarded += int(runs.sum())
        return ("'" + text).zip_with(runs, text) if runs.any() else text

    def send_rows(columns: Iterator[pl.Series]) -> None:
        frame = pl.DataFrame({str(position): guard(column) for position, column in enumerate(columns)})
        send(frame.write_csv(separator=delimiter, include_header=False).encode())

    def write(frame: pl.DataFrame) -> None:
        nonlocal started
        if not started:
            started = True
            # The header is quoted wherever a name holds some other delimiter, since a reader goes by it alone.
            names = guard(pl.Series(frame.columns, dtype=pl.String))
            quoted = ('"' + name.replace('"', '""') + '"' if set(name) & set('\t,;|"\r\n') else name for name in names)
            send((delimiter.join(quoted) + "\n").encode())
        send_rows(frame.iter_columns())

    yield write
    if guarded:
        notice(
            f"Put a ' before {counted(guarded, 'cell')} that a spreadsheet would run as a formula. "
            "For the exact texts, write .jsonl, .parquet or .xlsx."
        )


def _json_lines(frame: pl.DataFrame, json_columns: Sequence[str] = ()) -> bytes:
    if spelled := [name for name in json_columns if name in frame.columns]:
        *earlier, last = spelled
        rows = _json_lines(frame.drop(last), earlier).splitlines()
        key = json.dumps(last).encode()
        values = frame[last].fill_null("null").str.replace_all(r"[\r\n]", " ").cast(pl.Binary)
        return b"".join(b"%s,%s:%s}\n" % (row[:-1], key, value) for row, value in zip(rows, values, strict=True))

    # polars has no JSON for bytes or Python objects, at any depth.
    opaque = [column for column in frame if column.dtype == pl.Object or "Binary" in str(column.dtype)]
    return frame.with_columns(map(as_text, opaque)).write_ndjson().encode()


@contextmanager
def _parquet_writer(draft: Path) -> Iterator[Write]:
    """polars cannot append to Parquet, so each chunk waits in a file of its own and they are streamed into one."""
    with scratch_folder(draft) as scratch:
        parts: list[Path] = []
        empty = pl.DataFrame()

        def write(frame: pl.DataFrame) -> None:
            nonlocal empty
            frame = frame.with_columns(as_text(column) for column in frame if column.dtype == pl.Object)
            empty = pl.concat([empty, frame.clear()], how="vertical_relaxed") if parts else frame.clear()
            frame.write_parquet(buffer := io.BytesIO(), compression="lz4", statistics=False)
            parts.append(Path(scratch, f"{len(parts)}.parquet"))
            parts[-1].write_bytes(buffer.getbuffer())

        yield write

        def chunks(*_: object) -> Iterator[pl.DataFrame]:
            for part in parts:
                yield pl.read_parquet(part.read_bytes()).cast(empty.schema)
                part.unlink()

        try:
            register_io_source(chunks, schema=empty.schema).sink_parquet(draft.resolve(), row_group_size=16_384)
        except pl.exceptions.PolarsError as error:
            raise OSError(str(error)) from error
