"""What the rows' embeddings say about which rows belong together.

Every statistic is taken over the first `fitted` rows, and then applied to all of them. So a held-out row gets an
answer that depends on that row alone, and it changes the answer of no other row.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

NEIGHBOURS = 10
BLOCK_ROWS = 1024  # The neighbours of this many rows are searched at once, which bounds the memory.
RIDGE = 3.0
SHRINKAGE = 0.05  # This share of the scores' mean variance is added to each variance in the discriminant.
TINY = 1e-9


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=TINY)


class Structure:
    def __init__(self, embeddings: Sequence[np.ndarray], fitted: int) -> None:
        """`embeddings` holds each encoder's `[rows, width]`."""
        self.fitted = fitted
        units = [unit(each.astype(np.float32)) for each in embeddings]
        self.centres = [each[:fitted].mean(0) for each in units]
        self.views = [unit(each - centre) for each, centre in zip(units, self.centres, strict=True)]
        self.features = np.hstack(self.views) / np.float32(np.sqrt(len(self.views)))

    def __len__(self) -> int:
        return len(self.features)

    def neighbour_mean(self, values: np.ndarray) -> np.ndarray:
        """Give each row the mean of `values` over its nearest fitted rows, other than itself."""
        total = np.zeros_like(values)
        for column in self._neighbours.T:
            total += values[column]
        return total / self._neighbours.shape[1]

    def extended(self, rows: np.ndarray, targets: np.ndarray, ridge: float) -> np.ndarray:
        """Give every row the centred `targets` of `rows`, as a ridge regression that did not see that row has them."""
        return _Ridge(self.features, rows, ridge).left_out(targets)

    def discriminant(self, probabilities: np.ndarray) -> np.ndarray:
        """Give each row's log-likelihood under each label, from what the other rows' `probabilities` say of it.

        Ridge regression projects the rows to one score a label, and each label is a Gaussian over those scores, with
        a covariance that all labels share. The labels' shares are left out.
        """
        known = probabilities[: self.fitted].astype(np.float32)
        scores = self._ridge.left_out(known).astype(float)
        own = scores[: self.fitted]

        sizes = known.sum(0, dtype=float).clip(min=TINY)
        means = known.T @ own / sizes[:, None]
        covariance = (own.T @ own - (means.T * sizes) @ means) / self.fitted
        covariance += (SHRINKAGE * np.trace(covariance) / len(covariance) + TINY) * np.eye(len(covariance))
        directions = np.linalg.solve(covariance, means.T)
        return scores @ directions - (means * directions.T).sum(1) / 2

    @cached_property
    def _ridge(self) -> "_Ridge":
        return _Ridge(self.features, np.arange(self.fitted), RIDGE)

    @cached_property
    def _neighbours(self) -> np.ndarray:
        count = max(1, min(NEIGHBOURS, self.fitted - 1))
        found = []
        for start in range(0, len(self), BLOCK_ROWS):
            distances = -self.features[start : start + BLOCK_ROWS] @ self.features[: self.fitted].T
            own = np.arange(start, min(start + BLOCK_ROWS, self.fitted))
            distances[own - start, own] = np.inf
            found.append(np.argpartition(distances, count - 1, axis=1)[:, :count].copy())
        return np.vstack(found)


class _Ridge:
    def __init__(self, features: np.ndarray, rows: np.ndarray, ridge: float) -> None:
        self.features = features
        self.rows = rows
        known = features[rows]
        inverse = np.linalg.inv((known.T @ known).astype(float) + ridge * np.eye(known.shape[1]))
        self.projection = known @ inverse.astype(np.float32)
        self.leverage = (self.projection * known).sum(1, keepdims=True)

    def left_out(self, targets: np.ndarray) -> np.ndarray:
        """The leverage gives each fitted row's leave-one-out prediction in closed form."""
        centred = (targets - targets.mean(0)).astype(np.float32)
        predictions = self.features @ (self.projection.T @ centred)
        predictions[self.rows] = (predictions[self.rows] - self.leverage * centred) / (1 - self.leverage)
        return predictions
