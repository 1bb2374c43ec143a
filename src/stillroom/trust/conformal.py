"""Candidate labels by split conformal prediction.

One threshold serves every class, so a class with no held-out rows needs no estimate of its own. The price is that the
promise is about rows on average, not about each class.
"""

import math

import numpy as np


def candidate_threshold(probabilities: np.ndarray, truth: np.ndarray, max_error: float) -> float:
    """The probability above which labels hold the truth for all but `max_error` of rows. Too few rows give 0."""
    right = np.sort(probabilities[np.arange(len(truth)), truth])
    misses = math.floor((len(truth) + 1) * max_error + 1e-9)
    return float(right[misses - 1]) if misses else 0.0


def candidate_mask(probabilities: np.ndarray, threshold: float) -> np.ndarray:
    """`[rows, classes]`. The likeliest label is always in, since an empty set would tell the reader nothing."""
    return probabilities >= np.minimum(threshold, probabilities.max(1, keepdims=True))
