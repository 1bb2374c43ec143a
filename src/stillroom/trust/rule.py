"""When a model answers a row, and when it sets the row aside."""

from dataclasses import dataclass

import numpy as np

MAX_NOVELTY = 0.99  # So about one familiar row in a hundred is set aside as unfamiliar.
LEAST_MAX_NOVELTY = 0.9


@dataclass(frozen=True)
class Rule:
    min_confidence: float
    max_novelty: float = MAX_NOVELTY

    @classmethod
    def fitted(cls, min_confidence: float, confidence: np.ndarray, novelty: np.ndarray) -> "Rule":
        """Give the rule that sets aside one in a hundred of those familiar rows that are sure enough.

        The most unusual familiar rows are mostly unsure ones. A limit that allowed for them would let through a strange
        text of which the model happens to be sure.
        """
        sure = novelty[confidence.astype(float) >= min_confidence].astype(float)
        limit = np.quantile(sure, MAX_NOVELTY) if len(sure) else MAX_NOVELTY
        return cls(min_confidence, float(np.clip(np.ceil(1000 * limit) / 1000, LEAST_MAX_NOVELTY, MAX_NOVELTY)))

    def answers(self, confidence: np.ndarray, novelty: np.ndarray) -> np.ndarray:
        """Mark the rows that are answered. The comparison is in float64, as that of a reader of the JSON would be."""
        return (confidence.astype(float) >= self.min_confidence) & ~self.unfamiliar(novelty)

    def unfamiliar(self, novelty: np.ndarray) -> np.ndarray:
        return novelty.astype(float) > self.max_novelty
