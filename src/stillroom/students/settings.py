"""The settings of the students: the only home of their defaults and their help."""

from dataclasses import dataclass, field
from typing import Literal

from stillroom.core.errors import StillroomError
from stillroom.core.settings import Checked, above, within
from stillroom.elastic.config import BUDGETS, Gate, Objective, Preset

ENCODER = "intfloat/e5-small-v2"
ELASTIC = "elastic"

HeadKind = Literal["dirichlet", "softmax"]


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
    """Each step also embeds the n-grams, up to this long, that end in it. If unset, 2 for tokens, 4 for bytes,
    and 8 for bytes with a stride."""
    stride: int | None = above(0, default=None)
    """The layers take this many steps as one. If unset, 1, or up to 16 on long texts that are read as bytes."""
    series: bool = False
    """The cells hold real-valued series: a list of numbers in each --text-column, or one column of lists of steps."""
    gate: Gate = "sigmoid"
    """How the channels are weighed. softmax is the gate of arXiv 2601.22488, and sigmoid that of its later code."""
    objective: Objective = "distilled"
    """How the smaller budgets are trained. Under fixed they are not, and only the largest is on offer."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.series and (self.tokenizer or self.ngrams):
            raise StillroomError("A series has no tokens. Drop --elastic.tokenizer and --elastic.ngrams.")


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(Checked):
    epochs: float | None = above(0, default=None)
    """The most passes over the training rows. If unset, 2, or up to 12 on a small table; 2 to 8 for elastic. Where
    the teacher works from the labels' names, the default student stops after about a minute on two cores."""
    learning_rate: float | None = above(0, default=None)
    """The peak learning rate. If unset, 0.001, or 0.004 for elastic."""
    batch_size: int = above(0, default=16)
    """Rows in each step."""
    max_tokens: int | None = above(7, default=None)
    """The student reads this many tokens of a text, in training and in predicting. If unset, 256; for elastic, enough
    for the table's longest text, up to 4,096. Under --whole-text it is the length of a window."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """All that decides how any student is built and trained, besides its rows."""

    head: HeadKind = "dirichlet"
    dirichlet: DirichletSettings = field(default_factory=DirichletSettings)
    lora: LoraSettings = field(default_factory=LoraSettings)
    training: TrainingSettings = field(default_factory=TrainingSettings)
    seed: int = 0
    whole_text: bool = False
