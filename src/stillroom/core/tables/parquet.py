"""Parquet: one file, or a folder of them as Spark, Ray and Hugging Face write it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.progress import counted, notice
from stillroom.core.tables.names import listed
from stillroom.core.tables.streams import damaged

_ROWS_READ = 32_768
_TABLE_LOGS = ("_delta_log", ".hoodie")
_TEXTS = (pl.String, pl.Categorical, pl.Enum)
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Part:
    path: Path
    rows: int
    partition: dict[str, str | None]
    """The columns that only the folders' names hold, as in `country=fr`."""


@dataclass(frozen=True)
class ParquetFolder:
    root: Path
    parts: Sequence[Part]
    schema: pl.Schema

    @classmethod
    def open(cls, root: Path) -> "ParquetFolder":
        parts, shapes = [], []
        for path in _files(root):
            with _scanned(path, str(path)) as table:
                empty, rows = table.clear().collect(), table.select(pl.len()).collect().item()
            named = (folder.split("=", 1) for folder in path.relative_to(root).parent.parts if "=" in folder)
            partition = {
                key: None if value == _NO_VALUE else unquote(value) for key, value in named if key not in empty
            }
            parts.append(Part(path, rows, partition))
            shapes.append(_with(empty, partition))
            if odd := set(shapes[0].columns) ^ set(shapes[-1].columns):
                raise StillroomError(
                    f"{parts[0].path} and {path} are not parts of one table: only one has {listed(sorted(odd))}."
                    " Move one of them out of the folder."
                )
        return cls(root, parts, pl.Schema({name: _type(root, name, shapes) for name in shapes[0].columns}))

    def chunks(self, rows: int) -> Iterator[pl.DataFrame]:
        """None has rows of two files."""
        for part in self.parts:
            for chunk in parquet_chunks(part.path, str(part.path), rows):
                given = _with(chunk, part.partition).select(self.schema.names())
                yield pl.DataFrame([_widened(column, self.schema[column.name], part.path) for column in given])


def parquet_chunks(path: Path, name: str, rows: int) -> Iterator[pl.DataFrame]:
    step = rows * max(1, _ROWS_READ // rows)
    with _scanned(path, name) as table:
        for offset in range(0, table.select(pl.len()).collect().item(), step):
            yield from table.slice(offset, step).collect().iter_slices(rows)


@contextmanager
def _scanned(path: Path, name: str) -> Iterator[pl.LazyFrame]:
    try:
        yield pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise damaged(name, "Parquet", error) from error


def _files(root: Path) -> list[Path]:
    """By name, with part-2 before part-10."""

    def order(path: Path) -> list[str | int]:
        return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split("([0-9]+)", path.as_posix()))]

    if any((root / name).is_dir() for name in _TABLE_LOGS) or any(root.glob("metadata/*.metadata.json")):
        raise StillroomError(
            f"{root} is a Delta, Hudi or Iceberg table, whose files also hold deleted rows. Export it as plain Parquet."
        )
    found = list(_below(root, set()))
    files = sorted((path for path in found if path.suffix.lower() == ".parquet"), key=order)
    if not files:
        raise StillroomError(f"{root} is a folder with no .parquet files. Name one table in it.")
    if others := sorted(path.name for path in set(found) - set(files)):
        notice(f"{root}: leaving out {counted(len(others), 'other file')}, such as {listed(others[:3])}.")
    return files


def _below(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Links are followed, each folder once. A name that starts with a dot or an underscore is a writer's own note."""
    seen.add(folder.resolve())
    try:
        for path in sorted(path for path in folder.iterdir() if not path.name.startswith((".", "_"))):
            if not path.is_dir():
                yield path
            elif path.resolve() not in seen:
                yield from _below(path, seen)
    except OSError as error:
        raise StillroomError(f"Cannot read {folder}: {error.strerror}. Check its permissions.") from error


def _widened(column: pl.Series, kind: pl.DataType, path: Path) -> pl.Series:
    if column.dtype in (kind, pl.Null):
        return column.cast(kind)
    with suppress(pl.exceptions.PolarsError):
        if (wide := column.cast(kind)).cast(column.dtype).equals(column):
            return wide
    raise StillroomError(
        f'{path} has "{column.name}" as {column.dtype}, and the {kind} of other files cannot hold it. Write them alike.'
    )


def _type(root: Path, column: str, shapes: list[pl.DataFrame]) -> pl.DataType:
    """One that holds every file's values, as a float does integers."""
    if not (kinds := list(dict.fromkeys(shape[column].dtype for shape in shapes if shape[column].dtype != pl.Null))):
        return pl.Null()
    families = {"number" if kind.is_numeric() else "text" if kind in _TEXTS else kind.base_type() for kind in kinds}
    if len(families) == 1:
        with suppress(pl.exceptions.PolarsError):
            return pl.concat((pl.DataFrame(schema={column: kind}) for kind in kinds), how="vertical_relaxed").dtypes[0]
    raise StillroomError(
        f'The files in {root} disagree on a type: "{column}" is {listed(map(str, kinds))}. Write them alike.'
    )


def _with(frame: pl.DataFrame, partition: dict[str, str | None]) -> pl.DataFrame:
    return frame.with_columns(pl.lit(value, pl.String).alias(key) for key, value in partition.items())
