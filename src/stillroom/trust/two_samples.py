"""Tests of whether two samples come from one distribution. SciPy's are their reference."""

import math
from typing import NamedTuple

import numpy as np

from stillroom.core.distributions import mean_ranks


class Outcome(NamedTuple):
    statistic: float
    pvalue: float


def greater(first: np.ndarray, second: np.ndarray) -> Outcome:
    """Mann and Whitney's test, in its normal form. The statistic is the chance that `first` wins a random pair."""
    together = np.r_[first, second]
    size = len(together)
    pairs = len(first) * len(second)
    wins = mean_ranks(together)[: len(first)].sum() - len(first) * (len(first) + 1) / 2
    ties = np.unique(together, return_counts=True)[1].astype(float)
    if len(ties) == 1:
        return Outcome(0.5, 1.0)
    variance = pairs / 12 * (size + 1 - (ties**3 - ties).sum() / (size * (size - 1)))
    return Outcome(wins / pairs, math.erfc((wins - pairs / 2 - 0.5) / math.sqrt(2 * variance)) / 2)


def shifted(first: np.ndarray, second: np.ndarray) -> Outcome:
    """Kolmogorov and Smirnov's test. The statistic is the largest gap between the cumulative distributions.

    The p-value is twice Birnbaum and Tingey's for one side. Where it is small, that is the two-sided one.
    """
    together = np.r_[first, second]
    below = [np.sort(each).searchsorted(together, "right") / len(each) for each in (first, second)]
    gap = float(np.abs(below[0] - below[1]).max())
    if not gap:
        return Outcome(0.0, 1.0)

    size = round(len(first) * len(second) / len(together))
    steps = np.arange(size)
    log_choices = np.r_[0, np.log((size - steps) / (steps + 1)).cumsum()[:-1]]
    reached = gap + steps / size
    with np.errstate(divide="ignore"):
        logs = log_choices + (size - steps) * np.log(np.maximum(0, 1 - reached)) + (steps - 1) * np.log(reached)
    return Outcome(gap, min(1.0, 2 * gap * float(np.exp(logs).sum())))


def same_shares(counts: np.ndarray) -> float:
    """Give the p-value of Pearson's test on two rows of counts, with Yates's correction if there are two columns."""
    degrees = counts.shape[1] - 1
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    gaps = np.maximum(0, np.abs(counts - expected) - 0.5 * (degrees == 1))
    half = float((gaps**2 / expected).sum()) / 2
    if not degrees or not half:
        return 1.0
    # For whole degrees of freedom, the tail of χ² is a finite sum.
    powers = np.arange(degrees % 2 / 2, degrees / 2)
    tail = sum(math.exp(power * math.log(half) - half - math.lgamma(power + 1)) for power in powers)
    return tail + degrees % 2 * math.erfc(math.sqrt(half))
