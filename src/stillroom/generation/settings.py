"""The settings of `generate` and `train-diffusion`: the only home of their defaults and their help."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from stillroom.core.errors import StillroomError
from stillroom.core.settings import Checked, CheckedWithTable, above, at_least
from stillroom.llm.settings import RemoteSettings


@dataclass(frozen=True, kw_only=True)
class GuidanceSettings(Checked):
    scale: float = at_least(0, 2.5)
    """How hard a continuous model is steered toward the constraint. At 0, only the last step enforces it."""
    schedule: Literal["constant", "rising", "falling"] = "constant"
    """How the scale changes from the first step to the last. Its mean stays the same."""


@dataclass(frozen=True, kw_only=True)
class GenerateSettings(Checked):
    grounded: bool = False
    """Every free string is a span of the row's text, and every number is one that the text holds. A field opts out with
    "x-grounded": false."""
    system: str | None = None
    """What the model is told before every prompt."""
    endpoint: str | None = field(default=None, repr=False)
    """An OpenAI-compatible server that has MODEL, such as http://localhost:8080/v1. Its key is read from
    OPENAI_API_KEY."""
    max_tokens: int | None = above(0, None)
    """The budget of each sample. If unset: 256 left to right, 64 for a model from train-diffusion, and 32 for another
    masked model."""
    samples: int = above(0, 1)
    """How many to draw for each prompt."""
    temperature: float | None = at_least(0, None)
    """0 takes the likeliest tokens. If unset, 0 for one sample and 1 for several. A continuous model has none."""
    beams: int = above(0, 1)
    """The width of a left-to-right model's beam search."""
    steps: int | None = above(0, None)
    """Passes through a diffusion model. If unset, one a token for a masked model, and 256 for a continuous one."""
    guidance: GuidanceSettings = field(default_factory=GuidanceSettings)
    fill: str | None = None
    """A text for a masked model to complete, with <gap> for each missing stretch, or <mask> for each missing token.
    The constraint is on the whole text."""
    batch_size: int = above(0, 16)
    """Samples drawn at once."""
    seed: int = above(-1, 0)
    """The same seed and batch size give the same samples."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:1 or mps."""
    trust_remote_code: bool = False
    """Run the code that comes with a model, as LLaDA and Dream need."""
    remote: RemoteSettings = field(default_factory=RemoteSettings)


@dataclass(frozen=True, kw_only=True)
class GenerateTableSettings(GenerateSettings, CheckedWithTable):
    examples: Path | None = None
    """A small table to show the model, with the prompt's columns, and a column for each field or one named value."""
    flat: bool = False
    """Write a column for each top-level field, with its confidence and, under --grounded, its start and end."""
    report: Path | None = None
    """Write an HTML page that marks each value in its text, with the least sure rows first."""
    out: Path | None = None
    """Where to write: .csv, .tsv or .jsonl (each may end in .gz), .parquet or .xlsx. If unset, standard output."""
    prefix: str = ""
    """Put this before the name of each added column."""


@dataclass(frozen=True, kw_only=True)
class DiffusionSettings(CheckedWithTable):
    base: str | None = None
    """A pretrained masked encoder to start from, such as distilbert/distilroberta-base. On a CPU, only this gives a
    model that writes sentences. If unset, a continuous model is trained from nothing."""
    preset: Literal["cpu", "small", "large"] = "cpu"
    """A continuous model's size: 1.4 million weights for a CPU, or 40 million or 1.3 billion for a GPU."""
    steps: int | None = above(0, None)
    """Training steps. If unset, the preset's or, with --base, three passes over the texts, up to a million tokens."""
    length: int | None = above(3, None)
    """Tokens in a text, its prompt included. If unset, 64 for --base and the cpu preset, and 256 for the others."""
    batch_size: int | None = above(1, None)
    """Texts in a step. If unset, the preset's, or 32 with --base."""
    learning_rate: float | None = above(0, None)
    """If unset, the preset's, or 0.0002 with --base."""
    seed: int = above(-1, 0)
    """Decides the first weights, the order of the texts and the noise."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:1 or mps."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.base and self.preset != DiffusionSettings.preset:
            raise StillroomError("--preset sizes a model that starts from nothing. With --base, leave it out.")
