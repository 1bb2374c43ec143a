"""Candidate labels by split conformal prediction.

One threshold serves every class, so a class with no held-out rows needs no estimate of its own. The price is that the
promise is about rows on average, not about each class.
"""

import math

import numpy as np

ROUNDING = 1e-9  # A product such as 100 × 0.29 falls just short of its whole number.


def candidate_threshold(likelihoods: np.ndarray, max_error: float) -> float:
    """Give the probability above which labels hold the truth for all but `max_error` of rows. Too few rows give 0.

    `likelihoods` are the probabilities that the model gave to the truth of each audit row.
    """
    misses = math.floor((len(likelihoods) + 1) * max_error + ROUNDING)
    return float(np.sort(likelihoods)[misses - 1]) if misses else 0.0


def candidate_mask(probabilities: np.ndarray, threshold: float) -> np.ndarray:
    """`[rows, classes]`. The likeliest label is always in, since an empty set would tell the reader nothing."""
    return probabilities >= np.minimum(threshold, probabilities.max(1, keepdims=True))
