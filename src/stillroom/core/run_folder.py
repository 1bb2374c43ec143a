"""The folder that a run writes: `model/`, `report.html` and `metrics.json`. Other files there are left alone."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stillroom.core.errors import StillroomError, writing
from stillroom.core.files import atomic_file
from stillroom.core.tables.names import listed

MODEL = "model"
REPORT = "report.html"
METRICS = "metrics.json"
CHECKPOINTS = ".stillroom-checkpoints"


class RunFolder:
    """`work` holds what a stopped run resumes from, and is deleted when the run finishes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / MODEL
        self.work = path / CHECKPOINTS

    def check(self, ours: bool) -> None:
        """Refuse a file, or a folder whose results a run would replace unless they are `ours`. Nothing is created."""
        with writing(self.path):
            if self.path.exists() and not self.path.is_dir():
                raise StillroomError(f"{self.path} is a file. Give --out a folder.")
            taken = [name for name in (MODEL, REPORT, METRICS) if (self.path / name).exists()]
        if taken and not ours:
            raise StillroomError(
                f"{self.path} already holds {listed(taken)}, which a run would replace. Give --out another folder."
            )

    def claim(self) -> None:
        """Create `work` and write to it, so that a folder without permission is refused before the long work."""
        with writing(self.path):
            self.work.mkdir(parents=True, exist_ok=True)
            (self.work / "writable").touch()

    def require_space(self, needed_bytes: int, remedy: str = "") -> None:
        """Refuse a claimed folder whose disk is too full. `remedy` is a sentence to add to the usual advice."""
        with writing(self.path):
            free = shutil.disk_usage(self.path).free
        if free < needed_bytes:
            raise StillroomError(
                f"The disk of {self.path} has {free / 1e6:,.0f} MB free, and the run needs"
                f" {needed_bytes / 1e6:,.0f} MB. Free some space, or give --out a folder elsewhere. {remedy}".rstrip()
            )

    def finish(self, metrics: Mapping[str, Any], page: str) -> None:
        """Write the report and the metrics, and delete `work`."""
        figures = json.dumps(metrics, indent=2, ensure_ascii=False) + "\n"
        for name, text in ((REPORT, page), (METRICS, figures)):
            with atomic_file(self.path / name) as draft:
                draft.write_text(text, encoding="utf-8")
        shutil.rmtree(self.work, ignore_errors=True)
