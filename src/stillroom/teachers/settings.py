"""The settings of the teachers: the only home of their defaults and their help."""

from dataclasses import dataclass
from pathlib import Path

from stillroom.core.settings import Checked, above

PROMPTED_MODEL = "google/flan-t5-base"
ENTAILMENT_MODEL = "MoritzLaurer/deberta-v3-xsmall-zeroshot-v1.1-all-33"
SIMILARITY_MODELS = ("intfloat/e5-small-v2", "sentence-transformers/all-MiniLM-L6-v2")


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
class MixedSettings(Checked):
    encoders: tuple[str, ...] = ()
    """The sentence encoders that compare the rows with the labels' names. Repeat it for several. If unset, two small
    English ones, or a multilingual one if the texts or the labels are not English."""
    entailment: str | None = None
    """The model, trained on natural language inference, that is asked whether a row entails a label. If unset, a
    small English one, or a multilingual one."""


@dataclass(frozen=True, kw_only=True)
class Workload:
    """What the user asked of any teacher. Where a number is None, the teacher chooses it."""

    rows: int | None = None
    perturbations: int | None = None
    seed: int = 0
