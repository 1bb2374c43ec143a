"""Which teacher is used, which rows it answers, and with how many prompts. Nothing here loads any weights."""

from dataclasses import dataclass

import numpy as np

from stillroom.core.errors import StillroomError
from stillroom.core.progress import counted, notice
from stillroom.distillation.roles import FEWEST_LABELS, split_labelled
from stillroom.distillation.rows import Rows
from stillroom.distillation.settings import DistillSettings
from stillroom.modeling.devices import Hardware
from stillroom.modeling.pretrained import Pretrained
from stillroom.teachers.prompts import PromptTeacher
from stillroom.teachers.wording import build_prompts

# The budget counts operations and not seconds, so that a rerun chooses the same rows and finds them in the cache.
CPU_BUDGET_FLOPS = 6.4e13
GPU_BUDGET_FLOPS = 1e16
DEFAULT_ROWS = (500, 20_000)
FEWEST_PROMPTS = 2
PILOT_ROWS, PILOT_LABELS = 100, 200
MOSTLY_LABELLED = 0.9


@dataclass(frozen=True)
class Syllabus:
    teacher: PromptTeacher
    rows: np.ndarray
    pilot: np.ndarray
    """The rows asked first, to see whether the teacher is any good. None of them has a certifying label."""
    per_row: int
    flops_per_answer: float


def plan_teaching(rows: Rows, settings: DistillSettings, hardware: Hardware) -> Syllabus | None:
    """None means that the labels alone teach."""
    labelled = int(rows.labelled.sum())
    # Annotations do not count here, so that filling in the sheet never takes the teacher away.
    covered = rows.labelled_in_table >= max(FEWEST_LABELS, MOSTLY_LABELLED * len(rows))
    if settings.teacher == "labels" or (settings.teacher == "auto" and covered):
        if labelled < FEWEST_LABELS or (kinds := len(set(rows.truth[rows.labelled]))) < 2:
            found = counted(labelled, "labelled text") if labelled < FEWEST_LABELS else f"only {kinds} label in use"
            raise StillroomError(
                f"{rows.source} has {found}, and learning from labels takes at least {FEWEST_LABELS} rows, of two"
                " labels or more. Label more rows, or use --teacher prompts."
            )
        if settings.teacher == "auto":
            notice("The labels cover the table, so they teach. To ask a language model too, use --teacher prompts.")
        return None

    labels = rows.labels
    labels.require_words()
    descriptions = [label.description for label in labels.labels]
    prompts = build_prompts(labels.names, descriptions, settings.question, settings.prompts.templates)
    model = Pretrained.open(settings.teacher_model, settings.trust_remote_code)
    teacher = PromptTeacher(model, hardware, labels.names, prompts, rows.examples)

    cost = teacher.flops_per_answer(rows.texts[:200])
    answers = (CPU_BUDGET_FLOPS if hardware.is_cpu else GPU_BUDGET_FLOPS) / cost
    fewest = min(settings.prompts.per_row or FEWEST_PROMPTS, len(prompts))
    count = min(settings.teacher_rows or int(np.clip(answers / fewest, *DEFAULT_ROWS)), len(rows))
    per_row = fewest if settings.prompts.per_row else int(np.clip(answers / count, fewest, len(prompts)))

    # Labelled rows go first, to judge the teacher by. The rest follow in their seeded order whether or not they have
    # labels, so filling in the sheet changes nothing that the teacher is asked.
    certifying, others = split_labelled(rows.labelled, rows.lots)
    judged = others[: min(PILOT_LABELS, count // 2)]
    compared = certifying[: count // 3]
    rest = np.setdiff1d(np.arange(len(rows)), np.r_[judged, compared])[: count - len(judged) - len(compared)]
    pilot = np.r_[judged, rest[~rows.labelled[rest]][: max(PILOT_ROWS // 2, PILOT_ROWS - len(judged))]]
    return Syllabus(teacher, np.sort(np.r_[judged, compared, rest]), pilot, per_row, cost)
