"""Teachers' answers, stored by content in one SQLite file so that nothing is asked twice.

It holds digests and numbers, never a text.
"""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from stillroom.core.database import transaction
from stillroom.core.errors import writing


def cache_file() -> Path:
    return Path(os.environ.get("STILLROOM_CACHE") or user_cache_path("stillroom")).expanduser() / "answers.sqlite"


def recall(keys: Sequence[str], file: Path | None = None) -> list[tuple[np.ndarray, float] | None]:
    """For each key, the answer and the seconds that it took, or None."""
    with _connection(file or cache_file()) as database:
        rows = [database.execute("SELECT answer, seconds FROM answers WHERE key = ?", [key]).fetchone() for key in keys]
    return [row and (np.frombuffer(row[0], dtype="<f4"), row[1]) for row in rows]


def remember(keys: Sequence[str], answers: np.ndarray, seconds: float, file: Path | None = None) -> None:
    """Store answers that took `seconds` each."""
    rows = [(key, answer.astype("<f4").tobytes(), seconds) for key, answer in zip(keys, answers, strict=True)]
    with _connection(file or cache_file()) as database:
        database.executemany("INSERT OR REPLACE INTO answers VALUES (?, ?, ?)", rows)


@contextmanager
def _connection(path: Path) -> Iterator[sqlite3.Connection]:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    elsewhere = "or set STILLROOM_CACHE to another folder."
    with transaction(
        path,
        timeout=60,
        name=f"the answer cache {path}",
        if_damaged=f"Delete the file to start a new cache, {elsewhere}",
        otherwise=f"The answers so far are kept. Check the free space and the permissions there, {elsewhere}",
    ) as database:
        database.execute(
            "CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, answer BLOB, seconds REAL) WITHOUT ROWID"
        )
        yield database
