"""`--plan`: what a run would download and spend, and how long it would take, from the models' shapes alone."""

from pathlib import Path

from stillroom.core.tables.reading import Source
from stillroom.data.rows import Rows
from stillroom.data.split import Audit, assign_roles
from stillroom.distillation.choice import split_and_choose
from stillroom.distillation.rows import read_input
from stillroom.distillation.settings import DistillSettings
from stillroom.inference.assessment import Figures
from stillroom.students.calibration import NOVELTY_ROWS
from stillroom.students.exits.stages import MOST_ROWS
from stillroom.students.learners.base import CPU_EFFICIENCY, Learner
from stillroom.teachers.protocol import Cost

TYPICAL_ROWS = 500
EXPORT_SECONDS = 45


def plan_run(table: Source, settings: DistillSettings) -> Figures:
    given = read_input(table, settings)
    work = Path()  # A plan writes nothing.
    development, audit, (learner, teacher, reason) = split_and_choose(given.rows, given.goal(settings), settings, work)

    cost = teacher.cost(development, audit.rows.without_labels())
    student = _student(learner, development, cost, audit)
    members = cost.figures.get("members", [cost.figures]) if cost.figures else []
    return {
        "device": str(learner.hardware.device),
        "reason": reason,
        "teacher": cost.figures,
        "student": student,
        "seconds": sum(part["seconds"] or 0 for part in (*members, student)),
    }


def _student(learner: Learner, development: Rows, cost: Cost, audit: Audit) -> Figures:
    roles = cost.roles or assign_roles(development, cost.rows)
    trained = len(roles.training) + cost.further_texts
    held_out = len(roles.tuning) + len(audit.rows)
    reserve = len(set(audit.pool.texts) - set(audit.rows.texts))

    # Beside a teacher that learns from the labels, the control embeds only the labelled rows.
    embedded = int(development.labelled[roles.training].sum()) if cost.roles else trained
    most_read = MOST_ROWS if learner.gets_cheap_stages else NOVELTY_ROWS
    exported = min(trained, most_read) + len(roles.reference) + held_out + reserve
    embedded = 0 if learner.name in cost.embedded_by else embedded + held_out
    passes = learner.training_passes(trained, len(roles.tuning)) + learner.reading_passes(embedded, exported)
    flops = passes * learner.flops_per_row(development.texts_at(roles.training[:TYPICAL_ROWS]))
    return {
        "model": learner.name,
        "download_bytes": learner.download_bytes(),
        "rows": trained,
        "seconds": flops / (CPU_EFFICIENCY * learner.hardware.flops()) + EXPORT_SECONDS,
    }
