"""Logistic regression on fixed features: the report's control, the student's first head, and a teacher's rival.

The features are a frozen model's embeddings, or a sparse matrix of n-grams, which is neither centred nor scaled.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from stillroom.data.targets import Targets
from stillroom.trust.calibration import fit_temperature

STRENGTHS = (0.3, 1.0, 3.0, 10.0, 30.0)
FOLDS = 5
NEGLIGIBLE_SHARE = 0.02  # A label with less of a soft target gets no copy of the row.
CENTRE_WEIGHT = 0.1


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


def fit_regression(embeddings: np.ndarray, targets: Targets, strength: float = 3.0) -> Regression:
    count, classes = targets.mean.shape

    # A soft target is one weighted copy of the row for each label. A faint row at the centre keeps every class present.
    rows, labels = np.nonzero(targets.mean >= min(NEGLIGIBLE_SHARE, 1 / classes))
    if sparse.issparse(embeddings):
        centre = np.zeros(embeddings.shape[1])
        scale = 1.0
        features = sparse.vstack([embeddings[rows], sparse.csr_matrix((classes, len(centre)), dtype=np.float32)])
    else:
        centre = embeddings.mean(0)
        scale = float(np.linalg.norm(embeddings - centre, axis=1).mean()) or 1.0
        features = np.vstack([(embeddings[rows] - centre) / scale, np.zeros((classes, len(centre)), np.float32)])
    weights = np.r_[targets.mean[rows, labels] * targets.weight[rows], np.full(classes, CENTRE_WEIGHT)]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = LogisticRegression(C=strength, max_iter=200, tol=min(1e-4, 0.3 / count))
        model.fit(features, np.r_[labels, np.arange(classes)], sample_weight=weights)

    weight = model.coef_
    bias = model.intercept_
    if classes == 2:
        weight = np.vstack([-weight, weight]) / 2
        bias = np.r_[-bias, bias] / 2
    return Regression(centre, scale, weight, bias)


def tuned_regression(
    embeddings: np.ndarray, targets: Targets, held_out: np.ndarray, held_out_targets: Targets
) -> Regression:
    """Give the regression whose regularisation does best on held-out rows, each judged at its own best temperature."""

    def loss(regression: Regression) -> float:
        logits = regression.logits(held_out)
        log_probs = log_softmax(logits / fit_temperature(logits, held_out_targets.mean), axis=1)
        return float(-(held_out_targets.weight * (held_out_targets.mean * log_probs).sum(1)).mean())

    return min((fit_regression(embeddings, targets, strength) for strength in STRENGTHS), key=loss)


def cross_validated_predictions(embeddings: np.ndarray, targets: Targets) -> np.ndarray:
    """Give each row's logits from a regression that did not see it."""
    folds = np.arange(embeddings.shape[0]) % FOLDS
    logits = np.zeros(targets.mean.shape)
    for fold in np.unique(folds):
        regression = fit_regression(embeddings[folds != fold], targets[folds != fold])
        logits[folds == fold] = regression.logits(embeddings[folds == fold])
    return logits
