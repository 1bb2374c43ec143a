"""Intervals for a label's share of a table, and for the difference between two models."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from stillroom.core.distributions import student_margin

FEWEST_FOR_PREDICTIONS = 10  # With fewer labels, the predictions' weight could not be told from luck.
LEAST_VARIANCE = 1e-12


class Estimated(NamedTuple):
    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass
class Moments:
    """The sums that a mean and a variance need, for each label, over any number of rows."""

    total: np.ndarray
    squares: np.ndarray
    rows: int = 0

    @classmethod
    def of(cls, values: np.ndarray) -> "Moments":
        values = values.astype(float)
        return cls(values.sum(0), (values**2).sum(0), len(values))

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.total + other.total, self.squares + other.squares, self.rows + other.rows)

    @property
    def mean(self) -> np.ndarray:
        return self.total / max(self.rows, 1)

    @property
    def variance(self) -> np.ndarray:
        return (self.squares / max(self.rows, 1) - self.mean**2).clip(min=0)


def estimate_shares(true: np.ndarray, predicted: np.ndarray, others: Moments, confidence: float) -> Estimated:
    """Give each label's share by prediction-powered inference (PPI++, arXiv 2311.01453).

    `true` and `predicted` are `[rows, labels]` for a random sample, and `others` sums the predictions of the other
    rows. The estimate is the weighted mean of those, plus the sample's mean residual. The residual removes any bias of
    the model, and the weight falls to 0 for a model that knows nothing.

    The paper's interval is too narrow where the sample happens to hold few of the model's mistakes. So each end here
    allows for one more row with the worst residual, as Clopper and Pearson's does for a plain share.
    """
    rows = len(true)
    weight = np.zeros(true.shape[1])
    if others.rows and rows >= FEWEST_FOR_PREDICTIONS:
        covariance = ((true - true.mean(0)) * (predicted - predicted.mean(0))).mean(0)
        together = Moments.of(predicted) + others
        variance = together.variance * together.rows / (together.rows - 1)
        weight = (covariance / ((1 + rows / others.rows) * variance).clip(min=LEAST_VARIANCE)).clip(0, 1)

    residuals = Moments.of(true - weight * predicted)
    of_others = weight**2 * others.variance / max(others.rows, 1)
    quantile = student_margin(confidence, rows)

    def end(worst: np.ndarray, side: int) -> np.ndarray:
        widened = residuals + Moments.of(worst[None])
        margin = quantile * np.sqrt(widened.variance / widened.rows + of_others)
        return (weight * others.mean + widened.mean + side * margin).clip(0, 1)

    estimate = (weight * others.mean + residuals.mean).clip(0, 1)
    return Estimated(estimate, end(-weight, -1), end(np.ones_like(weight), 1))


def paired_interval(differences: np.ndarray, confidence: float) -> tuple[float, float]:
    """Give the interval for the mean of the rows' `differences`, each from -1 to 1.

    It is Bonett and Price's, which adds a row that each side wins. Here the variance is taken about 0 and there is a
    correction for continuity, as in McNemar's test. Without those, equally good models would be called different more
    often than stated.
    """
    padded = np.r_[differences, -1.0, 1.0]
    margin = (NormalDist().inv_cdf((1 + confidence) / 2) * np.linalg.norm(padded) + 1) / len(padded)
    return max(float(padded.mean() - margin), -1.0), min(float(padded.mean() + margin), 1.0)
