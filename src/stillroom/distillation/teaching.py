"""From a table to a lesson, by whichever teacher was chosen."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from stillroom.core.progress import counted, notice, warn
from stillroom.data.opinions import Opinions
from stillroom.data.split import assign_roles, split_labelled
from stillroom.distillation.choice import choose_teacher, fine_tuned_model
from stillroom.distillation.lesson import Lesson, examples_for, targets_for
from stillroom.distillation.rows import Rows, unseen_texts
from stillroom.distillation.settings import ELASTIC
from stillroom.distillation.syllabus import LaplaceSyllabus, PromptSyllabus, Syllabus, plan_laplace, plan_prompts
from stillroom.students.control import cross_validated_predictions
from stillroom.students.learners.base import Learner
from stillroom.students.networks import Logits
from stillroom.teachers.laplace import LaplaceTeacher
from stillroom.teachers.perturbation import perturbed
from stillroom.teachers.pilot import FEWEST_JUDGED, Finding, judge_teacher
from stillroom.teachers.weights import balancing_offsets, label_offsets, member_weights

RIVAL_LABELS = 2000
PILOT_PROMPTS = 3
NARROWING_ROWS = 400


def plan_teaching(learner: Learner) -> tuple[Syllabus | None, str]:
    """The syllabus, which is None where the table itself teaches, and the reason for the choice of teacher."""
    rows, settings = learner.rows, learner.settings
    kind, reason = choose_teacher(rows, settings)
    if reason:
        notice(reason)
    if kind == "prompts":
        return plan_prompts(rows, settings, learner.hardware), reason
    return plan_laplace(learner, fine_tuned_model(settings)) if kind == "laplace" else None, reason


def teach(learner: Learner, syllabus: Syllabus | None, reason: str, scratch: Path) -> Lesson:
    finding = _pilot(learner, syllabus) if isinstance(syllabus, PromptSyllabus) else None
    if finding:
        warn(finding.message)
        if finding.dismissed and learner.settings.teacher == "auto" and learner.name != ELASTIC:
            reason = "A pilot dismissed the prompts, so a model fine-tuned on the labels teaches (laplace)."
            notice(reason)
            syllabus = plan_laplace(learner, learner.settings.student)
        elif finding.dismissed:
            syllabus = None

    if isinstance(syllabus, PromptSyllabus):
        lesson = _from_prompts(learner, syllabus)
    elif isinstance(syllabus, LaplaceSyllabus):
        lesson = _from_laplace(learner, syllabus, scratch)
    else:
        lesson = from_table(learner.rows)
    return replace(lesson, reason=reason, finding=finding)


def from_table(rows: Rows) -> Lesson:
    """The votes if there are any, and else the labels alone."""
    if rows.votes is None:
        return Lesson(assign_roles(rows.labelled, rows.lots, np.zeros(len(rows), bool)))
    voted = rows.votes.sum(1) > 0
    roles = assign_roles(rows.labelled, rows.lots, voted)
    return Lesson(roles, "votes", "votes", np.flatnonzero(voted), Opinions.of_counts(rows.votes[voted]))


def further_texts(rows: Rows, syllabus: Syllabus, training: np.ndarray, seed: int) -> list[str]:
    garbled = perturbed(rows.texts_at(training), syllabus.perturbations, seed)
    return syllabus.transfer + unseen_texts(garbled, rows, seed)


def _pilot(learner: Learner, syllabus: PromptSyllabus) -> Finding | None:
    rows, teacher, pilot = learner.rows, syllabus.teacher, syllabus.pilot
    notice(f"Trying {teacher.name} on {counted(len(pilot), 'row')}.")
    opinions = teacher.ask(rows.texts_at(pilot), min(syllabus.per_row, PILOT_PROMPTS))[0]
    if learner.settings.prompts.balance:
        opinions = opinions.adjusted(np.ones(1), balancing_offsets(opinions))

    # What the labels alone would make of each of these rows. The pilot's labelled rows are the first of them.
    labelled = split_labelled(rows.labelled, rows.lots)[1][:RIVAL_LABELS]
    rival = np.full(len(labelled), -1)
    if len(labelled) >= FEWEST_JUDGED:
        embeddings = learner.embed(rows.texts_at(labelled))
        rival = cross_validated_predictions(embeddings, targets_for(labelled, rows)).argmax(1)

    answered = opinions.answered
    rival = rival[np.flatnonzero(answered & rows.labelled[pilot])]
    return judge_teacher(teacher.name, opinions[answered], rows.truth[pilot[answered]], rival, rows.labels.values)


def _from_prompts(learner: Learner, syllabus: PromptSyllabus) -> Lesson:
    rows, settings, teacher = learner.rows, learner.settings, syllabus.teacher
    share = f"{syllabus.per_row} of {counted(len(teacher.prompts), 'prompt')}"
    notice(f"Asking it about {counted(len(syllabus), 'text')}, with {share} each.")
    opinions, seconds = teacher.ask(rows.texts_at(syllabus.rows), syllabus.per_row)
    taught, opinions = syllabus.rows[opinions.answered], opinions[opinions.answered]

    members = opinions.weights.shape[1]  # One, if the prompts' samples were pooled.
    weights = np.full(members, 1 / members)
    offsets = balancing_offsets(opinions) if settings.prompts.balance else np.zeros(1)
    if (known := np.isin(taught, split_labelled(rows.labelled, rows.lots)[1])).any():
        truth = rows.truth[taught[known]]
        weights = member_weights(opinions[known].adjusted(np.ones(1), offsets), truth)
        offsets = offsets + label_offsets(opinions[known].adjusted(weights, offsets), truth)

    roles = assign_roles(rows.labelled, rows.lots, np.isin(np.arange(len(rows)), taught))
    shares = np.broadcast_to(weights * members / len(teacher.prompts), len(teacher.prompts))
    prompts = dict(zip(teacher.prompts, shares.tolist(), strict=True))
    lesson = Lesson(roles, "prompts", teacher.name, taught, opinions.adjusted(weights, offsets))
    if texts := further_texts(rows, syllabus, roles.training, settings.seed):
        lesson = lesson.widened(texts, teacher.ask(texts, syllabus.per_row)[0].adjusted(weights, offsets))
    return replace(lesson, prompts=prompts, per_row=syllabus.per_row, seconds_per_row=seconds)


def _from_laplace(learner: Learner, syllabus: LaplaceSyllabus, scratch: Path) -> Lesson:
    rows, seed, tutor, roles = learner.rows, learner.settings.seed, syllabus.tutor, syllabus.roles
    training, tuning = examples_for(roles.training, rows), examples_for(roles.tuning, rows)

    notice(f"Fine-tuning {tutor.name} on {counted(len(roles.training), 'label')}, as the teacher.")
    for each in dict.fromkeys([learner, tutor]):  # The student's control, too, learns from the labels alone.
        each.prepare(training, tuning, rows.texts_at(roles.certifying) if each is learner else [])
    tutor.fit(training, tuning, scratch)

    model, answers = Logits(tutor.student), scratch / "laplace.sqlite"
    on_ray = (tutor.replica(), device) if (device := learner.settings.ray_device) else None
    teacher = LaplaceTeacher(
        model,
        tutor.hardware,
        tutor.tokens,
        tutor.student.pad_id,
        training.texts,
        seed,
        answers,
        on_ray,
    )
    teacher.narrow(tuning.texts[:NARROWING_ROWS], rows.truth[roles.tuning[:NARROWING_ROWS]])
    notice(f"Held-out labels scale its posterior's width by {teacher.width:.2g}.")

    texts = further_texts(rows, syllabus, roles.training, seed)
    notice(f"Asking it about {counted(len(syllabus.rows) + len(texts), 'text')}.")
    opinions, seconds = teacher.ask(rows.texts_at(syllabus.rows) + texts)

    roles = replace(roles, training=np.r_[roles.training, syllabus.rows[~rows.labelled[syllabus.rows]]])
    own = len(syllabus.rows)
    lesson = Lesson(roles, "laplace", tutor.name, syllabus.rows, opinions[:own], seconds_per_row=seconds)
    return lesson.widened(texts, opinions[own:])
