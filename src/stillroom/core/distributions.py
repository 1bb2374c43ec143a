"""The few distributions that certificates and intervals need.

SciPy would be a quarter of the small install. It is their reference, and the tests compare each with it.
"""

import math
from collections.abc import Callable
from itertools import count

import numpy as np
from numpy.typing import ArrayLike

# A binomial count lies further from its mean than so many deviations, and so many more, with a chance below 1e-20.
REACH_DEVIATIONS = 10
REACH_COUNTS = 35
HALVINGS = 60
PRECISION = 1e-15
TINY = 1e-300

_log_gamma = np.vectorize(math.lgamma, otypes=[float])


def binomial_cdf(most: ArrayLike, trials: ArrayLike, chance: ArrayLike) -> np.ndarray:
    """Give the chance of at most `most` successes."""
    counts, chances = _binomial(trials, chance)
    return (chances * (counts <= np.asarray(most)[..., None])).sum(-1)


def binomial_at_least(least: float, trials: int, chance: float) -> float:
    return 1 - float(binomial_cdf(least - 1, trials, chance))


def binomial_edge(level: ArrayLike, trials: ArrayLike, chance: ArrayLike) -> np.ndarray:
    """Give the largest count whose `binomial_cdf` is at most `level`. That is -1 if not even 0 is so unlikely."""
    counts, chances = _binomial(trials, chance)
    return counts[..., 0] - 1 + (chances.cumsum(-1) <= np.asarray(level)[..., None]).sum(-1)


def _binomial(trials: ArrayLike, chance: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Give the counts that are within reach, along a last axis, and the chance of each."""
    n, p = (each[..., None] for each in np.broadcast_arrays(np.asarray(trials, float), np.asarray(chance, float)))
    reach = math.ceil(REACH_DEVIATIONS * np.sqrt(n * p * (1 - p)).max(initial=0) + REACH_COUNTS)
    counts = np.maximum(0, np.floor(n * p) - reach) + np.arange(2 * reach + 1)

    # Each chance is the last one times a ratio, so no large factorials have to cancel.
    odds = np.maximum(p, TINY) / np.maximum(1 - p, PRECISION**2)
    with np.errstate(divide="ignore"):
        logs = np.log(np.maximum(0, n - counts + 1) / np.maximum(1, counts) * odds)
    logs[..., 0] = 0
    logs = logs.cumsum(-1)
    chances = np.exp(logs - logs.max(-1, keepdims=True))
    return counts, chances / chances.sum(-1, keepdims=True)


def beta_binomial_cdf(most: ArrayLike, trials: ArrayLike, a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """The same as `binomial_cdf`, where the chance is drawn from Beta(a, b)."""
    parts = np.broadcast_arrays(*(np.asarray(each, float) for each in (most, trials, a, b)))
    most, n, a, b = (each[..., None] for each in parts)
    counts = np.arange(max(0, most.max()) + 1)
    with np.errstate(divide="ignore"):
        ratios = np.maximum(0, n - counts + 1) / np.maximum(1, counts) / (np.maximum(0, n - counts) + b)
        logs = np.log(ratios * np.abs(counts - 1 + a))
    logs[..., :1] = _log_gamma(n + b) + _log_gamma(a + b) - _log_gamma(b) - _log_gamma(n + a + b)
    return (np.exp(logs.cumsum(-1)) * (counts <= most)).sum(-1)


def beta_cdf(x: float, a: float, b: float) -> float:
    """Give the regularised incomplete beta function, by its continued fraction (DLMF 8.17.22) and Lentz's method."""
    if not 0 < x < 1:
        return float(x >= 1)
    if x > (a + 1) / (a + b + 2):  # The fraction converges fast only below this.
        return 1 - _beta_fraction(1 - x, b, a)
    return _beta_fraction(x, a, b)


def _beta_fraction(x: float, a: float, b: float) -> float:
    fraction = upper = 1.0
    lower = 0.0
    for step in count(1):
        half = step // 2
        numerator = -(a + half) * (a + b + half) if step % 2 else half * (b - half)
        term = numerator * x / ((a + step - 1) * (a + step))
        lower = 1 / (1 + term * lower or TINY)
        upper = 1 + term / upper or TINY
        fraction *= upper * lower
        if step % 2 and not abs(upper * lower - 1) > PRECISION:
            break
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / (a * fraction)


def beta_quantile(level: float, a: float, b: float) -> float:
    return _least_where(lambda x: beta_cdf(x, a, b) >= level)


def student_margin(confidence: float, degrees: int) -> float:
    """Give the size that Student's t stays within, with this chance."""
    share = beta_quantile(confidence, 1 / 2, degrees / 2)
    return math.sqrt(degrees * share / (1 - share))


def _least_where(holds: Callable[[float], bool]) -> float:
    """Give the least number from 0 to 1 at which `holds` is true. It must stay true from there on."""
    found = 1.0
    for halving in range(1, HALVINGS):
        if holds(found - 0.5**halving):
            found -= 0.5**halving
    return found


def entropy_terms(chances: np.ndarray) -> np.ndarray:
    """Give `−p log p` for each, which is 0 at 0."""
    return -chances * np.log(np.where(chances > 0, chances, 1))


def mean_ranks(values: np.ndarray) -> np.ndarray:
    """Give ranks from 1. Equal values share the mean of theirs."""
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return (sizes.cumsum() - (sizes - 1) / 2)[group]
