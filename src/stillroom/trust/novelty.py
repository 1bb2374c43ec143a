"""How unlike the training rows a text is.

A near miss shows in the last block but one, as a long Mahalanobis distance to the nearest class and a direction that
is no class's, and in a weak top logit. A change of domain shows in the frozen blocks, where training cannot have hidden
it. These are put on one scale and combined, and held-out rows turn that into a percentile. What is stored is two
matrices and a few vectors a class, whatever the size of the table. This module fits it and is its plain reference; the
shipped form is in the ONNX graph.

A static stage has no blocks. For a change of domain, it goes by how surprising the text's pairs of tokens are.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

MOST_KNOTS = 500
TINY = 1e-6
# The frozen view is blind to near misses, so it counts only where it stands out by this many more deviations.
GENERAL_HANDICAP = 1.0
NEAR_MISS_BESIDE_SURPRISE = 0.5
Views = Mapping[str, np.ndarray]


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
class Angle:
    centre: np.ndarray
    directions: np.ndarray
    """`[classes, width]`: from the centre towards each class, of length 1."""
    typical: float = 0.0
    spread: float = 1.0

    def score(self, features: np.ndarray) -> np.ndarray:
        cosines = _unit(_unit(features) - self.centre) @ self.directions.T
        return (-cosines.max(1) - self.typical) / self.spread


@dataclass(frozen=True)
class Weakness:
    typical: float = 0.0
    spread: float = 1.0

    def score(self, logits: np.ndarray) -> np.ndarray:
        return (logits.mean(1) - logits.max(1) - self.typical) / self.spread


@dataclass(frozen=True)
class Surprise:
    typical: float = 0.0
    spread: float = 1.0

    def score(self, nats: np.ndarray) -> np.ndarray:
        return (nats - self.typical) / self.spread


Measure = TypeVar("Measure", Distance, Angle, Weakness, Surprise)


@dataclass(frozen=True)
class Novelty:
    general: Distance | Surprise
    specific: Distance
    angle: Angle
    weakness: Weakness
    knots: np.ndarray
    """The scores of familiar rows, in order."""

    def score(self, views: Views) -> np.ndarray:
        placed = self.specific.score(views["specific"]) + self.angle.score(views["specific"])
        near_miss = (placed + self.weakness.score(views["logits"])) / 3
        general = self.general.score(views["general"])
        if isinstance(self.general, Surprise):
            return general + NEAR_MISS_BESIDE_SURPRISE * near_miss
        return np.maximum(near_miss, general - GENERAL_HANDICAP)

    def percentile(self, views: Views) -> np.ndarray:
        """Linear between the knots. Past the last it creeps towards 1, so that strange rows can still be ranked."""
        score = self.score(views)
        beyond = (score - self.knots[-1]).clip(min=0)
        inside = np.interp(score, self.knots, np.arange(len(self.knots)))
        return (inside + beyond / (1 + beyond)) / len(self.knots)


def fit_novelty(training: Views, classes: np.ndarray, held_out: Views) -> Novelty:
    """A general view that is one number a row is its surprise."""
    general: Distance | Surprise
    if training["general"].ndim == 1:
        general = _scaled(Surprise(), held_out["general"])
    else:
        general = _scaled(_fit_distance(training["general"], classes), held_out["general"])
    novelty = Novelty(
        general=general,
        specific=_scaled(_fit_distance(training["specific"], classes), held_out["specific"]),
        angle=_scaled(_fit_angle(training["specific"], classes), held_out["specific"]),
        weakness=_scaled(Weakness(), held_out["logits"]),
        knots=np.zeros(0),
    )
    scores = novelty.score(held_out)
    knots = np.quantile(scores, np.linspace(0, 1, np.clip(len(scores), 2, MOST_KNOTS)))
    return replace(novelty, knots=knots + 1e-5 * np.arange(len(knots)))  # Strictly rising, even in float32.


def _fit_distance(features: np.ndarray, classes: np.ndarray) -> Distance:
    from sklearn.covariance import ledoit_wolf  # Only training gets here, and the small install lacks this.

    points = _unit(features)
    centre = points.mean(0)
    means = _class_means(points, classes)
    within = points - means[np.unique(classes, return_inverse=True)[1]]

    variances, axes = np.linalg.eigh(ledoit_wolf(within, assume_centered=True)[0])
    whitening = axes / np.sqrt(variances.clip(min=max(1e-4 * variances[-1], 1e-10)))
    return Distance(centre, whitening, (means - centre) @ whitening)


def _fit_angle(features: np.ndarray, classes: np.ndarray) -> Angle:
    """The centre lies between the classes. That of the rows would lie inside the large class of a skewed table."""
    means = _class_means(_unit(features), classes)
    return Angle(means.mean(0), _unit(means - means.mean(0)))


def _scaled(measure: Measure, familiar: np.ndarray) -> Measure:
    scores = measure.score(familiar)
    return replace(measure, typical=float(np.median(scores)), spread=max(float(scores.std()), 0.05))


def _class_means(points: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return np.stack([points[classes == label].mean(0) for label in np.unique(classes)])


def _unit(features: np.ndarray) -> np.ndarray:
    return features / np.linalg.norm(features.astype(float), axis=1, keepdims=True).clip(min=TINY)
