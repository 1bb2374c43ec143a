"""What true labels say about an ensemble: how much to trust each member, and which way they all lean."""

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import log_softmax, logsumexp, softmax

from stillroom.data.opinions import Opinions

EFFECTIVE_MEMBERS = 3.0


def member_weights(opinions: Opinions, truth: np.ndarray) -> np.ndarray:
    """BayesPE's weights, tempered.

    Maximising `Σ w log p − Σ w log w` gives `w ∝ exp(Σ log p)`, which at a few hundred labels is one prompt, and one
    prompt cannot disagree. So the likelihood is scaled down until about three members count, by `1 / Σ w²`; or, of a
    small ensemble, three quarters.
    """
    evidence = _total_log_likelihoods(opinions, truth)
    wanted = min(EFFECTIVE_MEMBERS, 0.75 * len(evidence))

    def spare(power: float) -> float:
        return float(1 / (softmax(power * evidence) ** 2).sum() - wanted)

    weights = softmax((1.0 if spare(1.0) >= 0 else brentq(spare, 0, 1)) * evidence)
    return (weights + 1e-3) / (weights + 1e-3).sum()  # A row that only poor prompts answered still has an answer.


def label_offsets(opinions: Opinions, truth: np.ndarray) -> np.ndarray:
    """The shift of each label's log-probability that makes the true labels likeliest, under a unit Gaussian prior."""
    shares = opinions.shares
    rows = np.arange(len(truth))

    def loss(offsets: np.ndarray) -> tuple[float, np.ndarray]:
        log_probs = log_softmax(opinions.log_probs + offsets, axis=2)
        right = log_probs[rows, :, truth]
        mixture = logsumexp(right, b=shares, axis=1)
        credit = shares * np.exp(np.minimum(right - mixture[:, None], 50))
        gradient = np.einsum("rm,rmc->c", credit, np.exp(log_probs)) - np.bincount(truth, minlength=len(offsets))
        return float(offsets @ offsets / 2 - mixture.sum()), gradient + offsets

    return minimize(loss, np.zeros(opinions.log_probs.shape[2]), jac=True, method="L-BFGS-B").x


def balancing_offsets(opinions: Opinions) -> np.ndarray:
    """Minus each member's mean log-probability of each label: right only if the labels are about equally common."""
    answered = (opinions.weights > 0)[:, :, None]
    return -(opinions.log_probs * answered).sum(0) / answered.sum(0).clip(min=1)


def _total_log_likelihoods(opinions: Opinions, truth: np.ndarray) -> np.ndarray:
    """Each member's log-likelihood of the labels, up to a constant.

    Members may have answered different rows, so they are compared within rows: a least-squares fit of
    `log p = row + member`. When all answered every row, this is the plain sum.
    """
    answered = (opinions.weights > 0).astype(float)
    right = opinions.log_probs[np.arange(len(truth)), :, truth] * answered
    counts = answered.sum(1, keepdims=True)

    normal = np.diag(answered.sum(0)) - answered.T @ (answered / counts)
    excess = (right - answered * right.sum(1, keepdims=True) / counts).sum(0)
    return np.linalg.lstsq(normal, excess, rcond=1e-9)[0] * answered.sum(0).mean()
