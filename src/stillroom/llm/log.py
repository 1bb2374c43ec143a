"""`--log`: a table of an LLM's answers, to which each row is added whole as soon as it is known."""

import csv
import errno
import io
import json
import os
import threading
from pathlib import Path

from stillroom.core.errors import StillroomError, writing
from stillroom.core.progress import warn

TEXT = "text"
ANSWER = "llm_answer"
RANDOM = "random_sample"
REQUEST = "request"
COLUMNS = (TEXT, ANSWER, RANDOM, REQUEST)
NO_ANSWER = "(no answer)"
SHORTEST_KEY = 12  # A key for a local server, or a header, may be a plain word that a reply holds too.


class CallLog:
    """It may be shared between threads. It never sees a header, so no key can reach it."""

    def __init__(self, path: Path, essential: bool = True) -> None:
        """If it is not `essential`, a row that cannot be written is only warned of, once."""
        self.path = path.expanduser()
        self._as_csv = self.path.suffix.lower() == ".csv"
        self._essential = essential
        self._failed = False
        self._lock = threading.Lock()
        if self.path.suffix.lower() not in (".csv", ".jsonl"):
            raise StillroomError(
                f"--log adds a row at a time, and got {path}. Give a name that ends in .csv or .jsonl."
            )

        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a+b") as file:
                file.seek(0)
                first = file.readline()
        if not first and self._as_csv:
            self._append(_csv_line(COLUMNS))
        elif first and not (first == _csv_line(COLUMNS) if self._as_csv else f'"{ANSWER}":'.encode() in first):
            raise StillroomError(f"{path} holds something other than a log of calls. Give --log another file.")

    def add(self, request: str, message: str, answer: str, random: bool) -> None:
        """`request` and `message` are as `split_call` gives them. A row is `random` if no model chose to send it."""
        message, answer = (text.encode(errors="replace").decode() for text in (message, answer))
        cells = (
            message,
            answer if answer.strip() else NO_ANSWER,
            str(random).lower() if self._as_csv else random,
            request,
        )
        line = json.dumps(dict(zip(COLUMNS, cells, strict=True)), ensure_ascii=False) + "\n"
        try:
            self._append(_csv_line(cells) if self._as_csv else line.encode())
        except StillroomError as error:
            if self._essential:
                raise
            if not self._failed:
                warn(f"Some calls are not logged. {error}")
            self._failed = True

    def _append(self, line: bytes) -> None:
        """A disk that fills up midway leaves no half of a row."""
        with self._lock, writing(self.path), self.path.open("ab", buffering=0) as file:
            end = file.tell()
            if file.write(line) != len(line):
                file.truncate(end)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _csv_line(cells: tuple[object, ...]) -> bytes:
    csv.writer(line := io.StringIO()).writerow(cells)
    return line.getvalue().encode()
