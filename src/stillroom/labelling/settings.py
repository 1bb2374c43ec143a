"""The settings of `label` and `certify`, and the claims that `distill` shares with them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from stillroom.core.errors import StillroomError
from stillroom.core.settings import Checked, CheckedWithLabels, within
from stillroom.core.tables.names import listed
from stillroom.trust.goal import Goal, Measure, Requirement

if TYPE_CHECKING:  # It imports NumPy, which --help does without.
    from stillroom.core.labels import LabelSet

DIGITS = 12  # In floating point, 1 − 0.95 is not quite 0.05.


@dataclass(frozen=True, kw_only=True)
class ClaimSettings(Checked):
    max_error: float | None = within(0, 1, default=None)
    """The largest share of wrong answers to allow among the rows that the model answers. If no claim at all is given,
    distill takes 0.05, or --min-agreement 0.95 for logged answers with no true labels; label and
    certify take the claims of the model's certificate."""
    min_recall: tuple[str, ...] = ()
    """LABEL=SHARE. Of the rows that truly have the label, at least this share gets it or is set aside. Repeat it for
    several labels."""
    min_precision: tuple[str, ...] = ()
    """LABEL=SHARE. Of the rows that are answered with the label, at least this share truly has it. Repeat it for
    several labels."""
    confidence: float | None = within(0.5, 1, default=None)
    """How sure the certificate must be that all its claims hold. If unset, 0.9, or that of the model's certificate."""

    def goal(self, labels: "LabelSet", otherwise: Goal) -> Goal:
        """Give what these settings ask for. What they leave open is taken from `otherwise`."""
        requirements = self._about_all_labels()
        for entry in self.min_recall:
            requirements.append(_requirement("recall", entry, labels))
        for entry in self.min_precision:
            requirements.append(_requirement("precision", entry, labels))

        asked = [(each.measure, each.label) for each in requirements]
        if repeated := next((pair for pair in asked if asked.count(pair) > 1), None):
            raise StillroomError(f'--min-{repeated[0]} names "{repeated[1]}" twice. Give each label once.')
        return Goal(tuple(requirements) or otherwise.requirements, self.confidence or otherwise.confidence)

    def _about_all_labels(self) -> list[Requirement]:
        return [Requirement(measure="error", limit=self.max_error)] if self.max_error else []


@dataclass(frozen=True, kw_only=True)
class AgreementSettings(ClaimSettings):
    min_agreement: float | None = within(0, 1, default=None)
    """Of all rows, the least share whose final answer equals the teacher's, when the rows set aside go to the teacher.
    Any other claim is then about the teacher's answers too."""
    teacher_column: str | None = None
    """The column of answers that an LLM or another system gave: labels, or sentences or JSON that name one. They are
    never taken for the truth. A table that --log wrote needs no such flag."""

    def _about_all_labels(self) -> list[Requirement]:
        agreement = (
            [Requirement(measure="agreement", limit=round(1 - self.min_agreement, DIGITS))]
            if self.min_agreement
            else []
        )
        return [*agreement, *super()._about_all_labels()]


@dataclass(frozen=True, kw_only=True)
class CertifySettings(AgreementSettings, CheckedWithLabels):
    def __post_init__(self) -> None:
        CheckedWithLabels.__post_init__(self)


@dataclass(frozen=True, kw_only=True)
class LabelSettings(ClaimSettings):
    port: int = within(-1, 65_536, 8000)
    """The page's port on this machine. 0 takes any free one."""


def _requirement(measure: Measure, entry: str, labels: "LabelSet") -> Requirement:
    flag = f"--min-{measure}"
    name, _, number = entry.rpartition("=")
    try:
        share = float(number)
    except ValueError:
        share = 0.0
    if not name or not 0 < share < 1:
        raise StillroomError(
            f'{flag} is "{entry}". Give a label and a share above 0 and below 1, as in {flag} {labels.values[0]}=0.95.'
        )

    position = labels.position(name)
    if position is None:
        raise StillroomError(f'{flag} names "{name}", but the labels are {listed(labels.values)}. Give one of those.')
    return Requirement(measure=measure, label=labels.values[position], limit=round(1 - share, DIGITS))
