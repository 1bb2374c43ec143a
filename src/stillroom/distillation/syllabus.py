"""Which texts a teacher answers, and with how many prompts. Nothing here loads any weights."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from stillroom.data.split import Roles, roles_for_fine_tuning, split_labelled
from stillroom.distillation.rows import Rows
from stillroom.distillation.settings import PROMPTED_MODEL, DistillSettings
from stillroom.modeling.devices import Hardware
from stillroom.modeling.pretrained import Pretrained
from stillroom.students.learners.base import Learner
from stillroom.students.learners.pretrained import PretrainedLearner
from stillroom.teachers.laplace import DRAWS
from stillroom.teachers.prompts import PromptTeacher

if TYPE_CHECKING:
    from stillroom.teachers.endpoint import EndpointTeacher

# The budget counts operations and not seconds, so that a rerun chooses the same rows and finds them in the cache.
CPU_BUDGET_FLOPS = 6.4e13
GPU_BUDGET_FLOPS = 1e16
DEFAULT_ROWS = (500, 20_000)
ENDPOINT_ROWS, ENDPOINT_PROMPTS = 2000, 3
FEWEST_PROMPTS = 2
PILOT_ROWS, PILOT_LABELS = 100, 200
LAPLACE_LABELLED, LAPLACE_PERTURBATIONS = 1500, 1500  # Labelled rows need the teacher only for its disagreement.
DRAW_COST = 2.0  # Of a pass through the adapted blocks: a derivative's small operations are not fused.


@dataclass(frozen=True)
class Syllabus:
    rows: np.ndarray
    transfer: list[str]
    perturbations: int
    flops_per_answer: float

    def __len__(self) -> int:
        return len(self.rows) + len(self.transfer) + self.perturbations


@dataclass(frozen=True)
class PromptSyllabus(Syllabus):
    teacher: "PromptTeacher | EndpointTeacher"
    pilot: np.ndarray
    """The rows asked first, to see whether the teacher is any good. None of them has a certifying label."""
    per_row: int


@dataclass(frozen=True)
class LaplaceSyllabus(Syllabus):
    tutor: PretrainedLearner
    """The model to fine-tune: the student's own learner, if the student starts from the teacher's adapters."""
    roles: Roles
    """Before the rows that only the teacher answers are added to training."""


def plan_prompts(rows: Rows, settings: DistillSettings, hardware: Hardware) -> PromptSyllabus:
    rows.labels.require_words()
    prompts = rows.prompts(settings)
    wanted = settings.prompts.per_row
    teacher: PromptTeacher | EndpointTeacher
    if settings.endpoint:
        teacher, cost = _endpoint_teacher(settings.endpoint, rows, settings), 0.0
        count = min(settings.teacher_rows or ENDPOINT_ROWS, len(rows) + len(rows.transfer))
        per_row = min(wanted or ENDPOINT_PROMPTS, len(prompts))
    else:
        model = Pretrained.open(settings.teacher_model or PROMPTED_MODEL, settings.trust_remote_code)
        teacher = PromptTeacher(model, hardware, rows.labels.names, prompts, rows.examples, settings.ray_device)
        cost = teacher.flops_per_answer(rows.texts[:200])
        answers, fewest = _budget(hardware) / cost, min(wanted or FEWEST_PROMPTS, len(prompts))
        count = settings.teacher_rows or int(np.clip(answers / fewest, *DEFAULT_ROWS))
        count = min(count, len(rows) + len(rows.transfer))
        per_row = fewest if wanted else int(np.clip(answers / count, fewest, len(prompts)))
    transfer = _transfer(rows, count, len(rows))
    count -= len(transfer)

    # Labelled rows go first, to judge the teacher by. The rest follow in their seeded order whether or not they have
    # labels, so filling in the sheet changes nothing that the teacher is asked.
    certifying, others = split_labelled(rows.labelled, rows.lots)
    judged = others[: min(PILOT_LABELS, count // 2)]
    compared = certifying[: count // 3]
    rest = np.setdiff1d(np.arange(len(rows)), np.r_[judged, compared])[: count - len(judged) - len(compared)]
    pilot = np.r_[judged, rest[~rows.labelled[rest]][: max(PILOT_ROWS // 2, PILOT_ROWS - len(judged))]]
    asked = np.sort(np.r_[judged, compared, rest])
    return PromptSyllabus(asked, transfer, settings.perturbations or 0, cost, teacher, pilot, per_row)


def plan_laplace(learner: Learner, model: str) -> LaplaceSyllabus:
    rows, settings = learner.rows, learner.settings
    if isinstance(learner, PretrainedLearner) and model == learner.name:
        tutor = learner if settings.lora.start == "teacher" else learner.twin()
    else:
        tutor = PretrainedLearner(model, rows, settings, learner.hardware)
    roles = roles_for_fine_tuning(rows.labelled, rows.lots)
    cost = tutor.flops_per_row(roles.training[:200]) * (1 + DRAW_COST * DRAWS * (1 - tutor.frozen_share))
    count = settings.teacher_rows or int(np.clip(_budget(learner.hardware) / cost, *DEFAULT_ROWS))

    compared = roles.certifying[: count // 3]
    labelled = roles.training[: min(LAPLACE_LABELLED, count // 3)]
    unlabelled = np.setdiff1d(np.flatnonzero(~rows.labelled), roles.reference)
    left = count - len(compared) - len(labelled)
    transfer = _transfer(rows, left, len(unlabelled))
    unlabelled = unlabelled[: left - len(transfer)]

    # Real text is better than garbled text, so by default that only makes up for a lack of it.
    usual = min(LAPLACE_PERTURBATIONS, len(roles.training), left) - len(unlabelled) - len(transfer)
    perturbations = max(usual, 0) if settings.perturbations is None else settings.perturbations
    return LaplaceSyllabus(np.sort(np.r_[compared, labelled, unlabelled]), transfer, perturbations, cost, tutor, roles)


def _budget(hardware: Hardware) -> float:
    return CPU_BUDGET_FLOPS if hardware.is_cpu else GPU_BUDGET_FLOPS


def _transfer(rows: Rows, count: int, own: int) -> list[str]:
    """The further texts get what the table's `own` rows leave of `count`, and at least a quarter of it."""
    return list(rows.transfer[: max(count - own, count // 4)])


def _endpoint_teacher(url: str, rows: Rows, settings: DistillSettings) -> "EndpointTeacher":
    from stillroom.llm.chat import Chat  # These need an extra.
    from stillroom.teachers.endpoint import EndpointTeacher

    remote, prompts = settings.remote, rows.prompts(settings)
    chat = Chat(url, remote.timeout)
    model = settings.teacher_model or chat.only_model()
    return EndpointTeacher(
        chat, model, rows.labels.names, prompts, rows.examples, remote.concurrency, remote.max_tokens
    )
