"""Distilling again in a process of its own, so that the page stays without torch and goes on answering."""

import subprocess
import sys
import threading
from collections import deque
from pathlib import Path

from stillroom.core.progress import notice

SHOWN_LINES = 8
ERROR = "Error: "


class Retraining:
    def __init__(self) -> None:
        self.lines: deque[str] = deque(maxlen=SHOWN_LINES)
        self.failure: str | None = None
        self._process: subprocess.Popen[str] | None = None
        self._reader: threading.Thread | None = None

    @property
    def running(self) -> bool:
        return self._reader is not None and self._reader.is_alive()

    def start(self, run: Path) -> None:
        self.lines.clear()
        self.failure = None
        self._process = subprocess.Popen(
            [sys.executable, "-m", "stillroom.cli.retrain", str(run)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        self._reader = threading.Thread(target=self._follow, args=[self._process], daemon=True)
        self._reader.start()

    def stop(self) -> None:
        """A stopped run resumes from its checkpoint when it is started again."""
        if self._process and self._reader and self.running:
            self._process.terminate()
            self._reader.join()

    def _follow(self, process: subprocess.Popen[str]) -> None:
        with process:
            for line in filter(None, map(str.strip, process.stdout or ())):
                notice(line)
                self.lines.append(line)
        if process.returncode:
            cause = self.lines[-1].removeprefix(ERROR) if self.lines else "It was stopped."
            self.failure = f"Retraining failed, and your labels are kept. {cause}"
