"""Every setting of `distill`: the only home of its default and its help."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from stillroom.core.settings import Checked, above, within
from stillroom.core.tables.options import TableOptions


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
class LoraSettings(Checked):
    rank: int = above(0, default=16)
    """The rank of the student's adapters."""


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(Checked):
    epochs: float | None = above(0, default=None)
    """The most passes over the training rows. If unset, 2, or up to 12 on a small table."""
    learning_rate: float = above(0, default=1e-3)
    """The peak learning rate."""
    batch_size: int = above(0, default=16)
    """Rows in each step."""
    max_tokens: int = above(7, default=256)
    """The student reads this many tokens of a text, in training and in predicting."""


@dataclass(frozen=True, kw_only=True)
class DistillSettings(TableOptions, Checked):
    labels: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None
    """The labels you want, or one TOML file of their names and descriptions. If unset, those in the table."""
    question: str | None = None
    """What the teacher should decide about each text, such as "Is this comment spam?"."""
    annotations: tuple[Path, ...] = ()
    """A filled-in to_label.xlsx, or any table of texts and their true labels. Repeat it for several."""
    teacher: Literal["auto", "prompts", "labels"] = "auto"
    """What the student learns from. auto is labels if they cover the table, and prompts otherwise."""
    teacher_model: str = "google/flan-t5-base"
    """The causal or sequence-to-sequence model that answers the prompts: a Hugging Face id or a folder."""
    teacher_rows: int | None = above(9, default=None)
    """How many rows the teacher answers. If unset, as many as take about a quarter of an hour on two cores."""
    student: str = "intfloat/e5-small-v2"
    """The encoder to train: a Hugging Face id or a folder."""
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
    trust_remote_code: bool = False
    """Allow a model to run code of its own."""
    prompts: PromptSettings = field(default_factory=PromptSettings)
    lora: LoraSettings = field(default_factory=LoraSettings)
    training: TrainingSettings = field(default_factory=TrainingSettings)

    def __post_init__(self) -> None:
        TableOptions.__post_init__(self)
        Checked.__post_init__(self)
