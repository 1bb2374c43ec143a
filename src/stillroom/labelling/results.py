"""`metrics.json` and `report.html`, which `distill` writes and every look renews."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from stillroom.core.errors import StillroomError
from stillroom.core.files import atomic_file
from stillroom.core.run_folder import METRICS
from stillroom.inference.assessment import Figures
from stillroom.inference.policy import Policy
from stillroom.labelling.rows import FOLDER
from stillroom.labelling.run import Run
from stillroom.labelling.summary import Summary
from stillroom.reports.rendering import render

DETAILS = "details.html"  # This is the part of the report that tells how the model was made.


def verdict_figures(policy: Policy, summary: Summary, look: int, risk: float) -> Figures:
    """Give the metrics that a look changes."""
    return {
        "verdict": summary.verdict,
        "summary": summary.figures(),
        "certificate": policy.certificate.summary(),
        "look": {"number": look, "tested_at": 1 - risk},
        "rule": asdict(policy.rule),
        "warnings": [],
    }


def read_metrics(run: Path) -> Figures:
    path = run / METRICS
    with suppress(OSError, ValueError):
        if isinstance(metrics := json.loads(path.read_bytes()), dict) and "summary" in metrics:
            return metrics
    raise StillroomError(f"{path} is missing or damaged. Distil again; the answers in the folder are kept.")


def write_metrics(run: Path, metrics: Figures) -> None:
    write_text(run / METRICS, json.dumps(metrics, indent=2, ensure_ascii=False) + "\n")


def report_page(run: Run, metrics: Figures, summary: Summary) -> str:
    details = ""
    with suppress(OSError):
        details = (run.path / FOLDER / DETAILS).read_text(encoding="utf-8")
    context = {"source": run.loop.kept.source, "model": run.manifest, "details": details}
    return render("run.html", metrics=metrics, summary=summary, **context)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as draft:
        draft.write_text(text, encoding="utf-8")
