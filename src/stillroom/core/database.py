"""One transaction on an SQLite file, whose failure gets a message with a remedy."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from stillroom.core.errors import StillroomError


@contextmanager
def transaction(path: Path, timeout: float, name: str, if_damaged: str, otherwise: str) -> Iterator[sqlite3.Connection]:
    """A message calls the file `name`, and ends with one of the two remedies."""
    try:
        with closing(sqlite3.connect(path, timeout=timeout)) as database, database:
            yield database
    except sqlite3.DatabaseError as error:
        damaged = error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        raise StillroomError(f"Cannot use {name}: {error}. {if_damaged if damaged else otherwise}") from error
