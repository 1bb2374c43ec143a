"""Every setting of `distill`: the only home of its default and its help."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from stillroom.core.errors import StillroomError
from stillroom.core.settings import CheckedWithLabels, above, within
from stillroom.labelling.settings import AgreementSettings
from stillroom.llm.settings import RemoteSettings
from stillroom.students.settings import (
    ELASTIC,
    ENCODER,
    DirichletSettings,
    ElasticSettings,
    HeadKind,
    LoraSettings,
    Recipe,
    TrainingSettings,
)
from stillroom.teachers.settings import MixedSettings, PromptSettings, Workload


@dataclass(frozen=True, kw_only=True)
class DistillSettings(AgreementSettings, CheckedWithLabels):
    labels: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None
    """The labels you want, or one TOML file of their names and descriptions. If unset, those in the table."""
    multi_label: bool = False
    """A row may have several labels, or none. They stand in a list, in a cell split by ; , or |, or in a column of 0
    and 1 for each."""
    question: str | None = None
    """What the teacher should decide about each text, such as "Is this comment spam?"."""
    annotations: tuple[Path, ...] = ()
    """A filled-in sheet, or any table of texts and their true labels. Repeat it for several. Labels under the heading
    "picked label" only train, since they are no random sample."""
    teacher: Literal["auto", "mixed", "similarity", "entailment", "prompts", "laplace", "votes", "labels"] = "auto"
    """What the student learns from. auto is laplace if the labels are plenty. Otherwise it is mixed, or prompts if a
    --prompts setting is given."""
    teacher_model: str | None = None
    """A Hugging Face id, a folder, or a model at --endpoint. If unset, google/flan-t5-base answers the prompts, and
    laplace fine-tunes the student's model. Under similarity or entailment, it is that teacher's model."""
    endpoint: str | None = None
    """An OpenAI-compatible server to put the prompts to, such as http://localhost:8080/v1. Its key is read from
    OPENAI_API_KEY."""
    votes: Annotated[tuple[str, ...], Parameter(consume_multiple=True)] = ()
    """The columns of raters' labels or of counts; * stands for anything. If unset, those named like votes_<label> or
    rater_1."""
    teacher_rows: int | None = above(9, default=None)
    """How many rows the teacher answers, or each member of mixed that reads rows. If unset, about a minute's worth on
    two cores for a member and a quarter of an hour's for a teacher; 2,000 at an endpoint."""
    transfer: Path | None = None
    """A table of further texts, with no labels, for the teacher to answer and the student to train on."""
    perturbations: int | None = above(-1, default=None)
    """How many garbled training rows the teacher also answers. If unset, up to 1,500 for laplace, and
    otherwise none."""
    student: str | None = None
    """The encoder or causal model to train, as a Hugging Face id or a folder; or elastic, for a small model of long
    sequences that runs at any --budget. If unset, intfloat/e5-small-v2, or a multilingual encoder if the texts are not
    English."""
    whole_text: bool = False
    """Read long texts to their end, in windows, and not only their first 256 tokens. The time grows with the length."""
    head: HeadKind = "dirichlet"
    """dirichlet also learns how much the teacher's members disagree, and reports that as epistemic."""
    int8: bool = False
    """Ship 8-bit weights: smaller and faster. The report shows what that changed."""
    seed: int = within(-1, 2**32, default=0)
    """Decides each row's role and the order of training."""
    device: str = "auto"
    """Where the teacher and the training run: auto, cpu, cuda, cuda:1, mps."""
    ray: bool = False
    """Spread the teacher's answering over the Ray cluster in RAY_ADDRESS, or over a local one."""
    trust_remote_code: bool = False
    """Allow a model to run code of its own."""
    mixed: MixedSettings = field(default_factory=MixedSettings)
    prompts: PromptSettings = field(default_factory=PromptSettings)
    remote: RemoteSettings = field(default_factory=RemoteSettings)
    lora: LoraSettings = field(default_factory=LoraSettings)
    dirichlet: DirichletSettings = field(default_factory=DirichletSettings)
    elastic: ElasticSettings = field(default_factory=ElasticSettings)
    training: TrainingSettings = field(default_factory=TrainingSettings)

    def __post_init__(self) -> None:
        CheckedWithLabels.__post_init__(self)

        if self.student == ELASTIC and self.int8:
            raise StillroomError("An elastic student has no 8-bit form. Drop --int8, and predict at a small --budget.")
        if self.student != ELASTIC and self.elastic != ElasticSettings():
            raise StillroomError(
                f"The elastic settings do nothing for {self.student or ENCODER}. Add --student elastic."
            )

        if self.ray and self.endpoint:
            raise StillroomError(
                "The server at --endpoint does the teacher's work. Drop --ray, and raise --remote.concurrency."
            )

        if self.student == ELASTIC and self.needs_encoder:
            raise StillroomError(f"{self.needs_encoder} needs an encoder as the student. Drop --student elastic.")
        if self.whole_text and self.teacher == "laplace":
            raise StillroomError(
                "The laplace teacher cannot use --whole-text. Use --teacher labels, or drop --teacher."
            )
        if self.multi_label:
            self._refuse_single_choices()
        if self.teacher_column:
            self.refuse_other_teachers("--teacher-column")
        elif self.min_agreement and self.endpoint:
            self.refuse_other_teachers("--min-agreement", allowed=("--endpoint", "--teacher-model", "--teacher-rows"))

        voting = self.teacher == "votes" or bool(self.votes)
        mixes = self.mixed != MixedSettings()
        from_names = self.teacher in ("mixed", "similarity", "entailment") or (self.teacher == "auto" and mixes)
        for flag, given, fits in (
            ("--endpoint", self.endpoint, self.teacher in ("auto", "mixed", "prompts") and not voting),
            ("--prompts.per-row", self.prompts.per_row, not from_names),
            ("--prompts.balance", self.prompts.balance, not from_names),
            ("--teacher-rows", self.teacher_rows, self.teacher != "similarity"),
            ("--mixed settings", mixes, from_names),
            ("--votes", self.votes, self.teacher in ("auto", "votes")),
            ("--ray", self.ray, self.teacher not in ("labels", "similarity") and not voting),
            ("--transfer", self.transfer, self.teacher != "labels" and not voting),
            ("--perturbations", self.perturbations, self.teacher != "labels" and not voting),
        ):
            if given and not fits:
                teacher = self.teacher if self.teacher != "auto" else "votes" if voting else "mixed"
                raise StillroomError(f"The {teacher} teacher cannot use {flag}. Drop it, or choose another --teacher.")

    def refuse_other_teachers(self, cause: str, allowed: tuple[str, ...] = ()) -> None:
        """An LLM's own answers teach, so nothing may change what it is asked, and nothing else may teach."""
        given = {
            "--teacher": self.teacher != "auto",
            "--endpoint": self.endpoint,
            "--teacher-model": self.teacher_model,
            "--teacher-rows": self.teacher_rows,
            "--votes": self.votes,
            "--transfer": self.transfer,
            "--perturbations": self.perturbations,
            "--ray": self.ray,
            "the --mixed settings": self.mixed != MixedSettings(),
            "a --prompts setting other than one template": self.prompts
            != PromptSettings(templates=self.prompts.templates[:1]),
        }
        if flag := next((flag for flag, value in given.items() if value and flag not in allowed), None):
            raise StillroomError(f"With {cause}, the LLM's own answers are the teacher. Drop {flag}.")

    def _refuse_single_choices(self) -> None:
        """These teachers and settings are built on a choice of one label."""
        prompted = bool(self.endpoint or self.teacher_column)
        given = {
            f"--teacher {self.teacher}": self.teacher in ("laplace", "votes")
            or (self.teacher == "prompts" and not prompted),
            "--votes": self.votes,
            "--teacher-model without --endpoint": self.teacher_model
            and self.teacher in ("auto", "mixed")
            and not prompted,
            "--prompts settings, other than one template for --endpoint": self.prompts
            != PromptSettings(templates=self.prompts.templates[: int(prompted)]),
            "--dirichlet settings": self.dirichlet != DirichletSettings(),
            "--transfer or --perturbations with --endpoint": self.endpoint and (self.transfer or self.perturbations),
        }
        if flag := next((flag for flag, value in given.items() if value), None):
            raise StillroomError(
                f"--multi-label cannot use {flag}. Drop that. Several labels are learned from true labels, from their"
                " names (--teacher mixed), from --endpoint, or from --teacher-column."
            )

    @property
    def needs_encoder(self) -> str | None:
        """The flag, if any, that only an encoder can serve as the student."""
        return "--multi-label" if self.multi_label else "--whole-text" if self.whole_text else None

    @property
    def allows_laplace(self) -> bool:
        return self.needs_encoder is None

    @property
    def recipe(self) -> Recipe:
        return Recipe(
            head=self.head,
            dirichlet=self.dirichlet,
            lora=self.lora,
            training=self.training,
            seed=self.seed,
            whole_text=self.whole_text,
        )

    @property
    def workload(self) -> Workload:
        return Workload(rows=self.teacher_rows, perturbations=self.perturbations, seed=self.seed)
