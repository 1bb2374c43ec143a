"""Every setting of `distill`: the only home of its default and its help."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from stillroom.core.errors import StillroomError
from stillroom.core.settings import Checked, CheckedWithTable, above, within
from stillroom.elastic.config import BUDGETS, Gate, Objective, Preset

PROMPTED_MODEL, ENCODER, ELASTIC = "google/flan-t5-base", "intfloat/e5-small-v2", "elastic"


@dataclass(frozen=True, kw_only=True)
class PromptSettings(Checked):
    templates: tuple[str, ...] = ()
    """Your own prompts, in place of the nine built in. Each holds {text}, and may hold {question} and {labels}."""
    examples: Path | None = None
    """A small table of labelled rows, with the main table's columns, to show the teacher in every prompt."""
    per_row: int | None = above(0, default=None)
    """How many of the prompts each row gets. If unset, as many as the budget allows, and at least two."""
    balance: bool = False
    """Remove each prompt's overall leaning towards a label. Only for tables whose labels are about equally common."""


@dataclass(frozen=True, kw_only=True)
class RemoteSettings(Checked):
    concurrency: int = within(0, 1025, default=8)
    """Calls to --endpoint under way at once."""
    timeout: float = above(0, default=120.0)
    """Seconds to wait for a reply before trying again."""
    max_tokens: int | None = above(0, default=None)
    """The longest reply. If unset, enough for a label; a model that thinks first needs a thousand or more."""


@dataclass(frozen=True, kw_only=True)
class LoraSettings(Checked):
    rank: int = above(0, default=16)
    """The rank of the adapters."""
    start: Literal["teacher", "random"] = "teacher"
    """Which adapters the student starts from, when the Laplace teacher is the same model."""


@dataclass(frozen=True, kw_only=True)
class DirichletSettings(Checked):
    form: Literal["matched", "reverse-kl", "softplus", "fixed", "learned"] = "matched"
    """How the Dirichlet head is built and trained. The last three are those of arXiv 2507.18366."""
    precision: float = above(0, default=10.0)
    """The precision of the fixed form, and where that of the learned form starts."""


@dataclass(frozen=True, kw_only=True)
class ElasticSettings(Checked):
    tokenizer: str | None = None
    """A Hugging Face id or a folder, whose tokens the elastic student reads. If unset, it reads bytes."""
    preset: Preset = "tiny"
    """Its size: of width 32, 64, 128 or 256. tiny and small train on a CPU."""
    channels: int = within(-1, BUDGETS[-1] + 1, default=BUDGETS[-1])
    """Its largest budget. 0 leaves the spectral term out, to show what that adds."""
    ngrams: int | None = within(0, 17, default=None)
    """Each step also embeds the n-grams, up to this long, that end in it. If unset, 4 for bytes and 2 for tokens."""
    gate: Gate = "sigmoid"
    """How the channels are weighed. softmax is the gate of arXiv 2601.22488, and sigmoid that of its later code."""
    objective: Objective = "distilled"
    """How the smaller budgets are trained. Under fixed they are not, and only the largest is on offer."""


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(Checked):
    epochs: float | None = above(0, default=None)
    """The most passes over the training rows. If unset, 2, or up to 12 on a small table; 2 to 8 for elastic."""
    learning_rate: float | None = above(0, default=None)
    """The peak learning rate. If unset, 0.001, or 0.004 for elastic."""
    batch_size: int = above(0, default=16)
    """Rows in each step."""
    max_tokens: int | None = above(7, default=None)
    """The student reads this many tokens of a text, in training and in predicting. If unset, 256; for elastic, enough
    for the table's longest text, up to 4,096."""


@dataclass(frozen=True, kw_only=True)
class DistillSettings(CheckedWithTable):
    labels: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None
    """The labels you want, or one TOML file of their names and descriptions. If unset, those in the table."""
    question: str | None = None
    """What the teacher should decide about each text, such as "Is this comment spam?"."""
    annotations: tuple[Path, ...] = ()
    """A filled-in to_label.xlsx, or any table of texts and their true labels. Repeat it for several."""
    teacher: Literal["auto", "prompts", "laplace", "votes", "labels"] = "auto"
    """What the student learns from. auto is laplace if the labels are plenty or beat the prompts, else prompts."""
    teacher_model: str | None = None
    """A Hugging Face id, a folder, or a model at --endpoint. If unset, google/flan-t5-base answers the prompts, and
    laplace fine-tunes the student's model."""
    endpoint: str | None = None
    """An OpenAI-compatible server to put the prompts to, such as http://localhost:8080/v1. Its key is read from
    OPENAI_API_KEY."""
    votes: Annotated[tuple[str, ...], Parameter(consume_multiple=True)] = ()
    """The columns of raters' labels or of counts; * stands for anything. If unset, those named like votes_<label> or
    rater_1."""
    teacher_rows: int | None = above(9, default=None)
    """How many rows the teacher answers. If unset, about a quarter of an hour's worth on two cores; 2,000 at an
    endpoint."""
    transfer: Path | None = None
    """A table of further texts, with no labels, for the teacher to answer and the student to train on."""
    perturbations: int | None = above(-1, default=None)
    """How many garbled training rows the teacher also answers. If unset, none for prompts, and up to 1,500 for
    laplace."""
    student: str = ENCODER
    """The encoder or causal model to train, as a Hugging Face id or a folder; or elastic, for a small model of long
    sequences that runs at any --budget."""
    head: Literal["dirichlet", "softmax"] = "dirichlet"
    """dirichlet also learns how much the teacher's members disagree, and reports that as epistemic."""
    max_error: float = within(0, 1, default=0.05)
    """The largest share of wrong answers to allow among the rows that the model answers."""
    confidence: float = within(0.5, 1, default=0.9)
    """How sure the certificate must be that --max-error holds."""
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
    prompts: PromptSettings = field(default_factory=PromptSettings)
    remote: RemoteSettings = field(default_factory=RemoteSettings)
    lora: LoraSettings = field(default_factory=LoraSettings)
    dirichlet: DirichletSettings = field(default_factory=DirichletSettings)
    elastic: ElasticSettings = field(default_factory=ElasticSettings)
    training: TrainingSettings = field(default_factory=TrainingSettings)

    def __post_init__(self) -> None:
        super().__post_init__()

        if self.student == ELASTIC and self.int8:
            raise StillroomError("An elastic student has no 8-bit form. Drop --int8, and predict at a small --budget.")
        if self.student != ELASTIC and self.elastic != ElasticSettings():
            raise StillroomError(f"The elastic settings do nothing for {self.student}. Add --student elastic.")

        if self.ray and self.endpoint:
            raise StillroomError(
                "The server at --endpoint does the teacher's work. Drop --ray, and raise --remote.concurrency."
            )

        voting = self.teacher == "votes" or bool(self.votes)
        for flag, given, fits in (
            ("--endpoint", self.endpoint, self.teacher in ("auto", "prompts") and not voting),
            ("--votes", self.votes, self.teacher in ("auto", "votes")),
            ("--ray", self.ray, self.teacher != "labels" and not voting),
            ("--transfer", self.transfer, self.teacher != "labels" and not voting),
            ("--perturbations", self.perturbations, self.teacher != "labels" and not voting),
        ):
            if given and not fits:
                teacher = "votes" if self.teacher == "auto" else self.teacher
                raise StillroomError(f"The {teacher} teacher cannot use {flag}. Drop it, or choose another --teacher.")

    @property
    def ray_device(self) -> str | None:
        """A worker sees only its own GPU, so a number after the name means nothing there."""
        return self.device.partition(":")[0] if self.ray else None
