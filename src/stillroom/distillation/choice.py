"""Which student and which teacher a run uses, and why. Here the settings become each one's own arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stillroom.core.errors import StillroomError
from stillroom.core.progress import counted, notice
from stillroom.data.rows import FEWEST_ROWS, Rows
from stillroom.data.several_labels import task_of
from stillroom.data.split import FEWEST_LABELS, Audit, audited_by_labels, split, split_for_agreement
from stillroom.data.task import Task
from stillroom.distillation.conversation import conversation_of
from stillroom.distillation.defaults import DefaultModels, default_models
from stillroom.distillation.settings import DistillSettings
from stillroom.llm.wording import Prompt, build_prompts
from stillroom.modeling.placement import Placement
from stillroom.modeling.pretrained import Pretrained
from stillroom.students.learners.base import Learner
from stillroom.students.learners.elastic import ElasticLearner
from stillroom.students.learners.pretrained import PretrainedLearner
from stillroom.students.settings import ELASTIC, ENCODER
from stillroom.teachers.budget import affordable, typical_texts
from stillroom.teachers.labels import LabelsTeacher
from stillroom.teachers.laplace import LaplaceTeacher
from stillroom.teachers.local import LocalEnsemble
from stillroom.teachers.logged import LoggedTeacher
from stillroom.teachers.names.entailment import EntailmentReader
from stillroom.teachers.names.meanings import Meaning, meanings_of
from stillroom.teachers.names.panel import Seat, leave_out
from stillroom.teachers.names.readers import PromptReader, Reader
from stillroom.teachers.names.several import SHORTLIST, SeveralNamesTeacher
from stillroom.teachers.names.teacher import NamesTeacher
from stillroom.teachers.prompts import Fallback, PromptEnsemble, PromptTeacher
from stillroom.teachers.protocol import Teacher
from stillroom.teachers.settings import PROMPTED_MODEL, MixedSettings, PromptSettings
from stillroom.teachers.votes import VotesTeacher
from stillroom.trust.goal import Goal

MOSTLY_LABELLED = 0.9
PLENTY = 1500
PLENTY_PER_CLASS = 10
MOST_PROMPTED_LABELS = 20  # A prompt lists every label, so past this many the default model affords too few rows.

# A student that is taught every row fine-tunes for a share of a teacher's budget. One that the user named gets it all.
TRAINING_SHARE = 0.06
FEWEST_ROWS_SEEN = 640


class Choice(NamedTuple):
    learner: Learner
    teacher: Teacher
    reason: str
    """Why this teacher was chosen. It is empty if the user chose."""


def split_and_choose(
    rows: Rows, goal: Goal, settings: DistillSettings, work: Path, teacher: Teacher | None = None
) -> tuple[Rows, Audit, Choice]:
    """Give the development rows, the audit and the choice. An audit against a teacher depends on what that affords.

    For a goal of agreement, true labels neither train nor tune, since they would lead the student away from the LLM.
    """
    if goal.is_agreement and rows.replied is None and not settings.endpoint and teacher is None:
        raise StillroomError("--min-agreement needs an LLM to agree with. Give --teacher-column, or --endpoint.")
    development, audit = (rows.unlabelled(), None) if goal.is_agreement else split(rows)
    choice = choose(task_of(rows.labels), development, settings, work, teacher)
    if audit is None:
        development, audit = split_for_agreement(development, choice.teacher.max_rows, final=goal.is_agreement)
    return development, audit, choice


def choose(
    task: Task, development: Rows, settings: DistillSettings, work: Path, teacher: Teacher | None = None
) -> Choice:
    """Build the learner and, unless one is given, the teacher, which keeps its files in `work`. No weights load."""
    parts = Parts(task, development, settings, work)
    if teacher is not None:
        return Choice(parts.learner, teacher, "")

    kind, reason = _kind(parts)
    if reason:
        notice(reason)
    return Choice(parts.learner, TEACHERS[kind](parts), reason)


@dataclass(frozen=True)
class Parts:
    """What teachers are built from. Each part is made once, when it is first needed."""

    task: Task
    development: Rows
    settings: DistillSettings
    work: Path

    @cached_property
    def placement(self) -> Placement:
        return Placement.choose(self.settings.device, self.settings.ray)

    @cached_property
    def defaults(self) -> DefaultModels:
        return default_models(self.development, self.settings)

    @cached_property
    def entailment(self) -> str:
        if self.settings.mixed.entailment:
            return self.settings.mixed.entailment
        self.defaults.announce("entailment model is", self.defaults.entailment)
        return self.defaults.entailment

    @cached_property
    def prompts(self) -> list[Prompt]:
        labels = self.task.labels
        descriptions = [label.description for label in labels.labels]
        return build_prompts(labels.names, descriptions, self.settings.question, self.settings.prompts.templates)

    @cached_property
    def meanings(self) -> list[Meaning]:
        return meanings_of(self.task.labels, self.settings.question)

    @cached_property
    def pretrained_learner(self) -> PretrainedLearner | None:
        """The student's learner, if the student is a pretrained model that a teacher could fine-tune too."""
        name = self.settings.student or self.defaults.student
        if name != ENCODER and not self.settings.student:
            self.defaults.announce("student is", name)
        return None if name == ELASTIC else self.learner_of(self.open(name))

    @cached_property
    def learner(self) -> Learner:
        settings = self.settings
        hardware = self.placement.hardware
        return self.pretrained_learner or ElasticLearner(
            self.task, self.development, settings.elastic, settings.recipe, hardware, settings.trust_remote_code
        )

    @cached_property
    def teacher_model(self) -> Pretrained | None:
        """The local model that `--teacher-model` names."""
        name = self.settings.teacher_model
        return self.open(name) if name and not self.settings.endpoint else None

    @property
    def teacher_is_encoder(self) -> bool:
        return self.teacher_model is not None and self.teacher_model.as_student().kind == "encoder"

    def entailment_reader(self, model: Pretrained) -> EntailmentReader:
        return EntailmentReader(model, self.placement, self.meanings, SHORTLIST if self.settings.multi_label else None)

    def open(self, name: str) -> Pretrained:
        return Pretrained.open(name, self.settings.trust_remote_code)

    @cached_property
    def encoders(self) -> tuple[list[PretrainedLearner], list[str]]:
        """The encoders that compare rows with names, and a sentence on each default one that cannot be opened."""
        settings = self.settings
        own = settings.teacher_model if settings.teacher == "similarity" else None
        named = (own,) if own else settings.mixed.encoders
        if not named:
            self.defaults.announce("teacher's encoder is", *self.defaults.encoders)

        encoders = []
        left_out = []
        for name in dict.fromkeys(named or self.defaults.encoders):
            try:
                encoders.append(self._encoder(name))
            except StillroomError as error:
                if named:
                    raise
                left_out.append(leave_out(name, error))
        return encoders, left_out

    def _encoder(self, name: str) -> PretrainedLearner:
        """It is the student's own learner if it can be, so that no row is read twice."""
        student = self.pretrained_learner
        learner = student if student and student.name == name else self.learner_of(self.open(name))
        if learner.model.kind != "encoder":
            raise StillroomError(
                f"{name} is no sentence encoder, so it cannot compare texts with the labels' names. Choose one such as"
                f" {ENCODER}."
            )
        learner.will_train = learner is student
        return learner

    def learner_of(self, model: Pretrained) -> PretrainedLearner:
        if (flag := self.settings.needs_encoder) and model.as_student().kind != "encoder":
            raise StillroomError(f"{flag} needs an encoder, such as {ENCODER}, and {model.name} is none.")
        return PretrainedLearner(model, self.task, self.settings.recipe, self.placement.hardware, self.prompts[0])


def _prompt_teacher(parts: Parts) -> Teacher:
    settings = parts.settings
    parts.task.labels.require_words()

    fallback = Fallback(LabelsTeacher)
    if settings.teacher == "auto" and parts.pretrained_learner and settings.allows_laplace:
        reason = "A pilot dismissed the prompts, so a model fine-tuned on the labels teaches (laplace)."
        fallback = Fallback(lambda: _fine_tuning(parts, None), reason)
    ensemble = _prompt_ensemble(parts)
    return PromptTeacher(
        parts.task, parts.development, ensemble, settings.prompts, settings.workload, parts.learner.embed, fallback
    )


def _prompt_ensemble(parts: Parts) -> PromptEnsemble:
    settings = parts.settings
    asked = (parts.task.labels.names, parts.prompts, parts.development.demonstrations)
    if not settings.endpoint:
        return LocalEnsemble(parts.teacher_model or parts.open(PROMPTED_MODEL), parts.placement, *asked)

    from stillroom.llm.chat import Chat  # These need an extra.
    from stillroom.teachers.endpoint import EndpointEnsemble

    remote = settings.remote
    chat = Chat.of(settings.endpoint, remote)
    model = settings.teacher_model or chat.only_model()
    return EndpointEnsemble(chat, model, *asked, remote.concurrency, remote.max_tokens)


def _similarity_teacher(parts: Parts) -> Teacher:
    return _names_teacher(parts, "similarity", [], [])


def _entailment_teacher(parts: Parts) -> Teacher:
    settings = parts.settings
    model = parts.teacher_model or parts.open(parts.entailment)
    reader = parts.entailment_reader(model)
    seat = Seat.of(reader, typical_texts(parts.development), settings.teacher_rows, named=True, trusted=True)
    return _names_teacher(parts, "entailment", [seat], [])


def _mixed_teacher(parts: Parts) -> Teacher:
    """A default model that cannot be opened is left out. One that the user named must work."""
    settings = parts.settings
    parts.task.labels.require_words()
    entailment = parts.entailment
    prompted = settings.endpoint or settings.teacher_model

    def entailment_reader() -> Reader:
        return parts.entailment_reader(parts.open(entailment))

    def prompt_reader() -> Reader:
        return PromptReader("endpoint" if settings.endpoint else "prompts", _prompt_ensemble(parts))

    wanted = [(entailment, bool(settings.mixed.entailment), entailment_reader)]
    chooses_among_few = not settings.multi_label and len(parts.task.labels) <= MOST_PROMPTED_LABELS
    if prompted or (parts.defaults.prompted and chooses_among_few):
        wanted.append((prompted or PROMPTED_MODEL, bool(prompted), prompt_reader))

    seats = []
    left_out = []
    for name, named, reader in wanted:
        try:
            like = typical_texts(parts.development)
            seats.append(Seat.of(reader(), like, settings.teacher_rows, named, alone=settings.multi_label))
        except StillroomError as error:
            if named:
                raise
            left_out.append(leave_out(name, error))
    return _names_teacher(parts, "mixed", seats, left_out)


def _names_teacher(parts: Parts, kind: str, seats: list[Seat], left_out: list[str]) -> Teacher:
    parts.task.labels.require_words()
    encoders, unopened = parts.encoders
    if not encoders:
        raise StillroomError(f"The {kind} teacher has no sentence encoder. Name one with --mixed.encoders.")

    hardware = parts.placement.hardware
    if student := parts.pretrained_learner:
        each = student.step_cost * student.flops_per_row(typical_texts(parts.development))
        share = TRAINING_SHARE if parts.settings.student in (None, ENCODER) else 1
        student.most_rows_seen = max(share * affordable(hardware, each), FEWEST_ROWS_SEEN)

    workload = parts.settings.workload
    teacher = SeveralNamesTeacher if parts.settings.multi_label else NamesTeacher
    return teacher(kind, parts.task, parts.meanings, encoders, seats, workload, hardware, unopened + left_out)


def _laplace_teacher(parts: Parts) -> Teacher:
    _require_labels(parts.development)
    # Under auto, a --teacher-model that can answer prompts was meant for those.
    meant_for_this = parts.settings.teacher == "laplace" or parts.teacher_is_encoder
    return _fine_tuning(parts, parts.teacher_model if meant_for_this else None)


def _fine_tuning(parts: Parts, model: Pretrained | None) -> Teacher:
    """Give a Laplace teacher of `model` or, without one, of the student's own model if that is pretrained."""
    settings = parts.settings
    student = parts.pretrained_learner
    if student and (model is None or model.name == student.name):
        learner = student if settings.lora.start == "teacher" else student.untrained_copy()
    else:
        learner = parts.learner_of(model or parts.open(parts.defaults.student))
    shares_model = learner.name == parts.learner.name
    return LaplaceTeacher(learner, parts.development, settings.workload, parts.placement, parts.work, shares_model)


def _votes_teacher(parts: Parts) -> Teacher:
    rows = parts.development
    if rows.counts.voted < FEWEST_ROWS:
        raise StillroomError(
            f"{rows.source} has votes on {counted(rows.counts.voted, 'text')}, and distilling takes at least"
            f" {FEWEST_ROWS}. Add rows, or check --votes."
        )
    return VotesTeacher()


def _labels_teacher(parts: Parts) -> Teacher:
    _require_labels(parts.development)
    return LabelsTeacher()


def _logged_teacher(parts: Parts) -> Teacher:
    return LoggedTeacher("the logged answers")


def _live_teacher(parts: Parts) -> Teacher:
    from stillroom.llm.asking import Asker  # These need an extra.
    from stillroom.llm.chat import Chat
    from stillroom.teachers.live import LiveTeacher

    settings = parts.settings
    assert settings.endpoint is not None
    if not settings.prompts.templates:
        parts.task.labels.require_words()
    chat = Chat.of(settings.endpoint, settings.remote)
    conversation = conversation_of(parts.task.labels, settings)
    asker = Asker(chat, conversation, settings.teacher_model, parts.task.labels, settings.remote)
    return LiveTeacher(parts.task, asker, settings.teacher_rows, parts.learner.embed)


TEACHERS: dict[str, Callable[[Parts], Teacher]] = {
    "mixed": _mixed_teacher,
    "similarity": _similarity_teacher,
    "entailment": _entailment_teacher,
    "prompts": _prompt_teacher,
    "laplace": _laplace_teacher,
    "votes": _votes_teacher,
    "labels": _labels_teacher,
    "logged": _logged_teacher,
    "live": _live_teacher,
}


def _require_labels(development: Rows) -> None:
    counts = development.counts
    if counts.labelled < FEWEST_LABELS or counts.labels_in_use < 2:
        few = counts.labelled < FEWEST_LABELS
        found = counted(counts.labelled, "labelled text") if few else f"only {counts.labels_in_use} label in use"
        raise StillroomError(
            f"{development.source} has {found}, and learning from labels takes at least {FEWEST_LABELS} rows, of two"
            " labels or more. Label more rows, or use --teacher prompts."
        )
    if not audited_by_labels(development):
        raise StillroomError(
            f"{development.source} has {counted(counts.labelled, 'labelled text')}, and their random split leaves none"
            " to test the model on. Label more rows, or give another --seed."
        )


def _mixes(parts: Parts) -> bool:
    """The prompts teach alone if only their own settings are given, or if no encoder is at hand, as when offline."""
    settings = parts.settings
    asks_for_prompts = settings.prompts != PromptSettings() and settings.mixed == MixedSettings()
    return not asks_for_prompts and bool(parts.encoders[0])


def _kind(parts: Parts) -> tuple[str, str]:
    """Give the teacher's name in `TEACHERS` and, where the user left the choice open, the reason for it."""
    settings = parts.settings
    if parts.development.replied is not None:
        return "logged", ""
    if settings.endpoint and (settings.min_agreement or settings.multi_label):
        return "live", ""
    if settings.votes:
        return "votes", ""
    if settings.teacher != "auto":
        return settings.teacher, ""
    if settings.elastic.series:
        return "labels", "No language model reads a series, so the labels alone teach (labels)."
    if settings.endpoint:
        return "mixed" if _mixes(parts) else "prompts", ""

    rows = parts.development
    enough = rows.counts.labelled >= FEWEST_LABELS
    if enough and parts.teacher_is_encoder and settings.allows_laplace:
        return "laplace", f"{settings.teacher_model} is an encoder, so it is fine-tuned on the labels (laplace)."

    kind = "laplace"
    teaches = "so a model fine-tuned on them teaches (laplace). To ask a language model instead, use --teacher prompts."
    if parts.pretrained_learner is None or not settings.allows_laplace:
        kind = "labels"
        teaches = "so they alone teach (labels). For another teacher, use --teacher."
    if parts.pretrained_learner is None and enough and rows.wordless:  # No pretrained model may be able to read them.
        return kind, f"The texts are not made of words, and some have labels, {teaches}"

    # The classes' sizes are estimated from the development rows, since the audit labels may decide nothing.
    per_class = rows.labels.indicators(rows.truth).sum(0)
    per_class = np.ceil(per_class * rows.counts.labelled / max(rows.labelled.sum(), 1)).astype(int)
    typical = int(np.median(per_class))

    # Annotations do not count here, so that filling in the sheet never takes the teacher away without a pilot.
    given = rows.counts.labelled_in_table
    if given >= max(FEWEST_LABELS, MOSTLY_LABELLED * rows.counts.rows):
        return kind, f"The labels cover the table, {teaches}"
    if given >= PLENTY and typical >= PLENTY_PER_CLASS and per_class.all():
        return kind, f"{given:,} labels, typically about {typical:,} a class, are plenty, {teaches}"
    if settings.multi_label or _mixes(parts):
        found = f"only {counted(rows.counts.labelled, 'label')}" if rows.counts.labelled else "no labels"
        return "mixed", f"With {found} to learn from, several models that read the labels' names teach (mixed)."
    if not rows.counts.labelled:
        return "prompts", "There are no labels to learn from, so a language model teaches (prompts)."
    return "prompts", (
        f"With {counted(rows.counts.labelled, 'label')}, typically about {typical:,} a class and {per_class.min():,} in"
        " the rarest, a language model teaches (prompts) unless a pilot finds the labels better."
    )
