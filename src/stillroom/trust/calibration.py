"""Temperature scaling.

It moves the mean of a Dirichlet student and leaves its precision alone, so the aleatoric and epistemic parts still add
up to the entropy of the probabilities that ship. It never changes a prediction.
"""

import numpy as np
from scipy.optimize import minimize_scalar

from stillroom.core.links import SOFTMAX, Link

PRIOR_WIDTH = 0.7  # Of the log-temperature. It keeps a few rows, all answered rightly, from proving certainty.


def fit_temperature(logits: np.ndarray, targets: np.ndarray, link: Link = SOFTMAX) -> float:
    """The likeliest temperature, given `targets` `[rows, classes]`: true labels, or a teacher's probabilities."""

    def loss(log_temperature: float) -> float:
        likelihood = link.log_likelihood(logits / np.exp(log_temperature), targets).sum()
        return float((log_temperature / PRIOR_WIDTH) ** 2 / 2 - likelihood)

    return float(np.exp(minimize_scalar(loss, bounds=(-4, 4), method="bounded").x))
