"""Scores by item, and their 95% intervals, alone and paired."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import stats

from stillroom.pretraining.probes.reader import Reader

BITS = "bits_per_byte"  # The one metric that is no share, and in which lower is better.
Z = float(stats.norm.ppf(0.975))


@dataclass(frozen=True)
class Measure:
    """Its value is the sum of the scores over the sum of the sizes."""

    task: str
    metric: str
    items: list[str]
    scores: np.ndarray
    sizes: np.ndarray

    @classmethod
    def share(cls, task: str, metric: str, items: list[str], scores: Any) -> "Measure":
        return cls(task, metric, items, np.asarray(scores, float), np.ones(len(items)))

    @classmethod
    def bits(cls, task: str, items: list[str], nats: np.ndarray, texts: list[str]) -> "Measure":
        return cls(task, BITS, items, nats / math.log(2), np.array([max(1, len(text.encode())) for text in texts]))

    @property
    def value(self) -> float:
        return float(self.scores.sum() / self.sizes.sum())


class Task(Protocol):
    def measure(self, reader: Reader) -> list[Measure]: ...


def figures(own: Measure, base: Measure | None) -> dict[str, Any]:
    alone = _ratio_interval(own.scores, own.sizes) if own.metric == BITS else _wilson(own.value, len(own.items))
    result = {"task": own.task, "metric": own.metric, "items": len(own.items), "value": own.value, "interval": alone}
    if base is None:
        return result

    differences = own.scores - base.scores
    paired = _ratio_interval(differences, own.sizes) if own.metric == BITS else _paired_shares(differences)
    sign = 0 if paired is None else (paired[0] > 0) - (paired[1] < 0)
    change = ("unclear", "better", "worse")[-sign if own.metric == BITS else sign]
    return result | {"base": base.value, "difference": own.value - base.value, "paired": paired, "change": change}


def _ratio_interval(scores: np.ndarray, sizes: np.ndarray) -> list[float] | None:
    """The delta method's, with Student's t. One item has none."""
    if (count := len(scores)) < 2:
        return None
    value = scores.sum() / sizes.sum()
    half = stats.t.ppf(0.975, count - 1) * (scores - value * sizes).std(ddof=1) / sizes.mean() / math.sqrt(count)
    return [float(value - half), float(value + half)]


def _wilson(share: float, count: int) -> list[float]:
    centre, half = share + Z**2 / (2 * count), Z * math.sqrt(share * (1 - share) / count + (Z / (2 * count)) ** 2)
    return [min(1.0, max(0.0, (centre + sign * half) / (1 + Z**2 / count))) for sign in (-1, 1)]


def _paired_shares(differences: np.ndarray) -> list[float]:
    """Bonett and Price's: one item each way is added, so that a few items that all agree prove nothing."""
    padded = np.r_[differences, -1, 1]
    half = Z * padded.std() / math.sqrt(len(padded))
    return [max(-1.0, float(padded.mean() - half)), min(1.0, float(padded.mean() + half))]
