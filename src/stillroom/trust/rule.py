"""When a model answers a row, and when it sets the row aside."""

from dataclasses import dataclass

import numpy as np

MAX_NOVELTY = 0.99  # So about one familiar row in a hundred is set aside as unfamiliar.


@dataclass(frozen=True)
class Rule:
    min_confidence: float
    max_novelty: float = MAX_NOVELTY

    def answers(self, confidence: np.ndarray, novelty: np.ndarray) -> np.ndarray:
        """Mark the rows that are answered. The comparison is in float64, as that of a reader of the JSON would be."""
        return (confidence.astype(float) >= self.min_confidence) & ~self.unfamiliar(novelty)

    def unfamiliar(self, novelty: np.ndarray) -> np.ndarray:
        return novelty.astype(float) > self.max_novelty
