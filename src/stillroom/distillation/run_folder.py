"""The run folder: `model/`, `report.html`, `metrics.json` and the sheet. Other people's files there are left alone."""

import json
import shutil
from pathlib import Path

from stillroom.core.errors import StillroomError, writing
from stillroom.distillation.findings import Findings
from stillroom.inference.folder import GRAPH_FILES, MANIFEST, Manifest
from stillroom.modeling.training import CHECKPOINTS
from stillroom.reports.pages import distillation_page, model_card
from stillroom.reports.results import METRICS, MODEL, REPORT, write_report

WEIGHT_FILES = (GRAPH_FILES, "*.safetensors", "config.json", "elastic.json")  # Which of them there are varies.
COPIES_OF_WEIGHTS = 3  # The graph, the safetensors, and the graph that calibration runs.


def check_run_folder(out: Path) -> None:
    """Refuse a folder in which a run would replace something that no run wrote."""
    with writing(out):
        if out.exists() and not out.is_dir():
            raise StillroomError(f"{out} is a file. Give --out a folder.")
        ours = (out / MODEL / MANIFEST).exists() or (out / CHECKPOINTS).exists()
        taken = [name for name in (MODEL, REPORT, METRICS) if (out / name).exists()]
    if taken and not ours:
        raise StillroomError(f"{out} holds {taken[0]}, which a run would replace. Give --out another folder.")


def claim_run_folder(out: Path, weight_bytes: int) -> None:
    """Find out now, and not after the long work, whether the results can be written."""
    with writing(out):
        (out / CHECKPOINTS).mkdir(parents=True, exist_ok=True)
        (out / CHECKPOINTS / "writable").touch()
        free, needed = shutil.disk_usage(out).free, COPIES_OF_WEIGHTS * weight_bytes
    if free < needed:
        raise StillroomError(
            f"The disk of {out} has {free / 1e6:,.0f} MB free, and the model needs {needed / 1e6:,.0f} MB."
            " Free some space, or give --out a folder elsewhere."
        )


def blank_sheet(out: Path) -> str | None:
    """The digest of the sheet that the last run wrote, if it is known."""
    try:
        return json.loads((out / METRICS).read_bytes())["sheet"]["sha256"]
    except (OSError, ValueError, KeyError, TypeError):
        return None


def write_card(folder: Path, manifest: Manifest, findings: Findings) -> None:
    (folder / "README.md").write_text(model_card(vars(manifest), findings.metrics), encoding="utf-8")


def write_results(out: Path, source: str, manifest: Manifest, findings: Findings) -> None:
    page = distillation_page(source=Path(source).name, model=vars(manifest), **vars(findings))
    write_report(out, page, findings.metrics)
    shutil.rmtree(out / CHECKPOINTS, ignore_errors=True)
