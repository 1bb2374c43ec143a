"""How good a set of predictions is, with intervals."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import beta, rankdata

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
        return Scored(*(column[rows] for column in vars(self).values()))

    @property
    def wrong(self) -> np.ndarray:
        return self.prediction != self.truth


def figures(scored: Scored) -> dict[str, float]:
    counts, confidence, accuracy = reliability(scored)
    return {
        "accuracy": float(1 - scored.wrong.mean()),
        "macro_f1": macro_f1(scored.truth, scored.prediction),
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
    return result | {"accuracy": share_interval(int((~scored.wrong).sum()), len(scored))}


def share_interval(count: int, total: int) -> Interval:
    """The Clopper-Pearson 95% interval."""
    low = beta.ppf(0.025, count, total - count + 1) if count else 0.0
    high = beta.ppf(0.975, count + 1, total - count) if count < total else 1.0
    return float(low), float(high)


def macro_f1(truth: np.ndarray, prediction: np.ndarray) -> float:
    """Over the classes that occur, as a truth or as a prediction."""
    occurrences = np.bincount(np.r_[truth, prediction])
    hits = np.bincount(truth[truth == prediction], minlength=len(occurrences))
    return float((2 * hits[occurrences > 0] / occurrences[occurrences > 0]).mean())


def reliability(scored: Scored, bins: int = ECE_BINS) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, mean confidence and accuracy in each occupied one of `bins` equal steps of confidence."""
    index = np.searchsorted(np.linspace(0, 1, bins + 1)[1:-1], scored.confidence)
    counts, confidence, right = (np.bincount(index, values) for values in (None, scored.confidence, ~scored.wrong))
    used = counts > 0
    return counts[used], confidence[used] / counts[used], right[used] / counts[used]


def risk_curve(scored: Scored) -> np.ndarray:
    """The error among the 1, 2, … most confident rows. Rows of equal confidence share their errors."""
    _, group, sizes = np.unique(-scored.confidence, return_inverse=True, return_counts=True)
    errors = np.repeat(np.bincount(group, scored.wrong) / sizes, sizes)
    return errors.cumsum() / np.arange(1, len(scored) + 1)


def auroc(negatives: np.ndarray, positives: np.ndarray) -> tuple[float, Interval]:
    """The chance that a positive scores above a negative, with DeLong's 95% interval."""
    ranks = rankdata(np.r_[negatives, positives])
    above = (ranks[len(negatives) :] - rankdata(positives)) / len(negatives)
    below = (ranks[: len(negatives)] - rankdata(negatives)) / len(positives)
    area, margin = float(above.mean()), float(1.96 * np.sqrt(above.var() / len(above) + below.var() / len(below)))
    margin = margin or _unseen(min(len(above), len(below)))
    return area, (max(0.0, area - margin), min(1.0, area + margin))


def _unseen(rows: int) -> float:
    """How common a fault may be that none of `rows` rows shows. A sample with no spread proves no more than this."""
    return share_interval(0, rows)[1]
