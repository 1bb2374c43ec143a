"""What is promised of a policy, with the counts that the promise rests on."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

Against = Literal["labels", "teacher"]


@dataclass(frozen=True, kw_only=True)
class Claim:
    """The mean loss of the rows that a measure counts is at most `limit`. The error counts the answered rows."""

    measure: Literal["error"]
    label: str | None = None
    """It is None for a claim about all the labels together."""
    limit: float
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
    """The number of audit rows that the teacher gave no answer for. Each that the policy answers counts as wrong."""
    representative: bool = True
    """It is false when the rows with labels or votes are clearly unlike the table's others."""

    @property
    def max_error(self) -> float:
        return self._error.limit

    @property
    def errors(self) -> int:
        return round(self._error.loss)

    @property
    def _error(self) -> Claim:
        return next(claim for claim in self.claims if claim.measure == "error")

    def summary(self) -> dict[str, Any]:
        """Give the fields for JSON, with the claim about the error also under the keys that programs rely on."""
        return asdict(self) | {"max_error": self.max_error, "errors": self.errors}
