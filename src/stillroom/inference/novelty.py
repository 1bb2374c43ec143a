"""How unlike the training rows a text is.

Each of two views of the text, one from frozen blocks and one from the last, gives the Mahalanobis distance to the
nearest class. They are put on one scale and combined, and held-out rows turn that into a percentile. What is stored is
a matrix and a mean for each class, whatever the size of the table. This module fits it and is its plain reference; the
shipped form is in the ONNX graph.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from sklearn.covariance import ledoit_wolf

VIEWS = ("general", "specific")
MOST_KNOTS = 500
TINY = 1e-6


@dataclass(frozen=True)
class Distance:
    centre: np.ndarray
    whitening: np.ndarray
    means: np.ndarray
    """`[classes, width]`, whitened."""
    typical: float = 0.0
    spread: float = 1.0

    def score(self, features: np.ndarray) -> np.ndarray:
        points = (_unit(features) - self.centre) @ self.whitening
        nearest = ((self.means**2).sum(1) - 2 * points @ self.means.T).min(1) + (points**2).sum(1)
        return (np.log(nearest.clip(min=TINY)) - self.typical) / self.spread


@dataclass(frozen=True)
class Novelty:
    distances: dict[str, Distance]
    knots: np.ndarray
    """The scores of familiar rows, in order."""

    def percentile(self, views: Mapping[str, np.ndarray]) -> np.ndarray:
        """Linear between the knots. Past the last it creeps towards 1, so that strange rows can still be ranked."""
        score = _combined(self.distances, views)
        beyond = (score - self.knots[-1]).clip(min=0)
        inside = np.interp(score, self.knots, np.arange(len(self.knots)))
        return (inside + beyond / (1 + beyond)) / len(self.knots)


def fit_novelty(training: Mapping[str, np.ndarray], classes: np.ndarray, held_out: Mapping[str, np.ndarray]) -> Novelty:
    distances = {view: _fit_distance(training[view], classes, held_out[view]) for view in VIEWS}
    scores = _combined(distances, held_out)
    knots = np.quantile(scores, np.linspace(0, 1, np.clip(len(scores), 2, MOST_KNOTS)))
    return Novelty(distances, knots + 1e-5 * np.arange(len(knots)))  # Strictly rising, even in float32.


def _combined(distances: Mapping[str, Distance], views: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.max([distance.score(views[view]) for view, distance in distances.items()], axis=0)


def _fit_distance(features: np.ndarray, classes: np.ndarray, held_out: np.ndarray) -> Distance:
    points = _unit(features)
    centre = points.mean(0)
    present, index = np.unique(classes, return_inverse=True)
    means = np.stack([points[classes == label].mean(0) for label in present])

    variances, axes = np.linalg.eigh(ledoit_wolf(points - means[index], assume_centered=True)[0])
    whitening = axes / np.sqrt(variances.clip(min=max(1e-4 * variances[-1], 1e-10)))
    raw = Distance(centre, whitening, (means - centre) @ whitening)

    scores = raw.score(held_out)
    return replace(raw, typical=float(np.median(scores)), spread=max(float(scores.std()), 0.05))


def _unit(features: np.ndarray) -> np.ndarray:
    return features / np.linalg.norm(features.astype(float), axis=1, keepdims=True)
