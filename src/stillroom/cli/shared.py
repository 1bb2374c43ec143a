"""What the commands share: `--config`, `--json`, and how a table is named."""

import json
import os
import sys
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, ArgumentCollection, Parameter
from cyclopts.config import Dict

from stillroom.core.errors import StillroomError, writing
from stillroom.core.progress import notice

Table = Annotated[
    str,
    Parameter(
        allow_leading_hyphen=True,
        help="CSV, TSV, JSON, JSON Lines, XLSX, .txt, Parquet or a folder of it; - is standard input.",
    ),
]
Model = Annotated[str, Parameter(help="A model folder, a run folder or a Hugging Face Hub id.")]
RunPath = Annotated[Path, Parameter(help="The folder that `stillroom distill --out` wrote.")]
Config = Annotated[Path | None, Parameter(help="A TOML file of settings, named as the flags are. Flags override it.")]
Json = Annotated[bool, Parameter(help="Print the results as JSON.")]


def read_config(app: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
    given = [argument.tokens for argument in arguments if "--config" in argument.names and argument.tokens]
    if not given:
        return
    path = Path(given[0][0].value)
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise StillroomError(f"Cannot read {path}: {cause}. Give --config a TOML file in UTF-8.") from error
    Dict(values, use_commands_as_keys=False, source=str(path))(app, commands, arguments)


def refuse_replacing(table: str, out: Path | None) -> None:
    if out and out.exists() and Path(table).exists() and out.samefile(table):
        raise StillroomError(f"--out would replace {table}, the table that is being read. Give it another name.")
    if out and table != "-" and str(out) != "-" and Path(table).resolve() in out.resolve().parents:
        raise StillroomError(f"--out is inside {table}, and would become part of that table. Put it elsewhere.")


def print_json(results: Any) -> None:
    print(json.dumps(results, indent=2))


def print_table(title: str, rows: dict[str, dict[str, Any]], columns: list[str]) -> None:
    def cell(value: float | None) -> str:
        return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.3f}"

    width = max(map(len, [title, *rows]))
    print()
    for name, cells in [(title, columns), *((name, [cell(row[c]) for c in columns]) for name, row in rows.items())]:
        aligned = (text.rjust(max(len(column), 7)) for text, column in zip(cells, columns, strict=True))
        print(name.ljust(width), *aligned, sep="  ")


@contextmanager
def printing() -> Iterator[None]:
    """Standard output may be a file on a full disk."""
    with writing("standard output"):
        try:
            yield
            sys.stdout.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python tries again as it exits.
            raise


@contextmanager
def interruptible(consolation: str) -> Iterator[None]:
    """Turn Ctrl-C into one line that says what was kept."""
    try:
        yield
    except KeyboardInterrupt:
        notice(f"Stopped. {consolation}")
        raise SystemExit(130) from None
