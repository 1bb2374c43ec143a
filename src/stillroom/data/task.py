"""What a row's answer is. Only a `Task` turns scores into a decision, a confidence or a loss."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from stillroom.core.labels import LabelSet

if TYPE_CHECKING:
    from stillroom.core.metrics import Scored

NO_LABEL = -1
TaskKind = Literal["one-label"]


@dataclass(frozen=True)
class Task:
    """Each row has exactly one of the labels. A decision and a truth are positions among them."""

    kind: ClassVar[TaskKind] = "one-label"
    labels: LabelSet

    @staticmethod
    def probabilities(logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
        scaled = logits / temperature
        weights = np.exp(scaled - scaled.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True)

    @staticmethod
    def decide(scores: np.ndarray) -> np.ndarray:
        """Give each row's decision, from its probabilities or its logits."""
        return scores.argmax(1)

    @staticmethod
    def confidence(probabilities: np.ndarray) -> np.ndarray:
        """Give the probability that each row's decision is right."""
        return probabilities.max(1)

    @staticmethod
    def ranked(probabilities: np.ndarray) -> np.ndarray:
        """Give each row's labels from the likeliest to the least likely. The first is the decision."""
        return np.argsort(-probabilities, axis=1, kind="stable")

    @classmethod
    def loss(cls, probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Give each row's loss, from 0 to 1. It is 1 where the truth is `NO_LABEL`, since no decision equals that."""
        return (cls.decide(probabilities) != truth).astype(float)

    @classmethod
    def regret(cls, probabilities: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        """Give the loss that `decisions` are expected to add to the best ones, if `probabilities` are right."""
        return cls.confidence(probabilities) - cls.likelihood(probabilities, decisions)

    @staticmethod
    def likelihood(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Give the probability of each row's truth."""
        return probabilities[np.arange(len(truth)), truth]

    @classmethod
    def scored(cls, probabilities: np.ndarray, truth: np.ndarray) -> "Scored":
        """Give what the metrics need of each row."""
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
