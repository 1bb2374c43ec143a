"""`--plan`: what a run would download and how long it would take, from the models' shapes alone."""

import numpy as np

from stillroom.core import hub
from stillroom.core.tables.reading import Source
from stillroom.distillation.learning import Learner
from stillroom.distillation.roles import assign_roles
from stillroom.distillation.rows import read_rows
from stillroom.distillation.settings import DistillSettings
from stillroom.distillation.shipping import NOVELTY_ROWS
from stillroom.distillation.students.fitting import CHECKS, schedule_for
from stillroom.distillation.syllabus import plan_teaching
from stillroom.inference.assessment import Figures
from stillroom.modeling.devices import choose_hardware
from stillroom.modeling.pretrained import flops_per_token

# The shares of the measured matrix rate that whole models reach on a CPU.
TEACHER_EFFICIENCY, STUDENT_EFFICIENCY = 0.65, 0.5
PASSES_PER_STEP = 1.7  # Forward through every block, and backward through the adapted half.
EXPORT_SECONDS = 45


def estimate(table: Source, settings: DistillSettings) -> Figures:
    rows = read_rows(table, settings)
    hardware = choose_hardware(settings.device)
    syllabus = plan_teaching(rows, settings, hardware)
    learner = Learner(rows, settings, hardware)
    rate = hardware.flops()

    teacher: Figures | None = None
    taught = np.zeros(len(rows), dtype=bool)
    if syllabus:
        taught[syllabus.rows] = True
        questions = syllabus.teacher.unanswered(rows.texts_at(syllabus.rows), syllabus.per_row)
        teacher = {
            "model": settings.teacher_model,
            "download_bytes": hub.download_bytes(settings.teacher_model) if questions else 0,
            "rows": len(syllabus.rows),
            "prompts_per_row": syllabus.per_row,
            "questions": questions,
            "cached": len(syllabus.rows) * syllabus.per_row - questions,
            "seconds": questions * syllabus.flops_per_answer / (TEACHER_EFFICIENCY * rate),
        }

    roles = assign_roles(rows.labelled, rows.lots, taught)
    trained = schedule_for(len(roles.training), settings.training).steps * settings.training.batch_size
    read = len(roles.training) + min(len(roles.training), NOVELTY_ROWS) + len(roles.reference)
    read += (CHECKS + 2) * len(roles.tuning) + 2 * len(roles.certifying)
    length = np.mean([len(row) for row in learner.tokens(roles.training[:500])])
    per_row = length * flops_per_token(learner.model.skeleton())
    student: Figures = {
        "model": settings.student,
        "download_bytes": hub.download_bytes(settings.student),
        "rows": len(roles.training),
        "seconds": float((PASSES_PER_STEP * trained + read) * per_row / (STUDENT_EFFICIENCY * rate)) + EXPORT_SECONDS,
    }
    seconds = sum(part["seconds"] for part in (teacher, student) if part)
    return {"device": str(hardware.device), "teacher": teacher, "student": student, "seconds": seconds}
