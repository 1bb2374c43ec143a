"""What a row's answer is. Only a `Task` turns scores into a decision, a confidence or a loss."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from stillroom.core.labels import LabelSet
from stillroom.core.links import SOFTMAX, Link
from stillroom.trust.conformal import candidate_mask

if TYPE_CHECKING:
    from stillroom.core.metrics import Scored

NO_LABEL = -1

TaskKind = Literal["one-label", "multi-label"]


@dataclass(frozen=True)
class Task(ABC):
    """A decision and a truth are codes of `labels`. Probabilities and shares are `[rows, labels]`."""

    kind: ClassVar[TaskKind]
    link: ClassVar[Link]
    labels: LabelSet

    @classmethod
    def probabilities(cls, logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
        return cls.link.probabilities(logits / temperature)

    @staticmethod
    def ranked(probabilities: np.ndarray) -> np.ndarray:
        """Give each row's labels from the likeliest to the least likely."""
        return np.argsort(-probabilities, axis=1, kind="stable")

    def fitted(self, probabilities: np.ndarray, shares: np.ndarray) -> "Task":
        """Give the task with its way of deciding set, from a model's probabilities on tuning rows and their targets."""
        return self

    @abstractmethod
    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Give the model's decision for each row."""

    @abstractmethod
    def meant(self, shares: np.ndarray) -> np.ndarray:
        """Give the answer that each row's target, or a teacher's mean opinion, stands for."""

    @abstractmethod
    def leading(self, shares: np.ndarray) -> np.ndarray:
        """Give a small whole number for each row, which groups the rows by their foremost label."""

    @abstractmethod
    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        """Give one minus the loss that each row's decision is expected to have."""

    @abstractmethod
    def loss(self, probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Give each row's loss, from 0 to 1. It is 1 where the truth is `NO_LABEL`, since no decision equals that."""

    @abstractmethod
    def regret(self, probabilities: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        """Give the loss that `decisions` are expected to add to the model's own, if `probabilities` are right."""

    @abstractmethod
    def likelihood(self, probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Give the probability of each row's least likely true label, which sets the threshold for candidates."""

    @abstractmethod
    def candidates(self, probabilities: np.ndarray, threshold: float) -> np.ndarray:
        """Mark the labels that cannot be ruled out. The decision is always among them."""

    @abstractmethod
    def scored(self, probabilities: np.ndarray, truth: np.ndarray) -> "Scored":
        """Give what the metrics need of each row."""


@dataclass(frozen=True)
class OneLabel(Task):
    """Each row has exactly one of the labels. The methods need no instance, so studies call them on the class."""

    kind: ClassVar[TaskKind] = "one-label"
    link: ClassVar[Link] = SOFTMAX

    @staticmethod
    def decide(probabilities: np.ndarray) -> np.ndarray:
        return probabilities.argmax(1)

    @classmethod
    def meant(cls, shares: np.ndarray) -> np.ndarray:
        return cls.decide(shares)

    @classmethod
    def leading(cls, shares: np.ndarray) -> np.ndarray:
        return cls.decide(shares)

    @staticmethod
    def confidence(probabilities: np.ndarray) -> np.ndarray:
        return probabilities.max(1)

    @classmethod
    def loss(cls, probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return (cls.decide(probabilities) != truth).astype(float)

    @classmethod
    def regret(cls, probabilities: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        return cls.confidence(probabilities) - cls.likelihood(probabilities, decisions)

    @staticmethod
    def likelihood(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return probabilities[np.arange(len(truth)), truth]

    @staticmethod
    def candidates(probabilities: np.ndarray, threshold: float) -> np.ndarray:
        return candidate_mask(probabilities, threshold)

    @classmethod
    def scored(cls, probabilities: np.ndarray, truth: np.ndarray) -> "Scored":
        from stillroom.core.metrics import SMALLEST_PROBABILITY, Scored  # It imports SciPy, which predicting avoids.

        probabilities = probabilities.astype(float)
        likelihood = cls.likelihood(probabilities, truth)
        return Scored(
            truth=truth,
            prediction=cls.decide(probabilities),
            confidence=cls.confidence(probabilities),
            nll=-np.log(likelihood.clip(min=SMALLEST_PROBABILITY)),
            brier=(probabilities**2).sum(1) - 2 * likelihood + 1,
        )
