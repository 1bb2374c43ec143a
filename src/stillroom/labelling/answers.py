"""`labelling/answers.sqlite`: the labels that were entered on the page or read from a sheet.

A change is one transaction, and is on disk when its method returns. A text has at most one answer. Answers outlive the
model, and belong to one set of labels, since an answer among other choices means something else.
"""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from stillroom.core.database import transaction
from stillroom.core.errors import StillroomError, writing
from stillroom.core.labels import LabelSet, label_key
from stillroom.labelling.rows import FOLDER, UNTOLD, keys_of

ANSWERS = "answers.sqlite"
FORMAT = 1
PATIENCE_SECONDS = 30
USED_IN_TRAINING = "training"

Purpose = Literal["certify", "improve"]

_SCHEMA = """
    CREATE TABLE IF NOT EXISTS answers (
        labels TEXT, key TEXT, text TEXT, label TEXT, purpose TEXT, used_by TEXT, PRIMARY KEY (labels, key)
    )
"""


@dataclass(frozen=True)
class Answer:
    text: str
    truth: int
    """The answer's code, or `UNTOLD`."""
    purpose: Purpose
    used_by: str | None = None
    """The digest of the last model that was tested on this answer, or `USED_IN_TRAINING`. It cannot be undone then."""


class AnswerStore:
    def __init__(self, run: Path, labels: LabelSet) -> None:
        self.path = run / FOLDER / ANSWERS
        self.labels = labels
        choices = sorted(map(label_key, labels.values))
        self._choices = json.dumps({"several": choices} if labels.several else choices)
        self._open: sqlite3.Connection | None = None

    def read(self) -> dict[str, Answer]:
        """Give the answers under their texts' keys, in the order in which they were entered."""
        if not self.path.exists():
            return {}
        with self._connection() as database:
            query = "SELECT key, text, label, purpose, used_by FROM answers WHERE labels = ? ORDER BY rowid"
            rows = database.execute(query, [self._choices]).fetchall()

        codes = self.labels.encode([label for _, _, label, _, _ in rows], str(self.path))
        return {
            key: Answer(text, code, purpose, used_by)
            for code, (key, text, _, purpose, used_by) in zip(codes, rows, strict=True)
        }

    def count_under_other_labels(self) -> int:
        if not self.path.exists():
            return 0
        with self._connection() as database:
            return database.execute("SELECT count(*) FROM answers WHERE labels != ?", [self._choices]).fetchone()[0]

    def write(self, answers: Sequence[Answer]) -> None:
        """An answer replaces the label that its text had."""
        statement = """
            INSERT INTO answers VALUES (?, ?, ?, ?, ?, NULL)
            ON CONFLICT (labels, key) DO UPDATE SET label = excluded.label
        """
        keys = keys_of([answer.text for answer in answers])
        rows = [
            (self._choices, key, answer.text, self._spelled(answer.truth), answer.purpose)
            for key, answer in zip(keys, answers, strict=True)
        ]
        with self._connection() as database:
            database.executemany(statement, rows)

    def remove(self, key: str) -> None:
        with self._connection() as database:
            database.execute("DELETE FROM answers WHERE labels = ? AND key = ?", [self._choices, key])

    def mark_used(self, keys: Sequence[str], model_digest: str) -> None:
        with self._connection() as database:
            rows = [(model_digest, self._choices, key) for key in keys]
            database.executemany("UPDATE answers SET used_by = ? WHERE labels = ? AND key = ?", rows)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Make the block one transaction, during which no other process can write an answer or make a look."""
        with self._connection() as database:
            database.execute("BEGIN IMMEDIATE")
            self._open = database
            try:
                yield
            finally:
                self._open = None

    def _spelled(self, truth: int) -> str | None:
        return None if truth == UNTOLD else self.labels.cell(truth)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        if self._open:
            yield self._open
            return

        with writing(self.path):
            self.path.parent.mkdir(exist_ok=True)
        with transaction(
            self.path,
            PATIENCE_SECONDS,
            name=str(self.path),
            if_damaged="Restore it from a copy, or move it away to start again.",
            otherwise="The earlier answers are kept. Check the free space and the permissions there, and try again.",
        ) as database:
            version = database.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT:
                raise StillroomError(f"{self.path} is in format {version}. Upgrade stillroom to open it.")
            if version < FORMAT:
                database.execute(_SCHEMA)
                database.execute(f"PRAGMA user_version = {FORMAT}")
            yield database
