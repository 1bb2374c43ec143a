"""Which student and teacher a run uses, and why."""

import numpy as np

from stillroom.core.errors import StillroomError
from stillroom.core.progress import counted
from stillroom.data.split import FEWEST_LABELS
from stillroom.distillation.lesson import Kind
from stillroom.distillation.rows import FEWEST_ROWS, Rows
from stillroom.distillation.settings import ELASTIC, ENCODER, DistillSettings
from stillroom.modeling.devices import choose_hardware
from stillroom.modeling.pretrained import Pretrained
from stillroom.students.learners.base import Learner
from stillroom.students.learners.elastic import ElasticLearner
from stillroom.students.learners.pretrained import PretrainedLearner

MOSTLY_LABELLED = 0.9
PLENTY, PLENTY_PER_CLASS = 1500, 10


def choose_learner(rows: Rows, settings: DistillSettings) -> Learner:
    hardware = choose_hardware(settings.device)
    if settings.student == ELASTIC:
        return ElasticLearner(rows, settings, hardware)
    return PretrainedLearner(settings.student, rows, settings, hardware)


def choose_teacher(rows: Rows, settings: DistillSettings) -> tuple[Kind, str]:
    """Also gives the reason, where the user left the choice open. Prompts must still pass their pilot."""
    if rows.votes is not None:
        if (voted := int(rows.votes.any(1).sum())) < FEWEST_ROWS:
            raise StillroomError(
                f"{rows.source} has votes on {counted(voted, 'text')}, and distilling takes at least {FEWEST_ROWS}."
                " Add rows, or check --votes."
            )
        return "votes", ""

    kind: Kind
    kind, reason = _automatic(rows, settings) if settings.teacher == "auto" else (settings.teacher, "")
    labelled, kinds = int(rows.labelled.sum()), len(set(rows.truth[rows.labelled]))
    if kind != "prompts" and (labelled < FEWEST_LABELS or kinds < 2):
        found = counted(labelled, "labelled text") if labelled < FEWEST_LABELS else f"only {kinds} label in use"
        raise StillroomError(
            f"{rows.source} has {found}, and learning from labels takes at least {FEWEST_LABELS} rows, of two"
            " labels or more. Label more rows, or use --teacher prompts."
        )
    return kind, reason


def fine_tuned_model(settings: DistillSettings) -> str:
    """The Laplace teacher's model. Under `auto`, a --teacher-model that can answer prompts was meant for those."""
    name = settings.teacher_model
    if name is None or (settings.teacher == "auto" and not _is_encoder(settings)):
        return ENCODER if settings.student == ELASTIC else settings.student
    return name


def _automatic(rows: Rows, settings: DistillSettings) -> tuple[Kind, str]:
    if settings.endpoint:
        return "prompts", ""
    if rows.labelled.sum() >= FEWEST_LABELS and _is_encoder(settings):
        return "laplace", f"{settings.teacher_model} is an encoder, so it is fine-tuned on the labels (laplace)."

    # Annotations do not count here, so that filling in the sheet never takes the teacher away without a pilot.
    given = rows.labelled_in_table
    per_class = np.bincount(rows.truth[rows.labelled], minlength=len(rows.labels))
    typical = int(np.median(per_class))
    teaches = "so a model fine-tuned on them teaches (laplace). To ask a language model instead, use --teacher prompts."
    kind: Kind = "laplace"
    if settings.student == ELASTIC:  # Its sequences may be nothing that a pretrained model can read.
        kind, teaches = "labels", "so they alone teach (labels). For another teacher, use --teacher."
        if rows.wordless and rows.labelled.sum() >= FEWEST_LABELS:
            return kind, f"The texts are not made of words, and some have labels, {teaches}"
    if given >= max(FEWEST_LABELS, MOSTLY_LABELLED * len(rows)):
        return kind, f"The labels cover the table, {teaches}"
    if given >= PLENTY and typical >= PLENTY_PER_CLASS and per_class.all():
        return kind, f"{given:,} labels, typically {typical:,} a class, are plenty, {teaches}"
    if not rows.labelled.any():
        return "prompts", "There are no labels to learn from, so a language model teaches (prompts)."
    return "prompts", (
        f"With {counted(int(per_class.sum()), 'label')}, typically {typical:,} a class and {per_class.min():,} in the"
        " rarest, a language model teaches (prompts) unless a pilot finds the labels better."
    )


def _is_encoder(settings: DistillSettings) -> bool:
    if settings.endpoint or settings.teacher_model is None:
        return False
    return Pretrained.open(settings.teacher_model, settings.trust_remote_code).kind == "encoder"
