"""What is promised of a policy, with the counts that the promise rests on."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from stillroom.trust.goal import Goal, Requirement

Against = Literal["labels", "teacher"]


@dataclass(frozen=True, kw_only=True)
class Claim(Requirement):
    """A requirement, with what the audit rows showed of it."""

    rows: int
    """The number of audit rows that the measure counted."""
    loss: float
    """The sum of those rows' losses."""


@dataclass(frozen=True, kw_only=True)
class Certificate:
    certified: bool
    """Whether all the claims passed. They then hold together, at the one confidence."""
    against: Against
    """What "wrong" means: unlike the true label, or unlike the teacher's answer."""
    confidence: float
    claims: tuple[Claim, ...]
    rows: int
    """The number of audit rows. Each is a distinct text."""
    answered: int
    refused: int = 0
    """The number of audit rows that the teacher or the labeller gave no answer for. Any answer to one is wrong."""
    representative: bool = True
    """It is false when the rows with labels or votes are clearly unlike the table's others."""
    several_labels: bool = False
    """Whether a row may have several labels. The error is then the mean of one minus the Jaccard index."""

    @property
    def goal(self) -> Goal:
        asked = (Requirement(measure=claim.measure, label=claim.label, limit=claim.limit) for claim in self.claims)
        return Goal(tuple(asked), self.confidence)

    @property
    def coverage(self) -> float:
        return self.answered / self.rows

    @property
    def max_error(self) -> float | None:
        return self._error.limit if self._error else None

    @property
    def errors(self) -> int | None:
        return round(self._error.loss) if self._error else None

    @property
    def _error(self) -> Claim | None:
        return next((claim for claim in self.claims if claim.measure == "error"), None)

    def summary(self) -> dict[str, Any]:
        """Give the fields for JSON, with the claim about the error also under the keys that programs rely on."""
        return asdict(self) | {"max_error": self.max_error, "errors": self.errors}
