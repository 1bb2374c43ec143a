"""`--plan`: what a run would download and spend, and how long it would take, from the models' shapes alone."""

import numpy as np

from stillroom.core import hub
from stillroom.core.tables.reading import Source
from stillroom.data.split import Roles, assign_roles
from stillroom.distillation.choice import choose_learner
from stillroom.distillation.finishing import NOVELTY_ROWS
from stillroom.distillation.rows import read_rows
from stillroom.distillation.settings import ELASTIC, DistillSettings
from stillroom.distillation.syllabus import LaplaceSyllabus, PromptSyllabus
from stillroom.distillation.teaching import from_table, further_texts, plan_teaching
from stillroom.inference.assessment import Figures
from stillroom.students.fitting import CHECKS, schedule_for
from stillroom.students.learners.base import Learner
from stillroom.teachers.laplace import CURVATURE_ROWS
from stillroom.teachers.prompts import PromptTeacher

# The shares of the measured matrix rate that whole models reach on a CPU.
TEACHER_EFFICIENCY, STUDENT_EFFICIENCY = 0.65, 0.5
CURVATURE_PASSES = 3
EXPORT_SECONDS = 45


def estimate(table: Source, settings: DistillSettings) -> Figures:
    rows = read_rows(table, settings)
    learner = choose_learner(rows, settings)
    syllabus, reason = plan_teaching(learner)
    rate = learner.hardware.flops()

    teacher: Figures | None = None
    if isinstance(syllabus, PromptSyllabus):
        roles = assign_roles(rows.labelled, rows.lots, np.isin(np.arange(len(rows)), syllabus.rows))
        teacher = _prompts(learner, syllabus, roles, rate)
        embedded = trained = len(roles.training) + len(syllabus) - len(syllabus.rows)
    elif isinstance(syllabus, LaplaceSyllabus):
        roles, teacher = syllabus.roles, _laplace(learner, syllabus, rate)
        embedded = len(roles.training)
        trained = embedded + len(syllabus) - int(rows.labelled[syllabus.rows].sum())
    else:
        roles = from_table(rows).roles
        embedded = trained = len(roles.training)

    held_out = len(roles.tuning) + len(roles.certifying)
    read = learner.reading_passes(embedded + held_out, min(trained, NOVELTY_ROWS) + len(roles.reference) + held_out)
    flops = (_training_passes(learner, trained, roles) + read) * learner.flops_per_row(roles.training[:500])
    student: Figures = {
        "model": settings.student,
        "download_bytes": 0 if settings.student == ELASTIC else hub.download_bytes(settings.student),
        "rows": trained,
        "seconds": flops / (STUDENT_EFFICIENCY * rate) + EXPORT_SECONDS,
    }
    seconds = sum(part["seconds"] or 0 for part in (teacher, student) if part)
    return {
        "device": str(learner.hardware.device),
        "reason": reason,
        "teacher": teacher,
        "student": student,
        "seconds": seconds,
    }


def _prompts(learner: Learner, syllabus: PromptSyllabus, roles: Roles, rate: float) -> Figures:
    rows, teacher = learner.rows, syllabus.teacher
    texts = rows.texts_at(syllabus.rows) + further_texts(rows, syllabus, roles.training, learner.settings.seed)
    plan = {"kind": "prompts", "model": teacher.name, "rows": len(texts), "prompts_per_row": syllabus.per_row}
    if isinstance(teacher, PromptTeacher):
        questions = teacher.unanswered(texts, syllabus.per_row)
        return plan | {
            "download_bytes": hub.download_bytes(teacher.name) if questions else 0,
            "questions": questions,
            "cached": len(texts) * syllabus.per_row - questions,
            "seconds": questions * syllabus.flops_per_answer / (TEACHER_EFFICIENCY * rate),
        }

    bill = teacher.bill(texts, syllabus.per_row)
    spent = {"questions": bill.calls, "cached": bill.cached, "tokens_in": bill.tokens_in, "tokens_out": bill.tokens_out}
    return plan | spent | {"download_bytes": 0, "log_probabilities": teacher.scored, "seconds": None}


def _laplace(learner: Learner, syllabus: LaplaceSyllabus, rate: float) -> Figures:
    tutor, roles, labels = syllabus.tutor, syllabus.roles, len(syllabus.roles.training)
    same = tutor.name == learner.name
    passes = _training_passes(tutor, labels, roles) + CURVATURE_PASSES * min(labels, CURVATURE_ROWS)
    flops = (passes + (0 if same else labels)) * tutor.flops_per_row(roles.training[:500])
    return {
        "kind": "laplace",
        "model": tutor.name,
        "download_bytes": 0 if same else hub.download_bytes(tutor.name),
        "labels": labels,
        "rows": len(syllabus),
        "seconds": (flops + len(syllabus) * syllabus.flops_per_answer) / (STUDENT_EFFICIENCY * rate),
    }


def _training_passes(learner: Learner, rows: int, roles: Roles) -> float:
    """In forward passes over one row."""
    training = learner.training(rows)
    seen = schedule_for(rows, training).steps * training.batch_size
    return seen * learner.step_cost + CHECKS * len(roles.tuning)
