"""The exact binomial test of an error rate."""

import numpy as np
from scipy.stats import beta, binom


def allowed_errors(answered: np.ndarray | int, max_error: float, risk: float) -> np.ndarray:
    """Give the most errors among `answered` rows with which the test passes, or -1 if even none would be too many.

    If the true error is above `max_error`, so few errors occur with a probability of at most `risk`.
    """
    edge = binom.ppf(risk, answered, max_error)
    return np.where(binom.cdf(edge, answered, max_error) <= risk, edge, edge - 1)


def highest_error(errors: int, answered: int, risk: float) -> float:
    """Give the lowest limit with which these counts would pass the test (Clopper and Pearson's upper bound)."""
    return float(beta.isf(risk, errors + 1, answered - errors)) if errors < answered else 1.0
