"""How good a set of predictions is, with intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stillroom.core.distributions import beta_quantile, mean_ranks

ECE_BINS = 15
RESAMPLES = 200
SMALLEST_PROBABILITY = float(np.finfo(np.float32).eps)
Interval = tuple[float, float]


@dataclass(frozen=True)
class Scored:
    """The five numbers a row that every metric needs, so that memory does not grow with the number of classes."""

    truth: np.ndarray
    prediction: np.ndarray
    confidence: np.ndarray
    nll: np.ndarray
    brier: np.ndarray

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, rows: np.ndarray) -> "Scored":
        return type(self)(*(column[rows] for column in vars(self).values()))

    @property
    def wrong(self) -> np.ndarray:
        return self.prediction != self.truth

    @property
    def loss(self) -> np.ndarray:
        return self.wrong.astype(float)

    def tallies(self, classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give, for each label, the number of rows that have it, that get it, and that do both."""
        parts = (self.truth, self.prediction, self.truth[~self.wrong])
        true, given, hits = (np.bincount(part, minlength=classes) for part in parts)
        return true, given, hits

    def f1_scores(self) -> dict[str, float]:
        return {"macro_f1": macro_f1(self.truth, self.prediction)}

    def confused(self, label: int) -> np.ndarray:
        """Mark the rows that have the label and do not get it, or get it and do not have it."""
        return (self.truth == label) != (self.prediction == label)

    def shown(self, answer: Any, labels: Sequence[str]) -> str:
        """Spell one row's truth or prediction."""
        return labels[answer]


@dataclass(frozen=True)
class ScoredSets(Scored):
    """Its truth and its prediction are masks `[rows, labels]`. Its accuracy is the mean Jaccard index."""

    @property
    def wrong(self) -> np.ndarray:
        return (self.prediction != self.truth).any(1)

    @property
    def loss(self) -> np.ndarray:
        return (self.prediction ^ self.truth).sum(1) / (self.prediction | self.truth).sum(1).clip(min=1)

    def tallies(self, classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.truth.sum(0), self.prediction.sum(0), (self.truth & self.prediction).sum(0)

    def f1_scores(self) -> dict[str, float]:
        true, given, hits = self.tallies(self.truth.shape[1])
        occurrences = true + given
        if not occurrences.any():
            return {"micro_f1": 1.0, "macro_f1": 1.0, "exact_match": 1.0}
        return {
            "micro_f1": float(2 * hits.sum() / occurrences.sum()),
            "macro_f1": float((2 * hits[occurrences > 0] / occurrences[occurrences > 0]).mean()),
            "exact_match": float(1 - self.wrong.mean()),
        }

    def confused(self, label: int) -> np.ndarray:
        return self.truth[:, label] != self.prediction[:, label]

    def shown(self, answer: Any, labels: Sequence[str]) -> str:
        return "; ".join(labels[label] for label in np.flatnonzero(answer).tolist()) or "(no label)"


def figures(scored: Scored) -> dict[str, float]:
    counts, confidence, accuracy = reliability(scored)
    return {
        "accuracy": float(1 - scored.loss.mean()),
        **scored.f1_scores(),
        "ece": float(counts @ np.abs(confidence - accuracy) / len(scored)),
        "nll": float(scored.nll.mean()),
        "brier": float(scored.brier.mean()),
        "aurc": float(risk_curve(scored).mean()),
    }


def intervals(scored: Scored) -> dict[str, Interval]:
    """95% intervals: exact for accuracy, and from the bootstrap's standard error for the rest.

    Bootstrap percentiles would not do: resampling inflates ECE, often until its interval leaves the estimate out.
    """
    random = np.random.default_rng(0)
    size = min(len(scored), 20_000)  # A standard error scales with the root of the rows, so a sample of them serves.
    resampled = [figures(scored[random.integers(len(scored), size=size)]) for _ in range(RESAMPLES)]

    result = {}
    for name, value in figures(scored).items():
        margin = float(1.96 * np.std([one[name] for one in resampled]) * np.sqrt(size / len(scored)))
        margin = margin if margin > 1e-12 else _unseen(len(scored))
        result[name] = (max(0.0, value - margin), min({"nll": np.inf, "brier": 2.0}.get(name, 1.0), value + margin))
    return result | {"accuracy": share_interval(float((1 - scored.loss).sum()), len(scored))}


def share_interval(count: float, total: int) -> Interval:
    """The Clopper-Pearson 95% interval. For a sum of fractions it errs on the wide side, since those vary less."""
    low = beta_quantile(0.025, count, total - count + 1) if count else 0.0
    high = beta_quantile(0.975, count + 1, total - count) if count < total else 1.0
    return float(low), float(high)


def macro_f1(truth: np.ndarray, prediction: np.ndarray) -> float:
    """Over the classes that occur, as a truth or as a prediction."""
    occurrences = np.bincount(np.r_[truth, prediction])
    hits = np.bincount(truth[truth == prediction], minlength=len(occurrences))
    return float((2 * hits[occurrences > 0] / occurrences[occurrences > 0]).mean())


def reliability(scored: Scored, bins: int = ECE_BINS) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, mean confidence and accuracy in each occupied one of `bins` equal steps of confidence."""
    index = np.searchsorted(np.linspace(0, 1, bins + 1)[1:-1], scored.confidence)
    counts, confidence, right = (np.bincount(index, values) for values in (None, scored.confidence, 1 - scored.loss))
    used = counts > 0
    return counts[used], confidence[used] / counts[used], right[used] / counts[used]


def risk_curve(scored: Scored) -> np.ndarray:
    """The error among the 1, 2, … most confident rows. Rows of equal confidence share their errors."""
    _, group, sizes = np.unique(-scored.confidence, return_inverse=True, return_counts=True)
    errors = np.repeat(np.bincount(group, scored.loss) / sizes, sizes)
    return errors.cumsum() / np.arange(1, len(scored) + 1)


def auroc(negatives: np.ndarray, positives: np.ndarray) -> tuple[float, Interval]:
    """The chance that a positive scores above a negative, with DeLong's 95% interval."""
    ranks = mean_ranks(np.r_[negatives, positives])
    above = (ranks[len(negatives) :] - mean_ranks(positives)) / len(negatives)
    below = (ranks[: len(negatives)] - mean_ranks(negatives)) / len(positives)
    area, margin = float(above.mean()), float(1.96 * np.sqrt(above.var() / len(above) + below.var() / len(below)))
    margin = margin or _unseen(min(len(above), len(below)))
    return area, (max(0.0, area - margin), min(1.0, area + margin))


def _unseen(rows: int) -> float:
    """How common a fault may be that none of `rows` rows shows. A sample with no spread proves no more than this."""
    return share_interval(0, rows)[1]
