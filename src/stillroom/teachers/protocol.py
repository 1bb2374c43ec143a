"""What a teacher must do. A new one is a module here, and a line in `distillation/choice.py`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np

from stillroom.data.opinions import Opinions
from stillroom.data.rows import Rows
from stillroom.data.split import Roles
from stillroom.data.supervision import Answers
from stillroom.llm.wording import Prompt


@dataclass(frozen=True, kw_only=True)
class Findings:
    """What a teacher that works from the labels' names saw of its own answers on the development rows."""

    members: list[dict[str, Any]]
    shares: dict[str, float]
    examples: dict[str, list[str]]
    disputed: list[dict[str, Any]]
    """The rows on which its members disagree most."""
    confusable: list[tuple[str, str]]
    """The pairs of labels that it cannot tell apart."""
    objections: list[str]
    """The reasons to doubt it that a reader must see before anything else."""

    @property
    def requests(self) -> list[str]:
        pairs = ", or ".join(f'"{first}" from "{second}"' for first, second in self.confusable)
        if not pairs:
            return []
        return [f"The teacher cannot tell {pairs} by name. Say how they differ, as descriptions in a --labels file."]


@dataclass(frozen=True, kw_only=True)
class Teaching:
    """A teacher's answers on the development rows, and what the report says of it."""

    kind: str
    """The value of `--teacher` that it goes by."""
    name: str
    """Its model, or its kind again if it has none."""
    answers: Answers
    commit: str | None = None
    """The Hub's commit of its model."""
    prompts: dict[Prompt, float] = field(default_factory=dict)
    """Each of its prompts, with the prompt's weight."""
    prompts_per_row: int = 0
    seconds_per_row: float = 0.0
    reason: str | None = None
    """Why it taught, if it took the place of the teacher that was chosen."""
    warning: str | None = None
    """What a pilot found wrong with the teacher that was chosen, or which of its members failed."""
    findings: Findings | None = None
    picked: bool = False
    """Whether it chose rows of the table as further texts, so that the others are no longer a random sample."""
    spent: dict[str, int] | None = None
    """The calls that it made to a server, and their tokens."""
    replies: dict[str, str] | None = None
    """How that server words each label."""

    @property
    def heaviest_prompt(self) -> Prompt | None:
        return max(self.prompts, key=self.prompts.__getitem__, default=None)


@dataclass(frozen=True)
class Cost:
    rows: np.ndarray
    """The indices of the development rows that it would be asked about."""
    further_texts: int = 0
    figures: dict[str, Any] | None = None
    """What `--plan` shows of this teacher. It is None for one that costs nothing."""
    roles: Roles | None = None
    """As in `Answers`."""
    embedded_by: Sequence[str] = ()
    """The models with which it embeds every row. A student that is one of them does not do so again."""


@runtime_checkable
class Teacher(Protocol):
    """A teacher owns its budget and its cache, and loads no weights until it answers.

    It is given the audit rows without their labels, only to answer them. Nothing that it learns may come from them.
    """

    @property
    def max_rows(self) -> int | None:
        """The number of the table's rows that it can afford to answer, or None for all."""

    def cost(self, development: Rows, held_out: Rows) -> Cost:
        """Say what `answer` would spend, and spend nothing."""

    def answer(self, development: Rows, held_out: Rows) -> tuple[Teaching, Opinions]:
        """Give the teaching, and the opinions of the first rows of `held_out`. Free the model before returning.

        A held-out row that it does not answer counts against a certificate of agreement with it.
        """
