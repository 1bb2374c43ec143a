"""What every teacher produces and every student learns from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stillroom.core.distributions import entropy_terms
from stillroom.core.hashing import text_hashes

LEAST_SPREAD = 1e-6  # Below this, one member has all the weight but for rounding.


@dataclass(frozen=True)
class Opinions:
    log_probs: np.ndarray
    """`[rows, members, classes]`, normalised over the classes unless a row may have several."""
    weights: np.ndarray
    """`[rows, members]`, zero where a member gave no answer. Only their ratios within a row matter."""

    @classmethod
    def of_counts(cls, counts: np.ndarray) -> "Opinions":
        """Votes `[rows, classes]` as one member, so that their disagreement is aleatoric."""
        totals = counts.sum(1, keepdims=True)
        shares = np.where(totals > 0, counts, 1.0)
        with np.errstate(divide="ignore"):
            return cls(np.log(shares / shares.sum(1, keepdims=True))[:, None], (totals > 0).astype(float))

    @classmethod
    def of_shares(cls, shares: np.ndarray, answered: np.ndarray) -> "Opinions":
        """One member's probabilities `[rows, classes]`, which are taken as they are."""
        with np.errstate(divide="ignore"):
            return cls(np.log(np.where(answered[:, None], shares, 1.0))[:, None], answered[:, None].astype(float))

    @classmethod
    def of_no_rows(cls, classes: int) -> "Opinions":
        return cls.of_counts(np.zeros((0, classes)))

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: np.ndarray | slice) -> "Opinions":
        return Opinions(self.log_probs[rows], self.weights[rows])

    @property
    def answered(self) -> np.ndarray:
        """The rows that the methods below may be used on."""
        return self.weights.sum(1) > 0

    @property
    def shares(self) -> np.ndarray:
        return self.weights / self.weights.sum(1, keepdims=True)

    def mean(self) -> np.ndarray:
        return np.einsum("rm,rmc->rc", self.shares, np.exp(self.log_probs))

    def mean_log(self) -> np.ndarray:
        return np.einsum("rm,rmc->rc", self.shares, self.log_probs)

    def epistemic(self) -> np.ndarray:
        """The mutual information between label and member, in nats; NaN where one member answered."""
        total = entropy_terms(self.mean()).sum(1)
        return np.minimum(
            self._unbiased(total - (self.shares * entropy_terms(np.exp(self.log_probs)).sum(2)).sum(1)), total
        )

    def divergence(self) -> np.ndarray:
        """The members' mean `KL(mean ‖ member)`; NaN where one member answered."""
        mean = self.mean()
        return self._unbiased(-(entropy_terms(mean) + mean * np.where(mean > 0, self.mean_log(), 0)).sum(1))

    def _unbiased(self, disagreement: np.ndarray) -> np.ndarray:
        """A few members understate the disagreement of the population they stand for, as a sample does a variance.

        Dividing by `1 - Σw²` removes that, so the figure does not depend on how many were asked.
        """
        spread = 1 - (self.shares**2).sum(1)
        return disagreement.clip(min=0) / np.where(spread > LEAST_SPREAD, spread, np.nan)

    def adjusted(self, member_weights: np.ndarray, offsets: np.ndarray) -> "Opinions":
        """Reweigh the members, and add `offsets` (`[classes]` or `[members, classes]`) to their log-probabilities."""
        shifted = self.log_probs + offsets
        return Opinions(shifted - np.logaddexp.reduce(shifted, axis=2, keepdims=True), self.weights * member_weights)


def choose_members(texts: Sequence[str], members: int, per_row: int) -> np.ndarray:
    """Which prompts each text gets, `[rows, members]`.

    The draw depends on the text alone, and a larger `per_row` only adds to it, so new labels, new rows and a new seed
    all find their answers in the cache.
    """
    draws = np.stack([text_hashes(texts, seed=-1 - member) for member in range(members)], axis=1)
    return draws.argsort(1).argsort(1) < per_row
