"""When the model answers, and when it sets a row aside, and what is promised of that."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

MAX_NOVELTY = 0.99  # So about one familiar row in a hundred is set aside as unfamiliar.


@dataclass(frozen=True)
class Rule:
    min_confidence: float
    max_novelty: float = MAX_NOVELTY

    def answers(self, confidence: np.ndarray, novelty: np.ndarray) -> np.ndarray:
        return (confidence.astype(float) >= self.min_confidence) & ~self.unfamiliar(novelty)

    def unfamiliar(self, novelty: np.ndarray) -> np.ndarray:
        return novelty.astype(float) > self.max_novelty


@dataclass(frozen=True, kw_only=True)
class Certificate:
    certified: bool
    against: Literal["labels", "teacher"]
    """What "wrong" means: unlike the true label, or unlike the teacher's answer."""
    max_error: float
    confidence: float
    rows: int
    """Certifying rows, each a distinct text."""
    answered: int
    errors: int
