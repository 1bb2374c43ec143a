"""The tests of a mean loss: the exact binomial one, and Hoeffding and Bentkus's for losses that may be fractions.

The second is that of Learn then Test (arXiv 2110.01052). It takes the better of two tail bounds, which both hold for
any losses from 0 to 1.
"""

import numpy as np

from stillroom.core.distributions import beta_quantile, binomial_edge, entropy_terms

HALVINGS = 40


def allowed_errors(answered: np.ndarray | int, max_error: float, risk: float) -> np.ndarray:
    """Give the most errors among `answered` rows with which the test passes, or -1 if even none would be too many.

    If the true error is above `max_error`, so few errors occur with a probability of at most `risk`.
    """
    return binomial_edge(risk, answered, max_error)


def highest_error(errors: int, answered: int, risk: float) -> float:
    """Give the lowest limit with which these counts would pass the test (Clopper and Pearson's upper bound)."""
    return beta_quantile(1 - risk, errors + 1, answered - errors) if errors < answered else 1.0


def allowed_loss(answered: np.ndarray | int, limit: float, risk: float, fractional: bool) -> np.ndarray:
    """Give the largest sum of losses with which the test passes, or -1 if even 0 would be too much."""
    if not fractional:
        return allowed_errors(answered, limit, risk)

    def passes_hoeffding(mean: np.ndarray) -> np.ndarray:
        surprise = -mean * np.log(limit) - (1 - mean) * np.log1p(-limit)
        return answered * (surprise - entropy_terms(mean) - entropy_terms(1 - mean)) >= -np.log(risk)

    mean = np.zeros(np.shape(answered))
    for step in limit / 2.0 ** np.arange(1, HALVINGS):
        mean = np.where(passes_hoeffding(mean + step), mean + step, mean)
    by_hoeffding = np.where(passes_hoeffding(mean), mean * answered, -1)
    return np.maximum(by_hoeffding, allowed_errors(answered, limit, risk / np.e))


def highest_loss(loss: float, answered: int, risk: float, fractional: bool) -> float:
    """Give the lowest limit with which this sum of losses would pass the test."""
    if not fractional:
        return highest_error(round(loss), answered, risk)
    limit = 1.0
    for step in 0.5 ** np.arange(1, HALVINGS):
        if loss <= allowed_loss(answered, limit - step, risk, fractional):
            limit -= step
    return float(limit)
