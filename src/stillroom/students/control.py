"""Logistic regression on fixed features: the report's control, the student's first head, and a teacher's rival.

The features are a frozen model's embeddings, or a sparse matrix of n-grams, which is neither centred nor scaled.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from stillroom.core.links import SOFTMAX
from stillroom.core.progress import progress
from stillroom.data.targets import Targets
from stillroom.trust.calibration import fit_temperature

STRENGTHS = (0.3, 1.0, 3.0, 10.0, 30.0)
FOLDS = 5
CENTRE_WEIGHT = 0.1  # A faint row at the centre, for each label, keeps the bias of a label with no rows finite.
MOST_ITERATIONS = 200
# Very many n-grams with many labels get fewer iterations, so that a fit takes about half a minute of one core.
FEWEST_ITERATIONS = 20
MOST_SPARSE_PRODUCTS = 1e10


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
    iterations = MOST_ITERATIONS
    if sparse.issparse(embeddings):
        centre = np.zeros(width)
        scale = 1.0
        features = embeddings.astype(np.float32)
        iterations = int(np.clip(MOST_SPARSE_PRODUCTS / (features.size * classes + 1), FEWEST_ITERATIONS, iterations))
    else:
        centre = embeddings.mean(0)
        scale = float(np.linalg.norm(embeddings - centre, axis=1).mean()) or 1.0
        features = ((embeddings - centre) / scale).astype(np.float32)

    row_weights = targets.weight[:, None].astype(np.float32)
    wanted = targets.mean.astype(np.float32)
    link = targets.link
    even = link.probabilities(np.zeros(classes))
    centre_weight = CENTRE_WEIGHT / even[0]
    total = float(row_weights.sum())
    # Of two labels that exclude each other, scikit-learn penalises the weights' difference.
    penalty = (2 if classes == 2 and link is SOFTMAX else 1) / strength

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weight = flat[:-classes].reshape(width, classes)
        bias = flat[-classes:]
        logits = features @ weight.astype(np.float32) + bias.astype(np.float32)
        misses = row_weights * (link.probabilities(logits) - wanted)

        likelihood = (row_weights[:, 0] * link.log_likelihood(logits, wanted)).sum(dtype=float)
        likelihood += centre_weight * link.log_likelihood(bias, even)
        value = penalty * (weight**2).sum() / 2 - likelihood
        by_weight = features.T @ misses + penalty * weight
        by_bias = misses.sum(0, dtype=float) + centre_weight * (link.probabilities(bias) - even)
        return value / total, np.r_[by_weight.ravel(), by_bias] / total

    first = np.r_[start.weight.T.ravel(), start.bias] if start else np.zeros((width + 1) * classes)
    options = {"maxiter": iterations, "gtol": min(1e-4, 0.3 / count)}
    found = minimize(loss, first, jac=True, method="L-BFGS-B", options=options).x.astype(np.float32)
    return Regression(centre, scale, found[:-classes].reshape(width, classes).T.copy(), found[-classes:])


def tuned_regression(
    embeddings: np.ndarray, targets: Targets, held_out: np.ndarray, held_out_targets: Targets
) -> Regression:
    """Give the regression whose regularisation does best on held-out rows, each judged at its own best temperature."""

    def loss(regression: Regression) -> float:
        logits = regression.logits(held_out)
        logits = logits / fit_temperature(logits, held_out_targets.mean, targets.link)
        return float(-(held_out_targets.weight * targets.link.log_likelihood(logits, held_out_targets.mean)).mean())

    fitted: list[Regression] = []
    with progress("Fitting the control" if sparse.issparse(embeddings) else None, len(STRENGTHS)) as advance:
        for strength in STRENGTHS:
            fitted.append(fit_regression(embeddings, targets, strength, fitted[-1] if fitted else None))
            advance(1)
    return min(fitted, key=loss)


def cross_validated_predictions(embeddings: np.ndarray, targets: Targets) -> np.ndarray:
    """Give each row's logits from a regression that did not see it."""
    folds = np.arange(embeddings.shape[0]) % FOLDS
    logits = np.zeros(targets.mean.shape)
    with progress("Checking the labels" if sparse.issparse(embeddings) else None, FOLDS) as advance:
        for fold in np.unique(folds):
            regression = fit_regression(embeddings[folds != fold], targets[folds != fold])
            logits[folds == fold] = regression.logits(embeddings[folds == fold])
            advance(1)
    return logits
