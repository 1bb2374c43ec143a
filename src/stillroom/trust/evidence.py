"""What a policy made of some held-out rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stillroom.trust.goal import Requirement
from stillroom.trust.rule import Rule

# Of a teacher's mistakes, this share is expected evenly among the rows, and the rest mostly among the least sure.
EVEN_SHARE = 0.2
STEEPNESS = 3
FEWEST_OTHER_ROWS = 0.01


class LabelEvidence(NamedTuple):
    """What a claim about one label needs to know of each row."""

    given: np.ndarray
    """Whether the label is the row's decision."""
    probability: np.ndarray
    true: np.ndarray
    """Whether the row truly has the label. Where nobody could tell, it is the opposite of `given`."""


class Terms(NamedTuple):
    """Each row's part in one measure, as a mask or as a probability."""

    counted: np.ndarray
    lost: np.ndarray


@dataclass(frozen=True)
class Evidence:
    confidence: np.ndarray
    novelty: np.ndarray
    loss: np.ndarray
    """Each row's loss, from 0 to 1. It is NaN for a row that has no right answer to compare with."""
    labels: Mapping[str, LabelEvidence] = field(default_factory=dict)
    """It holds the labels that a requirement names."""
    unseen_error: float = 0.0
    """The error that the probabilities leave out. A model that was calibrated to a teacher is sure of its mistakes."""
    partial: bool = False
    """Whether an answer can be partly right. The task decides that, and never the losses that happened."""

    def __len__(self) -> int:
        return len(self.loss)

    def __getitem__(self, rows: np.ndarray | slice) -> "Evidence":
        return self._with([array[rows] for array in self.arrays()])

    def __add__(self, other: "Evidence") -> "Evidence":
        return self._with([np.concatenate(pair) for pair in zip(self.arrays(), other.arrays(), strict=True)])

    def arrays(self) -> list[np.ndarray]:
        return [self.confidence, self.novelty, self.loss, *(array for each in self.labels.values() for array in each)]

    def answered(self, rule: Rule) -> np.ndarray:
        return rule.answers(self.confidence, self.novelty)

    def is_fractional(self, requirement: Requirement | None) -> bool:
        """Say whether a measure sums fractions. Only the error does. To the others, a row is either right or wrong."""
        return self.partial and (requirement is None or requirement.measure == "error")

    def tally(self, rule: Rule, requirement: Requirement | None = None) -> tuple[int, float]:
        """Give the number of rows with a known loss that a measure counts, and the sum of their losses.

        Without a requirement, the measure is the error.
        """
        counted, lost = self.observed(rule, requirement)
        known = np.isfinite(self.loss)
        loss = float(self.loss[lost].sum()) if self.is_fractional(requirement) else int((lost & known).sum())
        return int((counted & known).sum()), loss

    def observed(self, rule: Rule, requirement: Requirement | None = None) -> Terms:
        """Mark the rows that a measure counts, and those that count against it."""
        answered = self.answered(rule)
        if requirement and requirement.measure == "agreement":
            return Terms(np.ones(len(self), bool), answered & (self.loss > 0))
        if requirement is None or requirement.label is None:
            return Terms(answered, answered & (self.loss > 0))
        label = self.labels[requirement.label]
        if requirement.measure == "precision":
            return Terms(answered & label.given, answered & label.given & ~label.true)
        return Terms(label.true, label.true & answered & ~label.given)

    def expected(self, rule: Rule, requirement: Requirement) -> Terms:
        """Give the probability of each of those two things, before any label is seen."""
        answered = self.answered(rule)
        unseen = self._unseen_errors
        if requirement.label is None:
            counted = answered | (requirement.measure == "agreement")
            return Terms(counted, answered * (1.0 - self.confidence + unseen))
        label = self.labels[requirement.label]
        if requirement.measure == "precision":
            return Terms(answered & label.given, (answered & label.given) * (1.0 - label.probability + unseen))
        odds = label.probability.mean() / max(1 - label.given.mean(), FEWEST_OTHER_ROWS)
        return Terms(label.probability, (answered & ~label.given) * (label.probability + odds * unseen))

    @cached_property
    def _unseen_errors(self) -> np.ndarray:
        surer = np.searchsorted(np.sort(-self.confidence), -self.confidence) / max(len(self), 1)
        return self.unseen_error * (EVEN_SHARE + (1 - EVEN_SHARE) * (STEEPNESS + 1) * surer**STEEPNESS)

    def _with(self, arrays: list[np.ndarray]) -> "Evidence":
        """Give evidence on the same labels, from arrays in the order of `arrays`."""
        remaining = iter(arrays)
        confidence, novelty, loss = (next(remaining) for _ in range(3))
        labels = {name: LabelEvidence(*(next(remaining) for _ in each)) for name, each in self.labels.items()}
        return replace(self, confidence=confidence, novelty=novelty, loss=loss, labels=labels)
