"""The dear members of a mixed teacher: models that read a row and choose a label."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from stillroom.teachers.prompts import PromptEnsemble


@dataclass(frozen=True)
class Reading:
    """One reader's answers, `[rows, labels]`. Both arrays are zero on a row that it did not answer."""

    probabilities: np.ndarray
    offered: np.ndarray
    """The labels that it chose among."""

    @classmethod
    def of_nothing(cls, rows: int, labels: int) -> "Reading":
        return cls(np.zeros((rows, labels)), np.zeros((rows, labels), bool))

    @property
    def answered(self) -> np.ndarray:
        return self.offered.sum(1) > 0

    def __getitem__(self, rows: np.ndarray | slice) -> "Reading":
        return Reading(self.probabilities[rows], self.offered[rows])

    def __setitem__(self, rows: np.ndarray, other: "Reading") -> None:
        self.probabilities[rows] = other.probabilities
        self.offered[rows] = other.offered

    def without(self, labels: np.ndarray) -> "Reading":
        """Give the answers as if the marked labels had not been offered."""
        kept = self.probabilities * ~labels
        totals = kept.sum(1, keepdims=True)
        return Reading(kept / np.where(totals > 0, totals, 1), self.offered & ~labels & (totals > 0))


class Reader(Protocol):
    kind: str
    name: str

    def affordable_rows(self, like: Sequence[str]) -> float:
        """Give how many texts like these a teacher's whole budget pays for."""

    def read(self, texts: Sequence[str], shortlists: np.ndarray) -> tuple[Reading, float]:
        """It may keep to each text's shortlist. Also give the seconds that all took, when they were first asked."""

    def cost(self, texts: Sequence[str]) -> dict[str, Any]:
        """Give what `read` would still spend on these texts, as `--plan` shows it."""

    def commit(self) -> str | None:
        """Give the Hub's commit of the model, if it comes from there."""

    def close(self) -> None:
        """Free the model."""


class PromptReader:
    """Each text gets one of the prompts, because a further row tells more about the table than a further prompt."""

    def __init__(self, kind: str, ensemble: PromptEnsemble) -> None:
        self.kind = kind
        self.name = ensemble.name
        self.ensemble = ensemble

    def affordable_rows(self, like: Sequence[str]) -> float:
        return self.ensemble.affordable_answers(like)

    def read(self, texts: Sequence[str], shortlists: np.ndarray) -> tuple[Reading, float]:
        opinions, seconds = self.ensemble.ask(texts, per_row=1)
        reading = Reading.of_nothing(*shortlists.shape)
        reading.probabilities[opinions.answered] = opinions[opinions.answered].mean()
        reading.offered[opinions.answered] = True
        return reading, seconds * len(texts)

    def cost(self, texts: Sequence[str]) -> dict[str, Any]:
        return self.ensemble.cost(texts, per_row=1)

    def commit(self) -> str | None:
        return self.ensemble.commit()

    def close(self) -> None:
        self.ensemble.close()
