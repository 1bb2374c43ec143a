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
                yield _with(chunk, part.partition).select(self.schema.names()).cast(self.schema)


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
    """By name, with part-2 before part-10. Names that start with a dot or an underscore are a writer's own notes."""

    def order(path: Path) -> list[str | int]:
        return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split("([0-9]+)", path.as_posix()))]

    found = [path for path in root.rglob("*") if path.is_file()]
    found = [path for path in found if not any(name.startswith((".", "_")) for name in path.relative_to(root).parts)]
    files = sorted((path for path in found if path.suffix.lower() == ".parquet"), key=order)
    if not files:
        raise StillroomError(f"{root} is a folder with no .parquet files. Name one table in it.")
    if others := sorted(path.name for path in set(found) - set(files)):
        notice(f"{root}: leaving out {counted(len(others), 'other file')}, such as {listed(others[:3])}.")
    return files


def _type(root: Path, column: str, shapes: list[pl.DataFrame]) -> pl.DataType:
    """One that holds every file's values, as a float does integers."""
    kinds = list(dict.fromkeys(shape[column].dtype for shape in shapes if shape[column].dtype != pl.Null)) or [
        pl.Null()
    ]
    if len({kind.is_nested() and kind.base_type() for kind in kinds}) == 1:
        with suppress(pl.exceptions.PolarsError):
            return pl.concat((pl.DataFrame(schema={column: kind}) for kind in kinds), how="vertical_relaxed").dtypes[0]
    raise StillroomError(
        f'The files in {root} disagree on a type: "{column}" is {listed(map(str, kinds))}. Write them alike.'
    )


def _with(frame: pl.DataFrame, partition: dict[str, str | None]) -> pl.DataFrame:
    return frame.with_columns(pl.lit(value, pl.String).alias(key) for key, value in partition.items())
