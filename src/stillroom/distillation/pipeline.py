"""The main job, a step a line."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from stillroom.core import cluster
from stillroom.core.files import atomic_folder
from stillroom.core.progress import warn
from stillroom.core.settings import build
from stillroom.core.tables.reading import Source
from stillroom.data.sheet import filled_sheets, labels_wanted, write_sheet
from stillroom.distillation import run_folder
from stillroom.distillation.choice import choose_learner
from stillroom.distillation.findings import Findings, advise, gather
from stillroom.distillation.rows import read_rows
from stillroom.distillation.settings import DistillSettings
from stillroom.distillation.shipping import ship
from stillroom.distillation.teaching import plan_teaching, teach
from stillroom.inference.classifier import Classifier


def distill(table: Source, out: str | Path, **settings: Any) -> Classifier:
    """Turn a table of texts into a classifier, and write it with its report to the folder `out`.

    `table` is a path or a data frame. `settings` are the flags of `stillroom distill`, with underscores for hyphens
    and a dict for the dotted ones: `labels=["negative", "positive"], max_error=0.02, lora={"rank": 8}`.
    """
    out = Path(out).expanduser()
    run(table, out, build(DistillSettings, settings))
    return Classifier.from_pretrained(out)


def run(table: Source, out: Path, settings: DistillSettings) -> Findings:
    run_folder.check_run_folder(out)
    rows = read_rows(table, settings)
    learner = choose_learner(rows, settings)
    syllabus, reason = plan_teaching(learner)
    if settings.ray and syllabus:
        cluster.connect()  # A missing package or a wrong address is then found before the long work.
    run_folder.claim_run_folder(out, sum(weight.nbytes for weight in learner.student.parameters()))

    for path in filled_sheets(rows, out):
        if not any(path.samefile(given) for given in settings.annotations):
            warn(f"{path} has been worked on, and this run does not use it. To use it, add --annotations {path}")

    lesson = teach(learner, syllabus, reason, out / run_folder.CHECKPOINTS)
    trained = learner.learn(lesson, out / run_folder.CHECKPOINTS)

    with atomic_folder(out / run_folder.MODEL, run_folder.WEIGHT_FILES) as folder:
        shipped = ship(learner, lesson, folder)
        certificate = shipped.manifest.certificate
        wanted = labels_wanted(
            replace(certificate, confidence=shipped.level), shipped.evidence, int(rows.labelled.sum())
        )
        sheet = write_sheet(rows, wanted, out, run_folder.blank_sheet(out))
        advice = advise(certificate, wanted, sheet, settings.annotations)
        findings = gather(learner, lesson, trained, shipped, advice, sheet)
        run_folder.write_card(folder, shipped.manifest, findings)

    run_folder.write_results(out, rows.source, shipped.manifest, findings)
    return findings
