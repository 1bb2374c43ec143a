"""What every teacher produces and every student learns from."""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr, log_softmax


@dataclass(frozen=True)
class Opinions:
    log_probs: np.ndarray
    """`[rows, members, classes]`, normalised over the classes."""
    weights: np.ndarray
    """`[rows, members]`, zero where a member gave no answer. Only their ratios within a row matter."""

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: np.ndarray | slice) -> "Opinions":
        return Opinions(self.log_probs[rows], self.weights[rows])

    @property
    def shares(self) -> np.ndarray:
        return self.weights / self.weights.sum(1, keepdims=True)

    def mean(self) -> np.ndarray:
        return np.einsum("rm,rmc->rc", self.shares, np.exp(self.log_probs))

    def epistemic(self) -> np.ndarray:
        """The mutual information between label and member, in nats; NaN where one member answered.

        A few members understate the disagreement of the population they stand for, as a sample understates a
        variance. Dividing by `1 - Σw²` removes that, so the figure does not depend on how many were asked.
        """
        shares = self.shares
        information = entr(self.mean()).sum(1) - (shares * entr(np.exp(self.log_probs)).sum(2)).sum(1)
        spread = 1 - (shares**2).sum(1)
        corrected = information.clip(min=0) / np.where(spread > 1e-6, spread, np.nan)
        return np.minimum(corrected, entr(self.mean()).sum(1))

    def adjusted(self, member_weights: np.ndarray, offsets: np.ndarray) -> "Opinions":
        """Reweigh the members, and add `offsets` (`[classes]` or `[members, classes]`) to their log-probabilities."""
        return Opinions(log_softmax(self.log_probs + offsets, axis=2), self.weights * member_weights)
