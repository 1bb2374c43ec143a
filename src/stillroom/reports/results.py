"""Where reports go: a page that the user names, or the page and the figures in a run's folder."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stillroom.core.errors import StillroomError
from stillroom.core.files import atomic_file

MODEL, REPORT, METRICS = "model", "report.html", "metrics.json"


def check_report_name(report: Path | None) -> None:
    if report and report.suffix.lower() not in (".html", ".htm"):
        raise StillroomError(f"--report writes a web page, and got {report}. Give a name that ends in .html.")


def write_report(out: Path, page: str, metrics: Mapping[str, Any]) -> None:
    for name, text in ((REPORT, page), (METRICS, json.dumps(metrics, indent=2, ensure_ascii=False) + "\n")):
        with atomic_file(out / name) as draft:
            draft.write_text(text, encoding="utf-8")
