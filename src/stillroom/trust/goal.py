"""What a user asks to have certified."""

from dataclasses import dataclass
from typing import Literal

USUAL_MAX_ERROR = 0.05
USUAL_CONFIDENCE = 0.9

Measure = Literal["error", "recall", "precision", "agreement"]


@dataclass(frozen=True, kw_only=True)
class Requirement:
    """The mean loss of the rows that a measure counts is at most `limit`.

    The error counts the answered rows. A label's precision counts the rows that are answered with that label. Its
    recall counts all the rows that truly have it, and one that is set aside is no loss, since somebody else decides it.
    Agreement counts every row, and one that is set aside is no loss, since the teacher answers it. So `limit` is one
    minus the least precision, recall or agreement.
    """

    measure: Measure
    label: str | None = None
    """It is None for the error and the agreement, which are about all the labels together."""
    limit: float


@dataclass(frozen=True)
class Goal:
    requirements: tuple[Requirement, ...]
    confidence: float = USUAL_CONFIDENCE
    """All the requirements are to hold together, at this one confidence."""

    @classmethod
    def of_error(cls, max_error: float = USUAL_MAX_ERROR, confidence: float = USUAL_CONFIDENCE) -> "Goal":
        return cls((Requirement(measure="error", limit=max_error),), confidence)

    @classmethod
    def of_agreement(cls) -> "Goal":
        return cls((Requirement(measure="agreement", limit=USUAL_MAX_ERROR),))

    @property
    def is_agreement(self) -> bool:
        """Whether it asks for agreement. All its requirements are then about the teacher's answers."""
        return any(each.measure == "agreement" for each in self.requirements)

    @property
    def labels(self) -> list[str]:
        """The labels that a requirement names."""
        return list(dict.fromkeys(each.label for each in self.requirements if each.label is not None))

    @property
    def tolerated_error(self) -> float:
        """The error that sets the candidates and the warnings. It is the usual one if the goal sets no limit."""
        return next((each.limit for each in self.requirements if each.measure == "error"), USUAL_MAX_ERROR)
