"""Logistic regression on fixed features: the report's control, the student's first head, and a teacher's rival.

The features are a frozen model's embeddings, or a sparse matrix of n-grams, which is neither centred nor scaled.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax

from stillroom.data.targets import Targets
from stillroom.trust.calibration import fit_temperature

STRENGTHS = (0.3, 1.0, 3.0, 10.0, 30.0)
FOLDS = 5
CENTRE_WEIGHT = 0.1  # A faint row at the centre, for each label, keeps the bias of a label with no rows finite.
MOST_ITERATIONS = 200


@dataclass(frozen=True)
class Regression:
    centre: np.ndarray
    scale: float
    weight: np.ndarray
    bias: np.ndarray

    def logits(self, embeddings: np.ndarray) -> np.ndarray:
        if sparse.issparse(embeddings):
            return embeddings @ self.weight.T + self.bias
        return (embeddings - self.centre) / self.scale @ self.weight.T + self.bias


def fit_regression(
    embeddings: np.ndarray, targets: Targets, strength: float = 3.0, start: Regression | None = None
) -> Regression:
    """Minimise scikit-learn's objective, with `strength` as its `C`. It takes no soft targets, so it cannot serve here.

    `start` is a regression on the same rows, from which the search begins.
    """
    count, classes = targets.mean.shape
    width = embeddings.shape[1]
    if sparse.issparse(embeddings):
        centre = np.zeros(width)
        scale = 1.0
        features = embeddings.astype(np.float32)
    else:
        centre = embeddings.mean(0)
        scale = float(np.linalg.norm(embeddings - centre, axis=1).mean()) or 1.0
        features = ((embeddings - centre) / scale).astype(np.float32)

    row_weights = targets.weight[:, None].astype(np.float32)
    wanted = row_weights * targets.mean.astype(np.float32)
    total = float(row_weights.sum())
    penalty = (2 if classes == 2 else 1) / strength  # Of two labels, scikit-learn penalises the weights' difference.

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weight = flat[:-classes].reshape(width, classes)
        bias = flat[-classes:]
        log_probs = log_softmax(features @ weight.astype(np.float32) + bias.astype(np.float32), axis=1)
        misses = row_weights * np.exp(log_probs) - wanted
        at_centre = log_softmax(bias)

        likelihood = (wanted * log_probs).sum(dtype=float) + CENTRE_WEIGHT * at_centre.sum()
        value = penalty * (weight**2).sum() / 2 - likelihood
        by_weight = features.T @ misses + penalty * weight
        by_bias = misses.sum(0, dtype=float) + CENTRE_WEIGHT * (classes * np.exp(at_centre) - 1)
        return value / total, np.r_[by_weight.ravel(), by_bias] / total

    first = np.r_[start.weight.T.ravel(), start.bias] if start else np.zeros((width + 1) * classes)
    options = {"maxiter": MOST_ITERATIONS, "gtol": min(1e-4, 0.3 / count)}
    found = minimize(loss, first, jac=True, method="L-BFGS-B", options=options).x.astype(np.float32)
    return Regression(centre, scale, found[:-classes].reshape(width, classes).T.copy(), found[-classes:])


def tuned_regression(
    embeddings: np.ndarray, targets: Targets, held_out: np.ndarray, held_out_targets: Targets
) -> Regression:
    """Give the regression whose regularisation does best on held-out rows, each judged at its own best temperature."""

    def loss(regression: Regression) -> float:
        logits = regression.logits(held_out)
        log_probs = log_softmax(logits / fit_temperature(logits, held_out_targets.mean), axis=1)
        return float(-(held_out_targets.weight * (held_out_targets.mean * log_probs).sum(1)).mean())

    fitted: list[Regression] = []
    for strength in STRENGTHS:
        fitted.append(fit_regression(embeddings, targets, strength, fitted[-1] if fitted else None))
    return min(fitted, key=loss)


def cross_validated_predictions(embeddings: np.ndarray, targets: Targets) -> np.ndarray:
    """Give each row's logits from a regression that did not see it."""
    folds = np.arange(embeddings.shape[0]) % FOLDS
    logits = np.zeros(targets.mean.shape)
    for fold in np.unique(folds):
        regression = fit_regression(embeddings[folds != fold], targets[folds != fold])
        logits[folds == fold] = regression.logits(embeddings[folds == fold])
    return logits
